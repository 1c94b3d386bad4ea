import PyBounds.Bounds.Softmax.Drift
import PyBounds.Lemmas.Weight
/-! The error of one key's weight.

In the exponent, it is a constant for each call of `exp`, plus a multiple of the key's gap below the
shift. The gaps of successive rescalings add up to the whole gap, so the multiple does not grow with
their number. `Weight.tracks` says this, and `Tracks.error_le` turns it into a relative error. -/
namespace PyBounds
open Std

section Formulas
variable {K : Type} [OField K]

/-- The error in the exponent of one exponential, for each unit of its argument. -/
@[formula] def expSlope (u slope : K) : K := compound (growth u 3) slope

/-- The error in the exponent of one exponential or rescaling, whatever its argument. -/
@[formula] def expConstant (u eta relative slope absolute : K) : K :=
  relative + absolute + (1 + slope) * (eta * (2 + growth u 2))

/-- The gap beyond which a weight, with all its error, is below `exp (-cutoff)`. -/
@[formula] def farGap (constant slope cutoff : K) : K := (cutoff + constant) / (1 - slope)

/-- What turns errors in the exponent into relative errors, for gaps up to `spread`. -/
@[formula] def driftFactor (constant slope spread cutoff : K) : K :=
  1 / (1 - (constant + slope * lesser spread (farGap constant slope cutoff)))

end Formulas

/-- `y` is `exp t`, up to `c - β t` in the exponent and an absolute error of about `a`. -/
structure Tracks (β c a t y : Real) : Prop where
  slope_nonneg : 0 ≤ β
  constant_nonneg : 0 ≤ c
  absolute_nonneg : 0 ≤ a
  drifts : Drifts (c - β * t) (exp c * a) t y

/-- Every call of `E` errs by at most `c + β |t|` in the exponent, and by `α` absolutely. -/
structure Exponential.Within (E : Exponential) (β c α : Real) : Prop where
  slope_nonneg : 0 ≤ β
  slope_le_one : β ≤ 1
  absolute_nonneg : 0 ≤ α
  absolute_le : α ≤ c
  drifts : ∀ {t y}, E.Gives t y → Drifts (c - α + β * |t|) α t y

variable {E : Exponential} {β c c' a a' α ρ lag s t f y z u eta : Real}

private theorem Exponential.Gives.argument (h : E.Gives t y) (hu : E.acc.u ≤ u) (hη : E.acc.η ≤ eta) :
    ∃ s, Approximates (growth u 3) (eta * (2 + growth u 2)) t s ∧
      Evaluates exp E.relative E.slope E.absolute s y := by
  obtain ⟨d, k, p, first, constant, second, call⟩ := h
  have first := (Approximates.of_rounds first).mono hu hη
  have scaled : Approximates u 0 d (d * k * log 2) := ⟨first.relative_nonneg, le_refl _, by
    have := abs_mul_le (le_trans constant hu) (le_refl |d|)
    rw [show d * k * log 2 - d = (k * log 2 - 1) * d by grind]; grind⟩
  have last : Approximates u eta (d * k * log 2) (p * log 2) := ⟨first.relative_nonneg, first.absolute_nonneg, by
    have := mul_le_mul_right (second.error_le hu hη (le_refl _)) (le_of_lt log_two_pos)
    have := mul_le_mul_left log_two_le_one first.absolute_nonneg
    rw [show p * log 2 - d * k * log 2 = (p - d * k) * log 2 by grind, abs_mul _ (log 2), abs_mul _ (log 2),
      abs_of_nonneg (le_of_lt log_two_pos)]
    grind⟩
  exact ⟨_, ((first.trans scaled).trans last).mono (le_of_eq (by grind only [growth, compound]))
    (le_of_eq (by grind only [growth])), call⟩

/-- The constants of an exponential, from its format and its row of the accuracy table. -/
theorem Exponential.within (hu : E.acc.u ≤ u) (hη : E.acc.η ≤ eta) (hρ : 0 ≤ E.relative) (hσ : 0 ≤ E.slope)
    (hα : 0 ≤ E.absolute) (small : expSlope u E.slope ≤ 1) :
    E.Within (expSlope u E.slope) (expConstant u eta E.relative E.slope E.absolute) E.absolute := by
  have u0 : 0 ≤ u := le_trans (le_of_lt E.acc.u_pos) hu
  refine ⟨compound_nonneg (growth_nonneg u0 3) hσ, small, hα, ?_, fun {t y} h => ?_⟩
  · have := mul_nonneg (a := 1 + E.slope) (by grind) (mul_nonneg (le_trans (le_of_lt E.acc.η_pos) hη)
      (b := 2 + growth u 2) (by have := growth_nonneg u0 2; grind))
    unfold expConstant; clear small; grind
  obtain ⟨s, near, call⟩ := h.argument hu hη
  have size : |s| ≤ |t| + (growth u 3 * |t| + eta * (2 + growth u 2)) := by
    have := abs_le_add s t; have := near.error; clear small; grind
  exact ((Drifts.of_approximates (call.approximates size)).perturb near.error).mono
    (le_of_eq (by grind only [expConstant, expSlope, compound])) (le_refl _)

