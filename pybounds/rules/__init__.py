"""What the ops share: reading operands, sums and products, special values, and the vocabulary of probes."""
