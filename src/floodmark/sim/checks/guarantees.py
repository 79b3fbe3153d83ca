"""A run is checked for these guarantees. A violation gives the name of the one that it breaks."""

from enum import StrEnum


class Guarantee(StrEnum):
    DURABILITY = "durability"
    ONE_VALUE = "one value per offset"
    LOG_MATCHING = "log matching"
    COMPLETE_CANDIDATES = "complete candidates"
    SAFE_TRUNCATION = "safe truncation"
    COMMIT_SET = "commit set"
    ONE_LEADER = "one leader per epoch"
    COMMITTED_READS = "committed reads"
    MONOTONIC_END = "monotonic end"
    FENCING = "fencing"
    UNCLEAN_RESTART = "unclean restart"
    DERIVED_STATE = "derived state"
    IDEMPOTENCE = "idempotence"
    REAL_TIME_ORDER = "real-time order"
    ATOMICITY = "atomicity"
    EXACTLY_ONCE = "exactly once"
    GROUPS = "groups"
    COMPACTION = "compaction"
    DELETION = "deletion"
    HONEST_REFUSAL = "honest refusal"
    RESTORE = "restore"
    LEDGER = "ledger"
    RECOVERY = "recovery"
    NO_CRASH = "no crash"
    EXPECTATION = "expectation"  # A scenario's step states this one.
