import PyBounds.Bounds.Approximation
import PyBounds.Bounds.Softmax.Row
/-! From a row's total to its log-sum-exp and its log-probabilities. The relative error of the total
becomes an absolute one. -/
namespace PyBounds
open Std

section Formulas
variable {K : Type} [OField K]

/-- The error after a change of base. -/
@[formula] def converted (u eta size carried : K) : K := afterApproximation (growth u 2) (2 * eta) size carried

/-- The error that taking a logarithm, of at most `size`, adds. -/
@[formula] def logCost (u eta inner_u inner_eta log_relative log_absolute size : K) : K :=
  afterApproximation inner_u inner_eta size (converted u eta size (log_relative * size + log_absolute))

/-- The error of a log-sum-exp. `drift` is that of the logarithm of the exact computed total. -/
@[formula] def logSumError (u eta inner_u inner_eta log_relative log_absolute top log_total drift : K) : K :=
  converted u eta (top + log_total) (drift + converted u eta (top + drift) 0 +
    logCost u eta inner_u inner_eta log_relative log_absolute (log_total + 2 * drift))

/-- The error of the log-probability of a key whose gap is zero. -/
@[formula] def subtractConstant (u eta inner_u inner_eta top log_total carried : K) : K :=
  converted u eta log_total (afterApproximation inner_u inner_eta (top + log_total) carried)

/-- The error of a log-probability, for each unit of its key's gap. -/
@[formula] def subtractSlope (u inner_u x_slope : K) : K := compound (compound x_slope inner_u) (growth u 2)

/-- The most that a relative error of `relative` moves a logarithm. -/
@[formula] def logDrift (relative : K) : K := relative / (1 - relative)

end Formulas

