"""Failures that a person can act on."""

import os


class FloodmarkError(Exception):
    """The message names the cause and the cure. Commands print it without a traceback."""


def describe_os_error(error: OSError) -> str:
    """The system's own words, without what asyncio wraps around them."""
    return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
