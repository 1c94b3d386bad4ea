"""Lowers each count, and spoils each outward rounding, in turn, and names a test that then fails."""
