import PyBounds.Model.Specials
/-! The order of a sum does not decide whether it is finite, infinite or a NaN, unless something overflows.

For a sum of products, the terms' kinds are those that `FactorKind.mul` gives. -/
namespace PyBounds
variable {terms : List ValueKind} {result : ValueKind}

private theorem ofSum_append (left right : List ValueKind) : ValueKind.ofSum (left ++ right) = (ValueKind.ofSum left).add (ValueKind.ofSum right) := by
  simp only [ValueKind.ofSum, List.mem_append]
  by_cases ValueKind.nan ∈ left <;> by_cases ValueKind.above ∈ left <;> by_cases ValueKind.below ∈ left <;>
    by_cases ValueKind.nan ∈ right <;> by_cases ValueKind.above ∈ right <;> by_cases ValueKind.below ∈ right <;> simp [*, ValueKind.add]

private theorem ofSum_perm {order : List ValueKind} (h : order.Perm terms) : ValueKind.ofSum order = ValueKind.ofSum terms := by
  simp only [ValueKind.ofSum, h.mem_iff]

/-- Without overflow, every order gives the same kind. -/
@[fact "EM-RED"] theorem sum_kind (kernel : AddsKinds false terms result) : result = ValueKind.ofSum terms := by
  induction kernel with
  | empty => rfl
  | term k => cases k <;> rfl
  | add _ _ left right => rw [ofSum_append, left, right]
  | reorder _ perm ih => rw [ih, ofSum_perm perm]
  | overflow _ overflows => contradiction

/-- An overflow may turn an infinity into a NaN. It never changes the sign of one, and never hides a NaN. -/
@[fact "EM-RED"] theorem sum_kind_with_overflow (kernel : AddsKinds true terms result) :
    ValueKind.ofSum terms = .finite ∨ result = ValueKind.ofSum terms ∨ result = .nan := by
  induction kernel with
  | empty => exact .inl rfl
  | term k => cases k <;> decide
  | @add left right a b _ _ first second =>
    rw [ofSum_append]; revert first second
    cases ValueKind.ofSum left <;> cases ValueKind.ofSum right <;> cases a <;> cases b <;> decide
  | reorder _ perm ih => rwa [← ofSum_perm perm]
  | @overflow terms _ _ _ ih => revert ih; cases ValueKind.ofSum terms <;> simp

/-- Adding the terms one by one meets the model. -/
@[witness AddsKinds] theorem addsKinds_in_turn (overflows : Bool) (terms : List ValueKind) :
    AddsKinds overflows terms (terms.foldr ValueKind.add .finite) := by
  induction terms with
  | nil => exact .empty
  | cons k rest ih => exact .add (left := [k]) (.term k) ih

end PyBounds
