import PyBounds.Bounds.Dot
import PyBounds.Bounds.Sum
/-! When a sum is exact in every order.

If each term is a multiple of a power of two `quantum`, which neither underflows nor is flushed, and
the magnitudes total less than `2 ^ width * quantum`, then no step has anything to round or cut. -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K] {ι : Type}

/-- The least power of two whose multiples `r` neither rounds away nor flushes. -/
def Rounder.leastQuantum (r : Rounder) : K := if r.flush then r.format.minNormal else r.format.minSubnormal

namespace Summation

/-- The least precision among the accumulators, the partial sums and the matrix unit. -/
def width (s : Summation) : Nat :=
  capped (s.unit.map MatrixUnit.precision) <| capped (s.partials.map (·.format.precision)) <|
    capped (s.promotion.map (·.rounder.format.precision)) s.acc.format.precision

/-- The least power of two whose multiples survive every step. -/
def leastQuantum (s : Summation) : K :=
  greater (greater s.acc.leastQuantum (s.cut * s.unitFloor))
    (greater (s.partials.elim 0 Rounder.leastQuantum) (s.promotion.elim 0 (·.rounder.leastQuantum)))

end Summation

open Classical in
/-- 0 if `quantum` is a power of two that divides each of `xs`, and otherwise 1. -/
noncomputable def offGrid (quantum : K) (xs : List K) : Nat :=
  if ∃ e, quantum = pow2 e ∧ ∀ x ∈ xs, OnGrid e x then 0 else 1

theorem offGrid_eq_zero {quantum : K} {xs : List K} (h : offGrid quantum xs = 0) :
    ∃ e, quantum = pow2 e ∧ ∀ x ∈ xs, OnGrid e x := by
  unfold offGrid at h; split at h
  · assumption
  · contradiction

theorem Rounder.keeps_multiple {r : Rounder} {e : Int} {w : Nat} {x : K} (grid : OnGrid e x)
    (least : r.leastQuantum ≤ (pow2 e : K)) (digits : w ≤ r.format.precision) (small : |x| ≤ pow2 (w + e)) :
    r.Keeps x := by
  have subnormal : (pow2 r.format.leastExponent : K) ≤ r.leastQuantum := by
    unfold leastQuantum; split
    · exact pow2_le_pow2 r.format.leastExponent_le
    · exact Std.le_refl _
  refine ⟨⟨e, Int.not_lt.1 fun lt => ?_, grid, Std.le_trans small (pow2_le_pow2 (by omega))⟩, fun flushes => ?_⟩
  · have := pow2_lt_pow2 (K := K) lt; grind
  · rw [leastQuantum, if_pos flushes] at least
    exact Classical.or_iff_not_imp_left.2 fun ne => Std.le_trans least (grid.step_le_abs ne)

namespace Summation
variable {s : Summation} {e : Int} {terms : List (Term K)} {y : K}

theorem width_le (s : Summation) : s.width ≤ s.acc.format.precision ∧ (∀ m ∈ s.unit, s.width ≤ m.precision) ∧
    (∀ r ∈ s.partials, s.width ≤ r.format.precision) ∧ ∀ p ∈ s.promotion, s.width ≤ p.rounder.format.precision := by
  unfold width capped; cases s.unit <;> cases s.partials <;> cases s.promotion <;> simp <;> omega

theorem le_leastQuantum {q : K} (h : s.leastQuantum ≤ q) : s.acc.leastQuantum ≤ q ∧ s.cut * s.unitFloor ≤ q ∧
    s.partials.elim 0 Rounder.leastQuantum ≤ q ∧ s.promotion.elim 0 (·.rounder.leastQuantum) ≤ q := by
  have both {a b : K} (h : greater a b ≤ q) : a ≤ q ∧ b ≤ q := by grind [greater]
  exact ⟨(both (both h).1).1, (both (both h).1).2, both (both h).2⟩

private theorem Step.exact {m : Nat} {addends : List K} {W : K} (h : s.Step m addends W y)
    (grid : ∀ x ∈ addends, OnGrid e x) (least : s.leastQuantum ≤ (pow2 e : K)) (hW : |sumOver addends id| ≤ W)
    (small : W < pow2 (s.width + e)) : y = sumOver addends id := by
  have keeps := Rounder.keeps_multiple (onGrid_sumOver (f := id) grid) (le_leastQuantum least).1 s.width_le.1 (by grind)
  have narrow : s.cut * W < 2 * pow2 e := by
    have := pow2_pos (K := K) e
    unfold cut; cases unit : s.unit with
    | none => simp only [Option.elim]; grind
    | some u =>
      have := s.width_le.2.1 u unit
      have := OrderedRing.mul_lt_mul_of_pos_left small (pow2_pos (1 - u.precision))
      rw [← pow2_add] at this
      exact Std.lt_of_lt_of_le this (by rw [CommSemiring.mul_comm, ← pow2_succ]; exact pow2_le_pow2 (by omega))
  cases h with
  | block cuts rounds => exact (cuts.exact e grid narrow (le_leastQuantum least).2.1 ▸ rounds).exact keeps
  | plain rounds cuts =>
    rw [rounds.exact keeps, greater, if_pos hW] at cuts
    simpa [Semiring.add_zero] using
      cuts.exact e (by simpa using onGrid_sumOver (f := id) grid) narrow (le_leastQuantum least).2.1

