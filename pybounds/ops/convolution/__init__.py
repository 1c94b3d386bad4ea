"""Convolution, transposed convolution and their gradients, lowered to the one contraction."""
