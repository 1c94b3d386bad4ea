"""The two ways in which pybounds declines to give a verdict, and how their messages are shown."""

import re


class Refusal(Exception):
    """No fresh theorem gives a bound for what was asked. This is a failure, never a skip."""


class UsageError(ValueError):
    """An argument, a declaration or a file is malformed."""


_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, lines: bool = False) -> str:
    """The text with its control characters spelt out, so that no terminal obeys them."""
    return _CONTROLS.sub(
        lambda found: found[0] if lines and found[0] == "\n" else ascii(found[0])[1:-1], text
    )
