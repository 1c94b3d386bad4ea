import PyBounds.Bounds.Attention.Splits
import PyBounds.Bounds.Convert
/-! One merge by log-sum-exp whose every step is correctly rounded: how far its result errs, and its two factors miss one. -/
namespace PyBounds
open Std Lean.Grind
variable {r : Rounder} {t a b size : Real}

/-- `r` rounds to nearest, with gradual underflow, to a format that is not very narrow. -/
structure Rounder.Ordinary (r : Rounder) : Prop where
  nearest : r.directed = false
  gradual : r.flush = false
  one : r.Keeps (1 : Real)
  u_le : r.u ≤ (1 / 128 : Real)
  eta_le : 16 * r.η ≤ (r.u : Real)

theorem Rounder.fl_error (r : Rounder) {x m : Real} (low : -m ≤ x) (high : x ≤ m) :
    r.fl x ≤ x + r.u * m + r.η ∧ x ≤ r.fl x + r.u * m + r.η := by
  have := abs_le.1 ((r.rounds_fl x).error_le (le_refl _) (le_refl _) (abs_le.2 ⟨low, high⟩)); grind_linarith

/-- Rounding to nearest at most doubles what is added to a value of the format. -/
private theorem fl_add (O : r.Ordinary) (held : r.Keeps a) (nonneg : 0 ≤ b) : a ≤ r.fl (a + b) ∧ r.fl (a + b) ≤ a + 2 * b := by
  refine ⟨(r.rounds_fl _).above a held (by grind_linarith), ?_⟩
  have := converts_round r.format (d := .nearestEven) rfl (a + b) a held.1
  simp only [Rounder.fl, Rounder.round, O.nearest, O.gradual, Bool.false_eq_true, if_false]
  generalize r.format.round .nearestEven (a + b) = y at *; grind only [abs]

private theorem exp_decays (x : Real) : -x * exp x ≤ 1 / 2 := by
  have two := mul_le_mul_right (one_add_le_exp 1) (exp_nonneg (-x - 1))
  rw [← exp_add, show 1 + (-x - 1) = -x by grobner] at two
  have := mul_le_mul_right (a := 2 * -x) (b := exp (-x)) (by have := one_add_le_exp (-x - 1); grind_linarith) (exp_nonneg x)
  have := exp_mul_exp_neg x; clear two; grind_linarith

/-- The rounding of the argument costs little, since the exponential decays faster than the argument grows. -/
theorem roundedExp_error (O : r.Ordinary) (h : t ≤ 0) : |roundedExp r t - exp t| ≤ 7 / 4 * r.u := by
  have ⟨_, _, _, small, tiny⟩ := O
  have u0 := le_of_lt (r.u_pos (K := Real)); have η0 := r.η_pos (K := Real)
  have d0 := (r.rounds_fl t).below 0 r.keeps_zero h
  have ⟨up, down⟩ := r.fl_error (x := t) (m := -t) (by grind_linarith) (by grind_linarith)
  have last := r.fl_error (m := 1) (le_trans (by grind_linarith) (exp_nonneg _)) (exp_le_one d0)
  unfold roundedExp; generalize r.fl t = d at *
  have first : exp t - exp d ≤ r.u / 2 + r.η := by
    have := exp_tangent t d; have := mul_le_mul_left down (exp_nonneg t); have := mul_le_mul_left (exp_decays t) u0
    have := mul_le_mul_right (exp_le_one h) (le_of_lt η0); clear last up down; grind_linarith
  have far : d - t ≤ 33 / 32 * (r.u * -d + r.η) := by
    rcases le_total (a := d) (b := t) with le | le
    · have := mul_nonneg u0 (b := -d) (by grind_linarith); clear last first; grind_linarith
    · have := mul_le_mul_right small (c := d - t) (by grind_linarith); clear last first; grind_linarith
  have second : exp d - exp t ≤ 33 / 32 * (r.u / 2 + r.η) := by
    have := exp_tangent d t; have := mul_le_mul_left far (exp_nonneg d); have := mul_le_mul_left (exp_decays d) u0
    have := mul_le_mul_right (exp_le_one d0) (le_of_lt η0); clear last up down far first; grind_linarith
  clear up down far; rw [abs_le]; grind_linarith

private theorem log_gap {x y : Real} (hx : 1 ≤ x) (hy : 1 ≤ y) (near : |x - y| ≤ a) : log x - log y ≤ a :=
  le_trans (log_sub_log_le (by grind_linarith) (by grind_linarith))
    (le_trans (div_le_div (abs_le.1 near).2 (le_trans (abs_nonneg _) near) (by grind_linarith) hy) (by grind_linarith))

theorem roundedLogAddExp_comm (r : Rounder) (a b : Real) : roundedLogAddExp r a b = roundedLogAddExp r b a := by
  rw [roundedLogAddExp, roundedLogAddExp, show greater a b = greater b a by grind only [greater],
    show lesser a b = lesser b a by grind only [lesser]]

