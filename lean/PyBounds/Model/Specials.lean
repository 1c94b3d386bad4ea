import PyBounds.Export.Attributes
/-! NaNs and infinities in a sum or a sum of products. The other models are over the reals, and have neither.

Here a value is known only by its kind, and the operations are those of IEEE 754. -/
namespace PyBounds

/-- What a term or a subtotal is. `above` is +∞, and `below` is −∞. -/
inductive ValueKind | finite | above | below | nan
  deriving DecidableEq

/-- The kind of a sum that does not overflow. -/
def ValueKind.add : ValueKind → ValueKind → ValueKind
  | .finite, k | k, .finite => k
  | .above, .above => .above
  | .below, .below => .below
  | _, _ => .nan

/-- What a factor is. Its sign matters, since it may meet an infinity. -/
inductive FactorKind | zero | positive | negative | above | below | nan
  deriving DecidableEq

/-- The kind of a product that does not overflow. -/
def FactorKind.mul : FactorKind → FactorKind → ValueKind
  | .nan, _ | _, .nan | .zero, .above | .zero, .below | .above, .zero | .below, .zero => .nan
  | .above, .above | .above, .positive | .positive, .above | .below, .below | .below, .negative | .negative, .below => .above
  | .above, _ | _, .above | .below, _ | _, .below => .below
  | _, _ => .finite

/-- A kernel that adds terms of these kinds, in any order and bracketing, may get a result of this kind. Only if it
`overflows` does a finite term or subtotal become anything else. -/
@[model] inductive AddsKinds (overflows : Bool) : List ValueKind → ValueKind → Prop
  | empty : AddsKinds overflows [] .finite
  | term (k : ValueKind) : AddsKinds overflows [k] k
  | add {left right a b} : AddsKinds overflows left a → AddsKinds overflows right b → AddsKinds overflows (left ++ right) (a.add b)
  | reorder {terms order k} : AddsKinds overflows order k → order.Perm terms → AddsKinds overflows terms k
  | overflow {terms} (k : ValueKind) : overflows → AddsKinds overflows terms .finite → AddsKinds overflows terms k

/-- The kind that the checker requires of a sum. It depends only on which kinds are among the terms. -/
def ValueKind.ofSum (terms : List ValueKind) : ValueKind :=
  if .nan ∈ terms ∨ (.above ∈ terms ∧ .below ∈ terms) then .nan
  else if .above ∈ terms then .above else if .below ∈ terms then .below else .finite

end PyBounds
