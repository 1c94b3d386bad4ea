"""`regroup=True`: a polynomial under any reassociation and distribution. See Bounds/Regroup.lean."""

from pybounds.graph.registry import REWRITES
from pybounds.ops.regrouping.polynomials import regrouped

REWRITES.append(regrouped)
