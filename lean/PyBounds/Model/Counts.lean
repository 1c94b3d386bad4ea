import PyBounds.Export.Attributes
import PyBounds.Foundation.Field
/-! Counts of steps that the checker reads, and that no other model's definition holds. Each says how much a kernel may do. -/
namespace PyBounds

/-- The most rescalings that a weight meets in a sum of declared `depth`: one before each addition, and one after the last. -/
@[formula] def rescalingsAtDepth (depth : Nat) : Nat := depth + 1

/-- The roundings of a product with a constant that is itself rounded, or of a quotient taken by a reciprocal. -/
@[formula] def scalingRoundings : Nat := 2

/-- The further rounding of a product with `1 - smoothing`, whose own rounding is counted as a constant's. -/
@[formula] def complementRoundings : Nat := 1

/-- The roundings to `intermediates` that a term of attention's row correction meets: its product, and the sum. -/
@[formula] def correctionPasses : Nat := 2

/-- The checker's own steps in a product of `factors` numbers, `differences` of which are rounded differences. -/
@[formula] def productSteps (factors differences : Nat) : Nat := factors - 1 + differences

variable {K : Type} [OField K]

/-- An inner value whose error is at most its exact size is at most this. Where that exceeds a format's range, the checker
excuses a result that is not finite. -/
@[formula] def withHeadroom (size : K) : K := 2 * size

end PyBounds
