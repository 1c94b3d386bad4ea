"""Descriptions of exact results, and the one evaluator that encloses any tile of them."""
