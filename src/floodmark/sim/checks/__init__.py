"""The guarantees, held against what really lies on the simulated disks."""
