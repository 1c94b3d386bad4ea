import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Bounds.Expansion
import PyBounds.Model.Moments
/-! The error of the sum behind a block's mean. Each rounding is charged to the magnitudes with `floor` added, so underflow needs
no term of its own. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] {ι : Type} {s : Summation} {u floor passing y z : K} {ks : List ι} {x : ι → K}

private def bulk (floor : K) (terms : List (Term K)) : K := sumOver terms fun t => |t.value| + floor

/-- `y` is the sum of `terms`, up to a share `γ` of their bulk. -/
private def Near (floor γ : K) (terms : List (Term K)) (y : K) : Prop := |y - sumOver terms Term.value| ≤ γ * bulk floor terms

private theorem bulk_nonneg (low : 0 ≤ floor) (terms : List (Term K)) : 0 ≤ bulk floor terms :=
  sumOver_nonneg fun t _ => by have := abs_nonneg t.value; grind

namespace Near
variable {γ δ : K} {terms left right : List (Term K)}

private theorem mono (h : Near floor γ terms y) (low : 0 ≤ floor) (more : γ ≤ δ) : Near floor δ terms y :=
  le_trans h (mul_le_mul_right more (bulk_nonneg low _))

private theorem append (l : Near floor γ left y) (r : Near floor γ right z) : Near floor γ (left ++ right) (y + z) := by
  unfold Near bulk at *; rw [sumOver_append, sumOver_append]; rw [abs_le] at *; grind only

private theorem round {r : Rounder} (h : Near floor γ terms y) (rounds : r.Rounds y z) (within : r.Below u floor) (low : 0 ≤ floor)
    (some : 0 < terms.length) : Near floor (compound γ u) terms z := by
  have size := abs_sumOver_le (ks := terms) (f := Term.value) fun _ _ => le_refl _
  have one := mul_le_mul_right (natCast_le (K := K) (m := 1) some) low
  have step := rounds.error_le within.u_le within.eta_le (abs_le_add y (sumOver terms Term.value))
  have := abs_sub_le z y (sumOver terms Term.value)
  have := mul_le_mul_left (c := u) (a := |sumOver terms Term.value| + |y - sumOver terms Term.value| + floor)
    (b := bulk floor terms + γ * bulk floor terms)
    (by unfold Near at h; rw [bulk, sumOver_add, sumOver_const] at *; clear step; grind only) (le_trans (le_of_lt r.u_pos) within.u_le)
  unfold Near compound at *; clear size one; grind only

end Near

private theorem Summation.Step.rounds {m : Nat} {addends : List K} {weight : K} (h : s.scalar.Step m addends weight y) :
    s.acc.Rounds (sumOver addends id) y := by
  have exact {m : Nat} {addends : List K} {weight y : K} (cuts : s.scalar.Cuts m addends weight y) : y = sumOver addends id := by
    have := abs_le.1 cuts.error
    simp only [Summation.cut, Option.elim, Semiring.zero_mul, Semiring.mul_zero] at this; grind only
  cases h with
  | block cuts rounds => exact exact cuts ▸ rounds
  | plain rounds cuts => rwa [exact cuts, sumOver_cons, sumOver_nil, Semiring.add_zero]

private theorem Summation.Tree.near {depth passes promotions : Nat} {terms : List (Term K)}
    (h : s.scalar.Tree depth passes promotions terms y) (within : s.Below u floor passing) (low : 0 ≤ floor) :
    Near floor (compound (growth u terms.length) (growth s.partialU passes)) terms y := by
  have u0 := le_trans (le_of_lt s.acc.u_pos) within.acc.u_le
  have p0 (passes) := growth_nonneg (s.partialU_nonneg (K := K)) passes
  have swap (a b c : K) : compound (compound a b) c = compound (compound a c) b := by unfold compound; grobner
  have added {r : Rounder} {left right : List (Term K)} {passes : Nat} {a b c : K} (rounds : r.Rounds (a + b) c) (fits : r.Below u floor)
      (l : Near floor (compound (growth u left.length) (growth s.partialU passes)) left a) (hl : 0 < left.length)
      (r : Near floor (compound (growth u right.length) (growth s.partialU passes)) right b) (hr : 0 < right.length) :
      Near floor (compound (growth u (left ++ right).length) (growth s.partialU passes)) (left ++ right) c := by
    have more {m : Nat} (h : m ≤ left.length + right.length - 1) :=
      compound_mono (growth_nonneg u0 m) (p0 passes) (growth_mono u0 (le_refl _) h) (le_refl _)
    have := ((l.mono low (more (by omega))).append (r.mono low (more (by omega)))).round rounds fits low (by rw [List.length_append]; omega)
    rwa [swap, ← growth_succ, Nat.sub_add_cancel (by omega), ← List.length_append] at this
  induction h with
  | @term _ passes _ t y step =>
    have start : Near floor (compound (growth u 0) (growth s.partialU passes)) [t] (sumOver [t.value] id) := by
      rw [Near, show sumOver [t.value] id - sumOver [t] Term.value = 0 from AddCommGroup.sub_self _, abs_zero]
      exact mul_nonneg (compound_nonneg (growth_nonneg u0 _) (p0 _)) (bulk_nonneg low _)
    have := start.round step.rounds within.acc low Nat.one_pos
    rwa [swap, ← growth_succ] at this
  | add parts trees two most _ step ih =>
    obtain ⟨p, q, rfl⟩ : ∃ p q, parts = [p, q] := match parts, two, most with
      | [p, q], _, _ => ⟨p, q, rfl⟩
      | _ :: _ :: _ :: _, _, most => by simp [Summation.block] at most
    have rounds := step.rounds
    simp only [List.map, sumOver_cons, sumOver_nil, id, Semiring.add_zero] at rounds
    simp only [List.flatMap_cons, List.flatMap_nil, List.append_nil]
    exact added rounds within.acc (ih p (by simp)) (trees p (by simp)).length_pos (ih q (by simp)) (trees q (by simp)).length_pos
  | @pass _ _ _ _ r _ _ tree same rounds ih =>
    have unit : (s.partialU : K) = r.u := by rw [Summation.partialU, show s.partials = some r from same]; rfl
    have := ih.round (u := s.partialU) rounds (unit ▸ (within.partials r same).1) low tree.length_pos
    rwa [growth_succ, show ∀ a b c : K, compound a (compound b c) = compound (compound a b) c by intros; unfold compound; grobner]
  | promote left right same rounds l r => exact added rounds (within.promotion _ same) l left.length_pos r right.length_pos

