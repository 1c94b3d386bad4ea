"""Limits on how softmax, attention and scan kernels work, on any hardware. Like a profile, each is data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limit:
    value: int
    claim: str
    """What is taken on trust, with `{}` for the value."""
    source: str
    """Where the value comes from."""

    @property
    def assumption(self) -> str:
        """As a report names it."""
        return f"{self.claim.format(self.value)} ({self.source})."


LAG_BINADES = Limit(
    8,
    "The kernel's running maximum lags the scores by at most {} binades",
    "rescale_threshold in FlashAttention's Blackwell kernel",
)
"""Admitting this lag costs little on any hardware."""

REVISITS = Limit(
    2,
    "A weight that the kernel keeps for its output is rescaled at most {} times",
    "assumed: to its split's maximum, then to the row's",
)

MOST_BLOCKS = Limit(
    2**14,
    "Along a row, the kernel rescales a sum at most {} times more often than "
    "the running maximum of the logits rises",
    "assumed: it takes a row in no more blocks than that, or else key by key",
)

VANISHED = Limit(
    2**11,
    "A key more than {} below its row's maximum has a weight of exactly 0",
    "assumed: that weight is far below the least number of any format",
)

DECAY_CHUNK = Limit(
    256,
    "If the kernel sums the logarithms of its decays, it does so in chunks whose length divides {}",
    "assumed: Mamba-2's kernels take a power of two",
)
