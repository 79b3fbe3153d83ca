"""Exactly once: each order gets one invoice, for readers that use read_committed.

With this processing guarantee, Quix Streams commits the invoices and the offsets of their orders
in one transaction at each checkpoint. Any error ends the program, for a supervisor to restart.
"""

import os

from quixstreams import Application

app = Application(
    broker_address=os.environ["KAFKA_BOOTSTRAP_SERVERS"],
    consumer_group="billing",
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=0.5,  # Readers see an invoice only at the next checkpoint.
)
orders = app.topic("orders", value_deserializer="str")
invoices = app.topic("invoices", value_serializer="str")

app.dataframe(orders).apply(lambda order: f"invoice for {order}").to_topic(invoices)

if __name__ == "__main__":
    app.run()
