"""A partition's records on disk, and the data directory that holds them."""
