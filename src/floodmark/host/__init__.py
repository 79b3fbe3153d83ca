"""Everything a broker takes from the world: time, chance, disk, network and threads."""
