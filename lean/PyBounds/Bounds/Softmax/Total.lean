import PyBounds.Bounds.Softmax.Weight
import PyBounds.Model.Softmax
/-! The error of a rescaled sum of weights.

Weights are positive, so the error of each addition can be shared out among the weights that it adds.
A computed total is then an exact sum of weights, each of which `Tracks` its key. -/
namespace PyBounds
open Std
variable {ι : Type}

/-- `s` is the sum of one share for each key, and `P` holds of every share. -/
def Shares (P : ι → Real → Prop) : List ι → Real → Prop
  | [], s => s = 0
  | k :: ks, s => ∃ w rest, P k w ∧ Shares P ks rest ∧ s = w + rest

namespace Shares
variable {P Q : ι → Real → Prop} {ks ls : List ι} {s t y ρ α : Real}

theorem append (h : Shares P ks s) (g : Shares P ls t) : Shares P (ks ++ ls) (s + t) := by
  induction ks generalizing s with
  | nil => rwa [show s = 0 from h, show 0 + t = t by grind]
  | cons k ks ih => obtain ⟨w, rest, share, others, rfl⟩ := h; exact ⟨w, rest + t, share, ih others, by grind only⟩

theorem mul (h : Shares P ks s) (f : Real) (step : ∀ k ∈ ks, ∀ w, P k w → Q k (w * f)) : Shares Q ks (s * f) := by
  induction ks generalizing s with
  | nil => rw [show s = 0 from h]; show 0 * f = 0; grind only
  | cons k ks ih =>
    obtain ⟨w, rest, share, others, rfl⟩ := h
    rw [List.forall_mem_cons] at step
    exact ⟨_, _, step.1 w share, ih others step.2, by grind only⟩

theorem imp (h : Shares P ks s) (step : ∀ k ∈ ks, ∀ w, P k w → Q k w) : Shares Q ks s := by
  simpa only [Lean.Grind.Semiring.mul_one] using h.mul 1 (by simpa only [Lean.Grind.Semiring.mul_one] using step)

theorem single {k : ι} (h : Shares P [k] s) : P k s := by
  obtain ⟨w, rest, share, none, rfl⟩ := h
  rwa [show rest = 0 from none, Lean.Grind.Semiring.add_zero]

theorem perm (h : Shares P ks s) (same : ks.Perm ls) : Shares P ls s := by
  induction same generalizing s with
  | nil => exact h
  | cons _ _ ih => obtain ⟨w, rest, share, others, sum⟩ := h; exact ⟨w, rest, share, ih others, sum⟩
  | swap =>
    obtain ⟨v, _, first, ⟨w, rest, second, others, rfl⟩, rfl⟩ := h
    exact ⟨w, v + rest, second, ⟨v, rest, first, others, rfl⟩, by grind only⟩
  | trans _ _ first second => exact second (first h)

private theorem split (h : Approximates ρ α s y) : ∃ δ ε, |δ| ≤ ρ ∧ |ε| ≤ α ∧ y = s * (1 + δ) + ε := by
  have error := h.error
  have := mul_nonneg h.relative_nonneg (abs_nonneg s)
  obtain ⟨ε, small, rest⟩ : ∃ ε, |ε| ≤ α ∧ |y - s - ε| ≤ ρ * |s| := by
    have := h.absolute_nonneg
    refine ⟨greater (-α) (lesser α (y - s)), ?_⟩
    simp only [abs_le] at error ⊢; grind [greater, lesser]
  by_cases zero : s = 0
  · exact ⟨0, ε, by rw [abs_zero]; exact h.relative_nonneg, small, by rw [zero, abs_zero, abs_le] at rest; grind⟩
  · refine ⟨(y - s - ε) / s, ε, ?_, small, by grind only⟩
    rwa [abs_div, div_le_iff (by clear rest error small; grind [abs])]

/-- A rounding of the total is a rounding of each share. -/
theorem round (h : Shares P ks s) (some : ks ≠ []) (rounded : Approximates ρ α s y)
    (step : ∀ k w z, P k w → Approximates ρ α w z → Q k z) : Shares Q ks y := by
  obtain ⟨δ, ε, hδ, hε, rfl⟩ := split rounded
  have near (w e : Real) (he : |e| ≤ α) : Approximates ρ α w (w * (1 + δ) + e) :=
    ⟨rounded.relative_nonneg, rounded.absolute_nonneg, by
      have := abs_add (δ * w) e; have := abs_mul_le hδ (le_refl |w|)
      rw [show w * (1 + δ) + e - w = δ * w + e by grind only]; grind only⟩
  obtain ⟨k, ks, rfl⟩ := List.exists_cons_of_ne_nil some
  obtain ⟨w, rest, share, others, rfl⟩ := h
  refine ⟨_, _, step k w _ share (near w ε hε), others.mul (1 + δ) fun k _ w share => ?_, by grind only⟩
  simpa only [Lean.Grind.Semiring.add_zero] using
    step k w _ share (near w 0 (by rw [abs_zero]; exact rounded.absolute_nonneg))

theorem error {f e : ι → Real} (h : Shares P ks s) (each : ∀ k ∈ ks, ∀ w, P k w → |w - f k| ≤ e k) :
    |s - sumOver ks f| ≤ sumOver ks e := by
  induction ks generalizing s with
  | nil => rw [show s = 0 from h]; simp only [sumOver_nil]; grind only [abs]
  | cons k ks ih =>
    obtain ⟨w, rest, share, others, rfl⟩ := h
    rw [List.forall_mem_cons] at each
    have one := each.1 w share; have two := ih others each.2
    simp only [sumOver_cons, abs_le] at one two ⊢; clear ih each; grind only

