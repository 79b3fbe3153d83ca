"""A partition as leader and as follower. Begin with `rules/`, and then read `partition`."""