/-- What is known of a merge of `a` and `b` that gives `merged`, and so the factors `exp (a - merged)` and `exp (b - merged)`. -/
structure RoundedMerge (r : Rounder) (size a b merged : Real) : Prop where
  left_le : a ≤ merged
  right_le : b ≤ merged
  error : |log (exp a + exp b) - merged| ≤ r.u * (size + 5)
  /-- A light part barely moves the log-sum-exp of a heavy one. -/
  light : b ≤ a → merged - a ≤ 33 / 8 * roundedExp r (b - a) + 2 * r.η

private theorem merge_sorted (O : r.Ordinary) (held : r.Keeps a) (sorted : b ≤ a) (low : -size ≤ a)
    (high : log (exp a + exp b) + 1 ≤ size) : RoundedMerge r size a b (roundedLogAddExp r a b) := by
  have ⟨_, _, one, small, tiny⟩ := O
  have u0 := le_of_lt (r.u_pos (K := Real)); have η0 := r.η_pos (K := Real)
  have gap : b - a ≤ 0 := by grind_linarith
  have near := abs_le.1 (roundedExp_error O gap); have e0 := roundedExp_nonneg r (b - a); have e1 := roundedExp_le_one one gap
  have share := exp_pos (b - a)
  have exact : log (exp a + exp b) = a + log (1 + exp (b - a)) := by
    rw [exp_eq_mul a b, show ∀ x y : Real, x + x * y = x * (1 + y) by intros; grobner, log_mul (exp_pos _) (by grind_linarith), log_exp]
  rw [roundedLogAddExp, show greater a b = a by clear exact near; grind only [greater],
    show lesser a b = b by clear exact near; grind only [lesser]]
  suffices ∀ e, e = roundedExp r (b - a) → RoundedMerge r size a b (r.fl (a + r.fl (log (r.fl (1 + e))))) from this _ rfl
  intro e he; rw [← he] at near e0 e1
  have ⟨s1, s2⟩ := fl_add O one e0
  have added := r.fl_error (x := 1 + e) (m := 2) (by grind_linarith) (by grind_linarith)
  generalize r.fl (1 + e) = s at *
  have close : |s - (1 + exp (b - a))| ≤ 61 / 16 * r.u := by rw [abs_le]; grind_linarith
  have whole : 1 ≤ 1 + exp (b - a) := by clear close added near exact; grind_linarith
  have := log_gap s1 whole close; have := log_gap whole s1 (abs_sub_comm s _ ▸ close)
  have log0 := log_nonneg s1; have := log_le_sub_one (a := s) (by grind_linarith)
  have logged := r.fl_error (x := log s) (m := 17 / 16) (by grind_linarith) (by grind_linarith)
  have slight := (r.fl_error (x := log s) (m := 2 * e) (by grind_linarith) (by grind_linarith)).1
  have l0 := (r.rounds_fl _).nonneg log0
  clear close; generalize r.fl (log s) = l at *
  have ⟨rises, doubles⟩ := fl_add O held l0
  have last := r.fl_error (x := a + l) (m := size) (by grind_linarith) (by grind_linarith)
  refine ⟨rises, le_trans sorted rises, by rw [abs_le]; grind_linarith, fun _ => ?_⟩
  have := mul_le_mul_right small e0; rw [← he]; clear last logged added near; grind_linarith

/-- A merge of two values of the format, whose log-sum-exp is well within `size`. -/
theorem roundedMerge (O : r.Ordinary) (ha : r.Keeps a) (hb : r.Keeps b) (low : -size ≤ a) (high : log (exp a + exp b) + 1 ≤ size) :
    RoundedMerge r size a b (roundedLogAddExp r a b) := by
  rcases Classical.em (b ≤ a) with sorted | other
  · exact merge_sorted O ha sorted low high
  have swapped := merge_sorted (size := size) O hb (b := a) (by grind_linarith) (by grind_linarith)
    (AddCommMonoid.add_comm (exp a) _ ▸ high)
  rw [roundedLogAddExp_comm]
  exact ⟨swapped.right_le, swapped.left_le, AddCommMonoid.add_comm (exp b) _ ▸ swapped.error, (absurd · other)⟩

namespace RoundedMerge
variable {merged : Real} (h : RoundedMerge r size a b merged)
include h

theorem exp_le : exp merged ≤ (exp a + exp b) * exp (r.u * (size + 5)) := by
  rw [← exp_log (y := exp a + exp b) (by have := exp_pos a; have := exp_pos b; grind_linarith), ← exp_add]
  exact exp_le_exp (by have := (abs_le.1 h.error).1; grind_linarith)

