"""Compiles clients' regular expressions with RE2, as Kafka does. No pattern can make RE2 hang."""

from collections.abc import Callable

from floodmark.protocol.errors import ApiError, ErrorCode


def whole_match(pattern: str) -> Callable[[str], object]:
    import re2  # The import is lazy because few clients send patterns.

    options = re2.Options()
    options.log_errors = False
    try:
        matcher: Callable[[str], object] = re2.compile(pattern, options).fullmatch
    except re2.error:
        raise ApiError(
            ErrorCode.INVALID_REGULAR_EXPRESSION, f"{pattern[:200]!r} is not in RE2's syntax."
        ) from None
    return matcher
