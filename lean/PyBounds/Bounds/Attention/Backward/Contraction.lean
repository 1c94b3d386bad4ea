import PyBounds.Bounds.Accumulate.Error
import PyBounds.Bounds.Attention.Backward.Weighted
import PyBounds.Model.AttentionGradient
/-! The last sum of each of attention's gradients, over weights that are already in error. -/
namespace PyBounds
open Std Lean.Grind
variable {τ : Type}

/-- The error of `gain * Σ x factor`, where the errors of the `x` carry `carried` into the sum. It is zero if every factor is. -/
@[formula] def contractionError {K : Type} [OField K] (step step_eta probability_u probability_eta least_weight share_u share_eta
    term_relative term_absolute head_relative head_absolute gain factor_sum magnitude size carried : K) (heads : Nat) : K :=
  let late := greater 1 |gain|
  let entered := afterApproximation (compound step probability_u)
    (late * (step_eta + probability_u * step_eta + probability_eta) * factor_sum) (|gain| * magnitude) (|gain| * carried)
  let added := afterApproximation term_relative (term_relative * (late * least_weight) * factor_sum) (|gain| * magnitude) entered
  let stored := afterApproximation (compound step share_u) ((step_eta + share_u * step_eta + share_eta) * heads) (|gain| * size)
    (added + late * term_absolute * heads)
  if factor_sum ≤ 0 then 0 else afterApproximation head_relative head_absolute (|gain| * size) stored

/-- A sum of `n` terms errs by at most `relative` times their magnitudes, plus `absolute`. -/
structure SumRates (s : Summation) (n : Nat) (relative absolute : Real) : Prop where
  relative_le : s.relative n ≤ relative
  absolute_le : s.absolute n ≤ absolute

theorem SumRates.nonneg {s : Summation} {n : Nat} {relative absolute : Real} (h : SumRates s n relative absolute) :
    0 ≤ relative ∧ 0 ≤ absolute :=
  ⟨le_trans (s.relative_nonneg ..) h.relative_le, le_trans (s.absolute_nonneg ..) h.absolute_le⟩

