"""This package runs a cluster of broker processes on this machine, and injects faults into it."""
