"""`topk`, `sort`, `argmax` and `cummax`. The rules are in Bounds/Choice.lean."""

from pybounds.ops.choices import primitives as primitives
from pybounds.ops.choices import spec as spec
