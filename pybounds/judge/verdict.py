"""The verdicts on an output, and on each of its elements."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum


class Verdict(StrEnum):
    """From the highest precedence to the lowest. Only `PASS` is a pass.

    The first three say why a kernel has no result to judge, so `compare` never gives them.
    """

    ERROR = "error"
    REFUSED = "refused"
    NOT_RUN = "not_run"
    STRUCTURAL_MISMATCH = "structural_mismatch"
    INVALID = "invalid"
    MISMATCH = "mismatch"
    UNCHECKED = "unchecked"
    PASS = "pass"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=list(Verdict).index)


class Status(IntEnum):
    """What was found of one element."""

    CERTIFIED = 0
    ZERO = 1
    """Its interval is exactly {0}, and it is zero."""
    BELOW_RESOLUTION = 2
    AMBIGUOUS_AT_FLOOR = 3
    MAY_OVERFLOW = 4
    MISMATCH = 5
    INVALID = 6


UNCHECKED = (Status.BELOW_RESOLUTION, Status.AMBIGUOUS_AT_FLOOR, Status.MAY_OVERFLOW)

ATYPICAL, COARSE = "atypical_error", "coarser_than_required"
"""Reasons that concern a whole output, and not one element."""
