"""Limits on how softmax, attention and scan kernels work, on any hardware.

Their values are in Model/Counts.lean. Here is what a report says of each.
"""

from dataclasses import dataclass

from pybounds.proofs.store import last_loaded


@dataclass(frozen=True)
class Limit:
    formula: str
    claim: str
    """What is taken on trust, with `{}` for the value."""
    source: str
    """Where the value comes from."""

    @property
    def value(self) -> int:
        return int(last_loaded().count(self.formula))

    @property
    def assumption(self) -> str:
        """As a report names it."""
        return f"{self.claim.format(self.value)} ({self.source})."


LAG_BINADES = Limit(
    "lagBinades",
    "The kernel's running maximum lags the scores by at most {} binades",
    "rescale_threshold in FlashAttention's Blackwell kernel",
)
"""Admitting this lag costs little on any hardware."""

REVISITS = Limit(
    "mostRevisits",
    "A weight that the kernel keeps for its output is rescaled at most {} times",
    "assumed: to its split's maximum, then to the row's",
)

MOST_BLOCKS = Limit(
    "mostBlocks",
    "Along a row, the kernel rescales a sum at most {} times more often than "
    "the running maximum of the logits rises",
    "assumed: it takes a row in no more blocks than that, or else key by key",
)

VANISHED = Limit(
    "vanishedBelow",
    "A key more than {} below its row's maximum has a weight of exactly 0",
    "assumed: that weight is far below the least number of any format",
)

DECAY_CHUNK = Limit(
    "decayChunk",
    "If the kernel sums the logarithms of its decays, it does so in chunks whose length divides {}",
    "assumed: Mamba-2's kernels take a power of two",
)
