"""The simulator runs the real broker in one process, and a seed repeats a run exactly."""
