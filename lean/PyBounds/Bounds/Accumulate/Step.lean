import PyBounds.Bounds.Accumulate.Variables
import PyBounds.Float.Grid
/-! What one instruction of a sum loses, and what every tree of them preserves. -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K] {ι : Type}

theorem onGrid_sumOver {e : Int} {ks : List ι} {f : ι → K} (h : ∀ k ∈ ks, OnGrid e (f k)) :
    OnGrid e (sumOver ks f) := by
  induction ks with
  | nil => exact .zero e
  | cons k ks ih => rw [List.forall_mem_cons] at h; exact h.1.add (ih h.2)

/-- `η` covers what `r` can lose to underflow in a sum of `xs`. Without flushing it loses nothing
when they are all multiples of the least subnormal. -/
def Rounder.Covers (r : Rounder) (η : K) (xs : List K) : Prop :=
  0 ≤ η ∧ (r.η ≤ η ∨ r.flush = false ∧ ∀ x ∈ xs, OnGrid r.format.leastExponent x)

theorem Rounder.Covers.imp {r : Rounder} {η : K} {xs ys : List K} (h : r.Covers η xs)
    (inherits : ∀ y ∈ ys, Inherits xs y) : r.Covers η ys :=
  ⟨h.1, h.2.imp id fun ⟨gradual, grid⟩ => ⟨gradual, fun y hy => inherits y hy _ grid⟩⟩

theorem Rounder.Covers.subset {r : Rounder} {η : K} {xs ys : List K} (h : r.Covers η xs) (sub : ys ⊆ xs) :
    r.Covers η ys :=
  h.imp fun y hy _ grid => grid y (sub hy)

theorem Rounder.Covers.error {r : Rounder} {η m x y : K} {xs : List K} (covers : r.Covers η xs)
    (inherits : Inherits xs x) (h : r.Rounds x y) (hm : |x| ≤ m) : |y - x| ≤ r.u * m + η := by
  rcases covers with ⟨_, large | ⟨gradual, grid⟩⟩
  · exact h.error_le (Std.le_refl _) large hm
  have := mul_le_mul_left hm (Std.le_of_lt r.u_pos)
  by_cases normal : r.format.minNormal ≤ |x|
  · have := h.normal normal; grind
  have small : |x| ≤ pow2 (r.format.leastExponent + r.format.precision) :=
    Std.le_trans (Std.le_of_lt (Std.not_le.1 normal)) (pow2_le_pow2 (by unfold Format.leastExponent; omega))
  have := h.exact ⟨⟨_, Int.le_refl _, inherits _ grid, small⟩, by simp [gradual]⟩
  have := mul_nonneg (Std.le_of_lt r.u_pos) (abs_nonneg x)
  rw [abs_le]; grind

theorem mul_le_growth {u : K} (hu : 0 ≤ u) (n : Nat) : n * u ≤ growth u n := by
  induction n with
  | zero => grind [growth_zero]
  | succ n ih => have := mul_nonneg (growth_nonneg hu n) hu; grind [growth_succ, compound]

namespace Summation
variable {s : Summation} {m depth passes promotions : Nat} {addends : List K} {terms : List (Term K)} {W η y : K}

theorem Step.inherits (h : s.Step m addends W y) : Inherits addends y := fun e grid => by
  cases h with
  | block cuts rounds => exact rounds.grid e (cuts.grid e grid)
  | plain rounds cuts => exact cuts.grid e (by simpa using rounds.grid e (onGrid_sumOver grid))

