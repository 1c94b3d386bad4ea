import PyBounds.Foundation.Growth
/-! Formulas as data, and what they mean.

`Formula.eval` is the specification of every evaluator of `proofs/`. The exporter writes a formula only
after the kernel has checked that `eval` gives back the arithmetic in the theorem. -/
namespace PyBounds.Export
variable {K : Type} [OField K]

/-- The two kinds of number in a formula: an element of the field, and a natural number. -/
inductive Number | real | count
  deriving DecidableEq, Inhabited

/-- What a formula denotes: a number, or the arguments of a call. -/
inductive Kind | number (n : Number) | arguments

/-- Operations on two numbers of one kind. On counts, `sub` stops at zero and `div` rounds down. -/
inductive Operation | add | sub | mul | div | max | min

/-- An arithmetic expression. A variable's `index` is its place among those of its kind in scope. -/
inductive Formula : Kind → Type
  | var (n : Number) (name : String) (index : Nat) : Formula (.number n)
  | num (n : Number) (value : Nat) : Formula (.number n)
  | binary (n : Number) (op : Operation) (a b : Formula (.number n)) : Formula (.number n)
  | pow (n : Number) (base : Formula (.number n)) (exponent : Formula (.number .count)) : Formula (.number n)
  | growth (u : Formula (.number .real)) (steps : Formula (.number .count)) : Formula (.number .real)
  | neg (a : Formula (.number .real)) : Formula (.number .real)
  | abs (a : Formula (.number .real)) : Formula (.number .real)
  | cast (a : Formula (.number .count)) : Formula (.number .real)
  | ifLe (m n : Number) (a b : Formula (.number m)) (yes no : Formula (.number n)) : Formula (.number n)
  | call (n : Number) (name : String) (arguments : Formula .arguments) (body : Formula (.number n)) :
      Formula (.number n)
  | nil : Formula .arguments
  | cons (n : Number) (first : Formula (.number n)) (rest : Formula .arguments) : Formula .arguments

/-- The values of the variables. -/
structure Scope (K : Type) where
  reals : List K
  counts : List Nat

/-- The type of a formula's value. -/
@[reducible] def Kind.Value (K : Type) : Kind → Type
  | .number .real => K
  | .number .count => Nat
  | .arguments => Scope K

/-- An operation in the field. -/
def Operation.onReals : Operation → K → K → K
  | .add, a, b => a + b
  | .sub, a, b => a - b
  | .mul, a, b => a * b
  | .div, a, b => a / b
  | .max, a, b => greater a b
  | .min, a, b => lesser a b

/-- An operation on natural numbers. -/
def Operation.onCounts : Operation → Nat → Nat → Nat
  | .add, a, b => a + b
  | .sub, a, b => a - b
  | .mul, a, b => a * b
  | .div, a, b => a / b
  | .max, a, b => Max.max a b
  | .min, a, b => Min.min a b

/-- The exact value of a formula. -/
def Formula.eval {kind : Kind} (formula : Formula kind) (scope : Scope K) : kind.Value K :=
  match formula with
  | .var .real _ index => scope.reals.getD index 0
  | .var .count _ index => scope.counts.getD index 0
  | .num .real value => (OfNat.ofNat value : K)
  | .num .count value => value
  | .binary .real op a b => op.onReals (a.eval scope) (b.eval scope)
  | .binary .count op a b => op.onCounts (a.eval scope) (b.eval scope)
  | .pow .real a n => (a.eval scope : K) ^ (n.eval scope : Nat)
  | .pow .count a n => (a.eval scope : Nat) ^ (n.eval scope : Nat)
  | .growth u n => PyBounds.growth (u.eval scope) (n.eval scope)
  | .neg a => -(a.eval scope : K)
  | .abs a => PyBounds.abs (a.eval scope)
  | .cast a => ((a.eval scope : Nat) : K)
  | .ifLe .real _ a b yes no => if (a.eval scope : K) ≤ b.eval scope then yes.eval scope else no.eval scope
  | .ifLe .count _ a b yes no => if (a.eval scope : Nat) ≤ b.eval scope then yes.eval scope else no.eval scope
  | .call _ _ arguments body => body.eval (arguments.eval scope)
  | .nil => ⟨[], []⟩
  | .cons .real first rest => ⟨first.eval scope :: (rest.eval scope).reals, (rest.eval scope).counts⟩
  | .cons .count first rest => ⟨(rest.eval scope).reals, first.eval scope :: (rest.eval scope).counts⟩
termination_by structural formula

/-- How the two sides of a condition compare. -/
inductive Relation | le | lt | eq
  deriving DecidableEq

/-- A side condition: a comparison of two formulas. -/
structure Condition where
  number : Number
  relation : Relation
  left : Formula (.number number)
  right : Formula (.number number)

/-- The condition is met by the values in `scope`. -/
def Condition.Holds (scope : Scope K) : Condition → Prop
  | ⟨.real, .le, a, b⟩ => (a.eval scope : K) ≤ b.eval scope
  | ⟨.real, .lt, a, b⟩ => (a.eval scope : K) < b.eval scope
  | ⟨.count, .le, a, b⟩ => (a.eval scope : Nat) ≤ b.eval scope
  | ⟨.count, .lt, a, b⟩ => (a.eval scope : Nat) < b.eval scope
  | ⟨_, .eq, a, b⟩ => a.eval scope = b.eval scope

end PyBounds.Export
