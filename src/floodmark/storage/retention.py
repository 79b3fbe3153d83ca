"""Deleting old records. Only a leader decides, and its followers copy its log start offset."""

from collections.abc import Callable

from floodmark.host.steady_clock import SteadyClock
from floodmark.log.retention import retention_start_offset
from floodmark.storage.replica_log import ReplicaLog


async def enforce_retention(
    clock: SteadyClock, interval_ms: int, leader_logs: Callable[[], list[ReplicaLog]]
) -> None:
    while True:
        await clock.sleep(interval_ms)
        for each in leader_logs():
            if log := each.log:
                wall_ms, expiry_ms = clock.wall_ms(), clock.expiry_ms()
                start = retention_start_offset(
                    log, committed=each.high_watermark, wall_ms=wall_ms, expiry_ms=expiry_ms
                )
                each.advance_log_start(start)
