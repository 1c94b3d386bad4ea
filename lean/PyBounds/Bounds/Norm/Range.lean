import PyBounds.Bounds.Accumulate.Range
import PyBounds.Bounds.Norm.Whole
import PyBounds.Model.NormValues
/-! How large a value inside a norm or its gradient can be, from the inputs. Nothing overflows if the formats hold that much.

The statistics have rules of their own, since a kernel whose sum of squares overflows may still give finite results. -/
namespace PyBounds
open Std Expansion Lean.Grind
variable {ι : Type}

/-- How large a sum of squares of at most `total` can be, or a part of the radicand that is made from it. -/
@[formula] def radicandRange {K : Type} [OField K] (u v division floor eps total : K) : K :=
  expansionRange (radicandCost u v division) floor (greater 1 total + greater 1 |eps|)

/-- The same, or a subtotal of a row whose magnitudes total `mass`. -/
@[formula] def layerStatisticsRange {K : Type} [OField K] (u v division floor eps total sum_relative sum_absolute mass : K) : K :=
  greater (mass + (sum_relative * mass + sum_absolute)) (radicandRange u v division floor eps total)

private theorem le_left {z a b : Real} (h : z ≤ a) : z ≤ greater a b := by grind only [greater]
private theorem le_right {z a b : Real} (h : z ≤ b) : z ≤ greater a b := by grind only [greater]

