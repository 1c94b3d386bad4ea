import PyBounds.Bounds.Expansion
import PyBounds.Model.Regroup
/-! A polynomial under any reassociation and distribution.

However it is arranged, a monomial meets fewer multiplications than it has factors, and fewer additions than
there are monomials. So the error is that many roundings of the sum of the monomials' magnitudes. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {floor u cut ρ σ y : K} {p : Expansion K} {w : Work K}

/-- The relative error that a monomial gathers. -/
@[formula] def regroupRelative (u cut conversions : K) (additions multiplications : Nat) : K :=
  compound (compound (growth (compound cut u) additions) (growth u multiplications)) conversions

theorem Computes.loosen (h : Computes floor ρ p y) (le : ρ ≤ σ) : Computes floor σ p y :=
  h.widen le ⟨rfl, rfl, le_refl _⟩

private theorem relative_mono {c d : K} {a b m n : Nat} (u0 : 0 ≤ u) (cut0 : 0 ≤ cut) (c0 : 0 ≤ c) (hc : c ≤ d)
    (ha : a ≤ b) (hm : m ≤ n) : regroupRelative u cut c a m ≤ regroupRelative u cut d b n :=
  have both := compound_nonneg cut0 u0
  compound_mono (compound_nonneg (growth_nonneg both a) (growth_nonneg u0 m)) c0
    (compound_mono (growth_nonneg both a) (growth_nonneg u0 m) (growth_mono both (le_refl _) ha)
      (growth_mono u0 (le_refl _) hm)) hc

namespace Arranges

theorem additions_lt (h : Arranges floor u cut w p y) : w.additions < w.monomials := by
  induction h with
  | input => exact Nat.one_pos
  | add _ _ _ _ _ s t => simp only; omega
  | multiply _ _ _ s t =>
    have := Nat.mul_le_mul (Nat.succ_le_of_lt s) (Nat.succ_le_of_lt t)
    simp only [Nat.succ_mul, Nat.mul_succ] at this ⊢; omega
  | convert _ _ s => exact s

theorem computes (h : Arranges floor u cut w p y) (u0 : 0 ≤ u) (cut0 : 0 ≤ cut) :
    0 ≤ w.conversions ∧ Computes floor (regroupRelative u cut w.conversions w.additions w.multiplications) p y := by
  induction h with
  | input x =>
    exact ⟨le_refl _, (Computes.input x).loosen (by simp only [regroupRelative, growth_zero, compound]; grind)⟩
  | @add v w _ _ _ _ _ _ _ _ _ left right last s t =>
    have most : v.conversions ≤ greater v.conversions w.conversions ∧
        w.conversions ≤ greater v.conversions w.conversions := by clear s t; grind [greater]
    have s' := s.2.loosen (relative_mono u0 cut0 s.1 most.1 (Nat.le_max_left _ w.additions)
      (Nat.le_max_left _ w.multiplications))
    have t' := t.2.loosen (relative_mono u0 cut0 t.1 most.2 (Nat.le_max_right v.additions _)
      (Nat.le_max_right v.multiplications _))
    refine ⟨le_trans s.1 most.1, (((s'.round left).add (t'.round right)).round last).loosen (le_of_eq ?_)⟩
    simp only [regroupRelative, growth_succ]; clear s t s' t' most; grind only [compound]
  | multiply _ _ last s t =>
    refine ⟨compound_nonneg s.1 t.1, ((s.2.multiply t.2).round last).loosen (le_of_eq ?_)⟩
    simp only [regroupRelative]; rw [growth_succ, growth_add, growth_add]
    generalize compound cut u = α; clear s t; simp only [compound]; grind only
  | @convert w _ _ _ _ _ step s =>
    refine ⟨compound_nonneg s.1 step.relative_nonneg, (s.2.round step).loosen (le_of_eq ?_)⟩
    simp only [regroupRelative]; generalize compound (growth (compound cut u) w.additions) (growth u w.multiplications) = g
    clear s; grind only [compound]

end Arranges

theorem Regroups.computes {conversions : K} {terms degree depth : Nat}
    (h : Regroups floor u cut conversions terms degree depth p y) (u0 : 0 ≤ u) (cut0 : 0 ≤ cut) :
    Computes floor (regroupRelative u cut conversions (min (terms - 1) depth) (degree - 1)) p y := by
  obtain ⟨w, q, arranges, within, monomials, multiplications, additions, converted⟩ := h
  have ⟨nonneg, computes⟩ := arranges.computes u0 cut0
  have := arranges.additions_lt
  exact computes.widen (relative_mono u0 cut0 nonneg converted (by omega) (by omega)) within

/-- A polynomial, however the kernel regroups it. `p` is in what the kernel holds, and `input_error` is how far
its exact value lies from `exact`. -/
@[rule "EM-DOT", assumes "The kernel's regrouping adds no terms that cancel."]
theorem regroup_error {v call exact magnitude gain input_error : K} {terms degree depth products passes decays : Nat}
    (kernel : Regroups floor u cut (regroupConversions v call products passes decays) terms degree depth p y)
    (hmagnitude : p.magnitude ≤ magnitude) (hgain : p.gain ≤ gain) (hinput : |p.value - exact| ≤ input_error)
    (units : 0 ≤ u ∧ 0 ≤ cut) (low : 0 ≤ floor) (high : floor ≤ 1) :
    |y - exact| ≤ expansionCost (regroupRelative u cut (regroupConversions v call products passes decays)
      (min (terms - 1) depth) (degree - 1)) floor magnitude gain + input_error :=
  le_trans (abs_sub_le ..)
    (Lean.Grind.OrderedAdd.add_le_add ((kernel.computes units.1 units.2).cost low high hmagnitude hgain) hinput)

/-- Scaling a rounded sum is a regrouping of the sum of the scaled terms. -/
@[witness Regroups] theorem regroups_scale_after_sum [HasFloor K] (r : Rounder) (hfloor : r.η ≤ r.u * floor)
    (a b scale : K) :
    Regroups floor r.u 0 0 2 2 1 (.of a * .of scale + .of b * .of scale) (r.fl (r.fl (a + b) * scale)) := by
  have step (x : K) := Perturbs.of_rounds (r.rounds_fl x) hfloor
  have uncut (x : K) : Perturbs 0 floor x x := ⟨le_refl _, by grind [abs], id⟩
  refine ⟨_, _, .multiply (.add (.input a) (.input b) (uncut a) (uncut b) (step _)) (.input scale) (step _), ?_,
    Nat.le_refl _, Nat.le_refl _, Nat.le_refl _, by grind [compound, greater]⟩
  simp only [Expansion.Within, Expansion.add_def, Expansion.mul_def]; clear step uncut; grind

end PyBounds
