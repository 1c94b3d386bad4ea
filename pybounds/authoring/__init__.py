"""All that needs Lean: exporting and verifying proofs, stepping through them, and judging cases again."""
