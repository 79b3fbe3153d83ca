"""A FastStream application rides out the death of a leader."""

import asyncio

from faststream.kafka import KafkaBroker


def invoicing(servers):
    broker = KafkaBroker(servers.split(","), enable_idempotence=True, acks="all")

    @broker.subscriber("orders", group_id="invoicing", auto_offset_reset="earliest")
    @broker.publisher("invoices")
    async def invoice(order: str) -> str:
        return f"invoice for {order}"

    return broker


def test_every_order_gets_an_invoice(floodmark_cluster):
    cluster = floodmark_cluster
    for topic in ("orders", "invoices"):
        cluster.create_topic(topic, assignments=[[1, 2, 3]])

    def order_through_a_failover():
        for number in range(10):
            if number == 5:
                cluster.wait_for_records("invoices", 5)
                cluster.kill(1)
            cluster.produce("orders", f"order {number}")
        cluster.wait_until("an invoice for each order", invoiced, lambda seen: len(seen) == 10)

    def invoiced():
        return {record.value.decode() for record in cluster.records("invoices")}

    async def serve():
        async with invoicing(cluster.bootstrap_servers) as app:
            await app.start()
            await asyncio.to_thread(order_through_a_failover)  # Waits block, and the app must run.

    asyncio.run(serve())
    assert invoiced() == {f"invoice for order {number}" for number in range(10)}
