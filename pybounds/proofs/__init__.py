"""The exported theorems: reading them, checking that they are fresh, and evaluating their formulas."""
