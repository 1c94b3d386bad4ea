import pybounds as pb
from pybounds.judge.compare import judge


def is_mismatch(out, expected, **declared):
    """It looks for no hints, which take most of a failure's time."""
    return judge(out, expected, pb.Arithmetic(**declared), explain=False).verdict == "mismatch"
