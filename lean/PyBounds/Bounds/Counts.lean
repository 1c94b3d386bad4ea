import PyBounds.Bounds.Accumulate.Variables
import PyBounds.Model.Counts
import PyBounds.Model.Softmax
/-! The counts that the checker evaluates are enough for the models.

The rules for sums ask for bounds on `sumSteps`, `Summation.roundings` and the like, which speak of a whole `Summation`.
The formulas of `Model/Counts.lean` give those bounds from plain numbers. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

private theorem capped_le_heldTo (limit : Option Nat) {m n : Nat} (h : m ≤ n) : capped limit m ≤ heldTo (limit.getD 0) n := by
  cases limit <;> simp only [capped, heldTo, Option.elim, Option.getD] <;> split <;> omega

/-- The counts of a sum with `n` nonzero terms among `size`, from upper bounds on those two. -/
@[fact "EM-RED"] theorem sum_counts (s : Summation) (first : Nat) {n terms size length : Nat} (hterms : n ≤ terms)
    (hlength : size ≤ length) (interval_pos : ∀ p ∈ s.promotion, 0 < p.interval) :
    let depth := s.depth.getD 0
    let interval := (s.promotion.map Promotion.interval).getD 0
    sumSteps first n ≤ stepsOfSum first terms ∧ s.roundings first n ≤ roundingsOfSum first terms depth interval ∧
      s.cuts first n ≤ cutsOfSum first terms depth interval s.block ∧
      s.widenings size n ≤ promotionsOfSum terms length interval := by
  have span := capped_le_heldTo (s.promotion.map Promotion.interval) (Nat.sub_le_sub_right hterms 1)
  refine ⟨sumSteps_mono first hterms, Nat.add_le_add_left (capped_le_heldTo _ span) _, Nat.add_le_add_left ?_ _,
    Nat.le_trans (s.widenings_mono hlength hterms) ?_⟩
  · rw [show s.depth.getD 0 * s.block = (s.depth.map (· * s.block)).getD 0 by cases s.depth <;> simp]
    exact capped_le_heldTo _ span
  · unfold Summation.widenings Summation.promotions promotionsOfSum
    cases promotion : s.promotion with
    | none => simp
    | some p => have := interval_pos p promotion; simp only [Option.elim, Option.map, Option.getD]; split <;> omega

/-- The loss of one cut, from a matrix unit's bits. -/
@[fact "EM-DOT"] theorem unit_cut {s : Summation} {m : MatrixUnit} (unit : s.unit = some m) :
    (s.cut : K) = unitCut (unitPrecision m.keptBits m.resultBits) := by
  have whole := pow2_add (K := K) (1 - m.precision) m.precision
  rw [show (1 - m.precision + m.precision : Int) = 0 + 1 by omega, pow2_succ, pow2_zero] at whole
  have := pow2_pos (K := K) m.precision
  show s.cut = 2 / 2 ^ m.precision
  rw [Summation.cut, unit, ← pow2_natCast]; simp only [Option.elim]; grind

private theorem length_flatMap_le {α β : Type} {f : α → List β} {most : Nat} {parts : List α}
    (h : ∀ p ∈ parts, (f p).length ≤ most) : (parts.flatMap f).length ≤ parts.length * most := by
  induction parts with
  | nil => simp
  | cons p rest ih =>
    rw [List.forall_mem_cons] at h
    have := ih h.2; rw [List.flatMap_cons, List.length_append, List.length_cons, Nat.succ_mul]; omega

/-- No kernel adds more terms than its depth has room for. The checker refuses such a declaration. -/
@[fact "EM-RED"] theorem terms_at_depth {s : Summation} {depth passes promotions : Nat} {terms : List (Term K)} {y : K}
    (kernel : s.Tree depth passes promotions terms y) (never : s.promotion = none) :
    terms.length ≤ termsAtDepth depth s.block := by
  induction kernel with
  | term => exact Nat.pow_pos (Nat.succ_pos _)
  | add parts _ _ few _ _ ih =>
    rw [termsAtDepth, Nat.pow_succ, Nat.mul_comm]
    exact Nat.le_trans (length_flatMap_le ih) (Nat.mul_le_mul_right _ few)
  | pass _ _ _ ih => exact ih
  | promote _ _ some => rw [never] at some; contradiction

/-- However many additions a row's total is allowed, no weight meets more than there are other keys. -/
@[fact "EM-SMX"] theorem row_additions {A : RowKernel} {score : ι → Real} {steps : Steps} {ks : List ι} {shift s : Real}
    {count depth : Nat} (kernel : A.Total score steps ks shift s) (hcount : ks.length ≤ count)
    (declared : depth = 0 ∨ steps.additions ≤ depth) :
    A.Total score { steps with additions := additionsOfRow count depth } ks shift s := by
  suffices 0 < ks.length ∧ ∀ a, min steps.additions (ks.length - 1) ≤ a → A.Total score { steps with additions := a } ks shift s from
    this.2 _ (by unfold additionsOfRow heldTo; split <;> omega)
  clear hcount declared
  induction kernel with
  | weight below call rounded => exact ⟨Nat.one_pos, fun _ _ => .weight below call rounded⟩
  | add _ _ rounded left right =>
    simp only [List.length_append] at left right ⊢
    refine ⟨by omega, fun a enough => ?_⟩
    obtain ⟨b, rfl⟩ : ∃ b, a = b + 1 := ⟨a - 1, by omega⟩
    exact .add (left.2 b (by omega)) (right.2 b (by omega)) rounded
  | rescale _ rises call rounded ih => exact ⟨ih.1, fun a enough => .rescale (ih.2 a enough) rises call rounded⟩
  | pass _ rounded ih => exact ⟨ih.1, fun a enough => .pass (ih.2 a enough) rounded⟩

/-- A key past `vanishingGap` is more than `vanishedBelow` under the row's maximum `top`, as the kernel holds it too. -/
@[fact "EM-SMX"] theorem key_vanishes {top x x' error : K} (hx : |x' - x| ≤ error) (far : vanishingGap error < top - x) :
    (vanishedBelow : K) < top - x' := by
  rw [abs_le] at hx; grind [vanishingGap, greater]

end PyBounds
