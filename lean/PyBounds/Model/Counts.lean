import PyBounds.Export.Attributes
import PyBounds.Foundation.Field
/-! Counts of steps that the checker reads, and that no other model's definition holds.

Those of a sum follow from its model, as `Bounds/Counts.lean` proves. Each of the others says how much a kernel may do.
A `depth` or an `interval` of zero is one that was not declared. -/
namespace PyBounds

/-- `n`, or `limit` if that is less and is not zero. -/
@[formula] def heldTo (limit n : Nat) : Nat := if limit ≤ 0 then n else min n limit

/-! ## Sums

A sum has `terms` nonzero terms among `length`, and is promoted every `interval` terms. `first` is 1 if a term may be
rounded before it is added, and otherwise 0. -/

/-- The most instructions that a sum takes. -/
@[formula] def stepsOfSum (first terms : Nat) : Nat := first * terms + (terms - 1)

/-- The most roundings to the accumulator that a term meets. -/
@[formula] def roundingsOfSum (first terms depth interval : Nat) : Nat := first + heldTo depth (heldTo interval (terms - 1))

/-- The most cuts that a term meets, in a matrix unit that adds `block` terms at once. -/
@[formula] def cutsOfSum (first terms depth interval block : Nat) : Nat :=
  first + heldTo (depth * block) (heldTo interval (terms - 1))

/-- The most additions in the wider accumulator that a term meets. -/
@[formula] def promotionsOfSum (terms length interval : Nat) : Nat :=
  if interval ≤ 0 then 0 else min (terms - 1) (length / interval + 1)

/-- The most terms in a sum of `depth` that is never promoted. -/
@[formula] def termsAtDepth (depth block : Nat) : Nat := (block + 1) ^ depth

/-- The significand bits that survive a matrix unit. -/
@[formula] def unitPrecision (kept_bits result_bits : Nat) : Nat := min (kept_bits + 1) result_bits

/-! ## Limits on how kernels work, on any hardware

A report names each limit that it used, with its source. -/

/-- The binades by which attention's running maximum may lag its scores. -/
@[formula] def lagBinades : Nat := 8

/-- The most rescalings of a weight that is kept for the output. -/
@[formula] def mostRevisits : Nat := 2

/-- How many times more often a sum may be rescaled than its row's running maximum rises. -/
@[formula] def mostBlocks : Nat := 16384

/-- A key more than this below its row's maximum has a weight of exactly zero. -/
@[formula] def vanishedBelow : Nat := 2048

/-- The logarithms of decays are summed, if at all, in chunks whose length divides this. -/
@[formula] def decayChunk : Nat := 256

/-! ## A row of `count` live keys -/

/-- The most additions that a weight meets. -/
@[formula] def additionsOfRow (count depth : Nat) : Nat := heldTo depth (count - 1)

/-- The most rescalings that a weight meets in a sum of declared `depth`: one before each addition, and one after the last. -/
@[formula] def rescalingsAtDepth (depth : Nat) : Nat := depth + 1

/-- The most rescalings that a weight meets, where the running maximum rises `rises` times. Each takes another key. -/
@[formula] def rescalingsOfRow (count depth rises : Nat) : Nat :=
  min (count - 1) (if depth ≤ 0 then mostBlocks + rises else rescalingsAtDepth depth)

/-- The most rescalings of a weight that is kept for the output. -/
@[formula] def revisitsOfRow (count : Nat) : Nat := min (count - 1) mostRevisits

/-! ## Regrouped polynomials -/

/-- The most roundings to a narrower format that a monomial meets beside those of its products: one for each cast, and
the declared number for each sum. -/
@[formula] def passesOfMonomial (casts sums partial_roundings : Nat) : Nat := casts + sums * partial_roundings

/-- The products, or the sums, that a monomial meets in a chunked recurrence. The kernel applies a decay on the way into
a chunk's state, and once more on the way out. -/
@[formula] def withChunks (stages : Nat) : Nat := stages + 1

/-- A running sum of logarithms may change its base afterwards, which rounds as two more terms would. -/
@[formula] def withChangeOfBase (terms : Nat) : Nat := terms + 2

/-! ## Gradients -/

/-- The roundings of a product with a constant that is itself rounded, or of a quotient taken by a reciprocal. -/
@[formula] def scalingRoundings : Nat := 2

/-- The further rounding of a product with `1 - smoothing`, whose own rounding is counted as a constant's. -/
@[formula] def complementRoundings : Nat := 1

/-- The roundings to `intermediates` that a term of attention's row correction meets: its product, and the sum. -/
@[formula] def correctionPasses : Nat := 2

/-- The checker's own steps in a product of `factors` numbers, `differences` of which are rounded differences. -/
@[formula] def productSteps (factors differences : Nat) : Nat := factors - 1 + differences

/-! ## Sizes -/

variable {K : Type} [OField K]

/-- The relative loss of one cut by a matrix unit that keeps `precision` bits. -/
@[formula] def unitCut (precision : Nat) : K := 2 / 2 ^ precision

/-- A key that is further than this below its row's maximum has vanished, even if its logit is `error` too low. -/
@[formula] def vanishingGap (error : K) : K := 2 * greater error vanishedBelow

/-- An inner value whose error is at most its exact size is at most this. `headroom_suffices` says when that is so.
Attention's gradients use it without proving that. Other ops use the closer rules of `Bounds/Range.lean`. -/
@[formula] def withHeadroom (size : K) : K := 2 * size

end PyBounds
