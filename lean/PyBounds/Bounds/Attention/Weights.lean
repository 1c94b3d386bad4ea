import PyBounds.Bounds.Attention.Gather
import PyBounds.Bounds.Softmax.Weight
import PyBounds.Model.Attention
/-! How far an attention kernel's weights lie from the exact probabilities.

`Weighs.approximates` says that, up to a factor common to the row, each weight is its probability to within
`drift / (1 - drift)` relatively and `loss` absolutely. The rules here give the checker `drift`, `loss` and
the two constants of the weighted sums. -/
namespace PyBounds
open Std
variable {ι : Type} {keys : List ι} {score : ι → Real} {k : ι}

/-- How far a score lies below the row's log-sum-exp: `-log` of its probability. -/
noncomputable def surprise (keys : List ι) (score : ι → Real) (k : ι) : Real := logSumExp keys score - score k

private theorem total_pos (hk : k ∈ keys) : 0 < sumExp keys score :=
  lt_of_lt_of_le (exp_pos _) (le_sumOver (f := fun k => exp (score k)) (fun _ _ => exp_nonneg _) hk)

theorem exp_neg_surprise (hk : k ∈ keys) : exp (-surprise keys score k) = softmax keys score k := by
  rw [show -surprise keys score k = score k - logSumExp keys score by grind [surprise], exp_sub, logSumExp,
    exp_log (total_pos hk), softmax]

theorem surprise_nonneg (hk : k ∈ keys) : 0 ≤ surprise keys score k := by
  have := log_le_log (exp_pos _) (le_sumOver (f := fun k => exp (score k)) (fun _ _ => exp_nonneg _) hk)
  rw [log_exp] at this; grind [surprise, logSumExp, sumExp]

theorem probability_nonneg (hk : k ∈ keys) : 0 ≤ softmax keys score k := exp_neg_surprise hk ▸ exp_nonneg _

theorem sum_probabilities (hk : k ∈ keys) : sumOver keys (softmax keys score) = 1 := by
  have := total_pos (score := score) hk
  rw [sumOver_congr (g := fun k => exp (score k) * (1 / sumExp keys score)) fun _ _ => by grind [softmax],
    sumOver_mul_right, ← sumExp]; grind

section
variable {K : Type} [OField K]

/-- The error in the exponent of a weight that does not grow with its key's surprise. Each of up to `keys + 1`
exponentials adds `constant`. -/
@[formula] def attentionConstant (constant slope lag polynomial score_error : K) (keys : Nat) : K :=
  (keys + 1) * constant + 2 * slope * lag + polynomial + (1 + 2 * slope) * score_error

/-- The greatest error in the exponent among the keys whose weight may exceed `exp (-cutoff)`. -/
@[formula] def attentionDrift (constant slope reach cutoff : K) : K :=
  greater slope (constant + slope * lesser reach (farGap constant slope cutoff))

/-- The relative error that an error of `drift` in an exponent makes. -/
@[formula] def driftRelative (drift : K) : K := drift / (1 - drift)

theorem driftRelative_nonneg {drift : K} (h : 0 ≤ drift) (small : drift < 1) : 0 ≤ driftRelative drift :=
  div_nonneg h (by grind)
end

namespace AttentionKernel

/-- The drift of a row of `keys` keys, none with a surprise above `reach`, whose scores err by at most
`score_error + score_slope * surprise`. -/
noncomputable def drift (A : AttentionKernel) (keys : Nat) (score_error score_slope reach cutoff : Real) : Real :=
  let E := A.exponential
  attentionDrift (attentionConstant (expConstant E.acc.u E.acc.η E.relative E.slope E.absolute)
    (expSlope E.acc.u E.slope) A.lag A.polynomial score_error keys)
    (compound (expSlope E.acc.u E.slope) score_slope) reach cutoff

/-- What a probability may lose to underflow, or by lying beyond the cutoff. -/
noncomputable def loss (A : AttentionKernel) (keys : Nat) (cutoff : Real) : Real :=
  4 * ((keys + 1) * (exp A.lag * A.exponential.absolute)) + exp (-cutoff)

