import PyBounds.Bounds.Norm.Scale
/-! The last steps of `rms_norm` and `layer_norm`, from their statistics onward. `Norm/Rms` and `Norm/Layer` start from the inputs.

A primed variable is what the kernel holds. Its sum of squares, `total`, may be `below` or `above` the exact
one, by as much as the rules in `Norm/Statistics`, `Norm/Welford` and for sums allow. The result errs by the
relative error of the scale, about half that of the sum, and by a few roundings of `(|x| + |mean|) r |w| + |b|`. -/
namespace PyBounds
open Std Expansion
variable {ι : Type} {ks : List ι} {x : ι → Real} {count : Nat}
  {u v division root floor least below above eps total scale r' x' w w' y : Real}

/-- The exact scale of a row whose squares are taken about `centre`. -/
noncomputable def normScale (ks : List ι) (x : ι → Real) (centre eps : Real) : Real :=
  rsqrt (squaresAbout ks x centre / ks.length + eps)

/-- The scale of either norm, which a backward kernel reuses. -/
@[rule "EM-NORM"] theorem norm_scale {centre : Real} (kernel : Normalises u v division root floor count eps total r')
    (hcount : count = ks.length) (hbelow : squaresAbout ks x centre - total ≤ below)
    (habove : total - squaresAbout ks x centre ≤ above) (hleast : least ≤ squaresAbout ks x centre / ks.length + eps)
    (hscale : |normScale ks x centre eps| ≤ scale)
    (units : NormUnits u v division root floor) (radicand : Radicand u v division floor eps least below above count) :
    |r' - normScale ks x centre eps| ≤ scaleError u v division root floor least below above count * scale := by
  subst hcount
  have := (kernel.approximates hbelow habove hleast (squaresAbout_nonneg ..) units radicand).error_le hscale
  rwa [Lean.Grind.Semiring.add_zero] at this

/-- The bound of `rms_norm`. Only `size` and `carried` change along a row. -/
@[formula] def rmsNormBound {K : Type} [OField K] (cost floor scale scale_error x_peak w_peak size carried : K) : K :=
  if size ≤ 0 then carried * scale else size * (scale_error + cost * (scale + scale_error)) +
    (carried * scale + cost * (1 + cost) * floor * (greater 1 x_peak * greater 1 w_peak * greater 1 (scale + scale_error)))

/-- `x w / √(Σ x² / n + eps)`, with the three factors multiplied in any order. This is the last step of `rms_norm_from_inputs`,
which the checker evaluates. -/
@[rule "EM-NORM"] theorem rms_norm {i : ι} {size carried x_peak w_peak : Real}
    (statistics : Normalises u v division root floor count eps total r')
    (kernel : Computes floor (inSteps u v 2) (.of x' * .of w' * .of r') y)
    (hcount : count = ks.length) (hbelow : squaresAbout ks x 0 - total ≤ below)
    (habove : total - squaresAbout ks x 0 ≤ above) (hleast : least ≤ squaresAbout ks x 0 / ks.length + eps)
    (hscale : |normScale ks x 0 eps| ≤ scale) (hsize : |x' * w'| ≤ size) (hcarried : |x' * w' - x i * w| ≤ carried)
    (hx : |x'| ≤ x_peak) (hw : |w'| ≤ w_peak)
    (units : NormUnits u v division root floor) (radicand : Radicand u v division floor eps least below above count) :
    |y - x i * w * normScale ks x 0 eps| ≤ rmsNormBound (inSteps u v 2) floor scale
      (scaleError u v division root floor least below above count * scale) x_peak w_peak size carried := by
  have near := norm_scale statistics hcount hbelow habove hleast hscale units radicand
  have low := units.floor_nonneg; have high := units.floor_le_one
  clear units radicand hleast hbelow habove
  generalize scaleError u v division root floor least below above count * scale = e, normScale ks x 0 eps = r at *
  have R := Tracks.operand near hscale
  have all := ((Tracks.held hx).mul (.held hw)).mul R
  have magnitude : |x'| * |w'| * |r'| ≤ size * (scale + e) :=
    mul_le_mul (abs_mul x' w' ▸ hsize) R.magnitude_le (mul_nonneg (abs_nonneg _) (abs_nonneg _)) (abs_nonneg _)
  have := abs_mul_le hsize near; have := abs_mul_le hcarried hscale
  have := abs_add (x' * w' * (r' - r)) ((x' * w' - x i * w) * r)
  rw [show x' * w' * (r' - r) + (x' * w' - x i * w) * r = x' * w' * r' - x i * w * r by grind] at this
  have := abs_sub_le y (x' * w' * r') (x i * w * r)
  unfold rmsNormBound; split
  · obtain rfl : size = 0 := by have := abs_nonneg (x' * w'); grind
    have : |y - x' * w' * r'| ≤ 0 := kernel.exact low high (le_trans magnitude (by grind))
    grind
  · have : |y - x' * w' * r'| ≤ _ := kernel.error_le low high magnitude all.gain_le
    grind

/-- The bound of `layer_norm` without underflow. A `size` is that of an exact value, and `centred` is that of
`x - mean`, so `|x| + |mean|` is at most `centred + 2 mean_size`. -/
@[formula] def layerNormError {K : Type} [OField K]
    (cost scale scale_error centred x_error mean_size mean_error w_size w_error b_size b_error : K) : K :=
  (centred * (scale_error + cost * (scale + scale_error)) +
      (x_error + mean_error + cost * (2 * mean_size + x_error + mean_error)) * (scale + scale_error)) * (w_size + w_error) +
    centred * scale * w_error + (b_error + cost * (b_size + b_error))

/-- Adds the allowance for underflow to an `error` that is zero only if every monomial is. -/
@[formula] def withUnderflow {K : Type} [OField K] (cost floor gain error : K) : K :=
  if error ≤ 0 then 0 else error + cost * (1 + cost) * floor * gain

/-- How far an underflow can be amplified in the last steps of `layer_norm`. -/
@[formula] def layerNormGain {K : Type} [OField K] (x_peak mean_peak scale_peak w_peak b_peak : K) : K :=
  (greater 1 x_peak + greater 1 mean_peak) * greater 1 scale_peak * greater 1 w_peak + greater 1 b_peak

/-- The bound of `layer_norm`. Nothing underflows where the bias is zero, and so is the weight or the whole row. -/
@[formula] def layerNormBound {K : Type} [OField K] (cost floor scale scale_error centred x_error x_peak mean_size mean_error
    w_size w_error w_peak b_size b_error b_peak : K) : K :=
  let underflow := underflowCost cost floor (layerNormGain x_peak (mean_size + mean_error) (scale + scale_error) w_peak b_peak)
  layerNormError cost scale scale_error centred x_error mean_size mean_error w_size w_error b_size b_error +
    if b_size + b_error ≤ 0 then
      if w_size + w_error ≤ 0 then 0 else if x_peak + (mean_size + mean_error) ≤ 0 then 0 else underflow
    else underflow

/-- The error of a polynomial, with the allowance for underflow set apart. -/
theorem Expansion.Tracks.apart {K : Type} [OField K] {p : Expansion K} {exact size carried magnitude any gain floor cost error y : K}
    (tracks : Tracks p exact size carried magnitude any) (kernel : Computes floor cost p y) (low : 0 ≤ floor) (high : floor ≤ 1)
    (hgain : p.gain ≤ gain) (herror : error = carried + cost * magnitude) :
    |y - exact| ≤ error + underflowCost cost floor gain ∧ (p.magnitude ≤ 0 → |y - exact| ≤ error + 0) := by
  have := kernel.error_le low high tracks.magnitude_le hgain; have := kernel.exact low high
  have := tracks.error_le; have := abs_sub_le y p.value exact
  have := mul_nonneg (kernel.relative_nonneg low high) (le_trans tracks.magnitude_nonneg tracks.magnitude_le)
  unfold underflowCost; grind only

private theorem with_underflow {p : Expansion Real} {exact size carried magnitude gain cost error : Real}
    (tracks : Tracks p exact size carried magnitude gain) (kernel : Computes floor cost p y) (low : 0 ≤ floor)
    (high : floor ≤ 1) (rounds : 0 < cost) (herror : error = carried + cost * magnitude) :
    |y - exact| ≤ withUnderflow cost floor gain error := by
  have bound := tracks.computed kernel low high
  have := le_trans (abs_nonneg _) tracks.error_le; have := @mul_pos _ _ cost magnitude rounds
  have m0 := le_trans tracks.magnitude_nonneg tracks.magnitude_le
  have := mul_nonneg (le_of_lt rounds) m0
  have := mul_nonneg (mul_nonneg (mul_nonneg (le_of_lt rounds) (b := 1 + cost) (by grind)) low)
    (le_trans tracks.gain_nonneg tracks.gain_le)
  unfold expansionCost at bound; unfold withUnderflow; grind

/-- `(x - mean) w / √(variance + eps) + b` in any arrangement, such as `x * r - mean * r`. These are the last steps of
`layer_norm_from_inputs`, which the checker evaluates. -/
@[rule "EM-NORM"] theorem layer_norm {i : ι}
    {m' b b' centred x_error mean_size mean_error w_size w_error b_size b_error x_peak w_peak b_peak : Real}
    (statistics : Normalises u v division root floor count eps total r')
    (kernel : Computes floor (inSteps u v 4) ((.of x' - .of m') * .of r' * .of w' + .of b') y)
    (hcount : count = ks.length) (hbelow : deviations ks x - total ≤ below) (habove : total - deviations ks x ≤ above)
    (hleast : least ≤ deviations ks x / ks.length + eps) (hscale : |normScale ks x (meanOver ks x) eps| ≤ scale)
    (hcentred : |x i - meanOver ks x| ≤ centred) (hx : |x' - x i| ≤ x_error)
    (hmean : |m' - meanOver ks x| ≤ mean_error ∧ |meanOver ks x| ≤ mean_size)
    (hw : |w' - w| ≤ w_error ∧ |w| ≤ w_size) (hb : |b' - b| ≤ b_error ∧ |b| ≤ b_size)
    (hpeak : |x'| ≤ x_peak ∧ |w'| ≤ w_peak ∧ |b'| ≤ b_peak) (rounds : 0 < inSteps u v 4)
    (units : NormUnits u v division root floor) (radicand : Radicand u v division floor eps least below above count) :
    |y - ((x i - meanOver ks x) * normScale ks x (meanOver ks x) eps * w + b)| ≤
      let scale_error := scaleError u v division root floor least below above count * scale
      withUnderflow (inSteps u v 4) floor
        ((greater 1 x_peak + greater 1 (mean_size + mean_error)) * greater 1 (scale + scale_error) * greater 1 w_peak +
          greater 1 b_peak)
        (layerNormError (inSteps u v 4) scale scale_error centred x_error mean_size mean_error w_size w_error b_size b_error) := by
  have R := Tracks.operand (norm_scale statistics hcount hbelow habove hleast hscale units radicand) hscale
  have low := units.floor_nonneg; have high := units.floor_le_one
  clear units radicand hleast hbelow habove
  have X := Tracks.of (s := centred + mean_size) hx (by have := abs_le_add (x i) (meanOver ks x); have := hmean.2; grind) hpeak.1
  have D := (X.sub (.operand hmean.1 hmean.2)).resize hcentred
  refine with_underflow (((D.mul R).mul (.of hw.1 hw.2 hpeak.2.1)).add (.of hb.1 hb.2 hpeak.2.2)) kernel low high rounds ?_
  clear hcentred hx hmean hw hb hpeak hscale rounds
  unfold layerNormError productCarry; grind

/-- The same steps, from the errors of the mean and the scale. -/
theorem layer_norm_steps {xi m m' r b b' cost scale_error centred x_error mean_size mean_error w_size w_error b_size b_error
    x_peak w_peak b_peak : Real} (kernel : Computes floor cost ((.of x' - .of m') * .of r' * .of w' + .of b') y)
    (hr : |r' - r| ≤ scale_error ∧ |r| ≤ scale) (hx : |x' - xi| ≤ x_error ∧ |xi - m| ≤ centred)
    (hmean : |m' - m| ≤ mean_error ∧ |m| ≤ mean_size) (hw : |w' - w| ≤ w_error ∧ |w| ≤ w_size)
    (hb : |b' - b| ≤ b_error ∧ |b| ≤ b_size) (hpeak : |x'| ≤ x_peak ∧ |w'| ≤ w_peak ∧ |b'| ≤ b_peak)
    (low : 0 ≤ floor) (high : floor ≤ 1) :
    |y - ((xi - m) * r * w + b)| ≤ layerNormBound cost floor scale scale_error centred x_error x_peak mean_size mean_error
      w_size w_error w_peak b_size b_error b_peak := by
  have X := Tracks.of (s := centred + mean_size) hx.1 (le_trans (abs_le_add xi m) (by have := hx.2; have := hmean.2; grind only)) hpeak.1
  have M := Tracks.operand hmean.1 hmean.2; have W := Tracks.of hw.1 hw.2 hpeak.2.1; have B := Tracks.of hb.1 hb.2 hpeak.2.2
  have all := ((((X.sub M).resize hx.2).mul (.operand hr.1 hr.2)).mul W).add B
  have ⟨any, zero⟩ := all.apart kernel low high all.gain_le
    (error := layerNormError cost scale scale_error centred x_error mean_size mean_error w_size w_error b_size b_error)
    (by unfold layerNormError productCarry; grobner)
  have hm : |m'| ≤ _ := M.magnitude_le; have hw : |w'| ≤ _ := W.magnitude_le; have hb : |b'| ≤ _ := B.magnitude_le
  have hx := hpeak.1; have := abs_nonneg x'; have := abs_nonneg m'; have := abs_nonneg w'
  change (|x'| + |m'|) * |r'| * |w'| + |b'| ≤ 0 → _ at zero
  simp only [layerNormBound]
  split
  · split
    · exact zero (by rw [show |w'| = 0 by clear any zero; grind only]; clear any zero; grind only)
    split
    · exact zero (by rw [show |x'| + |m'| = 0 by clear any zero; grind only]; clear any zero; grind only)
    · exact any
  · exact any

end PyBounds
