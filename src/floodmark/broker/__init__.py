"""One broker: its wiring, its place in the cluster, and its connections."""
