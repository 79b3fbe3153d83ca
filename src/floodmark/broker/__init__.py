"""One broker: its components, its membership of the cluster, and its clients' connections."""
