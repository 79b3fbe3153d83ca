"""The error that people see."""


class FloodmarkError(Exception):
    """A failure whose message names the cause and the cure. Commands print it without a trace."""