variable {sum : Summation} {ks : List ι} {x x' w' g' : ι → Real} {i : ι} {count terms passes welford : Nat}
  {u v division root floor welford_floor partial_u sum_relative sum_absolute mass moved mean_size centre squares first second spread
    deviation square_relative square_absolute increment_relative increment_absolute eps least scale dot_relative dot_floor
    x_peak w_peak b_peak g_peak weight bias total z : Real}

private theorem subtotal_le {κ : Type} {js : List κ} {term : κ → Real} {n length : Nat} {ρ α size : Real}
    (held : Intermediate sum.scalar (sumTerms js term) z) (few : sumCount js term ≤ n) (short : js.length ≤ length)
    (adds : SumCost sum n length ρ α) (hsize : (sumOver js fun j => |term j|) ≤ size) : |z| ≤ size + (ρ * size + α) := by
  obtain ⟨part, rest, perm, reaches⟩ := held
  have sizes := sumOver_perm perm Term.size; rw [sumOver_append] at sizes
  have within : sumOver part Term.size ≤ size := by
    have := sizes_nonzero_le (sumTerms js term); have := sizes_nonneg rest; have := sizes_sumTerms js term; grind only
  exact le_trans (abs_le_add ..) (OrderedAdd.add_le_add (le_trans (abs_sum_le_sizes part) within) (reaches.error_within
    (by have := perm.length_eq; rw [List.length_append] at this; unfold sumCount at few; omega)
    (length_sumTerms js term ▸ short) adds.relative_le adds.absolute_le within))

/-- A subtotal of rounded squares, of which at most `n` are not zero. -/
private theorem squares_le {κ : Type} {js : List κ} {term rounded live : κ → Real} {n length : Nat} {ρ α cost size : Real}
    (held : Intermediate sum.scalar (sumTerms js rounded) z) (each : ∀ j ∈ js, Perturbs cost floor (term j) (rounded j))
    (zero : ∀ j, live j = 0 → term j = 0) (few : sumCount js live ≤ n) (short : js.length ≤ length) (adds : SumCost sum n length ρ α)
    (hsize : (sumOver js fun j => |term j|) ≤ size) (c0 : 0 ≤ cost) (low : 0 ≤ floor) :
    |z| ≤ size + afterSum ρ α size (cost * (size + n * floor)) := by
  have errors := sum_errors_sparse (ks := js) (x := live) (f := fun j => rounded j - term j) (size := fun j => |term j|)
    (slope := cost) (each := cost * floor) (fun j hj => Semiring.left_distrib cost .. ▸ (each j hj).error)
    (fun j hj h => by rw [(each j hj).zero (zero j h), zero j h]; grobner) fun _ _ => mul_nonneg c0 (abs_nonneg _)
  have sizes := sumOver_le_sumOver (ks := js) fun j _ => abs_le_add (rounded j) (term j)
  rw [sumOver_add] at sizes
  have := mul_le_mul_left hsize c0; have := mul_le_mul_right (natCast_le (K := Real) few) (mul_nonneg c0 low)
  refine le_trans (subtotal_le (size := size + cost * (size + n * floor)) held
    (Nat.le_trans (sumCount_le fun j hj h => (each j hj).zero (zero j h)) few) short adds ?_) (le_of_eq ?_)
  · generalize (n : Real) = a, (sumCount js live : Real) = b at *; clear each zero few short; grind only
  · unfold afterSum; generalize (n : Real) = a; grobner

private theorem dense {κ : Type} (js : List κ) (f : κ → Real) : sumCount js f ≤ js.length :=
  length_sumTerms js f ▸ List.length_filter_le ..

private theorem total_le (units : NormUnits u v division root floor) (h : |z| ≤ total) : |z| ≤ radicandRange u v division floor eps total := by
  have c0 : 0 ≤ radicandCost u v division :=
    compound_nonneg units.division_nonneg (growth_nonneg (compound_nonneg units.u_nonneg units.v_nonneg) _)
  have gain : |z| ≤ greater 1 total + greater 1 |eps| := by clear c0; grind only [greater]
  have g0 := le_trans (abs_nonneg _) gain
  have := mul_nonneg c0 g0
  have := mul_nonneg (mul_nonneg (mul_nonneg c0 (b := 1 + radicandCost u v division) (by grind only)) units.floor_nonneg) g0
  unfold radicandRange expansionRange underflowCost; generalize greater 1 total + _ = a at *; grind only

private theorem radicand_le {found : Real} (units : NormUnits u v division root floor) (h : |found| ≤ total)
    (held : Holds floor (radicandCost u v division) (.of found * .of (1 / (ks.length : Real)) + .of eps) z) :
    |z| ≤ radicandRange u v division floor eps total := by
  have share : |1 / (ks.length : Real)| ≤ 1 := by
    rw [abs_of_nonneg (div_nonneg (by grind only) (natCast_nonneg _))]
    by_cases none : ks = []
    · rw [none, List.length_nil]; grind only
    have := one_le_length (K := Real) none; exact (div_le_iff (by grind only)).2 (by grind only)
  refine held.range units.floor_nonneg units.floor_le_one (le_trans
    (((Tracks.held h).mul (.held share)).add (.held (le_refl |eps|))).gain_le (le_of_eq ?_))
  rw [show greater (1 : Real) 1 = 1 from if_pos (le_refl _), Semiring.mul_one]

section Rms
variable (row : RmsRow ks x x' count terms squares first second) (adds : SumCost sum terms ks.length sum_relative sum_absolute)
  (units : NormUnits u v division root floor)
include row adds units

private theorem rms_subtotal {square : ι → Real} (each : ∀ k ∈ ks, Perturbs (squareCost u v) floor (x' k * x' k) (square k))
    (held : Intermediate sum.scalar (sumTerms ks square) z) :
    |z| ≤ squares + rmsSquaresError u v floor sum_relative sum_absolute squares first second terms := by
  have carried := (abs_le.1 (squares_carry (fun _ _ => le_refl _) row.first_le row.second_le)).2
  have plain : (sumOver ks fun k => |x' k * x' k|) = squaresAbout ks x' 0 :=
    sumOver_congr fun k _ => by rw [abs_of_nonneg (square_nonneg _)]; grobner
  refine le_trans (squares_le (size := squares + (2 * first + second)) held each (fun _ h => by rw [h, Semiring.mul_zero]) row.terms_le
    .refl adds (by have := row.squares_le; clear each; grind only)
    (growth_nonneg (compound_nonneg units.u_nonneg units.v_nonneg) _) units.floor_nonneg) (le_of_eq ?_)
  simp only [rmsSquaresError]; generalize afterSum (K := Real) .. = a; grobner

/-- The values on the way to the scale of `rms_norm`. -/
@[rule "EM-NORM"] theorem rms_norm_statistics_range (kernel : NormKernel.RmsStatistic { sum, u, v, division, root, floor } ks x' eps z) :
    |z| ≤ radicandRange u v division floor eps (squares + rmsSquaresError u v floor sum_relative sum_absolute squares first second terms) :=
  match kernel with
  | .squares each held => total_le units (rms_subtotal row adds units each held)
  | .radicand ⟨_, each, added⟩ held => radicand_le units (rms_subtotal row adds units each (Accumulates.intermediate added)) held

variable (scaled : ExactScale ks x 0 eps least scale)
include scaled

/-- Every value inside `rms_norm`. -/
@[rule "EM-NORM"] theorem rms_norm_range (kernel : RmsNormValue { sum, u, v, division, root, floor } ks x' weight eps i z)
    (hx : |x' i| ≤ x_peak) (hw : |weight| ≤ w_peak) :
    let off := rmsSquaresError u v floor sum_relative sum_absolute squares first second terms
    let scale_peak := scale + scaleError u v division root floor least off off count * scale
    Radicand u v division floor eps least off off count →
    |z| ≤ greater (radicandRange u v division floor eps (squares + off))
      (expansionRange (inSteps u v 2) floor (greater 1 x_peak * greater 1 w_peak * greater 1 scale_peak)) := fun radicand =>
  match kernel with
  | .inl statistic => le_left (rms_norm_statistics_range row adds units statistic)
  | .inr ⟨_, scales, held⟩ => le_right (held.range units.floor_nonneg units.floor_le_one
      (((Tracks.held hx).mul (.held hw)).mul (.operand (rms_norm_scale row adds units scaled scales radicand) scaled.scale_le)).gain_le)

/-- Every value inside its gradient. -/
@[rule "EM-NORM"] theorem rms_norm_gradient_range
    (kernel : RmsBackwardValue { sum, u, v, division, root, floor } (.of sum ks w' g' dot_floor) ks x' w' g' eps z)
    (peaks : GradientPeaks ks x' w' g' x_peak w_peak g_peak) (backward : GradientUnits sum ks w' g' dot_relative dot_floor) :
    let off := rmsSquaresError u v floor sum_relative sum_absolute squares first second terms
    let scale_peak := scale + scaleError u v division root floor least off off count * scale
    Radicand u v division floor eps least off off count →
    |z| ≤ greater (radicandRange u v division floor eps (squares + off))
      (expansionRange (normGradientCost u v division dot_relative) dot_floor (rmsGradientGain scale_peak x_peak w_peak g_peak count)) :=
  fun radicand =>
  match kernel with
  | .inl statistic => le_left (rms_norm_statistics_range row adds units statistic)
  | .inr ⟨_, hi, _, scales, held⟩ => le_right ((held.widen (backward.cost_le units) ⟨rfl, rfl, le_refl _⟩).range
      backward.floor_nonneg backward.floor_le_one (rms_gradient_gain hi row.count_eq peaks
        (Tracks.operand (rms_norm_scale row adds units scaled scales radicand) scaled.scale_le).magnitude_le))

end Rms

section Layer
variable (row : MeanRow ks x x' count terms mass moved mean_size) (variance : VarianceRow ks x x' centre squares first second x_peak spread)
  (adds : SumCost sum terms ks.length sum_relative sum_absolute)
  (adds_squares : SumCost sum count (count + 1) square_relative square_absolute)
  (adds_increments : SumCost sum (incrementCount count) (incrementCount count + 1) increment_relative increment_absolute)
  (units : NormUnits u v division root floor) (running : WelfordUnits u division welford_floor partial_u count welford)
  (small : VarianceUnits u v division square_relative increment_relative squares first second deviation count welford)
include row variance adds adds_squares adds_increments units running small

/-- The values on the way to the scale of `layer_norm`. -/
@[rule "EM-NORM"] theorem layer_norm_statistics_range (kernel : NormKernel.LayerStatistic { sum, u, v, division, root, floor }
      { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } ks x' eps z) :
    let held_mean := heldMeanError u v division floor welford_floor (growth partial_u passes) sum_relative sum_absolute mass moved
      mean_size count welford
    let above := deviationsError u v division floor welford_floor (growth partial_u passes) square_relative square_absolute
      increment_relative increment_absolute mass moved mean_size held_mean squares first second deviation x_peak spread count welford 1
    |z| ≤ layerStatisticsRange u v division floor eps (squares + above) sum_relative sum_absolute (mass + moved) := by
  intro held_mean above
  have held : deviations ks x' ≤ squares + (2 * first + second) := by
    have := (abs_le.1 (deviations_carry (fun _ _ => le_refl _) variance.first_le variance.second_le)).2
    have := variance.squares_le; grind only
  have finish {κ : Type} {js : List κ} {term rounded : κ → Real} {n : Nat} {z cost low ρ α off error : Real}
      (part : Intermediate sum.scalar (sumTerms js rounded) z) (each : ∀ j ∈ js, Perturbs cost low (term j) (rounded j))
      (few : js.length ≤ n) (costs : SumCost sum n (n + 1) ρ α) (c0 : 0 ≤ cost) (l0 : 0 ≤ low)
      (excess : (sumOver js fun j => |term j|) - deviations ks x' ≤ off)
      (chosen : squaresError cost low ρ α (squares + (2 * first + second)) off n 1 ≤ error) :
      |z| ≤ squares + (error + (2 * first + second)) := by
    have := squares_le (size := squares + (2 * first + second) + off) part each (fun _ => id) (Nat.le_trans (dense ..) few)
      (Nat.le_succ_of_le few) costs (by clear each chosen; grind only) c0 l0
    simp only [squaresError, Semiring.natCast_one, Semiring.one_mul] at chosen
    generalize afterSum (K := Real) .. = a at *; clear each; grind only
  have two_pass {mean z : Real} {square : ι → Real} (found : NormKernel.Mean { sum, u, v, division, root, floor }
        { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } ks x' mean)
      (each : ∀ k ∈ ks, Perturbs (deviationCost u v) floor ((x' k - mean) * (x' k - mean)) (square k))
      (part : Intermediate sum.scalar (sumTerms ks square) z) : |z| ≤ squares + above := by
    refine finish part each (Nat.le_of_eq row.count_eq.symm) adds_squares (growth_nonneg (compound_nonneg units.u_nonneg units.v_nonneg) _)
      units.floor_nonneg (off := (1 : Nat) * (count * held_mean ^ 2)) ?_ (by split; exact le_refl _; exact le_left (le_refl _))
    rw [Semiring.natCast_one, Semiring.one_mul, sumOver_congr fun k _ => abs_of_nonneg (square_nonneg (x' k - mean))]
    exact two_pass_above row.count_eq (held_mean_error row adds units running found)
  have updated {mean z : Real} {steps : List Nat} {increment rounded : Nat → Real} (allowed : 0 < welford)
      (run : Welford u division welford_floor (growth partial_u passes) x' ks mean (sumOver steps fun j => |increment j|))
      (few : steps.length ≤ incrementCount ks.length)
      (each : ∀ j ∈ steps, Perturbs (incrementCost u division) (welford_floor * ks.length) |increment j| (rounded j))
      (part : Intermediate sum.scalar (sumTerms steps rounded) z) : |z| ≤ squares + above := by
    have ⟨_, high⟩ := run.squares_error row.count_eq row.held.1 units.u_nonneg units.division_nonneg running.floor_pos
      (growth_nonneg running.partial_nonneg _) (running.allowed allowed) row.held.2.2 (le_trans held small.deviation_enough)
      small.deviation_pos variance.peak_le variance.spread_le small.count_pos
    rw [← row.count_eq] at each few
    rw [← sumOver_congr fun j _ => abs_of_nonneg (abs_nonneg (increment j))] at high
    exact finish part each few adds_increments
      (compound_nonneg units.division_nonneg (growth_nonneg (compound_nonneg units.u_nonneg (le_refl _)) _))
      (mul_nonneg (le_of_lt running.floor_pos) (natCast_nonneg _)) (le_right (a := 0) high)
      (by rw [if_neg (Nat.not_le.2 allowed)]; exact le_right (le_refl _))
  cases kernel with
  | row part => exact le_left (subtotal_le part row.terms_le .refl adds row.held.1)
  | squares found each part => exact le_right (total_le units (two_pass found each part))
  | increments allowed run few each part => exact le_right (total_le units (updated allowed run few each part))
  | radicand found part =>
    refine le_right (radicand_le units ?_ part)
    cases found with
    | twoPass found each added => exact two_pass found each (Accumulates.intermediate added)
    | welford allowed run few each added => exact updated allowed run few each (Accumulates.intermediate added)

variable (scaled : ExactScale ks x (meanOver ks x) eps least scale)
include scaled

/-- Every value inside `layer_norm`. -/
@[rule "EM-NORM"] theorem layer_norm_range (kernel : LayerNormValue { sum, u, v, division, root, floor }
      { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } ks x' weight bias eps i z)
    (hx : |x' i| ≤ x_peak) (hw : |weight| ≤ w_peak) (hb : |bias| ≤ b_peak) :
    let held_mean := heldMeanError u v division floor welford_floor (growth partial_u passes) sum_relative sum_absolute mass moved
      mean_size count welford
    let off (over : Nat) := deviationsError u v division floor welford_floor (growth partial_u passes) square_relative square_absolute
      increment_relative increment_absolute mass moved mean_size held_mean squares first second deviation x_peak spread count welford over
    let mean_peak := mean_size + (held_mean + moved / count)
    let scale_peak := scale + scaleError u v division root floor least (off 0) (off 1) count * scale
    Radicand u v division floor eps least (off 0) (off 1) count →
    |z| ≤ greater (layerStatisticsRange u v division floor eps (squares + off 1) sum_relative sum_absolute (mass + moved))
      (expansionRange (inSteps u v 4) floor (layerNormGain x_peak mean_peak scale_peak w_peak b_peak)) := fun radicand =>
  match kernel with
  | .inl statistic => le_left (layer_norm_statistics_range row variance adds adds_squares adds_increments units running small statistic)
  | .inr ⟨_, _, mean, scales, held⟩ =>
    have M := Tracks.operand (layer_norm_mean row adds units running mean) row.mean_le
    have R := Tracks.operand
      (layer_norm_scale row adds units running variance adds_squares adds_increments small scaled scales radicand) scaled.scale_le
    le_right (held.range units.floor_nonneg units.floor_le_one (((((Tracks.held hx).sub M).mul R).mul (.held hw)).add (.held hb)).gain_le)

/-- Every value inside its gradient. -/
@[rule "EM-NORM"] theorem layer_norm_gradient_range (kernel : LayerBackwardValue { sum, u, v, division, root, floor }
      { allowed := 0 < welford, floor := welford_floor, passing := growth partial_u passes } (.of sum ks w' g' dot_floor)
      ks x' w' g' eps z) (hw : ∀ k ∈ ks, |w' k| ≤ w_peak) (hg : ∀ k ∈ ks, |g' k| ≤ g_peak)
    (backward : GradientUnits sum ks w' g' dot_relative dot_floor) :
    let held_mean := heldMeanError u v division floor welford_floor (growth partial_u passes) sum_relative sum_absolute mass moved
      mean_size count welford
    let off (over : Nat) := deviationsError u v division floor welford_floor (growth partial_u passes) square_relative square_absolute
      increment_relative increment_absolute mass moved mean_size held_mean squares first second deviation x_peak spread count welford over
    let mean_peak := mean_size + (held_mean + moved / count)
    let scale_peak := scale + scaleError u v division root floor least (off 0) (off 1) count * scale
    Radicand u v division floor eps least (off 0) (off 1) count →
    |z| ≤ greater (layerStatisticsRange u v division floor eps (squares + off 1) sum_relative sum_absolute (mass + moved))
      (expansionRange (normGradientCost u v division dot_relative) dot_floor
        (layerGradientGain scale_peak x_peak mean_peak w_peak g_peak count)) := fun radicand =>
  match kernel with
  | .inl statistic => le_left (layer_norm_statistics_range row variance adds adds_squares adds_increments units running small statistic)
  | .inr ⟨_, hi, _, _, mean, scales, held⟩ =>
    have M := Tracks.operand (layer_norm_mean row adds units running mean) row.mean_le
    have R := Tracks.operand
      (layer_norm_scale row adds units running variance adds_squares adds_increments small scaled scales radicand) scaled.scale_le
    le_right ((held.widen (backward.cost_le units) ⟨rfl, rfl, le_refl _⟩).range backward.floor_nonneg backward.floor_le_one
      (layer_gradient_gain hi row.count_eq ⟨variance.peak_le, hw, hg⟩ R.magnitude_le M.magnitude_le))

end Layer
end PyBounds
