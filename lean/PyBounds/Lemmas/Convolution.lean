import PyBounds.Model.Convolution
/-! The list of positions holds just those within the shape. -/
namespace PyBounds
theorem Index.mem_all {i shape : Index} : i ∈ shape.all ↔ i.Within shape := by
  simp only [all, Within, List.mem_flatMap, List.mem_map, List.mem_range]
  exact ⟨by grind, fun h => ⟨_, h.1, _, h.2.1, _, h.2.2.1, _, h.2.2.2, rfl⟩⟩

end PyBounds
