import PyBounds.Foundation.Real.Complete
/-! The real numbers: an ordered field with least upper bounds.

The construction under `Real/` only shows that such a field exists. `Real` hides it, so that proofs
about the reals go exactly as they do for any `OField`. -/
namespace PyBounds
open Lean.Grind

/-- An ordered field with least upper bounds. Any two are isomorphic. -/
structure CompleteField where
  carrier : Type
  field : OField carrier
  complete : Complete carrier

/-- Some complete ordered field. -/
noncomputable def CompleteField.chosen : CompleteField :=
  Classical.choice ⟨⟨Cauchy.Limit, inferInstance, Cauchy.Limit.complete⟩⟩

/-- The real numbers. -/
def Real : Type := CompleteField.chosen.carrier

noncomputable instance : OField Real := CompleteField.chosen.field

namespace Real

/-- Every nonempty set of reals that is bounded above has a least upper bound. -/
theorem complete : Complete Real := CompleteField.chosen.complete

/-- The reals are Archimedean. -/
theorem exists_nat_ge (x : Real) : ∃ n : Nat, x ≤ n := Classical.byContradiction fun H => by
  obtain ⟨s, ub, least⟩ := complete (fun y => ∃ n : Nat, y = n) ⟨_, 0, rfl⟩
    ⟨x, fun _ ⟨n, e⟩ => e ▸ (Std.le_total).resolve_left fun h => H ⟨n, h⟩⟩
  have := least (s - 1) fun y ⟨n, e⟩ => by have := ub _ ⟨n + 1, rfl⟩; clear ub least H; grind
  clear ub least H; grind

/-- Every real lies between two consecutive integers. -/
theorem exists_floor (x : Real) : ∃ m : Int, (m : Real) ≤ x ∧ x < (m : Real) + 1 := by
  have climb (n : Nat) : ∀ m : Int, (m : Real) ≤ x → x ≤ (m : Real) + n →
      ∃ m : Int, (m : Real) ≤ x ∧ x < (m : Real) + 1 := by
    induction n with
    | zero => exact fun m low high => ⟨m, low, by grind⟩
    | succ n ih =>
      intro m low high
      by_cases h : x < (m : Real) + 1
      · exact ⟨m, low, h⟩
      · exact ih (m + 1) (by clear ih; grind) (by clear ih; grind)
  obtain ⟨k, _⟩ := exists_nat_ge (-x)
  obtain ⟨n, _⟩ := exists_nat_ge (x + k)
  have cast : ((-(k : Int) : Int) : Real) = -(k : Real) := by rw [Ring.intCast_neg, Ring.intCast_natCast]
  exact climb n (-k) (by rw [cast]; clear climb cast; grind) (by rw [cast]; clear climb cast; grind)

end Real
end PyBounds
