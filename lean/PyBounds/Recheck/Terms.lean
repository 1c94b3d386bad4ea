import PyBounds.Bounds.Accumulate.Error
import PyBounds.Bounds.Arithmetic
import PyBounds.Lemmas.Sequential
import PyBounds.Model.Declared
/-! What the checker knows of each term that a kernel holds, from the inputs alone. -/
namespace PyBounds.Recheck
open Std Lean.Grind
variable {K : Type} [OField K] {α : Type}

/-- `sumOver` as a loop, which needs no stack. -/
def total (xs : List α) (f : α → K) : K := xs.foldl (fun sum x => sum + f x) 0

theorem total_eq (xs : List α) (f : α → K) : total xs f = sumOver xs f := by
  have (start : K) : xs.foldl (fun sum x => sum + f x) start = start + sumOver xs f := by
    induction xs generalizing start with
    | nil => exact (Semiring.add_zero _).symm
    | cons x xs ih => rw [List.foldl_cons, ih, sumOver_cons, Semiring.add_assoc]
  rw [total, this, AddCommMonoid.zero_add]

/-- The kernel's term is within `error` of `value`, and is aligned by a magnitude of at most `size`. -/
structure Known (K : Type) where
  value : K
  error : K
  size : K

/-- Each of the kernel's terms is as it is known to be. -/
inductive Describes : List (Known K) → List (Term K) → Prop
  | nil : Describes [] []
  | cons {k t ks ts} : |t.value - k.value| ≤ k.error → t.size ≤ k.size → Describes ks ts → Describes (k :: ks) (t :: ts)

/-- How many terms may not be zero. -/
def live (known : List (Known K)) : Nat := known.countP fun k => 0 < k.size

namespace Describes
variable {known : List (Known K)} {terms : List (Term K)}

theorem length (h : Describes known terms) : terms.length = known.length := by induction h <;> simp [*]

theorem error (h : Describes known terms) : |sumOver terms Term.value - total known (·.value)| ≤ total known (·.error) := by
  rw [total_eq, total_eq]
  induction h with
  | nil => simp only [sumOver_nil]; grind only [abs]
  | cons near _ _ ih => simp only [sumOver_cons, abs_le] at *; grind only

theorem size (h : Describes known terms) : sumOver terms Term.size ≤ total known (·.size) := by
  rw [total_eq]
  induction h with
  | nil => exact le_refl _
  | cons _ size _ ih => exact OrderedAdd.add_le_add size ih

theorem nonzero (h : Describes known terms) : (nonzero terms).length ≤ live known := by
  rw [PyBounds.nonzero, ← List.countP_eq_length_filter, live]
  induction h with
  | nil => exact .refl
  | @cons k t _ _ _ size _ ih =>
    rw [List.countP_cons, List.countP_cons]
    refine Nat.add_le_add ih ?_
    by_cases pos : 0 < |t.value|
    · simp [pos, lt_of_lt_of_le pos (le_trans t.abs_le_size size)]
    · simp [pos]

/-- What is true of each value that is known exactly is true of the kernel's terms. -/
theorem each {P : K → Prop} (h : Describes known terms) (all : ∀ k ∈ known, k.error ≤ 0 ∧ P k.value) :
    ∀ t ∈ terms, P t.value := by
  induction h with
  | nil => nofun
  | cons near _ _ ih =>
    rw [List.forall_mem_cons] at all ⊢
    exact ⟨eq_of_abs_sub_nonpos (le_trans near all.1.1) ▸ all.1.2, ih all.2⟩

end Describes

variable [HasFloor K]

/-- Decides that a rounding must leave `x` alone. -/
def keeps (r : Rounder) (x : K) : Bool :=
  |r.format.round .down x - x| ≤ 0 && (!r.flush || |x| ≤ 0 || r.format.minNormal ≤ |x|)

theorem keeps_sound {r : Rounder} {x : K} (h : keeps r x) : r.Keeps x := by
  simp only [keeps, Bool.and_eq_true, Bool.or_eq_true, decide_eq_true_eq, Bool.not_eq_true'] at h
  exact ⟨eq_of_abs_sub_nonpos h.1 ▸ r.format.representable_round .down x, fun _ => by have := h.2; grind only [abs]⟩

/-- What is known of one input, once it has been read. -/
def read (r : Reading K) (x : K) : Known K :=
  let flushed := if r.flushBelow ≤ |x| then 0 else |x|
  let error := r.cut.elim flushed fun cut => afterRounding cut.u cut.η (if keeps cut x then 0 else 1) |x| flushed
  ⟨x, error, raised r.least (|x| + error)⟩

theorem read_sound {r : Reading K} {x y : K} (h : r.Gives x y) :
    |y - x| ≤ (read r x).error ∧ raised r.least y ≤ (read r x).size := by
  obtain ⟨z, reads, cut⟩ := h
  have flushed : |z - x| ≤ if r.flushBelow ≤ |x| then 0 else |x| := by unfold Reads at reads; clear cut; grind only [abs]
  have near : |y - x| ≤ (read r x).error := by
    simp only [read]; split at cut
    next none => rw [none, cut]; exact flushed
    next rounder some =>
      rw [some]
      refine cast_error cut (le_refl _) (le_refl _) flushed (le_refl _) ?_
      unfold Rounder.inexact; split
      · split <;> grind only
      next no => rw [if_neg fun h => no (keeps_sound h)]; exact le_refl _
  refine ⟨near, ?_⟩
  have reach : |y| ≤ |(|x| + (read r x).error)| := by
    have := abs_le_add y x; have := (abs_le.1 (le_refl |(|x| + (read r x).error)|)).2; clear cut flushed; grind only
  show _ ≤ raised r.least (|x| + (read r x).error)
  clear cut flushed near; have := abs_nonneg y; grind only [raised, greater]

/-- What is known of one term. -/
def know (A : Adder K) : Summand K → Known K
  | .number x => read A.number x
  | .product a b =>
    let p := read A.left a; let q := read A.right b
    ⟨a * b, productCarry |a| p.error |b| q.error, p.size * q.size⟩

theorem know_sound {A : Adder K} {summands : List (Summand K)} {terms : List (Term K)} (h : A.Holds summands terms) :
    Describes (summands.map (know A)) terms := by
  have pos (l x : K) := le_trans (abs_nonneg x) (abs_le_raised l x)
  induction h with
  | nil => exact .nil
  | number x _ ih => exact .cons (read_sound x).1 (le_trans (abs_le_raised ..) (read_sound x).2) ih
  | product a b _ ih =>
    exact .cons (product_carry (read_sound a).1 (read_sound b).1 (le_refl _) (le_refl _))
      (mul_le_mul (read_sound a).2 (read_sound b).2 (pos ..) (pos ..)) ih

end PyBounds.Recheck
