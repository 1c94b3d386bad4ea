import PyBounds.Lemmas.Function
import PyBounds.Model.Operators
/-! Steps that round nothing: moving elements, changing signs, comparing and choosing.

A primed variable is what the kernel holds, and the plain one is what it stands for. Where a choice is
too close to call, the bound covers both outcomes. Where it is not, the loser's error is dropped, so a
ReLU that is surely off gives an exact zero. -/
namespace PyBounds
variable {K : Type} [OField K] {x y x' y' x_error y_error x_gap y_gap gap : K}

/-- Indexing, reshaping, transposing, broadcasting and joining: each element keeps its budget. -/
@[rule "EM-ELEM"] theorem move_error {ι κ : Type} {x x' : ι → K} (source : κ → ι) (k : κ)
    (hx : |x' (source k) - x (source k)| ≤ x_error) : |(x' ∘ source) k - (x ∘ source) k| ≤ x_error := hx

/-- Negation keeps the budget. -/
@[rule "EM-ELEM"] theorem negate_error (hx : |x' - x| ≤ x_error) : |(-x') - (-x)| ≤ x_error := by
  grind [abs]

/-- The absolute value keeps the budget. -/
@[rule "EM-ELEM"] theorem abs_error (hx : |x' - x| ≤ x_error) : |abs x' - abs x| ≤ x_error := by
  grind [abs]

/-- The greater of two values. Each one's error counts less by how far it trails. -/
@[rule "EM-ELEM"] theorem maximum_error (hx : |x' - x| ≤ x_error) (hy : |y' - y| ≤ y_error)
    (hxgap : x_gap ≤ greater x y - x) (hygap : y_gap ≤ greater x y - y) :
    |greater x' y' - greater x y| ≤ greater (x_error - x_gap) (y_error - y_gap) := by
  rw [abs_le] at *; grind [greater]

/-- The lesser of two values. Each one's error counts less by how far it trails. -/
@[rule "EM-ELEM"] theorem minimum_error (hx : |x' - x| ≤ x_error) (hy : |y' - y| ≤ y_error)
    (hxgap : x_gap ≤ x - lesser x y) (hygap : y_gap ≤ y - lesser x y) :
    |lesser x' y' - lesser x y| ≤ greater (x_error - x_gap) (y_error - y_gap) := by
  rw [abs_le] at *; grind [greater, lesser]

/-- A comparison is settled if its operands are exact, or further apart than their errors. -/
@[rule "EM-ELEM"] theorem compare_error (c : Comparison) (hx : |x' - x| ≤ x_error) (hy : |y' - y| ≤ y_error)
    (hgap : gap ≤ |x - y|) :
    |c.outcome x' y' - c.outcome x y| ≤
      if x_error + y_error ≤ 0 then 0 else if gap ≤ x_error + y_error then 1 else 0 := by
  have range (a b : K) : 0 ≤ c.outcome a b ∧ c.outcome a b ≤ 1 := by
    clear hx hy hgap; cases c <;> grind [Comparison.outcome]
  have := range x y; have := range x' y'
  have same (settled : x_error + y_error ≤ 0 ∨ x_error + y_error < gap) : c.outcome x' y' = c.outcome x y := by
    have order : (x' ≤ y' ↔ x ≤ y) ∧ (y' ≤ x' ↔ y ≤ x) := by rw [abs_le] at hx hy; clear range; grind [abs]
    cases c <;> simp only [Comparison.outcome, order]
  clear range hx hy hgap; rw [abs_le]; grind

/-- A choice between `x`, which the condition picks, and `y`. If the kernel's condition may differ,
the bound reaches to `y`. -/
@[rule "EM-ELEM"] theorem where_error {condition_error : K} (condition condition' : Bool)
    (hcondition : |truth condition' - truth condition| ≤ condition_error)
    (hx : |x' - x| ≤ x_error) (hy : |y' - y| ≤ y_error) (hgap : |x - y| ≤ gap) :
    |(if condition' = condition then x' else y') - x| ≤
      if 1 ≤ condition_error then greater x_error (gap + y_error) else x_error := by
  rw [abs_le] at *; cases condition <;> cases condition' <;> grind [truth, greater]

end PyBounds
