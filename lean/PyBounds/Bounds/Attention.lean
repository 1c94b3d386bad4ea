import PyBounds.Bounds.Attention.Quotient
/-! Attention: `attention_online` bounds an element of the output, and `attention_total` a row's log-sum-exp.

With `u` the accumulator's roundoff, `uₚ` that of the probabilities and `n` keys, the bound is about
`(uₚ + 2nu) Σ p|v| + 2nu |y| + drift Σ p|v - y|`, where `drift` is the error of a score plus that of
`n` exponentials. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] {ι : Type}

/-- What adding up the denominator costs, relative to its exact value. -/
@[formula] def totalRounding (drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value : K)
    (keys : Nat) : K :=
  let gain := attentionGain (driftRelative drift) loss keys
  gatherError sum_relative sum_loss least_weight least_value gain (compound (driftRelative drift) probability_u)
    (carriedLoss loss probability_u probability_eta gain) 1 keys keys

/-- How far the rounded weights' exact sum lies from one. -/
@[formula] def totalDrift (drift loss probability_u probability_eta : K) (keys : Nat) : K :=
  compound (driftRelative drift) probability_u +
    keys * carriedLoss loss probability_u probability_eta (attentionGain (driftRelative drift) loss keys)

/-- The error of the numerator, less the exact result times the denominator. -/
@[formula] def numeratorError (drift loss probability_u probability_eta early_relative early_absolute sum_relative sum_loss
    least_weight least_value magnitude spread size value_sum value_error : K) (keys : Nat) : K :=
  let relative := driftRelative drift
  let gain := attentionGain relative loss keys
  let rounded := compound relative probability_u
  let rounded_loss := carriedLoss loss probability_u probability_eta gain
  relative * spread + probability_u * (1 + relative) * greater magnitude spread +
    early_relative * (1 + rounded) * magnitude +
    carriedLoss rounded_loss early_relative early_absolute gain * value_sum +
    ((1 + early_relative) * rounded_loss * keys +
      totalRounding drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys) * size +
    gatherError sum_relative sum_loss least_weight least_value gain (compound rounded early_relative)
      (carriedLoss rounded_loss early_relative early_absolute gain) magnitude value_sum keys + value_error

/-- The error after dividing and rounding a result of at most `size` that is off by `carried`. -/
@[formula] def afterQuotient (u eta relative absolute size carried : K) : K :=
  (1 + compound relative u) * carried + compound relative u * size + (absolute + u * absolute + eta)

namespace AttentionKernel
variable {A : AttentionKernel} {ks : List ι} {p weight rounded entry x : ι → Real} {keys : Nat}
  {factor drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value : Real}

/-- The weights of a row, once `factor` has brought them to the scale of the probabilities `p`. -/
private structure Scaled (ks : List ι) (keys : Nat) (p weight rounded : ι → Real)
    (factor drift loss probability_u probability_eta : Real) : Prop extends Probabilities ks keys p where
  pos : 0 < factor
  cap_le : factor * cap ks weight ≤ attentionGain (driftRelative drift) loss keys
  weights : ∀ k ∈ ks, Approximates (driftRelative drift) loss (p k) (factor * weight k)
  rounding : ∀ k ∈ ks, Approximates probability_u (attentionGain (driftRelative drift) loss keys * probability_eta)
    (factor * weight k) (factor * rounded k)

private theorem two_le_cap (ks : List ι) (weight : ι → Real) : 2 ≤ cap ks weight := by grind only [cap, greater]