private theorem table_nonneg {E : Exponential} {lag score shift w : Real} {n : Nat} (h : Weight E lag score n shift w) :
    0 ≤ E.relative ∧ 0 ≤ E.slope ∧ 0 ≤ E.absolute := by
  induction h with
  | first _ gives => obtain ⟨_, _, _, _, _, _, call⟩ := gives; exact ⟨call.1, call.2, call.3⟩
  | rescale _ _ _ ih => exact ih

theorem _root_.PyBounds.Weight.more {E : Exponential} {lag score shift w : Real} {m n : Nat}
    (h : Weight E lag score m shift w) (le : m ≤ n) : Weight E lag score n shift w := by
  induction h generalizing n with
  | first below gives => exact .first below gives
  | rescale _ higher gives ih =>
    obtain ⟨n, rfl⟩ : ∃ k, n = k + 1 := ⟨n - 1, by omega⟩
    exact .rescale (ih (by omega)) higher gives

private theorem tracked {β c a gap reach cutoff drift y : Real} (h : Tracks β c a (-gap) y) (hgap : 0 ≤ gap)
    (hreach : gap ≤ reach) (hcutoff : 0 ≤ cutoff) (hdrift : attentionDrift c β reach cutoff ≤ drift)
    (small : drift ≤ 1 / 2) :
    c ≤ drift ∧ Approximates (driftRelative drift) (2 * a + exp (-cutoff)) (exp (-gap)) y := by
  have β0 := h.slope_nonneg; have c0 := h.constant_nonneg; have a0 := h.absolute_nonneg
  have slope : β < 1 := by grind only [attentionDrift, greater]
  have worst : c + β * lesser reach (farGap c β cutoff) ≤ drift := by grind only [attentionDrift, greater]
  have far : 0 ≤ farGap c β cutoff := div_nonneg (by grind only) (by grind only)
  have error := h.error_le hgap hreach hcutoff (le_refl _) slope (by grind only)
  have near := mul_le_mul_left (a := lesser gap (farGap c β cutoff)) (b := lesser reach (farGap c β cutoff))
    (by grind only [lesser]) β0
  have own := mul_nonneg β0 (b := lesser gap (farGap c β cutoff)) (by grind only [lesser])
  rw [driftFactor] at error; clear hdrift h far
  generalize β * lesser gap (farGap c β cutoff) = g, β * lesser reach (farGap c β cutoff) = w at *
  rw [show 1 / (1 - (c + w)) * (c + g) = (c + g) / (1 - (c + w)) by grind only] at error
  have le : c ≤ drift := by clear error; grind only
  have relative : (c + g) / (1 - (c + w)) ≤ driftRelative drift := by
    clear error; exact div_le_div (by grind only) (by grind only) (by grind only) (by grind only)
  have absolute : a / (1 - c) ≤ 2 * a := by
    clear error relative; rw [div_le_iff (by grind only)]; have := mul_le_mul_left (le_trans le small) a0; grind only
  refine ⟨le, driftRelative_nonneg (le_trans c0 le) (by grind only), by have := exp_nonneg (-cutoff); grind only, ?_⟩
  have := mul_le_mul_right relative (exp_nonneg (-gap))
  rw [abs_exp]; clear relative
  generalize (c + g) / (1 - (c + w)) = r, a / (1 - c) = b at *; grind only

variable {A : AttentionKernel} {computed weight rounded : ι → Real} {count : Nat}
  {shift score_error score_slope reach cutoff drift loss : Real}

