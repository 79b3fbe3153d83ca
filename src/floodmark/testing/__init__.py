"""A real, breakable cluster for tests. docs/testing.md teaches it."""

from floodmark.admin.losses import LossView as Loss
from floodmark.errors import FloodmarkError
from floodmark.testing.cluster import BrokenRequests, Cluster
from floodmark.testing.observer import Partition, Record

__all__ = ["BrokenRequests", "Cluster", "FloodmarkError", "Loss", "Partition", "Record"]
