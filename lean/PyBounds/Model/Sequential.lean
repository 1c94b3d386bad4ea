import PyBounds.Float.Radix
import PyBounds.Model.Rounder
/-! What a kernel may compute when it declares that it adds its terms one by one, from the left.

`InOrder` is the fold of `Float/NF.lean` as a relation, so that it also admits a kernel that keeps more
precision than it declares, fuses a product, truncates or flushes. NF's own fold meets it
(`inOrder_foldDot`), with the same half unit in the last place for each rounding. -/
namespace PyBounds
open Radix
variable {K : Type} [OField K] [HasFloor K]

/-- The greatest power of two that does not exceed `|x|`, or zero. For a normal number and rounding to
nearest, `u * leading x` is half a unit in the last place. -/
def leading (x : K) : K := if |x| ≤ 0 then 0 else pow2 (binary.mag x - 1)

namespace Rounder

/-- A step whose error is measured against the leading bit of `x`, not against all of `x`. -/
@[model] structure RoundsInPlace (r : Rounder) (x y : K) : Prop extends r.Rounds x y where
  inPlace : r.format.minNormal ≤ |x| → |y - x| ≤ r.u * leading x

/-- One turn of the loop: `term` is rounded and added to `before`. Adding zero changes nothing. -/
def AddsTerm (r : Rounder) (before term after : K) : Prop :=
  if |term| ≤ 0 then after = before
  else ∃ rounded, r.RoundsInPlace term rounded ∧ r.RoundsInPlace (before + rounded) after

/-- The accumulator holds `acc k` before the kernel adds `term k`, for each of `n` terms in turn.
A term is an exact product or a plain number, and a bias is the last. -/
@[model] def InOrder (r : Rounder) (n : Nat) (term acc : Nat → K) : Prop :=
  ∀ k < n, r.AddsTerm (acc k) (term k) (acc (k + 1))

end Rounder

end PyBounds