/-- One weight, whose key lies `gap` below `top`. -/
theorem weight_approximates {s w y top gap : Real} (chain : Weight A.exponential A.lag s count shift w)
    (own : Approximates A.polynomial 0 w y) (hlag : 0 ≤ A.lag) (hgap : 0 ≤ gap) (hreach : gap ≤ reach)
    (hscore : |s - top - -gap| ≤ score_error - score_slope * -gap) (below : score_slope ≤ 1 → shift ≤ top + score_error)
    (herror : 0 ≤ score_error) (hslope : 0 ≤ score_slope) (hcutoff : 0 ≤ cutoff)
    (hdrift : A.drift count score_error score_slope reach cutoff ≤ drift) (hloss : A.loss count cutoff ≤ loss)
    (small : drift ≤ 1 / 2) : exp (shift - top) ≤ 1 + driftRelative drift ∧
      Approximates (driftRelative drift) loss (exp (-gap)) (exp (shift - top) * y) := by
  obtain ⟨ρ0, σ0, α0⟩ := table_nonneg chain
  have β0 : 0 ≤ expSlope (A.exponential.acc.u : Real) A.exponential.slope :=
    compound_nonneg (growth_nonneg (le_of_lt (Rounder.u_pos _)) _) σ0
  have slopes : expSlope A.exponential.acc.u A.exponential.slope ≤ 1 ∧ score_slope ≤ 1 := by
    have := mul_nonneg β0 hslope; simp only [AttentionKernel.drift, attentionDrift] at hdrift
    generalize lesser reach _ = l, attentionConstant _ _ A.lag _ _ _ = c at hdrift
    grind only [greater, compound]
  have within := A.exponential.within (le_refl _) (le_refl _) ρ0 σ0 α0 slopes.1
  have below := below slopes.2
  have tracks := (((chain.tracks within hlag).round own).reshift herror below).perturb herror hslope hscore
  obtain ⟨le, near⟩ := tracked (tracks.mono (c' := attentionConstant (expConstant A.exponential.acc.u A.exponential.acc.η
    A.exponential.relative A.exponential.slope A.exponential.absolute) (expSlope A.exponential.acc.u A.exponential.slope)
    A.lag A.polynomial score_error count) (le_of_eq (by grind only [attentionConstant])) (le_refl _))
    hgap hreach hcutoff hdrift small
  have error_le : score_error ≤ drift := by
    have := mul_nonneg β0 herror; have := own.relative_nonneg
    have := (chain.tracks within hlag).constant_nonneg
    clear hdrift hloss hscore hreach near tracks; grind only [attentionConstant]
  clear hdrift hscore hreach tracks le within slopes β0
  refine ⟨le_trans (exp_le_exp (y := drift) (by grind only))
    (by have := exp_sub_one_le (d := drift) (by grind only); unfold driftRelative; grind only), ?_⟩
  rw [Lean.Grind.CommSemiring.mul_comm y] at near
  refine near.mono (le_refl _) (le_trans ?_ hloss)
  have two : exp score_error ≤ 2 :=
    le_trans (exp_le_exp (le_trans error_le small)) (le_trans (exp_le_inv_one_sub (by grind only)) (by grind only))
  have := mul_le_mul_left two (mul_nonneg (a := (count : Real) + 1) (by have := natCast_nonneg (K := Real) count; grind only)
    (mul_nonneg (exp_nonneg A.lag) α0))
  clear hloss near; grind only [AttentionKernel.loss]

/-- Each weight, once the row's common factor is taken out, is close to its probability. -/
theorem Weighs.approximates (h : A.Weighs keys computed shift weight rounded) (hcount : keys.length ≤ count)
    (hscore : ∀ k ∈ keys, |computed k - score k| - score_slope * surprise keys score k ≤ score_error)
    (hreach : ∀ k ∈ keys, surprise keys score k ≤ reach) (herror : 0 ≤ score_error)
    (hslope : 0 ≤ score_slope) (hcutoff : 0 ≤ cutoff)
    (hdrift : A.drift count score_error score_slope reach cutoff ≤ drift) (hloss : A.loss count cutoff ≤ loss)
    (small : drift ≤ 1 / 2) (hk : k ∈ keys) :
    exp (shift - logSumExp keys score) ≤ 1 + driftRelative drift ∧
      Approximates (driftRelative drift) loss (softmax keys score k) (exp (shift - logSumExp keys score) * weight k) := by
  obtain ⟨w, chain, own⟩ := h.weights k hk
  rw [← exp_neg_surprise hk]
  refine weight_approximates (chain.more hcount) own h.lag_nonneg (surprise_nonneg hk) (hreach k hk) ?_ (fun gentle => ?_)
    herror hslope hcutoff hdrift hloss small
  · rw [show computed k - logSumExp keys score - -surprise keys score k = computed k - score k by grind only [surprise]]
    have := hscore k hk; clear hdrift hloss hscore hreach; grind only
  · obtain ⟨j, hj, le⟩ := h.shift_le
    have := hscore j hj; have := mul_le_mul_right gentle (surprise_nonneg (score := score) hj)
    have := (abs_le.1 (le_refl |computed j - score j|)).2
    clear hdrift hloss hscore hreach; grind only [surprise]