private theorem Tree.exact {depth passes promotions : Nat} (h : s.Tree depth passes promotions terms y)
    (least : s.leastQuantum ≤ (pow2 e : K)) (grid : ∀ t ∈ terms, OnGrid e t.value)
    (small : sumOver terms Term.size < pow2 (s.width + e)) : y = sumOver terms Term.value := by
  have fits {terms : List (Term K)} (small : sumOver terms Term.size < pow2 (s.width + e)) :=
    Std.le_trans (abs_sum_le_sizes terms) (Std.le_of_lt small)
  induction h with
  | term t step =>
    simp only [sumOver_cons, sumOver_nil, Semiring.add_zero] at small
    exact step.exact (by simpa using grid) least (by simpa [Semiring.add_zero] using t.abs_le_size) small
  | add parts trees _ _ _ step ih =>
    rw [sumOver_flatMap] at small ⊢
    have grids (p) (hp : p ∈ parts) (t) (ht : t ∈ p.terms) := grid t (List.mem_flatMap.2 ⟨p, hp, ht⟩)
    have each (p) (hp : p ∈ parts) := ih p hp (grids p hp) (Std.lt_of_le_of_lt
      (le_sumOver (f := fun p : Subtotal K => sumOver p.terms Term.size) (fun _ _ => sizes_nonneg _) hp) small)
    have weights : sumOver parts Subtotal.weight = sumOver parts fun p => sumOver p.terms Term.size :=
      sumOver_congr fun p hp => if_pos (each p hp ▸ abs_sum_le_sizes p.terms)
    rw [step.exact (List.forall_mem_map.2 fun p hp => (trees p hp).onGrid (grids p hp)) least
      (by rw [sumOver_map]; exact abs_sumOver_le fun p _ => p.abs_le_weight) (weights ▸ small), sumOver_map]
    exact sumOver_congr each
  | pass _ declared rounds ih =>
    exact (ih grid small ▸ rounds).exact (Rounder.keeps_multiple (onGrid_sumOver grid)
      (by simpa [declared] using (le_leastQuantum least).2.2.1) (s.width_le.2.2.1 _ declared) (fits small))
  | @promote _ _ _ left right _ _ _ _ _ _ declared rounds ihl ihr =>
    have keeps := Rounder.keeps_multiple (onGrid_sumOver grid)
      (by simpa [declared] using (le_leastQuantum least).2.2.2) (s.width_le.2.2.2 _ declared) (fits small)
    rw [List.forall_mem_append] at grid; rw [sumOver_append] at small
    have := sizes_nonneg left; have := sizes_nonneg right
    rw [ihl grid.1 (by clear fits ihl ihr; grind), ihr grid.2 (by clear fits ihl ihr; grind), ← sumOver_append] at rounds
    exact rounds.exact keeps

end Summation

variable {s : Summation} {ks : List ι} {computed quantum least_quantum magnitude : K} {width off_grid : Nat}

theorem Accumulates.exact {terms : List (Term K)} {e : Int} (h : Accumulates s terms computed)
    (least : s.leastQuantum ≤ (pow2 e : K)) (grid : ∀ t ∈ terms, OnGrid e t.value)
    (small : sumOver terms Term.size < pow2 (s.width + e)) : computed = sumOver terms Term.value := by
  obtain ⟨order, perm, reaches⟩ := h
  rw [← sum_nonzero, ← sumOver_perm perm]
  rcases reaches with ⟨rfl, rfl⟩ | ⟨_, _, tree⟩
  · rfl
  exact tree.exact least (fun t ht => grid t (nonzero_subset _ (perm.subset ht)))
    (sumOver_perm perm Term.size ▸ Std.lt_of_le_of_lt (sizes_nonzero_le _) small)

