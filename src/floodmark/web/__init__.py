"""The dashboard and the animated stories. Both draw the same `Frame`."""
