import PyBounds.Model.Accumulate
import PyBounds.Model.Operators
/-! What a kernel may compute for the mean of its rows' losses. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- A kernel may deliver `y` for `total / count`. It may round both to `inner` first, as an eager framework does. -/
@[model] def Averages (acc inner : Rounder) (relative absolute : K) (count : Nat) (total y : K) : Prop :=
  ∃ dividend divisor, inner.Rounds total dividend ∧ inner.Rounds (count : K) divisor ∧
    Divides acc relative absolute dividend divisor y

/-- A kernel may deliver `y` for the mean loss of `count` rows. The other `rows` are ignored, and have a loss of zero. -/
@[model] def MeanLoss (s : Summation) (inner : Rounder) (relative absolute : K) (rows : List ι) (count : Nat) (loss : ι → K)
    (y : K) : Prop :=
  ∃ total, Sums s rows loss total ∧ Averages s.acc inner relative absolute count total y

end PyBounds
