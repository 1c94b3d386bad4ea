"""`regroup=True`: a polynomial under any reassociation and distribution. See Bounds/Regroup.lean."""

from pybounds.ops.regrouping import polynomials as polynomials
