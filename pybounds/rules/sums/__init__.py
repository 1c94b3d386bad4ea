"""The parts of the contraction in `rules/contraction.py`.

`operand` reads one factor, `totals` measures a tile of sums with the help of `quanta` and `specials`,
and `budget` applies the rules of Bounds/Dot.lean and Bounds/Sum.lean to what was measured.
`sequential` replays a declared order beside them.
"""
