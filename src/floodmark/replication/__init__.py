"""A partition on this broker: as leader, as follower, and on the way between the two."""