variable {ι : Type} {ks : List ι} {x x' : ι → Real} {i : ι} {A : RowKernel} {r : Rounder}
  {σ ρ α ε b e v w y size shift sum top log_total u eta ur etar : Real}

theorem RowKernel.Converts.after (h : A.Converts w y) (acc : A.acc.Within u eta) (near : |w - v| ≤ e)
    (hsize : |v| ≤ size) : |y - v| ≤ converted u eta size e :=
  (Approximates.mono h (growth_mono (le_of_lt A.acc.u_pos) acc.u_le (Nat.le_refl 2))
    (by have := acc.eta_le; grind only)).carry near hsize

theorem le_converted (acc : r.Within u eta) (hsize : 0 ≤ size) (he : 0 ≤ e) : e ≤ converted u eta size e := by
  have := mul_nonneg (growth_nonneg acc.u_nonneg 2) (b := size + e) (by grind only); have := acc.eta_nonneg
  unfold converted afterApproximation; grind only

theorem subtractSlope_nonneg {s : Rounder} (acc : s.Within u eta) (inner : r.Within ur etar) (hb : 0 ≤ b) :
    0 ≤ subtractSlope u ur b := compound_nonneg (compound_nonneg hb inner.u_nonneg) (growth_nonneg acc.u_nonneg 2)

theorem le_afterApproximation (inner : r.Within ur etar) (hsize : 0 ≤ size) (he : 0 ≤ e) : e ≤ afterApproximation ur etar size e := by
  have := mul_nonneg inner.u_nonneg (b := size + e) (by grind only); have := inner.eta_nonneg
  unfold afterApproximation; grind only

theorem le_subtractConstant {s : Rounder} (acc : s.Within u eta) (inner : r.Within ur etar) (htop : 0 ≤ top)
    (hlog : 0 ≤ log_total) (he : 0 ≤ e) : e ≤ subtractConstant u eta ur etar top log_total e :=
  have first := le_afterApproximation inner (size := top + log_total) (by grind only) he
  le_trans first (le_converted acc hlog (le_trans he first))

theorem abs_logSoftmax_le {k : ι} (hk : k ∈ ks) (hlog : log (shiftedTotal ks x) ≤ log_total) :
    |x k - logSumExp ks x| ≤ log_total + gapOf ks x k := by
  have some := List.ne_nil_of_mem hk
  have := log_nonneg (one_le_shiftedTotal (x := x) some); have := gapOf_nonneg (x := x) hk
  rw [logSumExp_eq some, abs_le]; unfold gapOf at *; grind only

/-- A log-probability that is rounded again, as it is when it is stored. -/
theorem Rounder.Rounds.logProbability (h : r.Rounds w y) (known : r.Within ur etar) (hi : i ∈ ks)
    (hlog : log (shiftedTotal ks x) ≤ log_total) (near : |w - (x i - logSumExp ks x)| ≤ ε + b * gapOf ks x i) :
    |y - (x i - logSumExp ks x)| ≤ afterApproximation ur etar log_total ε + compound b ur * gapOf ks x i :=
  le_trans ((known.approximates h).carry near (abs_logSoftmax_le hi hlog))
    (by unfold afterApproximation compound; clear near; grind only)

namespace Normalized
variable (h : Normalized ks x σ shift sum)
include h

theorem nonneg : 0 ≤ σ := le_trans (abs_nonneg _) h.shift_error

theorem le_logDrift : σ ≤ logDrift σ := by
  have := mul_nonneg h.nonneg h.nonneg
  rw [logDrift, le_div_iff (by have := h.small; grind only)]; grind only

theorem sum_pos : 0 < sum := by
  have := one_le_shiftedTotal (x := x) h.ne_nil
  have := mul_pos (a := 1 - σ) (b := shiftedTotal ks x) (by have := h.small; grind only) (by grind only)
  have := (abs_le.1 h.sum_error).1
  have := @mul_nonneg Real _ (-sum) (exp (shift - largest ks x)); have := exp_nonneg (shift - largest ks x)
  grind only

theorem log_error : |shift + log sum - logSumExp ks x| ≤ logDrift σ := by
  have := abs_log_sub_log_le_relative (by have := one_le_shiftedTotal (x := x) h.ne_nil; grind only) h.sum_error h.small
  rw [log_mul h.sum_pos (exp_pos _), log_exp] at this
  rwa [logSumExp_eq h.ne_nil, show shift + log sum - (largest ks x + log (shiftedTotal ks x)) =
    log sum + (shift - largest ks x) - log (shiftedTotal ks x) by grind only]

variable (acc : A.acc.Within u eta) (inner : r.Within ur etar) (htop : |largest ks x| ≤ top)
  (hlog : log (shiftedTotal ks x) ≤ log_total)

include htop hlog in
theorem size_le : |logSumExp ks x| ≤ top + log_total := by
  have := log_nonneg (one_le_shiftedTotal (x := x) h.ne_nil)
  rw [logSumExp_eq h.ne_nil]; rw [abs_le] at htop ⊢; grind only

include acc inner htop hlog

/-- The shift and the logarithm as the kernel holds them, before it adds or subtracts them. -/
private theorem parts {base l : Real} (first : A.Converts shift base) (second : A.Logs r sum l) :
    ∃ e, |base - largest ks x| ≤ e ∧ |base + l - logSumExp ks x| ≤ e ∧
      converted u eta (top + log_total) e = logSumError u eta ur etar A.logRelative A.logAbsolute top log_total (logDrift σ) := by
  obtain ⟨call, natural, called, changed, rounded⟩ := second
  have drift := abs_le.1 h.log_error
  have := h.le_logDrift
  have near := abs_le.1 h.shift_error
  have size : |log sum| ≤ log_total + 2 * logDrift σ := by
    have := log_nonneg (one_le_shiftedTotal (x := x) h.ne_nil)
    rw [logSumExp_eq h.ne_nil] at drift; rw [abs_le]; grind only
  have one := abs_le.1 (first.after acc (v := shift) (e := 0) (size := top + logDrift σ) (by grind only [abs_le])
    (by rw [abs_le] at htop ⊢; clear size; grind only))
  have two := abs_le.1 ((inner.approximates rounded).carry (changed.after acc (called.error_le size) size) size)
  refine ⟨_, ?_, ?_, rfl⟩ <;> rw [abs_le, logCost] <;> clear size htop <;> grind only

theorem restores (kernel : A.Restores r shift sum y) :
    |y - logSumExp ks x| ≤ logSumError u eta ur etar A.logRelative A.logAbsolute top log_total (logDrift σ) := by
  obtain ⟨base, l, first, second, added⟩ := kernel
  obtain ⟨e, _, near, same⟩ := h.parts acc inner htop hlog first second
  exact same ▸ added.after acc near (h.size_le htop hlog)

theorem subtracts (kernel : A.Subtracts r shift sum (x' i) y) (hi : i ∈ ks) (given : |x' i - x i| - b * gapOf ks x i ≤ ε) :
    |y - (x i - logSumExp ks x)| ≤ subtractConstant u eta ur etar top log_total
      (ε + logSumError u eta ur etar A.logRelative A.logAbsolute top log_total (logDrift σ)) +
        subtractSlope u ur b * gapOf ks x i := by
  have gap := gapOf_nonneg (x := x) hi
  have log0 := log_nonneg (one_le_shiftedTotal (x := x) h.ne_nil)
  have top0 := le_trans (abs_nonneg _) htop
  have meaning : gapOf ks x i = largest ks x - x i := rfl
  have carried := abs_le.1 (show |x' i - x i| ≤ ε + b * gapOf ks x i by grind only)
  suffices ∃ w, A.Converts w y ∧ |w - (x i - logSumExp ks x)| ≤ afterApproximation ur etar (top + log_total + gapOf ks x i)
      (ε + b * gapOf ks x i + logSumError u eta ur etar A.logRelative A.logAbsolute top log_total (logDrift σ)) by
    obtain ⟨w, last, near⟩ := this
    refine le_trans (last.after acc near (size := log_total + gapOf ks x i) ?_) (le_of_eq ?_)
    · rw [logSumExp_eq h.ne_nil, abs_le]; clear near given; grind only
    · unfold subtractConstant subtractSlope converted afterApproximation compound
      clear near given carried meaning; grind only
  clear given
  cases kernel with
  | shiftFirst first second rounded last =>
    obtain ⟨e, one, two, same⟩ := h.parts acc inner htop hlog first second
    have wider := le_converted acc (size := top + log_total) (by grind only) (le_trans (abs_nonneg _) one)
    rw [same] at wider; clear same
    generalize logSumError u eta ur etar A.logRelative A.logAbsolute top log_total (logDrift σ) = L at *
    rw [abs_le] at one two
    have := abs_le.1 ((inner.approximates rounded).error_le
      (m := top + log_total + gapOf ks x i + (ε + b * gapOf ks x i + L)) (by rw [abs_le]; grind only))
    exact ⟨_, last, by rw [abs_le]; unfold afterApproximation; grind only⟩
  | sumFirst restored rounded last =>
    have := abs_le.1 ((inner.approximates rounded).carry (h.restores acc inner htop hlog restored)
      (size := top + log_total + gapOf ks x i) (by have := h.size_le htop hlog; grind only))
    have := mul_nonneg inner.u_nonneg (b := ε + b * gapOf ks x i) (by grind only)
    exact ⟨_, last, by rw [abs_le]; unfold afterApproximation at *; grind only⟩

theorem subtractConstant_nonneg (kernel : A.Subtracts r shift sum v y) (hε : 0 ≤ ε) :
    0 ≤ subtractConstant u eta ur etar top log_total
      (ε + logSumError u eta ur etar A.logRelative A.logAbsolute top log_total (logDrift σ)) := by
  obtain ⟨w, restored⟩ : ∃ w, A.Restores r shift sum w := by
    cases kernel with
    | shiftFirst first second _ last =>
      exact ⟨_, _, _, first, second, .refl last.relative_nonneg last.absolute_nonneg _⟩
    | sumFirst restored => exact ⟨_, restored⟩
  have carried := Lean.Grind.OrderedAdd.add_le_add hε (le_trans (abs_nonneg _) (h.restores acc inner htop hlog restored))
  rw [Lean.Grind.Semiring.add_zero] at carried
  exact le_trans carried (le_subtractConstant acc inner (le_trans (abs_nonneg _) htop)
    (le_trans (log_nonneg (one_le_shiftedTotal h.ne_nil)) hlog) carried)

end Normalized
end PyBounds
