import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Recheck.Bound
/-! The verdict on one element of a product, a sum or a convolution, and why a mismatch can be trusted. -/
namespace PyBounds.Recheck
open Std Lean.Grind
variable {K : Type} [OField K] [HasFloor K] {A : Adder K} {o : Output} {summands : List (Summand K)} {stored : Stored K}

/-- Before the store, a correct kernel holds a number within `budget` of `exact`. -/
structure Estimate (K : Type) where
  exact : K
  budget : K
  /-- The sum is exact in every order. -/
  isExact : Bool
  /-- 0 if no term is rounded before it is added, and otherwise 1. -/
  first : Nat
  known : List (Known K)

/-- The tightest of the bounds that apply. -/
def estimate (A : Adder K) (summands : List (Summand K)) : Estimate K :=
  let s := A.summation; let known := summands.map (know A)
  let exact := total known (·.value); let carried := total known (·.error)
  if isExact s known then ⟨exact, carried, true, 0, known⟩ else
    -- Products are seldom held as they are, and the test is dear.
    let first := if summands.all (· matches .number _) && held s known then 0 else 1
    let any := anyOrder s first known + carried
    let ordered := if A.sequential then inOrder s.acc known else (exact, any)
    if ordered.2 ≤ any then ⟨ordered.1, ordered.2, false, first, known⟩ else ⟨exact, any, false, first, known⟩

theorem estimate_sound {y : K} (kernel : A.Reaches summands y) :
    |y - (estimate A summands).exact| ≤ (estimate A summands).budget := by
  obtain ⟨terms, holds, adds, order⟩ := kernel
  have h := know_sound holds
  have any {first : Nat} (kept) := le_trans (abs_sub_le ..) (OrderedAdd.add_le_add (anyOrder_sound (first := first) adds h kept) h.error)
  simp only [estimate]; split
  next test => exact isExact_sound adds h test ▸ h.error
  generalize hfirst : (if (summands.all (· matches .number _) && held A.summation (summands.map (know A))) = true then 0 else 1) = first
  replace any := any (first := first) fun zero => by
    split at hfirst
    next both => exact (Bool.and_eq_true _ _ ▸ both).2
    next => omega
  cases sequential : A.sequential <;> simp only [if_true, Bool.false_eq_true, if_false] <;> split
  · exact any
  · exact any
  · exact inOrder_sound (order sequential) h
  · exact any

/-- Decides that two elements are the same. -/
def same : Stored K → Stored K → Bool
  | .finite a, .finite b => a ≤ b && b ≤ a
  | .infinity a, .infinity b => a == b
  | .nan, .nan => true
  | _, _ => false

/-- Decides that an element is finite and lies between `low` and `high`. -/
def between (low high : K) : Stored K → Bool
  | .finite value => low ≤ value && value ≤ high
  | _ => false

/-- Whether the store of some number between `low` and `high` could leave `stored`. -/
def admits (o : Output) (low high : K) (stored : Stored K) : Bool :=
  match o.format with
  | none => between low high stored
  | some f => (o.flush && low < f.minNormal && -f.minNormal < high && same stored (.finite 0)) ||
      o.directions.any fun d => between (f.round d low) (f.round d high) stored || [false, o.saturates].any fun saturate =>
        (f.maxFinite < f.round d high && same stored (f.overflow d saturate false)) ||
          (f.round d low < -f.maxFinite && same stored (f.overflow d saturate true))

theorem admits_sound {y exact budget : K} (stores : o.Stores y stored) (near : |y - exact| ≤ budget) :
    admits o (exact - budget) (exact + budget) stored := by
  have refl (x : Stored K) : same x x := by cases x <;> simp [same, le_refl]
  unfold Output.Stores at stores; unfold admits; split at stores
  next none =>
    simp only [none, stores, between, Bool.and_eq_true, decide_eq_true_eq]; have := abs_le.1 near; clear refl; grind only
  next f some =>
    simp only [some, Bool.or_eq_true, Bool.and_eq_true, List.any_eq_true, decide_eq_true_eq]
    rcases stores with ⟨d, hd, saturate, hs, rfl⟩ | ⟨flushes, small, rfl⟩
    · refine .inr ⟨d, hd, ?_⟩
      rcases store_interval_overflow f d saturate near with ⟨value, is, -, low, high⟩ | ⟨is, over⟩ | ⟨is, under⟩ <;> rw [is]
      · exact .inl (by simp [between, low, high])
      · exact .inr ⟨saturate, hs, .inl ⟨over, refl _⟩⟩
      · exact .inr ⟨saturate, hs, .inr ⟨under, refl _⟩⟩
    · have := abs_le.1 near; have := abs_le.1 (le_refl |y|)
      exact .inl ⟨⟨⟨flushes, by clear refl; grind only⟩, by clear refl; grind only⟩, refl _⟩