end Shares

theorem exp_one_le_four : exp 1 ≤ 4 := by
  have half : exp (1 / 2) ≤ 2 := le_trans (exp_le_inv_one_sub (by grind)) (by grind)
  have := mul_le_mul half half (exp_nonneg _) (exp_nonneg _)
  rw [← exp_add, show (1 : Real) / 2 + 1 / 2 = 1 by grind] at this; grind

/-- The sum of what each step on a weight's way into a total adds to an error. -/
@[formula] def alongPath {K : Type} [OField K] (call acc inner partials : K) (additions rescalings passes : Nat) : K :=
  (rescalings + 1) * call + (additions + rescalings) * acc + passes * partials + 2 * inner

/-- `u` and `eta` bound the errors of the rounder `r`. -/
structure Rounder.Within (r : Rounder) (u eta : Real) : Prop where
  u_le : r.u ≤ u
  eta_le : r.η ≤ eta

namespace Rounder.Within
variable {r : Rounder} {u eta x y : Real}

theorem u_nonneg (h : r.Within u eta) : 0 ≤ u := le_trans (le_of_lt r.u_pos) h.u_le
theorem eta_nonneg (h : r.Within u eta) : 0 ≤ eta := le_trans (le_of_lt r.η_pos) h.eta_le

theorem approximates (h : r.Within u eta) (step : r.Rounds x y) : Approximates u eta x y :=
  (Approximates.of_rounds step).mono h.u_le h.eta_le

end Rounder.Within

namespace RowKernel.Total
variable {A : RowKernel} {score : ι → Real} {steps : Steps} {ks : List ι}
  {shift s total β c α u eta ui etai up etap : Real}

theorem ne_nil (h : A.Total score steps ks shift s) : ks ≠ [] := by
  induction h <;> simp_all

theorem score_le (h : A.Total score steps ks shift s) : ∀ k ∈ ks, score k ≤ shift + 1 := by
  induction h <;> grind

variable (e : A.toExponential.Within β c α) (acc : A.acc.Within u eta) (inner : A.inner.Within ui etai)
  (partials : A.partials.Within up etap)
include e acc inner partials

private theorem shares_before (h : A.Total score steps ks shift s) :
    Shares (fun k => Tracks β (alongPath c u ui up steps.additions steps.rescalings steps.passes - ui + 2 * β)
      (alongPath (4 * α) eta etai etap steps.additions steps.rescalings steps.passes - etai) (score k - shift)) ks s := by
  induction h with
  | @weight steps k shift _ w below call rounded =>
    have α0 := e.absolute_nonneg
    have times (n : Nat) {v : Real} (h : 0 ≤ v) := mul_nonneg (natCast_nonneg n) h
    refine ⟨w, 0, ((Tracks.first (lag := 1) e call (by grind) (by grind)).round
      (inner.approximates rounded)).mono ?_ ?_, rfl, by grind only⟩
    · have := times steps.rescalings (le_trans α0 e.absolute_le); have := times steps.rescalings acc.u_nonneg
      have := times steps.additions acc.u_nonneg; have := times steps.passes partials.u_nonneg
      clear times; grind only [alongPath]
    · have := times steps.rescalings α0; have := times steps.rescalings acc.eta_nonneg
      have := times steps.additions acc.eta_nonneg; have := times steps.passes partials.eta_nonneg
      clear times; grind only [alongPath]
  | add first _ rounded left right =>
    exact (left.append right).round (by simp [first.ne_nil]) (acc.approximates rounded) fun _ _ _ h step =>
      (h.round step).mono (by grind only [alongPath]) (by grind only [alongPath])
  | @rescale _ _ _ _ shift higher _ factor _ before rises call rounded ih =>
    have scaled := ih.mul factor (Q := fun k => Tracks β _ _ (score k - shift + (shift - higher))) fun k hk _ h =>
      h.rescale (lag := 1) e call (by grind only) (by grind only) (by have := before.score_le k hk; grind only)
    refine scaled.round before.ne_nil (acc.approximates rounded) fun k _ _ h step => ?_
    rw [show score k - shift + (shift - higher) = score k - higher by grind only] at h
    have := mul_le_mul_right exp_one_le_four e.absolute_nonneg
    exact (h.round step).mono (by grind only [alongPath]) (by grind only [alongPath])
  | pass before rounded ih =>
    exact ih.round before.ne_nil (partials.approximates rounded) fun _ _ _ h step =>
      (h.round step).mono (by grind only [alongPath]) (by grind only [alongPath])

/-- A total, after its own rounding to `inner`, is a sum of weights that track their scores. -/
theorem shares (h : A.Total score steps ks shift s) (rounded : A.inner.Rounds s total) :
    Shares (fun k => Tracks β (alongPath c u ui up steps.additions steps.rescalings steps.passes + 2 * β)
      (alongPath (4 * α) eta etai etap steps.additions steps.rescalings steps.passes) (score k - shift)) ks total :=
  (shares_before e acc inner partials h).round h.ne_nil (inner.approximates rounded) fun _ _ _ h step =>
    (h.round step).mono (by grind only) (by grind only)

end RowKernel.Total
end PyBounds
