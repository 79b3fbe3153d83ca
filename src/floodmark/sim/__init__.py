"""The real broker on a simulated world, in one process, repeatable from a seed."""
