"""The soak runs `floodmark verify` against real brokers and ZooKeeper, in network namespaces."""
