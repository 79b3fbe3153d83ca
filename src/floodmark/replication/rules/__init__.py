"""The rules of replication, one to a module. `docs/replication.md` has a worked example of each.

A rule is given all that it needs, the time too. None does I/O, reads a clock or calls back, and
import-linter checks that. Only `IsrTracker` and `Handover` keep state, each for one leader epoch.

The metadata image applies some rules when it replays a record. Those return a `PartitionState`,
and are part of the stored format: every broker must derive the same state from the same records.
"""