end AttentionKernel

instance : Nonempty AttentionKernel :=
  ⟨⟨{ acc := { format := .float32 } }, ⟨{ format := .float32 }, 0, 0, 0⟩, 0, 0, { format := .float32 }, 0, 0, 0, 0, 0, 0⟩⟩

/-- The greatest error in the exponent of a weight that matters. -/
@[rule "EM-ATT"] theorem attention_drift (A : AttentionKernel) (keys : Nat)
    (score_error score_slope reach cutoff : Real) {u eta relative slope absolute lag polynomial : Real}
    (hu : u = A.exponential.acc.u) (heta : eta = A.exponential.acc.η) (hrelative : relative = A.exponential.relative)
    (hslope : slope = A.exponential.slope) (habsolute : absolute = A.exponential.absolute) (hlag : lag = A.lag)
    (hpolynomial : polynomial = A.polynomial) :
    A.drift keys score_error score_slope reach cutoff ≤
      attentionDrift (attentionConstant (expConstant u eta relative slope absolute) (expSlope u slope) lag polynomial
        score_error keys) (compound (expSlope u slope) score_slope) reach cutoff := by
  subst_vars; exact le_refl _

/-- The absolute error of a probability. -/
@[rule "EM-ATT"] theorem attention_loss (A : AttentionKernel) (keys : Nat) (cutoff : Real) {boost absolute tail : Real}
    (hboost : exp A.lag ≤ boost) (habsolute : absolute = A.exponential.absolute) (htail : exp (-cutoff) ≤ tail)
    (nonneg : 0 ≤ absolute) : A.loss keys cutoff ≤ 4 * ((keys + 1) * (boost * absolute)) + tail := by
  have := mul_le_mul_left (mul_le_mul_right hboost nonneg) (c := (keys : Real) + 1)
    (by have := natCast_nonneg (K := Real) keys; grind only)
  subst habsolute; grind only [AttentionKernel.loss]

/-- The relative error of a weighted sum over `keys` keys that is rescaled as it goes. -/
@[rule "EM-ATT"] theorem attention_sum_relative (s : Summation) (keys : Nat) {u cut partial_u : Real} {passes : Nat}
    (hu : s.acc.u ≤ u) (hcut : s.cut ≤ cut) (hpu : s.partialU ≤ partial_u) (hpasses : s.passes ≤ passes) :
    s.gatherRelative (gatherSteps keys) s.passes ≤
      sumRelative u cut partial_u 0 (gatherSteps keys) (gatherSteps keys) passes 0 :=
  sumRelative_mono (le_of_lt s.acc.u_pos) s.cut_nonneg s.partialU_nonneg (le_refl _) hu hcut hpu (le_refl _)
    .refl .refl hpasses .refl

/-- What underflow can take from each key of that sum. -/
@[rule "EM-ATT"] theorem attention_sum_loss (s : Summation) (keys : Nat) {eta cut unit_floor partial_eta : Real}
    {passes : Nat} (heta : s.acc.η ≤ eta) (hcut : s.cut ≤ cut) (hfloor : s.unitFloor ≤ unit_floor)
    (hpeta : s.partialη ≤ partial_eta) (hpasses : s.passes ≤ passes) :
    s.gatherLoss (gatherSteps keys) s.passes ≤
      2 * gatherSteps keys * (eta + cut * unit_floor) + passes * partial_eta := by
  have := mul_le_mul_left (Lean.Grind.OrderedAdd.add_le_add heta (mul_le_mul hcut hfloor s.cut_nonneg s.unitFloor_nonneg))
    (natCast_nonneg (gatherSteps keys))
  have := mul_le_mul (natCast_le hpasses) hpeta (natCast_nonneg _) s.partialη_nonneg
  unfold Summation.gatherLoss; generalize gatherSteps keys = n at *; grind only

end PyBounds
