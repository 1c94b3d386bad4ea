import PyBounds.Foundation.Log
import PyBounds.Export.Attributes
/-! A running maximum that lags the scores by some binades: how far that is, and how large it lets a weight become. -/
namespace PyBounds
open Std Lean.Grind

/-- At least so many binades, in the units of a score. -/
@[formula] def lagOf {K : Type} [OField K] (binades : Nat) : K := binades * (7 / 10)

/-- At least the exponential of that lag. -/
@[formula] def boostOf {K : Type} [OField K] (binades : Nat) : K := (21 / 10) ^ binades

private theorem doubled_above {x a b : Real} (h : a ≤ exp (x / 2)) (step : 0 ≤ a ∧ b ≤ a * a) : b ≤ exp x := by
  rw [show x = x / 2 + x / 2 by grind only, exp_add]; exact le_trans step.2 (mul_le_mul h h step.1 step.1)

private theorem doubled_below {x a b : Real} (h : exp (x / 2) ≤ a) (step : a * a ≤ b) : exp x ≤ b := by
  rw [show x = x / 2 + x / 2 by grind only, exp_add]; exact le_trans (mul_le_mul h h (exp_nonneg _) (exp_nonneg _)) step

/-- The lag, in the units of a score. -/
@[rule "EM-ATT"] theorem attention_lag (binades : Nat) : binades * log 2 ≤ lagOf binades := by
  refine mul_le_mul_left (le_of_exp_le ?_) (natCast_nonneg _)
  rw [exp_log (by grind only)]
  refine doubled_above (a := 14150 / 10000) (doubled_above (a := 11896 / 10000) (doubled_above (a := 10907 / 10000)
    (doubled_above (a := 10444 / 10000) (doubled_above (a := 102200 / 100000) (doubled_above (a := 1010945 / 1000000)
    (doubled_above (a := 1 + 7 / 1280) (le_trans ?_ (one_add_le_exp _)) ?_) ?_) ?_) ?_) ?_) ?_) ?_ <;> grind only

/-- The most that such a lag multiplies a weight by. -/
@[rule "EM-ATT"] theorem attention_boost (binades : Nat) : exp (lagOf binades) ≤ boostOf binades := by
  have one : exp (7 / 10) ≤ 21 / 10 := by
    refine doubled_below (a := 1445 / 1000) (doubled_below (a := 1202 / 1000) (doubled_below (a := 80 / 73)
      (le_trans (exp_le_exp (y := 7 / 80) ?_) ?_) ?_) ?_) ?_
    case refine_2 => have := exp_mul_one_sub_le (7 / 80); grind only
    all_goals grind only
  unfold lagOf boostOf
  induction binades with
  | zero => rw [Semiring.natCast_zero, Semiring.zero_mul, exp_zero, Semiring.pow_zero]; exact le_refl _
  | succ n ih =>
    rw [Semiring.natCast_add, Semiring.natCast_one, Semiring.right_distrib, Semiring.one_mul, exp_add, Semiring.pow_succ]
    exact mul_le_mul ih one (exp_nonneg _) (exp_nonneg _)

end PyBounds