/-- The two factors miss one by little more than the rounding of the log-sum-exp. -/
theorem factors (O : r.Ordinary) {first : Real} (enough : r.u * (size + 17 / 2) ≤ first) (small : first ≤ 1 / 2) :
    |roundedExp r (a - merged) + roundedExp r (b - merged) - 1| ≤ first * (1 + 2 * first) := by
  have u0 := le_of_lt (r.u_pos (K := Real))
  have left := abs_le.1 (roundedExp_error O (t := a - merged) (by have := h.left_le; grind_linarith))
  have right := abs_le.1 (roundedExp_error O (t := b - merged) (by have := h.right_le; grind_linarith))
  have x0 := le_trans (abs_nonneg _) h.error
  have le : r.u * (size + 5) + 7 / 2 * r.u ≤ first := by clear left right; grind_linarith
  have error := h.error; clear enough; generalize r.u * (size + 5) = x at *
  have exact := abs_le.1 (le_trans (abs_exp_sub_one_le error (by grind_linarith)) ((div_le_iff (b := x * (1 + 2 * x)) (by grind_linarith)).2
    (by have := mul_nonneg (mul_nonneg x0 x0) (b := 1 - 2 * x) (by grind_linarith); clear left right; grind_linarith)))
  rw [exp_sub, exp_log (by have := exp_pos a; have := exp_pos b; grind_linarith),
    show (exp a + exp b) / exp merged = exp (a - merged) + exp (b - merged) by simp only [exp_sub, Field.div_eq_mul_inv]; grobner] at exact
  have : x * x ≤ first * first := mul_le_mul (by grind_linarith) (by grind_linarith) x0 x0
  rw [abs_le]; grind_linarith

end RoundedMerge

/-- Where it does not underflow, the exponential has a relative error. -/
theorem roundedExp_le (O : r.Ordinary) (h : t ≤ 0) (gentle : r.u * -t ≤ 1 / 4) (tiny : 16 * r.η ≤ exp t) :
    roundedExp r t ≤ 3 / 2 * exp t := by
  have ⟨_, _, _, small, least⟩ := O
  have up := (r.fl_error (x := t) (m := -t) (by grind_linarith) (by grind_linarith)).1
  have : exp (r.fl t) ≤ exp t * (7 / 5) := exp_eq_mul t (r.fl t) ▸ mul_le_mul_left
    (le_trans (exp_le_exp (y := 2 / 7) (by grind_linarith)) (le_trans (exp_le_inv_one_sub (by grind_linarith)) (by grind_linarith)))
      (exp_nonneg t)
  have := exp_pos (r.fl t); have := mul_le_mul_right small (exp_nonneg (r.fl t))
  have := (r.fl_error (x := exp (r.fl t)) (m := exp (r.fl t)) (by grind_linarith) (le_refl _)).1
  unfold roundedExp; clear up gentle; grind_linarith

/-- The factors of a merge with a light part miss one by a multiple of its share, and one rounding. -/
theorem RoundedMerge.light_factors {merged range : Real} (h : RoundedMerge r size a b merged) (O : r.Ordinary) (sorted : b ≤ a)
    (near : merged - b ≤ range) (gentle : r.u * range ≤ 1 / 4) (tiny : 16 * r.η ≤ exp (-range)) :
    roundedExp r (b - merged) ≤ 3 / 2 * exp (b - a) ∧ 1 - roundedExp r (a - merged) ≤ r.u + 7 * exp (b - a) := by
  have ⟨_, _, _, small, _⟩ := O
  have u0 := le_of_lt (r.u_pos (K := Real)); have η0 := r.η_pos (K := Real); have rises := h.left_le
  have normal {t} (low : -range ≤ t) := le_trans tiny (exp_le_exp low)
  have share {t} (low : -range ≤ t) (high : t ≤ b - a) : roundedExp r t ≤ 3 / 2 * exp (b - a) :=
    le_trans (roundedExp_le O (by grind_linarith) (le_trans (mul_le_mul_left (by grind_linarith) u0) gentle) (normal low))
      (mul_le_mul_left (exp_le_exp high) (by grind_linarith))
  refine ⟨share (by clear share normal; grind_linarith) (by clear share normal; grind_linarith), ?_⟩
  have low : -range ≤ b - a := by clear share normal; grind_linarith
  have := share low (le_refl _); have := normal low; have := h.light sorted
  clear share normal
  have gap : a - merged ≤ 0 := by grind_linarith
  have := (r.fl_error (x := a - merged) (m := merged - a) (by grind_linarith) (by grind_linarith)).2
  have := (r.fl_error (m := 1) (le_trans (by grind_linarith) (exp_nonneg _)) (exp_le_one ((r.rounds_fl _).below 0 r.keeps_zero gap))).2
  have := one_add_le_exp (r.fl (a - merged)); have := mul_le_mul_right small (c := merged - a) (by grind_linarith)
  rw [roundedExp]; grind_linarith

end PyBounds
