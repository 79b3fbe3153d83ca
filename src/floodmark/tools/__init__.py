"""Tools that test what a cluster guarantees."""
