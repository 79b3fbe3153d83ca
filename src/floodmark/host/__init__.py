"""Everything that a broker takes from its machine: time, randomness, disk, network and threads."""
