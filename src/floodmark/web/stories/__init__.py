"""A story is a scenario that the simulator plays, recorded so that a browser can animate it."""