/-- An instruction costs one rounding and `m` cuts. -/
theorem Step.error (h : s.Step m addends W y) (covers : s.acc.Covers η addends) (hm : 1 ≤ m)
    (hW : |sumOver addends id| ≤ W) :
    W + |y - sumOver addends id| ≤
      (1 + s.acc.u) * (1 + growth s.cut m) * (W + m * (η + s.cut * s.unitFloor)) := by
  have hu := Std.le_of_lt (s.acc.u_pos (K := K))
  have hc := s.cut_nonneg (K := K); have hf := s.unitFloor_nonneg (K := K); have hη := covers.1
  have one : (1 : K) ≤ m := by have := natCast_le (K := K) hm; grind
  have W0 := Std.le_trans (abs_nonneg _) hW
  have mc := mul_le_growth hc m
  have g0 := growth_nonneg hc m
  have cf := mul_nonneg hc hf
  have mη := mul_le_mul_right one hη
  have mcf := mul_le_mul_right one cf
  have X0 : 0 ≤ m * (η + s.cut * s.unitFloor) := mul_nonneg (natCast_nonneg m) (by grind)
  have sums : Inherits addends (sumOver addends id) := fun _ grid => onGrid_sumOver grid
  generalize growth (s.cut : K) m = g at *
  cases h with
  | @block t cuts rounds =>
    have first := cuts.error
    have second := covers.error cuts.grid rounds (m := W + m * (s.cut * (W + s.unitFloor)))
      (by have := abs_le_add t (sumOver addends id); grind)
    have := abs_sub_le y t (sumOver addends id)
    have := mul_le_mul_left (c := 1 + s.acc.u) (a := W + m * (s.cut * (W + s.unitFloor)) + η)
      (b := (1 + g) * (W + m * (η + s.cut * s.unitFloor)))
      (by have := mul_le_mul_right mc W0; have := mul_nonneg g0 X0; grind) (by grind)
    have := mul_nonneg hu hη
    grind
  | @plain t rounds cuts =>
    have first := covers.error sums rounds hW
    have uW := mul_nonneg hu W0
    have second := cuts.error
    have size : greater |t| W ≤ W + s.acc.u * W + η := by
      have := abs_le_add t (sumOver addends id); unfold greater; split <;> grind
    have cg : s.cut ≤ g := by have := mul_le_mul_right one hc; grind
    have := Std.le_trans (mul_le_mul_left size hc) (mul_le_mul_right cg (by grind))
    have := abs_sub_le y t (sumOver addends id)
    have := mul_le_mul_left (a := η) (b := m * (η + s.cut * s.unitFloor)) (by grind) g0
    have := mul_nonneg (mul_nonneg hu (b := 1 + g) (by grind)) X0
    rw [show sumOver [t] id = t by simp; grind] at second
    generalize greater |t| W = V at *
    grind

theorem Tree.length_pos (h : s.Tree depth passes promotions terms y) : 0 < terms.length := by
  induction h with
  | term => simp
  | add parts _ two _ _ _ ih =>
    obtain ⟨p, hp⟩ := List.exists_mem_of_length_pos (l := parts) (by omega)
    obtain ⟨t, ht⟩ := List.exists_mem_of_length_pos (ih p hp)
    exact List.length_pos_of_mem (List.mem_flatMap.2 ⟨p, hp, ht⟩)
  | pass _ _ _ ih => exact ih
  | promote _ _ _ _ ih => rw [List.length_append]; omega

/-- A sum has no lower bits than its terms. -/
theorem Tree.onGrid (h : s.Tree depth passes promotions terms y) {e : Int}
    (grid : ∀ t ∈ terms, OnGrid e t.value) : OnGrid e y := by
  induction h with
  | term t step => exact step.inherits e (by simpa using grid)
  | add parts _ _ _ _ step ih =>
    exact step.inherits e (List.forall_mem_map.2 fun p hp =>
      ih p hp fun t ht => grid t (List.mem_flatMap.2 ⟨p, hp, ht⟩))
  | pass _ _ rounds ih => exact rounds.grid e (ih grid)
  | promote _ _ _ rounds left right =>
    rw [List.forall_mem_append] at grid
    exact rounds.grid e ((left grid.1).add (right grid.2))

end Summation

theorem abs_sum_le_sizes (terms : List (Term K)) : |sumOver terms Term.value| ≤ sumOver terms Term.size :=
  abs_sumOver_le fun t _ => t.abs_le_size

theorem Term.size_nonneg (t : Term K) : 0 ≤ t.size := Std.le_trans (abs_nonneg _) t.abs_le_size

theorem sizes_nonneg (terms : List (Term K)) : 0 ≤ sumOver terms Term.size :=
  sumOver_nonneg fun t _ => t.size_nonneg

theorem Subtotal.abs_le_weight (p : Subtotal K) : |p.value| ≤ p.weight := by grind [Subtotal.weight, greater]

end PyBounds
