"""Gradients of specs. This package only builds graphs, which the ops' own theorems then bound."""
