import PyBounds.Bounds.Attention.Scaled
/-! Attention: `attention_online` bounds an element of the output, and `attention_total` a row's log-sum-exp.

With `u` the accumulator's roundoff, `uₚ` that of the probabilities and `n` keys, the bound is about
`(uₚ + 2nu) Σ p|v| + 2nu |y| + drift Σ p|v - y|`, where `drift` is the error of a score plus that of
`n` exponentials. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] {ι : Type}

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
  "The kernel's exp gives exactly 1 at 0, and exactly 0 at -inf."]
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
  obtain ⟨shift, weight, rounded, total, weighs, totals, entry, weighted, quotient, early, ends, divides, zero, rounds⟩ := kernel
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
  exact afterQuotient_le top (abs_sub_chain added drifted) apart hsize last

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
  exact logarithm (abs_sub_chain added drifted) apart

end PyBounds