private theorem le_exp_mul (hc : 0 ≤ c) (ha : 0 ≤ a) : a ≤ exp c * a := by
  have := mul_le_mul_right (one_le_exp hc) ha; grind

private theorem sub_mul_le (hβ : 0 ≤ β) (hβ' : β ≤ 1) (ht : t ≤ lag) (hlag : 0 ≤ lag) : t - β * t ≤ lag := by
  have := mul_le_mul_left ht (c := 1 - β) (by grind); have := mul_nonneg hβ hlag; grind

namespace Tracks

theorem mono (h : Tracks β c a t y) (hc : c ≤ c') (ha : a ≤ a') : Tracks β c' a' t y :=
  ⟨h.slope_nonneg, le_trans h.constant_nonneg hc, le_trans h.absolute_nonneg ha,
    h.drifts.mono (by grind) (mul_le_mul (exp_le_exp hc) ha (exp_nonneg c) h.absolute_nonneg)⟩

/-- The first exponential. -/
theorem first (e : E.Within β c α) (h : E.Gives t y) (hlag : 0 ≤ lag) (ht : t ≤ lag) :
    Tracks β (c + 2 * β * lag) α t y := by
  have := e.absolute_nonneg; have := e.absolute_le; have := mul_nonneg e.slope_nonneg hlag
  have pos : 0 ≤ c + 2 * β * lag := by grind
  have := mul_le_mul_left (a := |t|) (b := 2 * lag - t) (by rw [abs_le]; grind) e.slope_nonneg
  exact ⟨e.slope_nonneg, pos, e.absolute_nonneg, (e.drifts h).mono (by grind) (le_exp_mul pos e.absolute_nonneg)⟩

/-- A rounding. -/
theorem round (h : Tracks β c a t y) (step : Approximates ρ α y z) : Tracks β (c + ρ) (a + α) t z := by
  have := h.constant_nonneg; have := h.absolute_nonneg; have := step.relative_nonneg; have := step.absolute_nonneg
  have pos : 0 ≤ c + ρ := by grind
  refine ⟨h.slope_nonneg, pos, by grind, (h.drifts.round step).mono (by grind) ?_⟩
  have := le_exp_mul pos step.absolute_nonneg
  rw [exp_add] at *; grind

/-- One rescaling. -/
theorem rescale (h : Tracks β c' a t y) (e : E.Within β c α) (g : E.Gives s f) (hs : s ≤ 0)
    (hlag : 0 ≤ lag) (ht : t ≤ lag) : Tracks β (c' + c) (a + exp lag * α) (t + s) (y * f) := by
  have α0 := e.absolute_nonneg
  have αc := e.absolute_le
  have factor := e.drifts g
  rw [show |s| = -s by grind [abs]] at factor
  have growth : exp (s + (c - α + β * -s)) + α ≤ exp c := by
    have := exp_le_exp (x := s + (c - α + β * -s)) (y := c - α)
      (by have := sub_mul_le e.slope_nonneg e.slope_le_one hs (le_refl _); grind)
    have := exp_tangent (c - α) c
    have := le_exp_mul (c := c - α) (by grind) α0
    grind
  have size : exp (t + (c' - β * t)) ≤ exp (c' + c + lag) :=
    exp_le_exp (by have := sub_mul_le e.slope_nonneg e.slope_le_one ht hlag; grind)
  refine ⟨h.slope_nonneg, by have := h.constant_nonneg; grind,
    by have := h.absolute_nonneg; have := mul_nonneg (exp_nonneg lag) α0; grind,
    (h.drifts.mul factor).mono (by grind) ?_⟩
  have one := mul_le_mul_left growth h.drifts.absolute_nonneg
  have two := mul_le_mul_right size α0
  rw [exp_add (c' + c)] at two; rw [exp_add c' c] at two ⊢
  clear size growth; grind

/-- The same weight, seen under another shift `top`. Quotients of weights do not change. -/
theorem reshift {score shift top : Real} (h : Tracks β c a (score - shift) y) (hlag : 0 ≤ lag)
    (near : shift ≤ top + lag) : Tracks β (c + β * lag) (a * exp lag) (score - top) (y * exp (shift - top)) := by
  have moved := h.drifts.scale (shift - top)
  rw [show score - shift + (shift - top) = score - top by grind] at moved
  have := mul_nonneg h.slope_nonneg hlag
  have := mul_le_mul_left near h.slope_nonneg
  refine ⟨h.slope_nonneg, by have := h.constant_nonneg; grind, mul_nonneg h.absolute_nonneg (exp_nonneg _),
    moved.mono (by grind) ?_⟩
  rw [Lean.Grind.Semiring.mul_assoc]
  exact mul_le_mul (exp_le_exp (by grind)) (mul_le_mul_left (exp_le_exp (by grind)) h.absolute_nonneg)
    (exp_nonneg c) (mul_nonneg h.absolute_nonneg (exp_nonneg _))

/-- An error in the score, which may grow with the gap `-t`. -/
theorem perturb {ε b : Real} (h : Tracks β c a s y) (hε : 0 ≤ ε) (hb : 0 ≤ b) (near : |s - t| ≤ ε - b * t) :
    Tracks (compound β b) (c + (1 + β) * ε) a t y := by
  have := mul_nonneg h.slope_nonneg hε
  have := mul_le_mul_left (abs_le.1 near).1 h.slope_nonneg
  exact ⟨compound_nonneg h.slope_nonneg hb, by have := h.constant_nonneg; grind, h.absolute_nonneg,
    (h.drifts.perturb near).mono (by unfold compound; grind)
      (mul_le_mul_right (exp_le_exp (by grind)) h.absolute_nonneg)⟩

/-- The error of a weight whose key lies `gap` below the shift. It is relative, and linear in the gap.
A key too far down for that has a weight below `exp (-cutoff)`. -/
theorem error_le {gap spread cutoff tail : Real} (h : Tracks β c a (-gap) y) (hgap : 0 ≤ gap)
    (hspread : gap ≤ spread) (hcutoff : 0 ≤ cutoff) (htail : exp (-cutoff) ≤ tail) (slope : β < 1)
    (small : c + β * lesser spread (farGap c β cutoff) < 1) :
    |y - exp (-gap)| ≤ driftFactor c β spread cutoff * (c + β * lesser gap (farGap c β cutoff)) * exp (-gap) +
      (a / (1 - c) + tail) := by
  have c0 := h.constant_nonneg
  have far0 : 0 ≤ farGap c β cutoff := div_nonneg (by grind) (by grind)
  have far : farGap c β cutoff * (1 - β) = cutoff + c := by unfold farGap; grind
  unfold driftFactor
  generalize farGap c β cutoff = D at *
  have reach := mul_nonneg h.slope_nonneg (b := lesser spread D) (by grind [lesser])
  have absolute : exp c * a ≤ a / (1 - c) := by
    rw [show a / (1 - c) = 1 / (1 - c) * a by grind]
    exact mul_le_mul_right (exp_le_inv_one_sub (by grind)) h.absolute_nonneg
  have := exp_pos (-cutoff)
  generalize a / (1 - c) = A at *
  by_cases near : gap ≤ D
  · have := mul_le_mul_left (a := gap) (b := lesser spread D) (by grind [lesser]) h.slope_nonneg
    have := h.drifts.error_le (limit := c + β * lesser spread D) (by grind) small
    rw [show lesser gap D = gap by grind [lesser], show 1 / (1 - (c + β * lesser spread D)) * (c + β * gap) =
      (c - β * -gap) / (1 - (c + β * lesser spread D)) by grind only]
    generalize (c - β * -gap) / (1 - (c + β * lesser spread D)) = q at *
    grind
  · have := exp_le_exp (x := -gap + (c - β * -gap)) (y := -cutoff)
      (by have := mul_le_mul_right (a := D) (b := gap) (c := 1 - β) (by grind) (by grind); grind)
    have := h.drifts.error
    have := exp_pos (-gap)
    have := mul_nonneg (mul_nonneg (div_nonneg (a := 1) (b := 1 - (c + β * lesser spread D)) (by grind) (by grind))
      (b := c + β * lesser gap D)
      (by have := mul_nonneg h.slope_nonneg (b := lesser gap D) (by grind [lesser]); grind)) (exp_nonneg (-gap))
    generalize 1 / (1 - (c + β * lesser spread D)) * (c + β * lesser gap D) * exp (-gap) = q at *
    grind

end Tracks

variable {score shift w : Real} {n : Nat}

theorem Weight.score_le (h : Weight E lag score n shift w) : score ≤ shift + lag := by
  induction h <;> grind

/-- The error of a weight after `n` rescalings. -/
theorem Weight.tracks (h : Weight E lag score n shift w) (e : E.Within β c α) (hlag : 0 ≤ lag) :
    Tracks β ((n + 1) * c + 2 * β * lag) ((n + 1) * (exp lag * α)) (score - shift) w := by
  induction h with
  | @first n _ _ below call =>
    have := le_exp_mul hlag e.absolute_nonneg
    have := mul_nonneg (natCast_nonneg n) (le_trans e.absolute_nonneg e.absolute_le)
    have := mul_nonneg (natCast_nonneg n) (mul_nonneg (exp_nonneg lag) e.absolute_nonneg)
    exact (Tracks.first e call hlag (by grind)).mono (by grind) (by grind)
  | @rescale n shift higher _ _ before rises call ih =>
    have := ih.rescale e call (by grind) hlag (by have := before.score_le; grind)
    rw [show score - shift + (shift - higher) = score - higher by grind] at this
    exact this.mono (by grind) (by grind)

end PyBounds
