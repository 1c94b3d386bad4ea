"""`rms_norm`, `layer_norm` and their gradients. The rules are in Bounds/Norm.lean and Bounds/Norm/."""

from pybounds.ops.norms.forward import layer_norm as layer_norm
from pybounds.ops.norms.forward import rms_norm as rms_norm