/-- The error of a block's sum. -/
theorem Sums.block_error (h : Sums s ks x y) (within : s.Below u floor passing) (low : 0 ≤ floor) (hp : 0 ≤ passing) :
    |y - sumOver ks x| ≤ compound (growth u ks.length) passing * sumOver ks fun k => |x k| + floor := by
  have u0 := le_trans (le_of_lt s.acc.u_pos) within.acc.u_le
  have γ0 := compound_nonneg (growth_nonneg u0 ks.length) hp
  have passes : growth s.partialU s.scalar.passes ≤ passing := by
    unfold Summation.partialU Summation.passes
    cases same : s.partials with
    | none => exact le_trans (le_of_eq (growth_zero _)) hp
    | some r => exact (within.partials r same).2
  obtain ⟨order, perm, reaches⟩ := h
  have near : Near floor (compound (growth u ks.length) passing) order y := by
    obtain ⟨rfl, rfl⟩ | ⟨_, _, tree⟩ := reaches
    · rw [Near, sumOver_nil, AddCommGroup.sub_self, abs_zero]; exact mul_nonneg γ0 (bulk_nonneg low _)
    exact (tree.near within low).mono low (compound_mono (growth_nonneg u0 _) (growth_nonneg s.partialU_nonneg _)
      (growth_mono u0 (le_refl _) (perm.length_eq ▸ length_sumTerms ks x ▸ length_nonzero_le _)) passes)
  rw [Near, bulk, sumOver_perm perm, sumOver_perm perm, sum_nonzero, sum_sumTerms] at near
  exact le_trans near (mul_le_mul_left (le_trans (sumOver_filter_le _ fun t _ => by have := abs_nonneg t.value; clear near; grind only)
    (le_of_eq (sumOver_map ..))) γ0)

/-- A sum of zeros is zero. -/
theorem Sums.of_zeros (h : Sums s ks x y) (zero : ∀ k ∈ ks, x k = 0) : y = 0 := by
  obtain ⟨order, perm, ⟨_, same⟩ | ⟨_, _, tree⟩⟩ := h
  · exact same
  have empty : nonzero (sumTerms ks x) = [] := by
    simp only [nonzero, sumTerms, List.filter_eq_nil_iff, List.forall_mem_map]
    exact fun k hk => by simp [Term.plain, zero k hk, abs_zero, lt_irrefl]
  have := tree.length_pos
  rw [perm.length_eq, empty] at this; cases this

/-- A kernel may round nothing. -/
theorem Sums.unrounded (r : Rounder) (ks : List ι) (x : ι → K) : Sums { acc := r } ks x (sumOver ks x) := by
  have tree (t : Term K) (rest : List (Term K)) :
      Summation.Tree { acc := r } rest.length 0 0 (t :: rest) (sumOver (t :: rest) Term.value) := by
    induction rest generalizing t with
    | nil => rw [sumOver_cons, sumOver_nil, Semiring.add_zero]; exact .ofRounds (.refl _ _)
    | cons next rest ih => exact .addRounds (left := [t]) (.ofRounds (.refl _ _)) (ih next) (.refl _ _) nofun
  refine ⟨_, .refl _, ?_⟩
  rw [← sum_sumTerms, ← sum_nonzero]
  cases nonzero (sumTerms ks x) with
  | nil => exact .inl ⟨rfl, rfl⟩
  | cons t rest => exact .inr ⟨_, nofun, tree t rest⟩

end PyBounds
