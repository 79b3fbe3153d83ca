"""`floodmark verify` against real brokers and a ZooKeeper ensemble, in network namespaces."""
