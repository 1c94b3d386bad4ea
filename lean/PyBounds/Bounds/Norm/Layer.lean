import PyBounds.Bounds.Norm.Blocks
import PyBounds.Bounds.Norm.Rms
/-! `layer_norm`, from its inputs to an element of its output.

The kernel holds the row `x'`, the weight `w'` and the bias `b'`, which stand for `x`, `w` and `b`. `welford` is 1 if it may use
Welford's method or merge blocks, and 0 if it takes two passes. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type}

/-- What is measured of a row for its mean. -/
structure MeanRow (ks : List ι) (x x' : ι → Real) (count terms : Nat) (mass moved mean_size : Real) : Prop where
  count_eq : count = ks.length
  /-- How many elements are not zero. -/
  terms_le : sumCount ks x' ≤ terms
  /-- The total magnitude of the row. -/
  mass_le : (sumOver ks fun k => |x k|) ≤ mass
  /-- The total of the errors with which the kernel holds it. -/
  moved_le : (sumOver ks fun k => |x' k - x k|) ≤ moved
  mean_le : |meanOver ks x| ≤ mean_size

/-- What is measured of a row for its variance. `centre` is any number. -/
structure VarianceRow (ks : List ι) (x x' : ι → Real) (centre squares first second x_peak spread : Real) : Prop where
  /-- The exact sum of the squared deviations. -/
  squares_le : deviations ks x ≤ squares
  /-- The errors in the row move that sum by twice this in the first order, -/
  first_le : (sumOver ks fun k => |x k - meanOver ks x| * |x' k - x k|) ≤ first
  /-- and by this in the second. -/
  second_le : (sumOver ks fun k => |x' k - x k| * |x' k - x k|) ≤ second
  peak_le : ∀ k ∈ ks, |x' k| ≤ x_peak
  /-- The total distance from `centre`, which is small for a constant row with a few outliers. -/
  spread_le : (sumOver ks fun k => |x' k - centre|) ≤ spread

/-- Where Welford's method is allowed, the row is short enough for it. -/
structure WelfordUnits (u division welford_floor partial_u : Real) (count welford : Nat) : Prop where
  /-- `welford_floor` is `WelfordKernel.floor`. -/
  floor_pos : 0 < welford_floor
  /-- `partial_u` is the unit roundoff of `partials`, or zero. A term is rounded to them `passes` times. -/
  partial_nonneg : 0 ≤ partial_u
  short : min welford 1 * count * blendCost u division < 1

/-- The sums of squares lose less than all of their value. `deviation` is any number that is at least the standard deviation of
the row as the kernel holds it. -/
structure VarianceUnits (u v division square_relative increment_relative squares first second deviation : Real)
    (count welford : Nat) : Prop where
  count_pos : 0 < count
  deviation_pos : 0 < deviation
  deviation_enough : squares + (2 * first + second) ≤ count * (deviation * deviation)
  squares_small : compound (deviationCost u v) square_relative ≤ 1
  increments_small : min welford 1 * compound (incrementCost u division) increment_relative ≤ 1

section Formulas
variable {K : Type} [OField K]

/-- How far the kernel's mean may be from that of the row which it holds. -/
@[formula] def heldMeanError (u v division floor welford_floor passing sum_relative sum_absolute mass moved mean_size : K)
    (count welford : Nat) : K :=
  let summed := (sum_relative * (mass + moved) + sum_absolute) / count
  let found := if welford ≤ 0 then summed else greater summed (runningMeanError u division welford_floor passing (mass + moved) count)
  let size := mean_size + moved / count + found
  if size ≤ 0 then 0 else found + meanCost u v division * (size + floor)

/-- The error of a sum of `terms` squares, each of which errs by `cost`. Their exact total is `held`, give or take `off`; `over`
is 1 if it is the greater. -/
@[formula] def squaresError (cost floor sum_relative sum_absolute held off : K) (terms over : Nat) : K :=
  off + afterSum sum_relative sum_absolute (held + over * off) (cost * (held + over * off + terms * floor))

/-- How far the kernel's sum of squared deviations may fall short, if `over` is 0, or overshoot, if it is 1. `held`
bounds the exact sum for the row that the kernel holds. -/
@[formula] def deviationsError (u v division floor welford_floor passing square_relative square_absolute increment_relative
    increment_absolute mass moved mean_size mean_error squares first second deviation x_peak spread : K) (count welford over : Nat) : K :=
  let held := squares + (2 * first + second)
  let two_pass := squaresError (deviationCost u v) floor square_relative square_absolute held (over * (count * mean_error ^ 2)) count over
  let running := squaresError (incrementCost u division) (welford_floor * count) increment_relative increment_absolute held
    (greater 0 (runningSquaresError u division welford_floor passing (mass + moved) (mean_size + moved / count) deviation x_peak spread
      count over)) (incrementCount count) over
  (if welford ≤ 0 then two_pass else greater two_pass running) + (2 * first + second)

end Formulas

/-- How large the square in one of Welford's increments can be, times its count. The computed means `a` and `b` of two parts
are each within `off` of their exact means, `part j` and `part k`. -/
@[rule "EM-NORM"] theorem increment_range {part : ι → Real} {j k : ι} {a b range off : Real} (count : Nat)
    (hrange : |part k - part j| ≤ range) (ha : |a - part j| ≤ off) (hb : |b - part k| ≤ off) :
    count * ((b - a) * (b - a)) ≤ count * (range + 2 * off) ^ 2 := by
  have := square_le_square (a := b - a) (b := range + 2 * off) (by rw [abs_le] at *; grind only)
  exact mul_le_mul_left (by grind only) (natCast_nonneg _)

private theorem le_left (a b : Real) : a ≤ greater a b := by grind only [greater]
private theorem le_right (a b : Real) : b ≤ greater a b := by grind only [greater]

private theorem le_first {e a b : Real} {welford : Nat} (h : e ≤ a) : e ≤ if welford ≤ 0 then a else greater a b := by
  split; exact h; exact le_trans h (le_left ..)

private theorem le_second {e a b : Real} {welford : Nat} (allowed : 0 < welford) (h : e ≤ b) :
    e ≤ if welford ≤ 0 then a else greater a b := by rw [if_neg (by omega)]; exact le_trans h (le_right ..)

private theorem SumCost.padded {sum : Summation} {n : Nat} {ρ α : Real} (h : SumCost sum n (n + 1) ρ α) :
    sum.scalar.relative n ≤ ρ ∧ sum.scalar.absolute n ≤ α ∧ 0 ≤ ρ :=
  ⟨h.relative_le, h.absolute_le, le_trans (Summation.relative_nonneg ..) h.relative_le⟩

/-- A sum of squares that stands for `exact`. -/
private theorem squares_error {κ : Type} {sum : Summation} {js : List κ} {term rounded : κ → Real} {n steps : Nat}
    {u v division floor ρ α total exact held short excess : Real}
    (each : ∀ j ∈ js, Perturbs (compound division (inSteps u v steps)) floor |term j| (rounded j)) (added : Sums sum js rounded total)
    (length : js.length ≤ n) (adds : SumCost sum n (n + 1) ρ α) (signs : 0 ≤ u ∧ 0 ≤ v ∧ 0 ≤ division ∧ 0 ≤ floor)
    (small : compound (compound division (inSteps u v steps)) ρ ≤ 1) (hheld : exact ≤ held) (short0 : 0 ≤ short)
    (low : exact - (sumOver js fun j => |term j|) ≤ short) (high : (sumOver js fun j => |term j|) - exact ≤ excess) :
    exact - total ≤ squaresError (compound division (inSteps u v steps)) floor ρ α held short n 0 ∧
      total - exact ≤ squaresError (compound division (inSteps u v steps)) floor ρ α held excess n 1 := by
  have ⟨relative, absolute, ρ0⟩ := adds.padded
  simp only [squaresError, Semiring.natCast_zero, Semiring.natCast_one, Semiring.zero_mul, Semiring.one_mul, Semiring.add_zero]
  refine ⟨norm_sum_below each added length relative absolute low hheld signs ⟨short0, ρ0⟩ small, ?_⟩
  have := (abs_le.1 (norm_sum (total := held + excess) each added length relative absolute
    (by simp only [abs_of_nonneg (abs_nonneg _)]; clear each signs small; grind only) signs)).2
  clear each signs small; grind only

variable {sum : Summation} {ks : List ι} {x x' : ι → Real} {i : ι} {count terms passes welford : Nat}
  {u v division root floor welford_floor partial_u sum_relative sum_absolute mass moved mean_size mean total r y : Real}

theorem MeanRow.held (row : MeanRow ks x x' count terms mass moved mean_size) :
    (sumOver ks fun k => |x' k|) ≤ mass + moved ∧ |meanOver ks x' - meanOver ks x| ≤ moved / count ∧
      |meanOver ks x'| ≤ mean_size + moved / count :=
  have shift := mean_carry (fun _ _ => le_refl _) row.count_eq row.moved_le
  ⟨le_trans (sumOver_le_sumOver fun k _ => abs_le_add (x' k) (x k)) (by
    rw [sumOver_add]; exact OrderedAdd.add_le_add row.mass_le row.moved_le), shift,
    le_trans (abs_le_add ..) (OrderedAdd.add_le_add row.mean_le shift)⟩

theorem WelfordUnits.allowed (h : WelfordUnits u division welford_floor partial_u count welford) (allowed : 0 < welford) :
    count * blendCost u division < 1 := by
  have := h.short
  rwa [show min welford 1 = 1 by omega, Semiring.natCast_one, Semiring.one_mul] at this

variable (row : MeanRow ks x x' count terms mass moved mean_size) (adds : SumCost sum terms ks.length sum_relative sum_absolute)
  (units : NormUnits u v division root floor) (running : WelfordUnits u division welford_floor partial_u count welford)
include row adds units running

theorem held_mean_error (kernel : NormKernel.Mean { sum, u, v, division, root, floor }
      { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } ks x' mean) :
    |mean - meanOver ks x'| ≤ heldMeanError u v division floor welford_floor (growth partial_u passes) sum_relative sum_absolute
      mass moved mean_size count welford := by
  cases kernel with
  | @summed total added last =>
    refine norm_mean last (le_first ?_) row.held.2.2
    rw [meanOver, ← row.count_eq, Field.div_eq_mul_inv, Field.div_eq_mul_inv, Field.div_eq_mul_inv,
      show ∀ a b c : Real, a * c - b * c = (a - b) * c by intros; grobner]
    exact abs_mul_le (added.error_sparse row.terms_le adds.relative_le adds.absolute_le row.held.1)
      (le_of_eq (abs_of_nonneg (Field.IsOrdered.inv_nonneg_iff.2 (natCast_nonneg _))))
  | running allowed found last =>
    exact norm_mean last (le_second allowed (found.mean_error row.count_eq row.held.1 units.u_nonneg units.division_nonneg
      running.floor_pos (growth_nonneg running.partial_nonneg _) (running.allowed allowed))) row.held.2.2

/-- The mean of a row, which a backward kernel reuses. -/
@[rule "EM-NORM"] theorem layer_norm_mean (kernel : NormKernel.Mean { sum, u, v, division, root, floor }
      { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } ks x' mean) :
    |mean - meanOver ks x| ≤ heldMeanError u v division floor welford_floor (growth partial_u passes) sum_relative sum_absolute
      mass moved mean_size count welford + moved / count :=
  le_trans (abs_sub_le ..) (OrderedAdd.add_le_add (held_mean_error row adds units running kernel) row.held.2.1)

variable {centre squares first second x_peak spread deviation square_relative square_absolute increment_relative increment_absolute : Real}
  (variance : VarianceRow ks x x' centre squares first second x_peak spread)
  (adds_squares : SumCost sum count (count + 1) square_relative square_absolute)
  (adds_increments : SumCost sum (incrementCount count) (incrementCount count + 1) increment_relative increment_absolute)
  (small : VarianceUnits u v division square_relative increment_relative squares first second deviation count welford)
include variance adds_squares adds_increments small

private theorem deviations_error (kernel : NormKernel.Deviations { sum, u, v, division, root, floor }
      { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } ks x' total) :
    let off (over : Nat) := deviationsError u v division floor welford_floor (growth partial_u passes) square_relative square_absolute
      increment_relative increment_absolute mass moved mean_size
      (heldMeanError u v division floor welford_floor (growth partial_u passes) sum_relative sum_absolute mass moved mean_size count welford)
      squares first second deviation x_peak spread count welford over
    deviations ks x - total ≤ off 0 ∧ total - deviations ks x ≤ off 1 := by
  have carried := deviations_carry (fun _ _ => le_refl _) variance.first_le variance.second_le
  have held : deviations ks x' ≤ squares + (2 * first + second) := by
    have := (abs_le.1 carried).2; have := variance.squares_le; grind only
  have finish {a b : Real} (h : deviations ks x' - total ≤ a ∧ total - deviations ks x' ≤ b) :
      deviations ks x - total ≤ a + (2 * first + second) ∧ total - deviations ks x ≤ b + (2 * first + second) := by
    have := abs_le.1 carried; grind only
  apply finish; clear finish
  cases kernel with
  | @twoPass mean square found each added =>
    have plain : compound 0 (inSteps u v 3) = deviationCost u v := by unfold deviationCost compound; grobner
    have sums : (sumOver ks fun k => |(x' k - mean) * (x' k - mean)|) = squaresAbout ks x' mean :=
      sumOver_congr fun _ _ => abs_of_nonneg (square_nonneg _)
    have := squares_error (u := u) (v := v) (division := 0) (steps := 3) (term := fun k => (x' k - mean) * (x' k - mean)) (short := 0)
      (fun k hk => by rw [plain, abs_of_nonneg (square_nonneg _)]; exact each k hk) added (Nat.le_of_eq row.count_eq.symm) adds_squares
      ⟨units.u_nonneg, units.v_nonneg, le_refl _, units.floor_nonneg⟩ (plain ▸ small.squares_small) held (le_refl _)
      (by rw [sums]; have := two_pass_below (ks := ks) (x := x') mean; clear each sums plain; grind only)
      (sums ▸ two_pass_above row.count_eq (held_mean_error row adds units running found))
    rw [plain] at this
    exact ⟨le_first (by rw [Semiring.natCast_zero, Semiring.zero_mul]; exact this.1),
      le_first (by rw [Semiring.natCast_one, Semiring.one_mul]; exact this.2)⟩
  | welford allowed found length each added =>
    have ⟨low, high⟩ := found.squares_error row.count_eq row.held.1 units.u_nonneg units.division_nonneg running.floor_pos
      (growth_nonneg running.partial_nonneg _) (running.allowed allowed) row.held.2.2 (le_trans held small.deviation_enough)
      small.deviation_pos variance.peak_le variance.spread_le small.count_pos
    have fits := small.increments_small
    rw [show min welford 1 = 1 by have : 0 < welford := allowed; omega, Semiring.natCast_one, Semiring.one_mul] at fits
    rw [← row.count_eq] at each length
    have := squares_error (u := u) (v := 0) (division := division) (steps := 5) each added length adds_increments
      ⟨units.u_nonneg, le_refl _, units.division_nonneg, mul_nonneg (le_of_lt running.floor_pos) (natCast_nonneg _)⟩ fits held
      (le_left 0 _) (le_trans low (le_right ..)) (le_trans high (le_right 0 _))
    exact ⟨le_second allowed this.1, le_second allowed this.2⟩

/-- How far the kernel's sum of squared deviations may overshoot. -/
@[rule "EM-NORM"] theorem layer_norm_deviations (kernel : NormKernel.Deviations { sum, u, v, division, root, floor }
      { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } ks x' total) :
    total - deviations ks x ≤ deviationsError u v division floor welford_floor (growth partial_u passes) square_relative square_absolute
      increment_relative increment_absolute mass moved mean_size
      (heldMeanError u v division floor welford_floor (growth partial_u passes) sum_relative sum_absolute mass moved mean_size count welford)
      squares first second deviation x_peak spread count welford 1 :=
  (deviations_error row adds units running variance adds_squares adds_increments small kernel).2

variable {eps least scale : Real} (scaled : ExactScale ks x (meanOver ks x) eps least scale)
include scaled

/-- The scale of `layer_norm`, which a backward kernel reuses. -/
@[rule "EM-NORM"] theorem layer_norm_scale (kernel : NormKernel.LayerScale { sum, u, v, division, root, floor }
      { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } ks x' eps r) :
    let off (over : Nat) := deviationsError u v division floor welford_floor (growth partial_u passes) square_relative square_absolute
      increment_relative increment_absolute mass moved mean_size
      (heldMeanError u v division floor welford_floor (growth partial_u passes) sum_relative sum_absolute mass moved mean_size count welford)
      squares first second deviation x_peak spread count welford over
    Radicand u v division floor eps least (off 0) (off 1) count →
    |r - normScale ks x (meanOver ks x) eps| ≤ scaleError u v division root floor least (off 0) (off 1) count * scale := fun radicand =>
  have ⟨_, found, normalises⟩ := kernel
  have near := deviations_error row adds units running variance adds_squares adds_increments small found
  norm_scale (row.count_eq ▸ normalises) row.count_eq near.1 near.2 scaled.least_le scaled.scale_le units radicand

omit row adds units running variance adds_squares adds_increments small scaled in
/-- What is measured of one element, its weight and its bias. -/
structure LayerElement (ks : List ι) (x x' : ι → Real) (i : ι)
    (w w' b b' centred x_error x_peak w_size w_error w_peak b_size b_error b_peak : Real) : Prop where
  /-- The element's distance from the exact mean. A `size` is that of an exact value, and a `peak` that of a held one. -/
  centred_le : |x i - meanOver ks x| ≤ centred
  x_error_le : |x' i - x i| ≤ x_error
  x_peak_le : |x' i| ≤ x_peak
  w_size_le : |w| ≤ w_size
  w_error_le : |w' - w| ≤ w_error
  w_peak_le : |w'| ≤ w_peak
  b_size_le : |b| ≤ b_size
  b_error_le : |b' - b| ≤ b_error
  b_peak_le : |b'| ≤ b_peak

/-- An element of `(x - mean) w / √(variance + eps) + b`, from the inputs: by two passes, by Welford's update or by merged blocks,
with sums in any order, and the last steps in any arrangement. -/
@[rule "EM-NORM", assumes "The hardware adds as its profile and the declared arithmetic say."
  "No step of the root in the scale underflows."]
theorem layer_norm_from_inputs {w w' b b' centred x_error w_size w_error w_peak b_size b_error b_peak : Real}
    (kernel : LayerNorm { sum, u, v, division, root, floor }
      { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } ks x' w' b' eps i y)
    (element : LayerElement ks x x' i w w' b b' centred x_error x_peak w_size w_error w_peak b_size b_error b_peak) :
    let held_mean := heldMeanError u v division floor welford_floor (growth partial_u passes) sum_relative sum_absolute mass moved
      mean_size count welford
    let off (over : Nat) := deviationsError u v division floor welford_floor (growth partial_u passes) square_relative square_absolute
      increment_relative increment_absolute mass moved mean_size held_mean squares first second deviation x_peak spread count welford over
    let mean_error := held_mean + moved / count
    let scale_error := scaleError u v division root floor least (off 0) (off 1) count * scale
    Radicand u v division floor eps least (off 0) (off 1) count →
    |y - ((x i - meanOver ks x) * normScale ks x (meanOver ks x) eps * w + b)| ≤
      layerNormBound (inSteps u v 4) floor scale scale_error centred x_error x_peak mean_size mean_error
        w_size w_error w_peak b_size b_error b_peak :=
  fun radicand =>
  have ⟨_, _, mean, scales, computes⟩ := kernel
  layer_norm_steps computes
    ⟨layer_norm_scale row adds units running variance adds_squares adds_increments small scaled scales radicand, scaled.scale_le⟩
    ⟨element.x_error_le, element.centred_le⟩ ⟨layer_norm_mean row adds units running mean, row.mean_le⟩
    ⟨element.w_error_le, element.w_size_le⟩ ⟨element.b_error_le, element.b_size_le⟩
    ⟨element.x_peak_le, element.w_peak_le, element.b_peak_le⟩ units.floor_nonneg units.floor_le_one

end PyBounds
