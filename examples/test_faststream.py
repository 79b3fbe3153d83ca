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

    def invoiced():
        return {record.value.decode() for record in cluster.records("invoices")}

    async def order_through_a_failover():
        async with invoicing(cluster.bootstrap_servers) as app:
            await app.start()
            for number in range(10):
                if number == 5:
                    # Waits block, so they go to a thread and the application runs on.
                    await asyncio.to_thread(cluster.wait_for_records, "invoices", 5)
                    cluster.kill(1)
                await app.publish(f"order {number}", "orders")
            await asyncio.to_thread(
                cluster.wait_until, "invoices", invoiced, lambda s: len(s) == 10
            )

    asyncio.run(order_through_a_failover())
    assert invoiced() == {f"invoice for order {number}" for number in range(10)}
