import PyBounds.Lemmas.Accumulate
import PyBounds.Lemmas.Function
import PyBounds.Model.Reduce
/-! The maximum and the minimum are exact. They carry only the error of the terms that could win. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type} {ks : List ι} {x x' : ι → K} {computed exact x_error : K}

/-- A running maximum meets the model. -/
@[witness Greatest] theorem greatest_foldr (x : ι → K) (first : ι) (ks : List ι) :
    Greatest (first :: ks) x (ks.foldr (fun k best => greater (x k) best) (x first)) := by
  induction ks with
  | nil => simp [Greatest]
  | cons k ks ih =>
    rw [List.foldr_cons]; generalize ks.foldr _ _ = best at *
    obtain ⟨⟨j, hj, rfl⟩, bound⟩ := ih
    unfold greater; split <;> refine ⟨?_, by grind⟩ <;> first | exact ⟨k, by simp, rfl⟩ | exact ⟨j, by grind, rfl⟩

/-- So does a running minimum. -/
@[witness Least] theorem least_foldr (x : ι → K) (first : ι) (ks : List ι) :
    Least (first :: ks) x (ks.foldr (fun k best => lesser (x k) best) (x first)) := by
  induction ks with
  | nil => simp [Least]
  | cons k ks ih =>
    rw [List.foldr_cons]; generalize ks.foldr _ _ = best at *
    obtain ⟨⟨j, hj, rfl⟩, bound⟩ := ih
    unfold lesser; split <;> refine ⟨?_, by grind⟩ <;> first | exact ⟨k, by simp, rfl⟩ | exact ⟨j, by grind, rfl⟩

/-- The maximum, in any order. Each term's error counts less by how far the term trails. -/
@[rule "EM-RED"] theorem max_any_order (kernel : Greatest ks x' computed) (replay : Greatest ks x exact)
    (hx : ∀ k ∈ ks, |x' k - x k| - (exact - x k) ≤ x_error) : |computed - exact| ≤ x_error := by
  obtain ⟨⟨i, hi, rfl⟩, above⟩ := kernel; obtain ⟨⟨j, hj, rfl⟩, -⟩ := replay
  have := hx i hi; have := hx j hj; have := above j hj
  clear hx above; grind [abs]

/-- The minimum, in any order. Each term's error counts less by how far the term trails. -/
@[rule "EM-RED"] theorem min_any_order (kernel : Least ks x' computed) (replay : Least ks x exact)
    (hx : ∀ k ∈ ks, |x' k - x k| - (x k - exact) ≤ x_error) : |computed - exact| ≤ x_error := by
  obtain ⟨⟨i, hi, rfl⟩, below⟩ := kernel; obtain ⟨⟨j, hj, rfl⟩, -⟩ := replay
  have := hx i hi; have := hx j hj; have := below j hj
  clear hx below; grind [abs]

end PyBounds
