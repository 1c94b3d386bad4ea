import PyBounds.Model.Accumulate
import PyBounds.Model.Operators
/-! What a kernel may compute for a mean, a maximum or a minimum. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- A kernel may deliver `y` for the mean of the `xₖ`. `relative` and `absolute` are the accuracy of
its division, which may be a multiplication by the reciprocal. -/
@[model] inductive Means (s : Summation) (relative absolute : K) (ks : List ι) (x : ι → K) (y : K) : Prop
  /-- It divides the sum. -/
  | after {total : K} : Sums s ks x total → Divides s.acc relative absolute total ks.length y →
      Means s relative absolute ks x y
  /-- It divides each term, and then adds. -/
  | before {z : ι → K} : (∀ k ∈ ks, Divides s.acc relative absolute (x k) ks.length (z k)) → Sums s ks z y →
      Means s relative absolute ks x y

/-- `y` is the greatest of the `xₖ`. Comparisons do not round, so their order does not matter. -/
@[model] def Greatest (ks : List ι) (x : ι → K) (y : K) : Prop := (∃ k ∈ ks, y = x k) ∧ ∀ k ∈ ks, x k ≤ y

/-- `y` is the least of the `xₖ`. -/
@[model] def Least (ks : List ι) (x : ι → K) (y : K) : Prop := (∃ k ∈ ks, y = x k) ∧ ∀ k ∈ ks, y ≤ x k

end PyBounds