theorem lt_pow2_of_fits {w : Nat} {e : Int} {total : K} (hwidth : width ≤ w) (hmagnitude : total ≤ magnitude)
    (fits : magnitude < 2 ^ width * pow2 e) : total < pow2 (w + e) := by
  rw [← pow2_natCast, ← pow2_add] at fits
  exact Std.lt_of_le_of_lt hmagnitude (Std.lt_of_lt_of_le fits (pow2_le_pow2 (by omega)))

/-- Every order gives the exact dot product, when its terms fit the narrowest step. -/
@[rule "EM-DOT"] theorem dot_exact {a b : ι → K} {leastA leastB bias : K}
    (kernel : Dot s leastA leastB ks a b bias computed)
    (hgrid : offGrid quantum (bias :: ks.map fun k => a k * b k) ≤ off_grid) (hwidth : width ≤ s.width)
    (hleast : s.leastQuantum ≤ least_quantum) (hmagnitude : dotMagnitude leastA leastB ks a b bias ≤ magnitude)
    (multiples : off_grid ≤ 0) (survives : least_quantum ≤ quantum) (fits : magnitude < 2 ^ width * quantum) :
    computed = bias + sumOver ks fun k => a k * b k := by
  obtain ⟨e, rfl, grid⟩ := offGrid_eq_zero (Nat.le_zero.1 (Nat.le_trans hgrid multiples))
  rw [← sum_dotTerms leastA leastB]
  exact Accumulates.exact kernel (Std.le_trans hleast survives)
    (by simpa [dotTerms, Term.plain, Term.product] using grid)
    (sizes_dotTerms leastA leastB ks a b bias ▸ lt_pow2_of_fits hwidth hmagnitude fits)

theorem Sums.exact {x : ι → K} {e : Int} (h : Sums s ks x computed) (least : s.scalar.leastQuantum ≤ (pow2 e : K))
    (grid : ∀ k ∈ ks, OnGrid e (x k)) (small : (sumOver ks fun k => |x k|) < pow2 (s.scalar.width + e)) :
    computed = sumOver ks x :=
  sum_sumTerms ks x ▸ Accumulates.exact h least (List.forall_mem_map.2 grid) (sizes_sumTerms ks x ▸ small)

/-- Every order gives the exact sum, when its terms fit the narrowest step. -/
@[rule "EM-RED"] theorem sum_exact {x : ι → K} (kernel : Sums s ks x computed)
    (hgrid : offGrid quantum (ks.map x) ≤ off_grid) (hwidth : width ≤ s.scalar.width)
    (hleast : s.scalar.leastQuantum ≤ least_quantum) (hmagnitude : (sumOver ks fun k => |x k|) ≤ magnitude)
    (multiples : off_grid ≤ 0) (survives : least_quantum ≤ quantum) (fits : magnitude < 2 ^ width * quantum) :
    computed = sumOver ks x := by
  obtain ⟨e, rfl, grid⟩ := offGrid_eq_zero (Nat.le_zero.1 (Nat.le_trans hgrid multiples))
  exact kernel.exact (Std.le_trans hleast survives) (List.forall_mem_map.1 grid) (lt_pow2_of_fits hwidth hmagnitude fits)

/-- A signed integer accumulator with `bits + 1` bits besides its sign. It holds every integer in its
range. What it does beyond is not modelled, so it serves only for `dot_exact` and `sum_exact`. -/
def Summation.integer (bits : Nat) : Summation :=
  { acc := { format :=
    { name := "integer", precision := bits + 1, minExponent := bits, maxExponent := bits, precision_pos := by omega } } }

/-- Products of integers are summed exactly, when their magnitudes total less than the accumulator's limit. -/
@[fact "EM-DOT"] theorem integer_dot_exact {bits : Nat} {a b : ι → Int} {bias : Int}
    (kernel : Dot (.integer bits) 0 0 ks (fun k => (a k : K)) (fun k => b k) bias computed)
    (fits : dotMagnitude 0 0 ks (fun k => (a k : K)) (fun k => b k) bias < 2 ^ (bits + 1)) :
    computed = bias + sumOver ks fun k => (a k : K) * b k := by
  refine dot_exact (quantum := pow2 0) (off_grid := 0) (width := bits + 1) kernel
    (Nat.le_of_eq (if_pos ⟨0, rfl, List.forall_mem_cons.2 ⟨.intCast bias,
      List.forall_mem_map.2 fun k _ => (OnGrid.intCast (a k)).mul (.intCast (b k))⟩⟩))
    .refl (Std.le_refl _) (Std.le_refl _) .refl ?_ (by rwa [pow2_zero, Semiring.mul_one])
  simp [Summation.leastQuantum, Summation.integer, Rounder.leastQuantum, Format.minSubnormal, Format.leastExponent,
    Summation.cut, pow2_zero, greater]
  grind

end PyBounds
