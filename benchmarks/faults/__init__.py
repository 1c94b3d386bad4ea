"""Faulty and correct kernels for each op, judged by `probe` and by the usual guessed tolerances.

Every module here but `harness` and `__main__` has a list `SUBJECTS`.
"""
