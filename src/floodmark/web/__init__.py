"""This package serves the dashboard and the animated stories. Both draw the same `Frame`."""
