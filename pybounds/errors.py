"""The two ways in which pybounds declines to give a verdict."""


class Refusal(Exception):
    """No fresh theorem gives a bound for what was asked. This is a failure, never a skip."""


class UsageError(ValueError):
    """An argument, a declaration or a file is malformed."""
