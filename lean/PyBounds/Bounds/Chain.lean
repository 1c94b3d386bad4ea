import PyBounds.Bounds.Arithmetic
/-! Chaining rules is sound.

A program is a list of steps, each of which reads earlier values and appends one. Values are single
elements, so a step may read any number of them, and one value may be read many times. The kernel runs
the program on numbers, and the checker runs it on enclosures. If each step's rule is sound, every
number lies in its enclosure (`chain_sound`). -/
namespace PyBounds
variable {K : Type} [OField K]

/-- The numbers within `budget` of `value`. -/
structure Enclosure (K : Type) where
  value : K
  budget : K

/-- `x` lies in the enclosure. -/
def Enclosure.Holds (e : Enclosure K) (x : K) : Prop := |x - e.value| ≤ e.budget

/-- Each numbered value lies in its enclosure. -/
def Enclosed (enclosures : Nat → Enclosure K) (values : Nat → K) : Prop := ∀ i, (enclosures i).Holds (values i)

/-- One step of a program, with its rule. -/
structure Link (K : Type) [OField K] where
  /-- What the kernel may compute from the values so far. -/
  computes : (Nat → K) → K → Prop
  /-- What the checker may conclude from the enclosures so far. -/
  concludes : (Nat → Enclosure K) → Enclosure K → Prop
  /-- The step's own theorem. -/
  sound : ∀ {values enclosures y e}, Enclosed enclosures values → computes values y → concludes enclosures e → e.Holds y

/-- Makes `newest` number zero, and moves the others up by one. -/
def push {α : Type} (newest : α) (older : Nat → α) : Nat → α
  | 0 => newest
  | i + 1 => older i

/-- Running `program` from `start` may end in `finish`, where `allows` says what one step may append. -/
inductive Runs {α : Type} (allows : Link K → (Nat → α) → α → Prop) : List (Link K) → (Nat → α) → (Nat → α) → Prop
  | done (state) : Runs allows [] state state
  | step {link rest start y finish} : allows link start y → Runs allows rest (push y start) finish →
      Runs allows (link :: rest) start finish

/-- If the inputs lie in their enclosures, so does everything that the kernel computes from them. -/
@[fact "EM-ELEM"] theorem chain_sound {program : List (Link K)} {inputs values : Nat → K}
    {given enclosures : Nat → Enclosure K} (start : Enclosed given inputs)
    (kernel : Runs Link.computes program inputs values) (checker : Runs Link.concludes program given enclosures) :
    Enclosed enclosures values := by
  induction kernel generalizing given with
  | done => cases checker; exact start
  | @step link _ _ _ _ computes _ ih =>
    cases checker with
    | step concludes rest => exact ih (fun | 0 => link.sound start computes concludes | i + 1 => start i) rest

namespace Link

/-- The sum of values `i` and `j`, under `add_error`. -/
def add (r : Rounder) (i j : Nat) : Link K where
  computes v y := r.Rounds (v i + v j) y
  concludes v e := e = ⟨(v i).value + (v j).value, afterRounding r.u r.η (r.inexact ((v i).value + (v j).value))
    |(v i).value + (v j).value| ((v i).budget + (v j).budget)⟩
  sound inside kernel rule := rule ▸
    add_error kernel (Std.le_refl _) (Std.le_refl _) (inside i) (inside j) (Std.le_refl _) (Std.le_refl _)

/-- The product of values `i` and `j`, under `multiply_error`. -/
def multiply (r : Rounder) (i j : Nat) : Link K where
  computes v y := r.Rounds (v i * v j) y
  concludes v e := e = ⟨(v i).value * (v j).value, afterRounding r.u r.η (r.inexact ((v i).value * (v j).value))
    (abs (v i).value * abs (v j).value) (productCarry |(v i).value| (v i).budget |(v j).value| (v j).budget)⟩
  sound inside kernel rule := rule ▸ multiply_error kernel (Std.le_refl _) (Std.le_refl _) (inside i) (inside j)
    (Std.le_refl _) (Std.le_refl _) (Std.le_refl _)

end Link

/-- Fusing is legal: one FMA is a run of the program that multiplies and then adds. -/
@[fact "EM-ELEM"] theorem fma_runs [HasFloor K] (r : Rounder) (v : Nat → K) :
    Runs Link.computes [.multiply r 0 1, .add r 0 3] v (push (r.fl (v 0 * v 1 + v 2)) (push (v 0 * v 1) v)) :=
  .step (Rounder.Rounds.refl r _) (.step (r.rounds_fl _) (.done _))

end PyBounds
