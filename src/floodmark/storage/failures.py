"""Why a replica's log cannot be used, and what it takes to bring it back."""

from typing import NamedTuple

from floodmark.storage.log_dirs import LogDir


class LogFailure(NamedTuple):
    reason: str
    is_intact: bool = False  # The log still holds all that it held, so it stays in the ELR.
    needs_full_truncation: bool = False  # It is copied again, once the partition can spare it.
    needs_operator: bool = False

    def is_worse_than(self, other: "LogFailure") -> bool:
        return other.is_intact and not self.is_intact


FULL_DISK = LogFailure("its disk is full", is_intact=True)
LOST_RECORDS = LogFailure("its log has lost committed records")
DAMAGED_LOG = LogFailure("its log is damaged", needs_full_truncation=True)
MISSING_SEGMENTS = LogFailure("segments were removed from its log", needs_full_truncation=True)


def failure_of(log_dir: LogDir) -> LogFailure:
    return FULL_DISK if log_dir.is_only_full else LogFailure("its disk has failed")