/-- A sum of terms that are already in error. -/
theorem Sums.carry {s : Summation} {ks : List τ} {x x' : τ → Real} {n : Nat} {relative absolute size carried y : Real}
    (h : Sums s ks x' y) (hn : ks.length ≤ n) (rates : SumRates s.scalar n relative absolute)
    (hsize : Weighted ks (fun _ => 1) (fun k => |x k|) size) (near : Weighted ks (fun _ => 1) (fun k => |x' k - x k|) carried) :
    |y - sumOver ks x| ≤ afterApproximation relative absolute size carried := by
  have added := h.error hn rates.relative_le rates.absolute_le
    ((hsize.add near).mono (fun _ => Nonneg.one) fun k _ => abs_le_add (x' k) (x k)).sum_le
  have moved := le_trans (abs_sumOver_le fun _ _ => le_refl _) near.sum_le
  rw [sumOver_sub] at moved
  have := abs_sub_le y (sumOver ks x') (sumOver ks x); grind only [afterApproximation]

theorem raised_nonneg (least x : Real) : 0 ≤ raised least x := le_trans (abs_nonneg x) (abs_le_raised least x)

private theorem Accumulates.zero {s : Summation} {terms : List (Term Real)} {y : Real} (h : Accumulates s terms y)
    (zeros : ∀ t ∈ terms, t.value = 0) : y = 0 := by
  obtain ⟨order, perm, reaches⟩ := h
  rw [nonzero, List.filter_eq_nil_iff.2 fun t ht => by simp [zeros t ht, abs_zero, lt_irrefl]] at perm
  rcases reaches with ⟨_, zero⟩ | ⟨_, _, tree⟩
  · exact zero
  · have := tree.length_pos; simp [perm.eq_nil] at this

private theorem sumOver_flatten (parts : List (List τ)) (f : τ → Real) :
    sumOver parts.flatten f = sumOver parts fun part => sumOver part f := by
  rw [← List.flatMap_id, sumOver_flatMap]; rfl

private theorem one_part {s : Summation} {part : List τ} {weight factor x : τ → Real} {n : Nat}
    {least_weight least relative absolute late most dot : Real} (h : Dot s least_weight least part weight factor 0 dot)
    (hn : part.length ≤ n) (rates : SumRates s n relative absolute) (hlate : |late| ≤ most) (hleast : 0 ≤ least_weight) :
    |late * dot - sumOver part fun t => x t * factor t| ≤ (sumOver part fun t => raised least (factor t) *
      afterApproximation relative (relative * (most * least_weight) * 1) |x t| |late * weight t - x t|) + most * absolute * 1 := by
  have added := mul_le_mul_left (h.error hn rates.relative_le rates.absolute_le (le_refl _)) (abs_nonneg late)
  rw [← abs_mul, show ∀ a b : Real, late * (a - b) = late * a - late * b by intros; grobner] at added
  have moved := abs_sumOver_le (ks := part) (f := fun t => late * (weight t * factor t) - x t * factor t)
    (g := fun t => raised least (factor t) * |late * weight t - x t|) fun t _ =>
      le_trans (le_of_eq (congrArg abs (by grobner))) (abs_mul_le (abs_le_raised least (factor t)) (le_refl _))
  rw [sumOver_sub, sumOver_mul_left] at moved
  have terms := sumOver_le_sumOver (ks := part)
    (f := fun t => raised least (factor t) * |late * weight t - x t| +
      relative * |late| * (raised least_weight (weight t) * raised least (factor t)))
    (g := fun t => raised least (factor t) * afterApproximation relative (relative * (most * least_weight) * 1) |x t|
      |late * weight t - x t|) fun t _ => by
      clear added moved
      have up : raised least_weight (weight t) ≤ |weight t| + least_weight := by
        have := abs_nonneg (weight t); grind only [raised, greater]
      have size : |late| * raised least_weight (weight t) ≤ |x t| + |late * weight t - x t| + most * least_weight := by
        have := mul_le_mul_left up (abs_nonneg late); have := mul_le_mul_right hlate hleast
        have := abs_le_add (late * weight t) (x t); rw [abs_mul] at this; grind only
      have := mul_le_mul_left size (mul_nonneg rates.nonneg.1 (raised_nonneg least (factor t)))
      clear up size; unfold afterApproximation; grind only
  rw [sumOver_add, sumOver_mul_left] at terms
  have := mul_le_mul_right hlate rates.nonneg.2
  refine le_trans (abs_sub_le ..) (le_trans (OrderedAdd.add_le_add added moved) ?_)
  clear added moved; grind only

/-- What is declared of the last sum, which has at most `pairs` terms in at most `heads` parts. -/
structure ContractionRates (sum : Summation) (parts : List (List τ)) (pairs heads : Nat)
    (term_relative term_absolute head_relative head_absolute : Real) : Prop where
  pairs_le : parts.flatten.length ≤ pairs
  heads_le : parts.length ≤ heads
  of_terms : SumRates sum pairs term_relative term_absolute
  of_heads : SumRates { acc := sum.acc } heads head_relative head_absolute

theorem BackwardKernel.Contracts.error {B : BackwardKernel} {parts : List (List τ)} {x x' factor : τ → Real} {pairs heads : Nat}
    {probability_u probability_eta term_relative term_absolute head_relative head_absolute gain factor_sum magnitude size carried y : Real}
    (kernel : B.Contracts gain parts x' factor y)
    (rates : ContractionRates B.forward.sum parts pairs heads term_relative term_absolute head_relative head_absolute)
    (hu : B.forward.probabilities.u ≤ probability_u) (heta : B.forward.probabilities.η ≤ probability_eta)
    (total : Weighted parts.flatten (fun t => raised B.leastFactor (factor t)) (fun _ => 1) factor_sum)
    (sizes : Weighted parts.flatten (fun t => raised B.leastFactor (factor t)) (fun t => |x t|) magnitude)
    (near : Weighted parts.flatten (fun t => raised B.leastFactor (factor t)) (fun t => |x' t - x t|) carried)
    (hsize : (sumOver parts fun part => |sumOver part fun t => x t * factor t|) ≤ size)
    (_ : 0 ≤ scaling B.scores.u B.scores.innerU) (_ : 0 ≤ B.stepEta) (_ : 0 ≤ B.shareU) (_ : 0 ≤ B.shareEta)
    (hleast : 0 ≤ B.forward.leastWeight) :
    |y - gain * sumOver parts.flatten fun t => x t * factor t| ≤
      contractionError (scaling B.scores.u B.scores.innerU) B.stepEta probability_u probability_eta B.forward.leastWeight B.shareU
        B.shareEta term_relative term_absolute head_relative head_absolute gain factor_sum magnitude size carried heads := by
  obtain ⟨early, late, weight, share, split, hlate, enters, shares, adds⟩ := kernel
  have positive (t) := raised_nonneg B.leastFactor (factor t)
  simp only [contractionError]; split
  next none =>
    have zeros (t) (ht : t ∈ parts.flatten) : factor t = 0 :=
      (by intros; grind only [abs] : ∀ f r : Real, |f| ≤ r → r * 1 ≤ 0 → f = 0) _ _ (abs_le_raised B.leastFactor _)
        (le_trans (le_sumOver (f := fun t => raised B.leastFactor (factor t) * 1) (fun t _ => mul_nonneg (positive t) Nonneg.one) ht)
          (le_trans total.le none))
    rw [Accumulates.zero adds (List.forall_mem_map.2 fun part hp => by
      obtain ⟨_, _, dot, -, -, zero⟩ := shares part hp
      exact zero (Accumulates.zero dot (List.forall_mem_cons.2 ⟨rfl, List.forall_mem_map.2 fun t ht =>
        (congrArg _ (zeros t (List.mem_flatten_of_mem hp ht))).trans (Semiring.mul_zero _)⟩))),
      sumOver_congr (g := fun _ => 0) fun t ht => by rw [zeros t ht, Semiring.mul_zero], sumOver_const,
      show ∀ n : Real, 0 - gain * (n * 0) = 0 by intro; grobner, abs_zero]
    exact le_refl _
  have := le_trans (le_of_lt (Rounder.u_pos _)) hu; have := le_trans (le_of_lt (Rounder.η_pos _)) heta
  have := le_trans (abs_nonneg _) hlate; have ⟨_, _⟩ := rates.of_terms.nonneg
  have scaled := (sizes.mul (abs_nonneg gain)).mono positive fun t _ => le_of_eq (abs_mul gain (x t))
  have entered := Weighted.carry (x' := fun t => gain * x' t) (y := fun t => late * weight t) positive
    (ρ := compound (scaling B.scores.u B.scores.innerU) probability_u)
    (α := greater 1 |gain| * (B.stepEta + probability_u * B.stepEta + probability_eta)) (by nonneg) (by nonneg)
    (fun t ht => by
      obtain ⟨_, step, rounds⟩ := enters t ht
      have := (Approximates.trans step ((Approximates.of_rounds rounds).mono hu heta)).times hlate
      rwa [← Semiring.mul_assoc late, split] at this) total scaled
    ((near.mul (abs_nonneg gain)).mono positive fun t _ => by rw [← abs_mul]; exact le_of_eq (congrArg abs (by grobner)))
  have added := (Weighted.after (ρ := term_relative) (by nonneg)
    (total.mul (c := term_relative * (greater 1 |gain| * B.forward.leastWeight)) (by nonneg)) scaled entered).le
  rw [sumOver_flatten] at added
  have pull (part : List τ) : (sumOver part fun t => gain * x t * factor t) = gain * sumOver part fun t => x t * factor t := by
    simp only [Semiring.mul_assoc, sumOver_mul_left]
  have each := ((Weighted.of_sum hsize).mul (abs_nonneg gain)).mono (f := fun part => |sumOver part fun t => gain * x t * factor t|)
    (fun _ => Nonneg.one) fun part _ => by rw [pull, abs_mul]; exact le_refl _
  rw [← pull, sumOver_flatten]
  refine adds.carry rates.heads_le rates.of_heads each ((Weighted.after (by nonneg) ((Weighted.count rates.heads_le).mul (by nonneg)) each
    ((Weighted.of_sum added).add ((Weighted.count rates.heads_le).mul (by nonneg)))).mono (fun _ => Nonneg.one) fun part hp => ?_)
  obtain ⟨_, _, dot, step, stored, -⟩ := shares part hp
  rw [Semiring.mul_one (_ + B.shareEta)]
  exact (Approximates.trans step stored).carry (one_part (x := fun t => gain * x t) dot
    (Nat.le_trans (List.sublist_flatten_of_mem hp).length_le rates.pairs_le) rates.of_terms hlate hleast) (le_refl _)

end PyBounds