/-- What is found of one element. -/
inductive Status
  | certified | zero | belowResolution | mayOverflow
  /-- The accumulator is too narrow for so many terms, and the policy K1b gives no bound. -/
  | vacuous
  /-- The model does not describe these inputs, as when one is not finite. -/
  | notModelled
  | mismatch
  deriving DecidableEq

/-- The least and the greatest finite number that may be stored. -/
def ends (o : Output) (e : Estimate K) : K × K :=
  let (low, high) := (e.exact - e.budget, e.exact + e.budget)
  match o.format with
  | none => (ceil low, floor high)
  | some f =>
    let (least, most) := (f.round (if o.directed then .down else .nearestEven) low, f.round (if o.directed then .up else .nearestEven) high)
    if o.flush ∧ low < f.minNormal ∧ -f.minNormal < high then (lesser least 0, greater most 0) else (least, most)

/-- How much an element that lies inside its interval shows. It is certified if the interval spans at most a factor of two. -/
def credit (o : Output) (e : Estimate K) : Status :=
  let (low, high) := ends o e
  if o.format.any fun f => f.maxFinite < low ∨ high < -f.maxFinite then .certified
  else if o.format.any fun f => f.maxFinite < high ∨ low < -f.maxFinite then .mayOverflow
  else if 0 ≤ low ∧ high ≤ 0 then .zero
  else if high ≤ low ∨ (0 < low ∧ high ≤ 2 * low) ∨ (high < 0 ∧ 2 * high ≤ low) then .certified
  else .belowResolution

/-- Whether each input is finite, and stays so when it is cut. -/
def finite (A : Adder K) (summands : List (Summand K)) : Bool :=
  let limit (r : Reading K) : K := r.cut.elim Format.float64.maxFinite (·.format.maxFinite)
  let (number, left, right) := (limit A.number, limit A.left, limit A.right)
  summands.all fun | .number x => |x| ≤ number | .product a b => |a| ≤ left && |b| ≤ right

/-- Whether a subtotal may overflow, by the bound of `subtotal_range`. -/
def mayOverflow (s : Summation) (e : Estimate K) : Bool :=
  let reach := (total e.known (·.size) + |e.exact| + total e.known (·.error)) / 2 +
    if e.isExact then 0 else anyOrder s e.first e.known
  (s.acc :: s.partials.toList ++ (s.promotion.map (·.rounder)).toList).any (·.format.maxFinite < reach)

/-- The verdict on one element. An `integer` accumulator is modelled only while its sums are exact. -/
def status (A : Adder K) (o : Output) (integer : Bool) (summands : List (Summand K)) (e : Estimate K) (stored : Stored K) : Status :=
  let s := A.summation; let overflows := mayOverflow s e
  if !finite A summands || (integer && (overflows || !e.isExact)) then .notModelled
  else if !e.isExact && (1 : K) ≤ s.roundings e.first (live e.known) * s.acc.u + s.passes * s.partialU then .vacuous
  -- Under rounding to nearest, a subtotal that overflows leaves the result not finite.
  else if overflows && (s.acc.directed || !(stored matches .finite _)) then .mayOverflow
  else if !admits o (e.exact - e.budget) (e.exact + e.budget) stored then .mismatch
  else if overflows then .mayOverflow else credit o e

/-- When `pybounds recheck` says that an element is a mismatch, no kernel that meets the model could have stored it. -/
@[fact "EM-DOT", assumes "The hardware adds as its profile and the declared arithmetic say."]
theorem _root_.PyBounds.recheck_sound {integer : Bool}
    (verdict : status A o integer summands (estimate A summands) stored = .mismatch) : ¬ Delivers A o summands stored := by
  intro ⟨y, reaches, stores⟩
  have never (e : Estimate K) : credit o e ≠ .mismatch := by
    simp only [credit]; repeat' split
    all_goals nofun
  simp only [status, admits_sound stores (estimate_sound reaches), Bool.not_true, Bool.false_eq_true, if_false] at verdict
  repeat' split at verdict
  all_goals first | contradiction | exact never _ verdict

/-- A kernel that reads numbers as they are, adds them in any bracketing with real rounding, and stores to nearest meets
the model. -/
@[witness Delivers] theorem _root_.PyBounds.delivers_bracket {ι : Type} (d : Declaration) (f : Format) (b : Bracket ι) (x : ι → K)
    (plain : d.promoteEvery = none ∧ d.depth = none ∧ d.sequential = false) :
    Delivers (d.adder [] none) { format := f } (b.indices.map fun k => .number (x k))
      (f.store .nearestEven false (b.eval (d.summation []).acc x)) := by
  refine ⟨_, ⟨b.indices.map fun k => .plain (x k), ?_, b.accumulates (s := d.summation []) _ (.refl _)
    (by simp [Declaration.summation, plain]) (by simp [Declaration.summation, plain]), by simp [Declaration.adder, plain]⟩,
    .inl ⟨_, .head _, _, .head _, rfl⟩⟩
  induction b.indices with
  | nil => exact .nil
  | cons k _ ih => exact .number ⟨_, .inl rfl, rfl⟩ ih

end PyBounds.Recheck