private theorem rescaled {ρ α α' c gain a b : Real} (h : Approximates ρ (c * α) a b) (pos : 0 < factor) (hc : 2 ≤ c)
    (hgain : factor * c ≤ gain) (hα : α ≤ α') : Approximates ρ (gain * α') (factor * a) (factor * b) := by
  have α0 : 0 ≤ α := by
    have := div_nonneg h.absolute_nonneg (b := c) (by grind only)
    rwa [show c * α / c = α by grind only] at this
  have := mul_le_mul hgain hα (mul_nonneg (le_of_lt pos) (by grind only)) α0
  have scaled := mul_le_mul_left h.error (le_of_lt pos)
  refine ⟨h.relative_nonneg, by have := mul_nonneg (le_of_lt pos) h.absolute_nonneg; grind only, ?_⟩
  rw [show factor * b - factor * a = factor * (b - a) by grind only, abs_mul, abs_mul, abs_of_nonneg (le_of_lt pos)]
  grind only

private theorem Weighs.scaled {score computed : ι → Real} {shift : Real} (h : A.Weighs ks computed shift weight rounded)
    (hkeys : ks.length ≤ keys) (hpu : A.probabilities.u ≤ probability_u) (hpeta : A.probabilities.η ≤ probability_eta)
    (near : ∀ k ∈ ks, exp (shift - logSumExp ks score) ≤ 1 + driftRelative drift ∧
      Approximates (driftRelative drift) loss (softmax ks score k) (exp (shift - logSumExp ks score) * weight k)) :
    Scaled ks keys (softmax ks score) weight rounded (exp (shift - logSumExp ks score)) drift loss probability_u
      probability_eta := by
  obtain ⟨j, hj, -⟩ := h.shift_le
  have P : Probabilities ks keys (softmax ks score) := ⟨fun _ => probability_nonneg, sum_probabilities hj, hkeys⟩
  have cap_le : exp (shift - logSumExp ks score) * cap ks weight ≤ attentionGain (driftRelative drift) loss keys := by
    have total := (abs_le.1 (P.total_error fun k hk => (near k hk).2)).2
    have := (near j hj).1; have := mul_nonneg (natCast_nonneg keys) (near j hj).2.absolute_nonneg
    rw [sumOver_mul_left] at total
    clear near; unfold cap greater attentionGain; split <;> grind only
  exact ⟨P, exp_pos _, cap_le, fun k hk => (near k hk).2, fun k hk =>
    (rescaled (h.rounding k hk) (exp_pos _) (two_le_cap ..) cap_le hpeta).mono hpu (le_refl _)⟩

variable (S : Scaled ks keys p weight rounded factor drift loss probability_u probability_eta)
  (hrelative : A.sum.gatherRelative (gatherSteps keys) A.sum.passes ≤ sum_relative)
  (hloss : A.sum.gatherLoss (gatherSteps keys) A.sum.passes ≤ sum_loss)
  (hW : 0 ≤ A.leastWeight) (hX : 0 ≤ A.leastValue)
include S hrelative hloss hW hX

private theorem Scaled.sum_error {ρ α M V y : Real} (ends : A.Ends ks weight entry x y)
    (near : ∀ k ∈ ks, Approximates ρ α (p k) (factor * entry k)) (hM : (sumOver ks fun k => p k * |x k|) ≤ M)
    (hV : (sumOver ks fun k => |x k|) ≤ V) :
    |factor * y - sumOver ks fun k => factor * entry k * x k| ≤ gatherError sum_relative sum_loss A.leastWeight A.leastValue
      (attentionGain (driftRelative drift) loss keys) ρ α M V keys := by
  obtain ⟨order, perm, gathers⟩ := ends
  have pos := le_of_lt S.pos
  have scaled := (gathers.fewer (more := gatherSteps keys) (by have := S.length_le; unfold gatherSteps; omega)).scale pos S.cap_le
  rw [Semiring.mul_one] at scaled
  refine S.gather_error scaled perm near hW hX pos (le_trans ?_ S.cap_le) hrelative hloss hM hV
  have := mul_le_mul_left (two_le_cap ks weight) pos; clear scaled near; grind only

private theorem Scaled.denominator {total : Real} (totals : A.Totals ks weight rounded total) :
    ∃ d : ι → Real, (d = (fun k => factor * weight k) ∨ d = fun k => factor * rounded k) ∧
      |sumOver ks d - 1| ≤ totalDrift drift loss probability_u probability_eta keys ∧
      |factor * total - sumOver ks d| ≤
        totalRounding drift loss probability_u probability_eta sum_relative sum_loss A.leastWeight A.leastValue keys := by
  have after (k hk) := (S.weights k hk).trans (S.rounding k hk)
  have before (k hk) := (S.weights k hk).trans
    (.refl (S.rounding k hk).relative_nonneg (S.rounding k hk).absolute_nonneg _)
  rcases totals with ends | ends
  · have := S.sum_error hrelative hloss hW hX ends before S.ones.1 S.ones.2
    simp only [Semiring.mul_one] at this; exact ⟨_, .inl rfl, S.total_error before, this⟩
  · have := S.sum_error hrelative hloss hW hX ends after S.ones.1 S.ones.2
    simp only [Semiring.mul_one] at this; exact ⟨_, .inr rfl, S.total_error after, this⟩

end AttentionKernel

private theorem chain {a b c e f : K} (h : |a - b| ≤ e) (g : |b - c| ≤ f) : |a - c| ≤ f + e := by
  have := abs_sub_le a b c; grind only

private theorem finish {factor weighted total exact error off size u eta relative absolute y : K}
    (top : |factor * weighted - exact * (factor * total)| ≤ error)
    (bottom : |factor * total - 1| ≤ off) (apart : off < 1) (hsize : |exact| ≤ size)
    (last : Approximates (compound relative u) (absolute + u * absolute + eta) (weighted / total) y) :
    |y - exact| ≤ afterQuotient u eta relative absolute size (error * (1 / (1 - off))) := by
  have low := (abs_le.1 bottom).1
  have near := centred_quotient top (floor := 1 - off) (by grind only) (by grind only)
  rw [show factor * weighted / (factor * total) = weighted / total by clear near top; grind only,
    show error / (1 - off) = error * (1 / (1 - off)) by clear near top; grind only] at near
  generalize error * (1 / (1 - off)) = c, weighted / total = q at near last ⊢
  have := last.error_le (le_trans (abs_le_add q exact) (OrderedAdd.add_le_add hsize near))
  have := abs_sub_le y q exact
  clear top bottom low; grind only [afterQuotient]

private theorem logarithm {shift top total off : Real} (near : |exp (shift - top) * total - 1| ≤ off) (apart : off < 1) :
    |shift + log total - top| ≤ driftRelative off := by
  have pos : 0 < total := by
    have := div_pos (a := exp (shift - top) * total) (by have := (abs_le.1 near).1; grind only) (exp_pos (shift - top))
    rwa [show exp (shift - top) * total / exp (shift - top) = total by have := exp_ne_zero (shift - top); grind only] at this
  have := abs_log_sub_log_le near apart
  rwa [log_mul (exp_pos _) pos, log_exp, log_one,
    show shift - top + log total - 0 = shift + log total - top by grind only] at this

open AttentionKernel
variable {A : AttentionKernel} {ks : List ι} {score kernel_score value : ι → Real} {keys : Nat}
  {computed exact score_error score_slope reach cutoff drift loss probability_u probability_eta sum_relative sum_loss
    least_weight least_value : Real}

/-- One element of attention, computed as FlashAttention does: with a running maximum, rescaling, rounded
probabilities, any blocks and any splits of the keys. The kernel holds `kernel_score` for the exact `score`,
and `value_error` is how far the exact result for the values that it holds lies from `exact`. -/
@[rule "EM-ATT", assumes "The hardware adds as its profile and the declared arithmetic say."
  "The exponential and the division meet the profile's accuracy table."]
theorem attention_online
    {early_relative early_absolute divide_relative divide_absolute u eta magnitude spread size value_sum value_error : Real}
    (kernel : Attends A ks kernel_score value computed) (hkeys : ks.length ≤ keys)
    (hscore : ∀ k ∈ ks, |kernel_score k - score k| - score_slope * surprise ks score k ≤ score_error)
    (hreach : ∀ k ∈ ks, surprise ks score k ≤ reach)
    (hdrift : A.drift keys score_error score_slope reach cutoff ≤ drift) (hloss : A.loss keys cutoff ≤ loss)
    (hsum_relative : A.sum.gatherRelative (gatherSteps keys) A.sum.passes ≤ sum_relative)
    (hsum_loss : A.sum.gatherLoss (gatherSteps keys) A.sum.passes ≤ sum_loss)
    (hpu : A.probabilities.u ≤ probability_u) (hpeta : A.probabilities.η ≤ probability_eta)
    (hweight : least_weight = A.leastWeight) (hvalue : least_value = A.leastValue)
    (hearly : A.earlyRelative ≤ early_relative) (hearly' : A.earlyAbsolute ≤ early_absolute)
    (hdivide : A.divideRelative ≤ divide_relative) (hdivide' : A.divideAbsolute ≤ divide_absolute)
    (hu : A.sum.acc.u ≤ u) (heta : A.sum.acc.η ≤ eta)
    (hmagnitude : (sumOver ks fun k => softmax ks score k * |value k|) ≤ magnitude)
    (hspread : (sumOver ks fun k => softmax ks score k * |value k - exact|) ≤ spread) (hsize : |exact| ≤ size)
    (hvalues : (sumOver ks fun k => |value k|) ≤ value_sum) (hinput : |attention ks score value - exact| ≤ value_error)
    (herror : 0 ≤ score_error) (hslope : 0 ≤ score_slope) (hcutoff : 0 ≤ cutoff) (hW : 0 ≤ least_weight)
    (hX : 0 ≤ least_value) (small : drift ≤ 1 / 2)
    (apart : totalDrift drift loss probability_u probability_eta keys +
      totalRounding drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys < 1) :
    |computed - exact| ≤ if value_sum ≤ 0 then value_error else
      afterQuotient u eta divide_relative divide_absolute size
        (numeratorError drift loss probability_u probability_eta early_relative early_absolute sum_relative sum_loss
            least_weight least_value magnitude spread size value_sum value_error keys *
          (1 / (1 - (totalDrift drift loss probability_u probability_eta keys +
            totalRounding drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys)))) := by
  subst hweight hvalue
  obtain ⟨shift, weight, rounded, entry, total, weighted, quotient, weighs, totals, early, ends, divides, zero, rounds⟩ := kernel
  split
  next none =>
    have zeros (k) (hk : k ∈ ks) : value k = 0 := by
      have := le_trans (le_sumOver (f := fun k => |value k|) (fun _ _ => abs_nonneg _) hk) (le_trans hvalues none)
      clear apart; grind only [abs]
    obtain ⟨order, perm, gathers⟩ := ends
    rw [zero (gathers.zero fun k hk => zeros k (perm.subset hk))] at rounds
    rw [rounds.zero]
    rwa [attention, sumOver_congr (g := fun _ => 0) fun k hk => by rw [zeros k hk, Semiring.mul_zero], sumOver_const,
      Semiring.mul_zero] at hinput
  have S := weighs.scaled hkeys hpu hpeta fun k hk =>
    weighs.approximates hkeys hscore hreach herror hslope hcutoff hdrift hloss small hk
  have pos := S.pos
  generalize exp (shift - logSumExp ks score) = factor at S pos
  have entered (k hk) := (rescaled (early k hk) pos (two_le_cap ..) S.cap_le hearly').mono hearly (le_refl _)
  obtain ⟨d, which, drifted, added⟩ := S.denominator hsum_relative hsum_loss hW hX totals
  have centred := S.centred_error S.weights S.rounding entered which hmagnitude hvalues hspread hsize hinput
  have gathered := S.sum_error hsum_relative hsum_loss hW hX ends
    (fun k hk => ((S.weights k hk).trans (S.rounding k hk)).trans (entered k hk)) hmagnitude hvalues
  have last := (divides.mono hdivide hdivide').trans ((Approximates.of_rounds rounds).mono hu heta)
  have top : |factor * weighted - exact * (factor * total)| ≤ numeratorError drift loss probability_u probability_eta
      early_relative early_absolute sum_relative sum_loss A.leastWeight A.leastValue magnitude spread size value_sum
      value_error keys := by
    rw [abs_sub_comm] at added
    have three (a b c : Real) : |a + b + c| ≤ |a| + |b| + |c| :=
      le_trans (abs_add ..) (OrderedAdd.add_le_add (abs_add ..) (le_refl _))
    have := le_trans (three ..) (OrderedAdd.add_le_add (OrderedAdd.add_le_add gathered centred) (abs_mul_le hsize added))
    rw [show ∀ a b c t : Real, a - b + (b - exact * c) + exact * (c - t) = a - exact * t from
      fun _ _ _ _ => by grobner] at this
    exact le_trans this (le_of_eq (by simp only [numeratorError, carriedLoss]; grobner))
  exact finish top (chain added drifted) apart hsize last

/-- A row's log-sum-exp, as the shift plus the exact logarithm of the kernel's denominator. -/
@[rule "EM-ATT"] theorem attention_total (kernel : AttendsTotal A ks kernel_score computed) (hkeys : ks.length ≤ keys)
    (hscore : ∀ k ∈ ks, |kernel_score k - score k| - score_slope * surprise ks score k ≤ score_error)
    (hreach : ∀ k ∈ ks, surprise ks score k ≤ reach)
    (hdrift : A.drift keys score_error score_slope reach cutoff ≤ drift) (hloss : A.loss keys cutoff ≤ loss)
    (hsum_relative : A.sum.gatherRelative (gatherSteps keys) A.sum.passes ≤ sum_relative)
    (hsum_loss : A.sum.gatherLoss (gatherSteps keys) A.sum.passes ≤ sum_loss)
    (hpu : A.probabilities.u ≤ probability_u) (hpeta : A.probabilities.η ≤ probability_eta)
    (hweight : least_weight = A.leastWeight) (hvalue : least_value = A.leastValue)
    (herror : 0 ≤ score_error) (hslope : 0 ≤ score_slope) (hcutoff : 0 ≤ cutoff) (hW : 0 ≤ least_weight)
    (hX : 0 ≤ least_value) (small : drift ≤ 1 / 2)
    (apart : totalDrift drift loss probability_u probability_eta keys +
      totalRounding drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys < 1) :
    |computed - logSumExp ks score| ≤ driftRelative (totalDrift drift loss probability_u probability_eta keys +
      totalRounding drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys) := by
  subst hweight hvalue
  obtain ⟨shift, weight, rounded, total, weighs, totals, rfl⟩ := kernel
  have S := weighs.scaled hkeys hpu hpeta fun k hk =>
    weighs.approximates hkeys hscore hreach herror hslope hcutoff hdrift hloss small hk
  obtain ⟨d, -, drifted, added⟩ := S.denominator hsum_relative hsum_loss hW hX totals
  exact logarithm (chain added drifted) apart

end PyBounds
