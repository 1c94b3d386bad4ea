import PyBounds.Bounds.Expansion
import PyBounds.Model.Regroup
/-! A polynomial is exact in any arrangement if its monomials' magnitudes together fit the accumulator.

No part of an arrangement needs more bits than the whole, unless a zero multiplies it. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {width : Nat} {least y : K} {e : Int} {p : Expansion K}

private structure Exact (width : Nat) (least : K) (e : Int) (p : Expansion K) (y : K) : Prop where
  fraction : e ≤ 0
  value : OnGrid e p.value
  magnitude : OnGrid e p.magnitude
  size : |p.value| ≤ p.magnitude
  exact : least ≤ pow2 e → p.magnitude < 2 ^ width * pow2 e → y = p.value

private theorem capacity_pos (width : Nat) : (0 : K) < 2 ^ width := pow2_natCast (K := K) width ▸ pow2_pos _

private theorem Exact.step {z : K} (s : Exact width least e p y) (step : Lossless width least y z) :
    Exact width least e p z :=
  { s with exact := fun range fits => (s.exact range fits ▸ step) e range s.value (lt_of_le_of_lt s.size fits) }

private theorem Exact.finer {f : Int} (s : Exact width least e p y) (le : f ≤ e) : Exact width least f p y :=
  ⟨Int.le_trans le s.fraction, s.value.mono le, s.magnitude.mono le, s.size, fun range fits =>
    s.exact (le_trans range (pow2_le_pow2 le))
      (lt_of_lt_of_le fits (mul_le_mul_left (pow2_le_pow2 le) (le_of_lt (capacity_pos width))))⟩

/-- One factor of a product that fits is exact, unless the other is an exact zero. -/
private theorem Exact.factor {f : Int} {q : Expansion K} {z : K} (s : Exact width least e p y) (t : Exact width least f q z)
    (range : least ≤ pow2 (e + f)) (fits : p.magnitude * q.magnitude < 2 ^ width * pow2 (e + f)) :
    y = p.value ∨ z = 0 ∧ q.value = 0 := by
  have := s.fraction; have := t.fraction
  by_cases zero : q.magnitude = 0
  · have none : q.value = 0 := by have := abs_le.1 t.size; clear range fits; grind only
    exact .inr ⟨none ▸ t.exact (le_trans range (pow2_le_pow2 (by omega)))
      (zero ▸ mul_pos (capacity_pos width) (pow2_pos f)), none⟩
  refine .inl (s.exact (le_trans range (pow2_le_pow2 (by omega))) (Classical.byContradiction fun large => ?_))
  have step := abs_of_nonneg (le_trans (abs_nonneg _) t.size) ▸ t.magnitude.step_le_abs zero
  have := mul_le_mul (a := 2 ^ width * pow2 e) (b := p.magnitude) (by clear fits range step; grind only) step
    (le_of_lt (mul_pos (capacity_pos width) (pow2_pos e))) (pow2_nonneg f)
  rw [pow2_add] at fits; clear range large step; generalize (2 : K) ^ width = c at *; grind only

private theorem RegroupsOnGrid.exact (h : RegroupsOnGrid width least e p y) : Exact width least e p y := by
  induction h with
  | input grid fraction => exact ⟨fraction, grid, grid.abs, le_refl _, fun _ _ => rfl⟩
  | convert _ step s => exact s.step step
  | @add e f p q _ _ _ _ _ step s t =>
    replace s := s.finer (Int.min_le_left e f); replace t := t.finer (Int.min_le_right e f)
    have := le_trans (abs_nonneg _) s.size; have := le_trans (abs_nonneg _) t.size
    refine Exact.step ⟨s.fraction, s.value.add t.value, s.magnitude.add t.magnitude,
      le_trans (abs_add ..) (Lean.Grind.OrderedAdd.add_le_add s.size t.size), fun range fits => ?_⟩ step
    have left := s.exact range; have right := t.exact range
    simp only [Expansion.add_def] at fits ⊢; generalize (2 : K) ^ width * pow2 (min e f) = c at *; grind only
  | @multiply e f p q _ _ _ _ _ step s t =>
    refine Exact.step ⟨by have := s.fraction; have := t.fraction; omega, s.value.mul t.value, s.magnitude.mul t.magnitude,
      abs_mul_le s.size t.size, fun range fits => ?_⟩ step
    have left := s.factor t range fits
    have right := t.factor s (Int.add_comm e f ▸ range) (by rwa [Int.add_comm, Lean.Grind.CommSemiring.mul_comm q.magnitude])
    simp only [Expansion.mul_def]; clear range fits; grind only

/-- A polynomial is exact, however the kernel regroups it, if it spans under `width` bits above `quantum`. -/
@[rule "EM-DOT", assumes "The kernel's regrouping adds no terms that cancel."]
theorem regroup_exact {quantum magnitude : K} (kernel : RegroupsOnGrid width least e p y) (hquantum : quantum ≤ pow2 e)
    (hmagnitude : p.magnitude ≤ magnitude) (range : least ≤ quantum) (fits : magnitude < 2 ^ width * quantum) :
    |y - p.value| ≤ 0 := by
  rw [kernel.exact.exact (le_trans range hquantum) (lt_of_le_of_lt hmagnitude
    (lt_of_lt_of_le fits (mul_le_mul_left hquantum (le_of_lt (capacity_pos width))))),
    show p.value - p.value = 0 by grind only, abs_zero]
  exact le_refl _

/-- A rounding is such a step, down to its format's least normal number. -/
theorem Rounder.Rounds.lossless {r : Rounder} {x : K} (h : r.Rounds x y) : Lossless r.format.precision r.format.minNormal x y :=
  fun e range grid fits => by
    have exponent : r.format.minExponent ≤ e := Int.not_lt.1 fun lt => by
      have := pow2_lt_pow2 (K := K) lt; unfold Format.minNormal at range; clear fits; grind only
    refine h.exact ⟨⟨e, Int.le_trans r.format.leastExponent_le exponent, grid, ?_⟩, fun _ =>
      Classical.or_iff_not_imp_left.2 fun ne => le_trans range (grid.step_le_abs ne)⟩
    rw [Int.add_comm, pow2_add, pow2_natCast]; exact le_of_lt fits

/-- Scaling a rounded sum of integers meets the model. -/
@[witness RegroupsOnGrid] theorem regroupsOnGrid_scale_after_sum [HasFloor K] (r : Rounder) (a b scale : Int) :
    RegroupsOnGrid r.format.precision (r.format.minNormal : K) 0 ((.of a + .of b) * .of scale)
      (r.fl (r.fl ((a : K) + b) * scale)) :=
  have input (n : Int) := RegroupsOnGrid.input (width := r.format.precision) (least := (r.format.minNormal : K))
    (OnGrid.intCast n) (Int.le_refl 0)
  .multiply (e := 0) (f := 0) (.add (e := 0) (f := 0) (input a) (input b) (r.rounds_fl _).lossless) (input scale)
    (r.rounds_fl _).lossless

end PyBounds
