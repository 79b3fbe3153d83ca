"""Failures that a person can act on."""

import os


class FloodmarkError(Exception):
    """The message names the cause and the cure. Commands print it without a traceback."""


def describe_os_error(error: OSError) -> str:
    """Return the operating system's message, without the text that asyncio adds to it."""
    return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
