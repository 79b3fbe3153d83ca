"""`floodmark verify` against real brokers and a ZooKeeper ensemble, under random faults."""
