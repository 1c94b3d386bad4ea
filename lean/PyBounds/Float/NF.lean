import PyBounds.Float.Round
import PyBounds.Foundation.Sum
/-! NF: numbers that are rounded after each operation, each with a budget for its error.

The theory is generic in the radix `β`, the exponent function `fexp` and a round-to-nearest `rnd` with
any tie rule. `Format.nf` gives the IEEE formats as instances. A budget follows the values that were
really computed, so it is far tighter than one in `Σ|terms|`, but it holds for one order only.

* `approx_add`, `approx_mul`: one operation, with budgets `addEps` and `mulEps`.
* `approx_fold_add_state`, `approx_fold_add`: a sum from the left.
* `approx_fold_dot`: a dot product from the left, without FMA. -/
namespace PyBounds

/-- An arithmetic that rounds each result to nearest. -/
structure NF (K : Type) [OField K] where
  β : Radix
  fexp : Int → Int
  rnd : K → Int
  valid : ValidExp fexp
  nearest : NearestRnd rnd

variable {K : Type} [OField K] {ι : Type}

/-- A computed value, and a budget for its distance from the exact one. -/
structure Budgeted (K : Type) where
  value : K
  budget : K

/-- The computed value is within its budget of `exact`. -/
def Budgeted.Approx (x : Budgeted K) (exact : K) : Prop := |x.value - exact| ≤ x.budget

/-- A value that carries no error. -/
def Budgeted.exact (x : K) : Budgeted K := ⟨x, 0⟩

theorem Budgeted.approx_exact (x : K) : (exact x).Approx x := by grind [Approx, exact, abs]

variable [HasFloor K]

/-- An IEEE format, rounding to nearest with ties broken as `d` says. -/
def Format.nf (f : Format) (d : Direction := .nearestEven) (nearest : d.isNearest := by decide) : NF K :=
  ⟨.binary, f.fexp, d.rnd, f.validExp, Direction.nearestRnd nearest⟩

namespace NF
variable (nf : NF K)

/-- `x` rounded to a nearest value of the arithmetic. -/
def round (x : K) : K := Generic.round nf.β nf.fexp nf.rnd x

/-- The unit in the last place of `x`. -/
def ulp (x : K) : K := Generic.ulp nf.β nf.fexp x

/-- The budget of a rounded sum. -/
def addEps (a t : Budgeted K) : K := a.budget + t.budget + nf.ulp (a.value + t.value) / 2

/-- The budget of a rounded product. -/
def mulEps (x y : Budgeted K) : K :=
  (|x.value| + x.budget) * y.budget + (|y.value| + y.budget) * x.budget + nf.ulp (x.value * y.value) / 2

/-- The rounded sum, with its budget. -/
def add (a t : Budgeted K) : Budgeted K := ⟨nf.round (a.value + t.value), nf.addEps a t⟩

/-- The rounded product, with its budget. -/
def mul (x y : Budgeted K) : Budgeted K := ⟨nf.round (x.value * y.value), nf.mulEps x y⟩

/-- Adds the terms to `state` from the left, carrying the accumulator and its budget. -/
def foldAddStateFrom (state : Budgeted K) (ks : List ι) (term : ι → Budgeted K) : Budgeted K :=
  ks.foldl (fun state k => nf.add state (term k)) state

/-- Adds the terms from the left, starting at zero. -/
def foldAddState (ks : List ι) (term : ι → Budgeted K) : Budgeted K :=
  nf.foldAddStateFrom (.exact 0) ks term

/-- Rounds each product, and adds them from the left. -/
def foldDot (ks : List ι) (x y : ι → Budgeted K) : Budgeted K :=
  nf.foldAddState ks fun k => nf.mul (x k) (y k)

/-- `addEps` is sound. -/
@[fact "EM-FLT"] theorem approx_add {a t : Budgeted K} {x y : K} (ha : a.Approx x) (ht : t.Approx y) :
    (nf.add a t).Approx (x + y) := by
  have rounding := abs_le.1 (Generic.round_error_nearest (β := nf.β) (fexp := nf.fexp) nf.nearest
    (a.value + t.value))
  have := abs_le.1 ha; have := abs_le.1 ht
  exact abs_le.2 (by simp only [add, addEps, round, ulp]; grind)

/-- `mulEps` is sound. -/
@[fact "EM-FLT"] theorem approx_mul {a b : Budgeted K} {x y : K} (ha : a.Approx x) (hb : b.Approx y) :
    (nf.mul a b).Approx (x * y) := by
  have rounding := abs_le.1 (Generic.round_error_nearest (β := nf.β) (fexp := nf.fexp) nf.nearest
    (a.value * b.value))
  have size {a : Budgeted K} {x : K} (h : |a.value - x| ≤ a.budget) :
      |a.value| ≤ |a.value| + a.budget ∧ |x| ≤ |a.value| + a.budget := by grind [abs]
  have := abs_le.1 (abs_mul_le (size ha).1 hb); have := abs_le.1 (abs_mul_le (size hb).2 ha)
  exact abs_le.2 (by simp only [mul, mulEps, round, ulp]; clear size; grind)

/-- A fold that starts within its budget, and adds terms that are within theirs, ends within its budget. -/
@[fact "EM-RED"] theorem approx_fold_add_state {state : Budgeted K} {start : K} {ks : List ι}
    {term : ι → Budgeted K} {exact : ι → K} (first : state.Approx start)
    (terms : ∀ k ∈ ks, (term k).Approx (exact k)) :
    (nf.foldAddStateFrom state ks term).Approx (start + sumOver ks exact) := by
  induction ks generalizing state start with
  | nil => rwa [sumOver_nil, Lean.Grind.AddCommMonoid.add_zero]
  | cons k ks ih =>
    rw [List.forall_mem_cons] at terms
    rw [sumOver_cons, ← Lean.Grind.AddCommMonoid.add_assoc]
    exact ih (nf.approx_add first terms.1) terms.2

/-- A sum from the left is within its budget of the exact sum. -/
@[fact "EM-RED"] theorem approx_fold_add {ks : List ι} {term : ι → Budgeted K} {exact : ι → K}
    (terms : ∀ k ∈ ks, (term k).Approx (exact k)) :
    (nf.foldAddState ks term).Approx (sumOver ks exact) := by
  have := nf.approx_fold_add_state (Budgeted.approx_exact 0) terms
  rwa [Lean.Grind.AddCommMonoid.zero_add] at this

/-- A dot product from the left is within its budget of the exact one. -/
@[fact "EM-DOT"] theorem approx_fold_dot {ks : List ι} {a b : ι → Budgeted K} {x y : ι → K}
    (ha : ∀ k ∈ ks, (a k).Approx (x k)) (hb : ∀ k ∈ ks, (b k).Approx (y k)) :
    (nf.foldDot ks a b).Approx (sumOver ks fun k => x k * y k) :=
  nf.approx_fold_add fun k hk => nf.approx_mul (ha k hk) (hb k hk)

/-- Three decimal digits, with ties away from zero: the theory is not only binary. -/
private def decimal : NF Rat :=
  ⟨{ base := 10 }, (· - 3), Direction.nearestAway.rnd, by constructor <;> omega, Direction.nearestRnd rfl⟩

example : let sum := decimal.foldAddState [100, 1 / 2, 1 / 4] .exact
    sum.value = 101 ∧ sum.budget = 3 / 2 := by decide +kernel

end NF
end PyBounds
