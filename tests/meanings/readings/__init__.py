"""What the binders of each rule stand for, family by family. Importing this registers them all."""

from tests.meanings.readings import attention, convolution, elementwise, norms, shared, softmax, sums  # noqa: F401
