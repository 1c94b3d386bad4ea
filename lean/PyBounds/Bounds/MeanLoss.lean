import PyBounds.Bounds.Accumulate.Error
import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Bounds.Arithmetic
import PyBounds.Model.MeanLoss
/-! From the errors of the rows' losses to the error of their mean. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {ι : Type}

/-- The error of a count that is rounded to the inner format. -/
@[formula] def countError (inner_u inner_eta : K) (count : Nat) : K := afterRounding inner_u inner_eta 1 count 0

/-- The error of an average, whose exact total is at most `magnitude` and is held `total_error` off. -/
@[formula] def averageError (u eta inner_u inner_eta relative absolute magnitude total_error : K) (count : Nat) : K :=
  let dividend_error := afterRounding inner_u inner_eta 1 magnitude total_error
  let carried := quotientCarry (magnitude / count) dividend_error count (countError inner_u inner_eta count)
  carried + divisionCost u eta relative absolute (magnitude / count + carried) (magnitude + dividend_error)

/-- The unit roundoff and the underflow unit of a kernel's two formats. -/
structure AverageUnits (acc inner : Rounder) (u eta inner_u inner_eta : K) : Prop where
  u_le : acc.u ≤ u
  eta_le : acc.η ≤ eta
  inner_u_le : inner.u ≤ inner_u
  inner_eta_le : inner.η ≤ inner_eta

variable {acc inner : Rounder} {count : Nat} {u eta inner_u inner_eta relative absolute magnitude y : K}

/-- The mean loss, from the kernel's total `x'` of losses whose exact total is `x`. -/
@[rule "EM-SMX"] theorem average_error {x x' x_error : K} (kernel : Averages acc inner relative absolute count x' y)
    (units : AverageUnits acc inner u eta inner_u inner_eta) (hx : |x' - x| ≤ x_error) (hmagnitude : |x| ≤ magnitude)
    (apart : countError inner_u inner_eta count < count) :
    |y - x / count| ≤ averageError u eta inner_u inner_eta relative absolute magnitude x_error count := by
  obtain ⟨dividend, divisor, above, below, divides⟩ := kernel
  have inexact (x : K) : inner.inexact x ≤ 1 := by unfold Rounder.inexact; split <;> grind only
  have size := abs_of_nonneg (natCast_nonneg (K := K) count)
  have top := cast_error above units.inner_u_le units.inner_eta_le hx hmagnitude (inexact _)
  have bottom : |divisor - count| ≤ countError inner_u inner_eta count :=
    cast_error below units.inner_u_le units.inner_eta_le (by clear top inexact; grind only [abs]) (le_of_eq size) (inexact _)
  have quotient : |x / count| ≤ magnitude / count := by
    rw [abs_div, size]
    exact div_le_div hmagnitude (le_trans (abs_nonneg _) hmagnitude) (lt_of_le_of_lt (le_trans (abs_nonneg _) bottom) apart) (le_refl _)
  have carry := quotient_carry top bottom quotient (le_of_eq size.symm) apart
  refine le_trans (abs_sub_le y (dividend / divisor) _) (le_trans (Lean.Grind.OrderedAdd.add_le_add
    (divides.error_le units.u_le units.eta_le (le_trans (abs_le_add ..) (Lean.Grind.OrderedAdd.add_le_add quotient carry))
      (le_trans (abs_le_add ..) (Lean.Grind.OrderedAdd.add_le_add hmagnitude top))) carry)
    (le_of_eq (Lean.Grind.Semiring.add_comm ..)))

/-- What is measured of the exact losses `loss`, which the kernel holds as `loss'`. -/
structure LossTotals (s : Summation) (rows : List ι) (loss loss' : ι → K) (magnitude loss_error sum_relative sum_absolute : K) :
    Prop where
  magnitude_le : (sumOver rows fun k => |loss k|) ≤ magnitude
  /-- `cross_entropy_any_blocking` bounds each term. -/
  error_le : (sumOver rows fun k => |loss' k - loss k|) ≤ loss_error
  /-- The errors of the sum across rows. -/
  relative_le : s.scalar.relative rows.length ≤ sum_relative
  absolute_le : s.scalar.absolute rows.length ≤ sum_absolute

/-- The mean loss, from the rows' losses. The checker evaluates `average_error`, its last step, so that the total can have the
closer bound of a declared order. -/
@[fact "EM-SMX"] theorem mean_loss_error {s : Summation} {rows : List ι} {loss loss' : ι → K}
    {loss_error sum_relative sum_absolute : K} (kernel : MeanLoss s inner relative absolute rows count loss' y)
    (units : AverageUnits s.acc inner u eta inner_u inner_eta)
    (totals : LossTotals s rows loss loss' magnitude loss_error sum_relative sum_absolute)
    (apart : countError inner_u inner_eta count < count) :
    |y - sumOver rows loss / count| ≤ averageError u eta inner_u inner_eta relative absolute magnitude
      (sum_relative * (magnitude + loss_error) + sum_absolute + loss_error) count := by
  obtain ⟨total, sums, averages⟩ := kernel
  have held := sumOver_le_sumOver (ks := rows) fun k _ => abs_le_add (loss' k) (loss k)
  rw [sumOver_add] at held
  have added := sums.error .refl totals.relative_le totals.absolute_le
    (le_trans held (Lean.Grind.OrderedAdd.add_le_add totals.magnitude_le totals.error_le))
  have carried := le_trans (abs_sumOver_le fun _ _ => le_refl _) totals.error_le
  rw [sumOver_sub] at carried
  exact average_error averages units (le_trans (abs_sub_le ..) (Lean.Grind.OrderedAdd.add_le_add added carried))
    (le_trans (abs_sumOver_le fun _ _ => le_refl _) totals.magnitude_le) apart

variable [HasFloor K]

/-- Rounding the total and the count, and then multiplying by a reciprocal, meets the model. -/
@[witness Averages] theorem averages_by_reciprocal (acc inner : Rounder) (count : Nat) (total : K) :
    Averages acc inner 0 0 count total (acc.fl (inner.fl total * acc.fl (1 / inner.fl (count : K)))) :=
  ⟨_, _, inner.rounds_fl _, inner.rounds_fl _, divides_by_reciprocal ..⟩

/-- So does a loop over the rows, followed by those steps. -/
@[witness MeanLoss] theorem meanLoss_loopSum (acc inner : Rounder) (rows : List ι) (count : Nat) (loss : ι → K) :
    MeanLoss { acc } inner 0 0 rows count loss (acc.fl (inner.fl (loopSum acc rows loss) * acc.fl (1 / inner.fl (count : K)))) :=
  ⟨_, sums_loopSum acc rows loss, averages_by_reciprocal ..⟩

end PyBounds
