import PyBounds.Export.Attributes
import PyBounds.Foundation.Field
/-! What a kernel may answer for `topk`, `sort`, `argmax` or `cummax`.

Comparisons do not round, so the algorithm does not matter. Only the order among equals is left open. For
the least elements, negate `x`. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- `chosen` starts a descending order of `ks`, with ties broken in any way. -/
@[model] def TopK (ks : List ι) (x : ι → K) (chosen : List ι) : Prop :=
  ∃ rest, (chosen ++ rest).Perm ks ∧ (chosen ++ rest).Pairwise fun i j => x j ≤ x i

/-- `y` stands at `rank`, counted from zero, when the `xₖ` are in descending order. -/
@[model] def Ranked (ks : List ι) (x : ι → K) (rank : Nat) (y : K) : Prop :=
  ks.countP (fun k => ¬ x k ≤ y) ≤ rank ∧ rank < ks.countP fun k => y ≤ x k

/-- Some descending order of the `xₖ` has the index `i` at `rank`. -/
@[model] def Picks (ks : List ι) (x : ι → K) (rank : Nat) (i : ι) : Prop := i ∈ ks ∧ Ranked ks x rank (x i)

/-- Each element that the kernel holds lies between the ends of its enclosure. -/
@[model] def Bracketed (ks : List ι) (low high x : ι → K) : Prop := (∀ k ∈ ks, low k ≤ x k) ∧ ∀ k ∈ ks, x k ≤ high k

end PyBounds
