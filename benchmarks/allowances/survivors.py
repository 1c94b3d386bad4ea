"""The mutants that no test sees, and why."""

REASONS = {}
