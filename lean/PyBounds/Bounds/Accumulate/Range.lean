import PyBounds.Bounds.Accumulate.Error
/-! How large the values inside a sum can be. Nothing overflows if the formats hold that much. -/
namespace PyBounds
variable {K : Type} [OField K] {s : Summation} {terms : List (Term K)} {held : K}

/-- The result is one of the values that a kernel holds. -/
@[witness Intermediate] theorem Accumulates.intermediate : Accumulates s terms held → Intermediate s terms held
  | ⟨order, perm, reaches⟩ => ⟨order, [], by rwa [List.append_nil], reaches⟩

/-- A subtotal is at most the sum of the terms of one sign, plus its error. `total` is the exact sum. -/
@[rule "EM-RED"] theorem subtotal_range {relative absolute magnitude total : K}
    (kernel : Intermediate s terms held) (hrelative : s.relative (nonzero terms).length terms.length ≤ relative)
    (habsolute : s.absolute (nonzero terms).length terms.length ≤ absolute)
    (hmagnitude : sumOver terms Term.size ≤ magnitude) (htotal : |sumOver terms Term.value| ≤ total) :
    |held| ≤ (magnitude + total) / 2 + relative * magnitude + absolute := by
  obtain ⟨part, rest, perm, reaches⟩ := kernel
  have sizes := sumOver_perm perm Term.size; have values := sumOver_perm perm Term.value
  rw [sumOver_append] at sizes values; rw [sum_nonzero] at values
  have := sizes_nonzero_le terms; have := sizes_nonneg rest
  have := abs_le.1 (reaches.error_within (magnitude := magnitude)
    (by have := perm.length_eq; rw [List.length_append] at this; omega) .refl hrelative habsolute (by grind))
  have := abs_le.1 (abs_sum_le_sizes part); have := abs_le.1 (abs_sum_le_sizes rest)
  rw [abs_le] at htotal ⊢; grind

end PyBounds
