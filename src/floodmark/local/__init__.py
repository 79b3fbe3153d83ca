"""Running a cluster of broker processes on this machine."""
