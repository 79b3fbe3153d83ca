"""The group and transaction coordinators, which keep their state in replicated partitions."""
