"""Recognises fused formulas where a reference spells them out, so that their own theorems apply.

A fused kernel does not follow such a reference's steps. It keeps a running mean, rounds probabilities before
it normalises them, and regroups the sums of a gradient. A kernel may do either.
"""
