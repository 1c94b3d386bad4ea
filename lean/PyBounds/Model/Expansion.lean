import PyBounds.Foundation.Growth
import PyBounds.Foundation.Sum
import PyBounds.Model.Rounder
/-! What a kernel may compute for a polynomial, however it arranges it.

Kernels write `(x - m) * r` as `x * r - m * r`, fold a weight into a scale, or pull a factor out of a
sum. An `Expansion` is unchanged by any such use of the commutative, associative and distributive laws,
so one `Computes` hypothesis admits every arrangement that adds no cancellation of its own. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- A step whose exact result is `x` delivers `y`, with a relative error of `relative` down to a
magnitude of `floor`. Below that it underflows. Zero stays zero. -/
@[model] structure Perturbs (relative floor x y : K) : Prop where
  relative_nonneg : 0 ≤ relative
  error : |y - x| ≤ relative * (|x| + floor)
  zero : x = 0 → y = 0

/-- The relative error of `count` steps, each rounded to the accumulator (`u`) and then perhaps to a
narrower format (`v`, or zero). -/
@[formula] def inSteps (u v : K) (count : Nat) : K := growth (compound u v) count

/-- What is left of a polynomial when its arrangement is forgotten. -/
structure Expansion (K : Type) where
  value : K
  /-- The sum of the magnitudes of its monomials. -/
  magnitude : K
  /-- The same, with each factor raised to at least one: how far an underflow can be amplified. -/
  gain : K

namespace Expansion

/-- A number that the kernel holds. -/
def of (x : K) : Expansion K := ⟨x, |x|, greater 1 |x|⟩

instance : Add (Expansion K) := ⟨fun p q => ⟨p.value + q.value, p.magnitude + q.magnitude, p.gain + q.gain⟩⟩
instance : Sub (Expansion K) := ⟨fun p q => ⟨p.value - q.value, p.magnitude + q.magnitude, p.gain + q.gain⟩⟩
instance : Mul (Expansion K) := ⟨fun p q => ⟨p.value * q.value, p.magnitude * q.magnitude, p.gain * q.gain⟩⟩

/-- The sum of `p k` over the indices `k` in `ks`. -/
def sum (ks : List ι) (p : ι → Expansion K) : Expansion K :=
  ⟨sumOver ks fun k => (p k).value, sumOver ks fun k => (p k).magnitude, sumOver ks fun k => (p k).gain⟩

/-- `p` is `q`, perhaps without some monomials that are zero or some factors that cancel. -/
def Within (p q : Expansion K) : Prop := p.value = q.value ∧ p.magnitude = q.magnitude ∧ p.gain ≤ q.gain

end Expansion

/-- `Computes floor relative p y`: some arrangement of `p` gives `y`, and the steps that any one monomial
meets compound to at most `relative`. -/
@[model] inductive Computes (floor : K) : K → Expansion K → K → Prop
  | input (x : K) : Computes floor 0 (.of x) x
  | add {ρ p q y z} : Computes floor ρ p y → Computes floor ρ q z → Computes floor ρ (p + q) (y + z)
  | subtract {ρ p q y z} : Computes floor ρ p y → Computes floor ρ q z → Computes floor ρ (p - q) (y - z)
  | multiply {ρ σ p q y z} : Computes floor ρ p y → Computes floor σ q z →
      Computes floor (compound ρ σ) (p * q) (y * z)
  | round {ρ σ p y z} : Computes floor ρ p y → Perturbs σ floor y z → Computes floor (compound ρ σ) p z
  | widen {ρ σ p q y} : Computes floor ρ p y → ρ ≤ σ → p.Within q → Computes floor σ q y

/-- `Holds floor relative p z`: on its way to `p`, in some arrangement, a kernel holds `z`. That is the result of a part of
the arrangement, before or after its rounding. -/
@[model] inductive Holds (floor : K) : K → Expansion K → K → Prop
  | result {ρ p z} : Computes floor ρ p z → Holds floor ρ p z
  | operand {ρ σ p q whole y z} : Holds floor ρ p z → Computes floor σ q y →
      whole ∈ [p + q, q + p, p - q, q - p, p * q, q * p] → Holds floor ρ whole z
  | widen {ρ σ p q z} : Holds floor ρ p z → ρ ≤ σ → p.Within q → Holds floor σ q z

end PyBounds
