"""These methods back the dashboard's buttons under `floodmark up`. They destroy no data."""

import asyncio
from typing import Annotated, Literal

from msgspec import Meta

from floodmark.admin import reassignment, topics
from floodmark.admin.client import Admin, Target, parse_servers
from floodmark.admin.layout import plan_factor
from floodmark.host.system import system_host
from floodmark.local import control
from floodmark.local.supervisor import Supervisor
from floodmark.protocol.extensions import HARNESS_CLIENT_ID
from floodmark.tools.profiles import Acks
from floodmark.web.traffic import Traffic

SLOW_MS = 1500

Fault = Literal["kill", "start", "pause", "resume", "slow", "isolate"]
Count = Annotated[int, Meta(ge=1, le=32767)]


class Controls:
    def __init__(self, supervisor: Supervisor, target: Target) -> None:
        self._supervisor = supervisor
        self._target = target
        self._traffic: Traffic | None = None

    def conditions(self) -> dict[int, str]:
        statuses = control.perform(self._supervisor, control.Action("status")).brokers
        return {each.id: _condition(each) for each in statuses}

    def status(self) -> object:
        traffic = self._traffic.status() if self._traffic else None
        return {"conditions": self.conditions(), "traffic": traffic}

    async def fault(self, do: Fault, broker: int) -> None:
        action = control.Action(do, [broker], ms=SLOW_MS)
        await asyncio.to_thread(control.perform, self._supervisor, action)

    async def heal(self) -> None:
        def heal_and_restart() -> None:
            self._supervisor.heal()
            self._supervisor.resume(*self._supervisor.ids)
            self._supervisor.start()

        await asyncio.to_thread(heal_and_restart)

    async def traffic(
        self, topic: str | None = None, partition: int = 0, acks: Acks = "all"
    ) -> None:
        """Stop the running traffic, and start new traffic if a topic is given."""
        if self._traffic:
            self._traffic.stop()
        self._traffic = Traffic(self._target, topic, partition, acks) if topic else None

    async def create(self, topic: str) -> None:
        with self._admin() as admin:
            await topics.create_topic(admin, topic)

    async def configure(self, topic: str, factor: Count, min_isr: Count, unclean: bool) -> None:
        with self._admin() as admin:
            targets = plan_factor(await reassignment.read_layout(admin), topic, factor)
            settings = {
                "min.insync.replicas": str(min_isr),
                "unclean.leader.election.enable": str(unclean).lower(),
            }
            await topics.alter_topic(admin, topic, settings)
            if targets:
                await reassignment.reassign(admin, targets)

    def _admin(self) -> Admin:
        conditions, plans = self.conditions(), self._supervisor.plan.brokers
        healthy_first = sorted(plans, key=lambda each: bool(conditions[each.id]))
        servers = parse_servers(",".join(each.local_address for each in healthy_first))
        credentials = self._supervisor.plan.credentials
        target = Target(servers, HARNESS_CLIENT_ID, timeout_ms=5000, credentials=credentials)
        return Admin(system_host(), target)


def _condition(status: control.BrokerStatus) -> str:
    if status.state != "running":
        return status.state
    return "isolated" if "store" in status.cut_from else "slow" if status.delay_ms else ""
