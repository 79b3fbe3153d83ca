"""The rules of replication, one to a module. `docs/replication.md` has a worked example of each.

A rule takes values, the time among them, and returns a value. None does I/O, reads a clock or
calls back, and import-linter checks that.

The metadata image applies some rules when it replays a record. Those return a `PartitionState`,
and are part of the stored format: every broker must derive the same state from the same records.
"""
