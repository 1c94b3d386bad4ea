import PyBounds.Bounds.Softmax.Row
/-! The variables of the softmax rules that the checker takes from a format or from a row's length, and does not measure. -/
namespace PyBounds
open Lean.Grind Std

/-- The gap past which a weight underflows, in a format whose least number is `2 ^ -binades`. It is one more than
`binades * log 2`, rounded up. -/
@[formula] def underflowGap (binades : Nat) : Nat := 1 + (binades * 6932 + 9999) / 10000

private theorem two_le_exp_of_compounding {p q n : Nat} (positive : 0 < q) (doubles : 2 * q ^ n ≤ (q + p) ^ n) :
    2 ≤ exp (n * (p / q)) := by
  have q0 : (0 : Real) < q := lt_of_lt_of_le (by grind only) (natCast_le positive)
  have step : (q + p : Real) ≤ exp (p / q) * q :=
    le_trans (le_of_eq (by clear doubles; grind only)) (mul_le_mul_right (one_add_le_exp (p / q)) (le_of_lt q0))
  have power (m : Nat) : 0 < (q : Real) ^ m ∧ 0 ≤ (q + p : Real) ^ m ∧ (q + p : Real) ^ m ≤ exp (p / q) ^ m * (q : Real) ^ m := by
    have sum0 : (0 : Real) ≤ q + p := by have := natCast_nonneg (K := Real) p; clear doubles step; grind only
    clear doubles; generalize exp (p / q) = e, (q + p : Real) = sum, (q : Real) = base at *
    induction m with
    | zero => simp only [Semiring.pow_zero]; grind only
    | succ m ih =>
      simp only [Semiring.pow_succ]
      exact ⟨mul_pos ih.1 q0, mul_nonneg ih.2.1 sum0, le_trans (mul_le_mul ih.2.2 step ih.2.1 sum0) (le_of_eq (by clear ih step; grind only))⟩
  have cast := natCast_le (K := Real) doubles
  rw [Semiring.natCast_mul, Semiring.natCast_pow, Semiring.natCast_pow, Semiring.natCast_add] at cast
  obtain ⟨base0, -, compounded⟩ := power n
  rw [exp_nat_mul]; clear power doubles step
  generalize exp (p / q) ^ n = e, (q + p : Real) ^ n = sum, (q : Real) ^ n = base at *
  have := @mul_pos _ _ (2 - e) base; grind only

private theorem log_two_le : log 2 ≤ 6932 / 10000 := by
  have := two_le_exp_of_compounding (p := 6932) (q := 81920000) (n := 8192) (by decide) (by decide +kernel)
  exact le_of_exp_le (by rw [exp_log (by grind only)]; exact le_trans this (exp_le_exp (by clear this; grind only)))

/-- So `underflowGap` serves as the rules' `cutoff`, with the format's underflow unit as their `tail`. -/
@[fact "EM-SMX"] theorem underflowGap_suffices {r : Rounder} {binades : Nat} (hbinades : -r.format.leastExponent ≤ binades) :
    exp (-(underflowGap binades : Real)) ≤ r.η := by
  have enough : (binades + 1 : Nat) * log 2 ≤ (underflowGap binades : Real) := by
    have := natCast_le (K := Real) (show (binades + 1) * 6932 ≤ underflowGap binades * 10000 by unfold underflowGap; omega)
    have := mul_le_mul_left log_two_le (natCast_nonneg (binades + 1))
    rw [Semiring.natCast_mul, Semiring.natCast_mul] at *
    clear hbinades; generalize ((binades + 1 : Nat) : Real) = b, (underflowGap binades : Real) = gap at *; grind only
  have whole := exp_le_exp enough
  rw [exp_nat_mul, exp_log (by clear enough whole; grind only), ← pow2_natCast] at whole
  rw [exp_neg, div_le_iff (exp_pos _)]
  refine le_trans ?_ (mul_le_mul_left whole (le_of_lt r.η_pos))
  rw [Rounder.η, ← pow2_add, ← pow2_zero]
  have := r.format.precision_pos
  exact pow2_le_pow2 (by unfold Format.leastExponent at *; repeat' split <;> omega)

/-- No weight is above one, so a row's length bounds the logarithm of its total. -/
@[rule "EM-SMX"] theorem log_total_of_length {ι : Type} {ks : List ι} {x : ι → Real} {k : ι} {count bits : Nat}
    (hcount : (k :: ks).length ≤ count) (enough : (count : Real) ≤ 2 ^ bits) : log (shiftedTotal (k :: ks) x) ≤ bits := by
  have one := one_le_shiftedTotal (x := x) (List.cons_ne_nil k ks)
  have below := le_trans (le_trans (shiftedTotal_le_length (x := x)) (natCast_le hcount)) enough
  rw [← exp_log (y := 2) (by clear below enough; grind only), ← exp_nat_mul] at below
  have log_le := log_le_log (lt_of_lt_of_le (by clear below enough; grind only) one) below
  have := mul_le_mul_left log_two_le_one (natCast_nonneg bits)
  rw [log_exp] at log_le; clear below enough; grind only

end PyBounds
