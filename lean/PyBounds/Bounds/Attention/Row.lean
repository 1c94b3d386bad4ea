import PyBounds.Bounds.Attention
import PyBounds.Bounds.Attention.Lag
import PyBounds.Bounds.Attention.Merges
import PyBounds.Bounds.Attention.Support
import PyBounds.Model.Head
/-! What the theorems from attention's inputs have in common: the measures of a row, and what follows from them for its scores,
its weights and its sums. -/
namespace PyBounds
open Std Lean.Grind
variable {ι δ : Type}

section Formulas
variable {K : Type} [OField K]

/-- The error of `scale * q · k`, as in `attention_product`. -/
@[formula] def productError (u inner_u absolute least scale dot_relative dot_absolute dot_size operand_sum dot_error : K) (terms : Nat) : K :=
  afterApproximation (compound (scaling u inner_u) inner_u) absolute (|scale| * dot_size)
    (paddedMagnitude (scaling u inner_u) absolute scale 0 operand_sum terms +
      compound (scaling u inner_u) (scaling u inner_u) * (|scale| * dot_size) +
      dot_relative * paddedMagnitude (scaling u inner_u) (absolute + least) scale dot_size operand_sum terms +
      greater 1 |scale| * dot_absolute) + |scale| * dot_error

/-- The size of a score after the soft cap, if there is one. -/
@[formula] def cappedSize (cap size : K) : K := if cap ≤ 0 then size else cap * lesser 1 (size / cap)

/-- Its error, as in `attention_softcap`. -/
@[formula] def cappedError (u inner_u absolute tanh_relative tanh_slope tanh_absolute cap size carried : K) : K :=
  let moved := afterApproximation (scaling u inner_u) absolute (size / cap) (carried / cap)
  let level := lesser 1 (size / cap)
  if cap ≤ 0 then carried else afterApproximation (compound (scaling u inner_u) inner_u) absolute (cap * level)
    (cap * afterApproximation (tanh_relative + tanh_slope * (size / cap + moved)) tanh_absolute level moved)

/-- The error of a score with its mask, less the part that grows with the key's surprise, as in `attention_bias`. -/
@[formula] def maskedError (u inner_u absolute lag mask_slope mask_error top_size size carried : K) : K :=
  biasSlope u inner_u mask_slope * top_size + (1 + u) * ((1 + scaling u inner_u) *
    (carried + compound mask_slope (scaling u 0) * size + (1 + scaling u 0) * mask_error + absolute) + absolute) +
    (u * (lag + 1) + absolute)

/-- The error of a log-sum-exp of at most `size`, as in `attention_logarithm`. -/
@[formula] def logarithmError (u absolute log_relative log_absolute log_size size carried : K) : K :=
  afterApproximation (growth u 3) absolute size (carried + (growth u 2 * (size + carried + log_size) + absolute) +
    afterApproximation (growth u 2) absolute log_size (log_relative * log_size + log_absolute))

/-- The error in the exponent of a split's share, as in `attention_early`. The split's log-sum-exp lies at most `gap` below the
row's, which is itself a log-sum-exp of such shares. -/
@[formula] def splitDrift (u absolute exp_constant exp_slope log_relative log_absolute divide_relative log_size top_size gap : K)
    (splits : Nat) : K :=
  let part := logarithmError u absolute log_relative log_absolute log_size (top_size + gap) 0
  let first := afterApproximation exp_slope exp_constant gap part + divide_relative
  let whole := logarithmError u absolute log_relative log_absolute log_size top_size (driftRelative first)
  if splits ≤ 0 then 0 else greater first (afterApproximation exp_slope exp_constant gap (part + whole) + divide_relative)

/-- How far the denominator may be from one. -/
@[formula] def denominatorError (drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value : K)
    (keys : Nat) : K :=
  totalDrift drift loss probability_u probability_eta keys +
    totalRounding drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys

/-- The absolute error of a probability that is rescaled up to `keys` times, as in `attention_loss`. -/
@[formula] def probabilityLoss (exp_absolute tail : K) (binades keys : Nat) : K :=
  4 * ((keys + 1) * (boostOf binades * exp_absolute)) + tail

/-- What underflow can take from each key of a rescaled sum, as in `attention_sum_loss`. -/
@[formula] def sumLoss (eta cut unit_floor partial_eta : K) (keys passes : Nat) : K :=
  2 * gatherSteps keys * (eta + cut * unit_floor) + passes * partial_eta

/-- How far the weights of a row may total from one, if `splits` is 1 and so they may be merged. -/
@[formula] def mergedError (u cost rest : K) (keys directed splits : Nat) : K :=
  if splits ≤ 0 then 0 else mergesError cost (mergeSlack u cost directed) (mergeFloor u) rest keys

/-- At least any inner value on the way to a weight, apart from the mask: a score may be held before it is scaled, or in base two,
and two of them are subtracted. Where that exceeds a format's range, the checker excuses a result that is not finite. -/
@[formula] def scoreHeadroom (scale dot_size : K) : K := 2 * (29 / 20) * greater 1 |scale| * dot_size

end Formulas

/-- The constants of the two sums, the scores' `dots` and the weighted `sum`, and of the format of the probabilities. -/
structure AttentionUnits (dots sum : Summation) (probabilities : Rounder) (terms passes : Nat)
    (u eta cut unit_floor partial_u partial_eta probability_u probability_eta dot_relative dot_absolute : Real) : Prop where
  u_eq : u = sum.acc.u
  eta_eq : eta = sum.acc.η
  cut_le : sum.cut ≤ cut
  unit_floor_le : sum.unitFloor ≤ unit_floor
  partial_u_le : sum.partialU ≤ partial_u
  partial_eta_le : sum.partialη ≤ partial_eta
  passes_le : sum.passes ≤ passes
  probability_u_le : probabilities.u ≤ probability_u
  probability_eta_le : probabilities.η ≤ probability_eta
  dot_relative_le : dots.relative terms ≤ dot_relative
  dot_absolute_le : dots.absolute terms ≤ dot_absolute

/-- What is measured of the query, and of the keys and the mask that it sees. -/
structure QueryRow (ks : List ι) (dims : List δ) (exact held : AttentionInputs ι δ) (keys terms : Nat)
    (dot_size operand_sum dot_error mask_size mask_slope mask_error : Real) : Prop where
  keys_le : ks.length ≤ keys
  terms_le : (held.live dims).length ≤ terms
  held_size_le : ∀ k ∈ ks, (sumOver (held.live dims) fun d => |held.query d| * |held.key k d|) ≤ dot_size
  exact_size_le : ∀ k ∈ ks, |exact.dot dims k| ≤ dot_size
  operand_sum_le : ∀ k ∈ ks, (sumOver (held.live dims) fun d => |held.query d| + |held.key k d|) ≤ operand_sum
  dot_error_le : ∀ k ∈ ks, |held.dot (held.live dims) k - exact.dot dims k| ≤ dot_error
  mask_size_le : ∀ k ∈ ks, |exact.mask k| ≤ mask_size
  mask_error_le : ∀ k ∈ ks, |held.mask k - exact.mask k| - mask_slope * |exact.mask k| ≤ mask_error

/-- The signs of the constants. -/
structure AttentionSigns (u inner_u exp_absolute least_operand least_weight least_value mask_slope cutoff : Real) : Prop where
  u_nonneg : 0 ≤ u
  scaling_nonneg : 0 ≤ scaling u inner_u
  exp_absolute_nonneg : 0 ≤ exp_absolute
  least_operand_nonneg : 0 ≤ least_operand
  least_weight_nonneg : 0 ≤ least_weight
  least_value_nonneg : 0 ≤ least_value
  mask_slope_nonneg : 0 ≤ mask_slope
  cutoff_nonneg : 0 ≤ cutoff

/-- The errors of a row's weights are small enough for a bound. -/
structure AttentionSmall (score_error score_slope drift denominator : Real) : Prop where
  score_error_nonneg : 0 ≤ score_error
  score_error_small : score_error ≤ 1
  score_slope_nonneg : 0 ≤ score_slope
  score_slope_small : score_slope ≤ 1
  drift_small : drift ≤ 1 / 2
  denominator_small : denominator < 1

/-- What those theorems work out about a row before they turn to their own result. -/
structure RowRates where
  keys : Nat
  (topSize cappedError scoreError scoreSlope greatestGap cutoff drift loss probabilityU probabilityEta sumRelative sumLoss : Real)

/-- How far the denominator of such a row may be from one. -/
noncomputable def RowRates.denominator (R : RowRates) (A : AttentionKernel) : Real :=
  denominatorError R.drift R.loss R.probabilityU R.probabilityEta R.sumRelative R.sumLoss A.leastWeight A.leastValue R.keys

/-- The rates `R` cover a kernel in any row. -/
structure KernelWithin (A : AttentionKernel) (R : RowRates) : Prop where
  drift_le : A.drift R.keys R.scoreError R.scoreSlope R.greatestGap R.cutoff ≤ R.drift
  loss_le : A.loss R.keys R.cutoff ≤ R.loss
  sum_relative_le : A.sum.gatherRelative (gatherSteps R.keys) A.sum.passes ≤ R.sumRelative
  sum_loss_le : A.sum.gatherLoss (gatherSteps R.keys) A.sum.passes ≤ R.sumLoss
  probability_u_le : A.probabilities.u ≤ R.probabilityU
  probability_eta_le : A.probabilities.η ≤ R.probabilityEta
  cutoff_nonneg : 0 ≤ R.cutoff
  least_weight_nonneg : 0 ≤ A.leastWeight
  least_value_nonneg : 0 ≤ A.leastValue
  small : AttentionSmall R.scoreError R.scoreSlope R.drift (R.denominator A)

/-- They cover its scores in this row. -/
structure RowWithin (S : ScoreKernel) (lag scale cap : Real) (ks : List ι) (dims : List δ) (exact held : AttentionInputs ι δ)
    (R : RowRates) : Prop where
  keys_le : ks.length ≤ R.keys
  top_le : |logSumExp ks (exact.score dims scale cap)| ≤ R.topSize
  gaps : ∀ k ∈ ks, surprise ks (exact.score dims scale cap) k ≤ R.greatestGap
  capped : ∀ k ∈ ks, ∀ {product y}, ScaledDot S.sum S.least S.u S.innerU S.absolute scale (held.live dims) held.query (held.key k) product →
    (if cap ≤ 0 then y = product else Softcaps S.u S.innerU S.absolute S.tanhRelative S.tanhSlope S.tanhAbsolute cap product y) →
    |y - softcap cap (scale * exact.dot dims k)| ≤ R.cappedError
  near : ∀ k ∈ ks, ∀ {y}, S.Gives lag scale cap ks dims held k y →
    |y - exact.score dims scale cap k| - R.scoreSlope * surprise ks (exact.score dims scale cap) k ≤ R.scoreError

theorem softcap_size {cap x size : Real} (h : |x| ≤ size) : |softcap cap x| ≤ cappedSize cap size := by
  unfold softcap cappedSize; split
  · exact h
  have pos : 0 < cap := by grind only
  refine abs_mul_le (le_of_eq (abs_of_nonneg (le_of_lt pos))) ?_
  unfold lesser; split
  · exact abs_tanh_le_one _
  · refine le_trans (abs_tanh_le _) ?_
    rw [abs_div, abs_of_nonneg (le_of_lt pos)]; exact div_le_div h (le_trans (abs_nonneg _) h) pos (le_refl _)

/-- The greatest argument of a soft cap's `tanh`, by which the checker picks a row of its accuracy table. `exact` gives the terms
of the exact product. -/
@[rule "EM-ATT"] theorem attention_cap_argument {dots : Summation} {dims : List δ} {query key exact : δ → Real} {terms : Nat}
    {u inner_u absolute least_operand scale cap dot_relative dot_absolute dot_size operand_sum dot_error product argument : Real}
    (multiplies : ScaledDot dots least_operand u inner_u absolute scale dims query key product)
    (divides : Approximates (scaling u inner_u) absolute (product / cap) argument) (hterms : dims.length ≤ terms)
    (hrelative : dots.relative terms ≤ dot_relative) (habsolute : dots.absolute terms ≤ dot_absolute)
    (hheld : (sumOver dims fun d => |query d| * |key d|) ≤ dot_size) (hexact : |sumOver dims exact| ≤ dot_size)
    (hsum : (sumOver dims fun d => |query d| + |key d|) ≤ operand_sum)
    (hinput : |(sumOver dims fun d => query d * key d) - sumOver dims exact| ≤ dot_error) (hleast : 0 ≤ least_operand) (pos : 0 < cap) :
    |argument| ≤ |scale| * dot_size / cap + afterApproximation (scaling u inner_u) absolute (|scale| * dot_size / cap)
      (productError u inner_u absolute least_operand scale dot_relative dot_absolute dot_size operand_sum dot_error terms / cap) := by
  have over {y b : Real} (h : |y| ≤ b) : |y / cap| ≤ b / cap := by
    rw [abs_div, abs_of_nonneg (le_of_lt pos)]; exact div_le_div h (le_trans (abs_nonneg _) h) pos (le_refl _)
  have size := over (abs_mul_le (le_refl |scale|) hexact)
  have error := over (attention_product multiplies hterms hrelative habsolute hheld hsum hinput hleast divides.relative_nonneg)
  rw [show ∀ a b : Real, (a - b) / cap = a / cap - b / cap by intros; simp only [Field.div_eq_mul_inv]; grobner] at error
  exact le_trans (abs_le_add ..) (OrderedAdd.add_le_add size (divides.carry error size))

private theorem peak_le {peak score top e u top_size lag absolute slope error : Real} (near : |peak - score| ≤ e)
    (total : e + (u * (top_size + |top - score| + e + (lag + 1)) + absolute) - slope * |top - score| = error) (gap : 0 ≤ top - score)
    (htop : 0 ≤ top_size) (hlag : 0 ≤ lag) (hu : 0 ≤ u) (ha : 0 ≤ absolute) (gentle : slope ≤ 1) (small : error ≤ 1) : peak ≤ top + 1 := by
  rw [abs_of_nonneg gap] at total
  have := abs_le.1 near; have := mul_le_mul_right gentle gap
  have := mul_nonneg hu (b := top_size + (top - score) + e + (lag + 1)) (by grind_linarith); grind_linarith

section Rates
variable {S : ScoreKernel} {A : AttentionKernel} {keys terms passes binades : Nat}
  {eta cut unit_floor partial_u partial_eta probability_u probability_eta dot_relative dot_absolute scale cap cutoff tail dot_size
    operand_sum dot_error mask_size mask_slope mask_error top_size : Real}

/-- The rates that each theorem's statement spells out. -/
theorem row_rates
    (units : AttentionUnits S.sum A.sum A.probabilities terms passes S.u eta cut unit_floor partial_u partial_eta probability_u
      probability_eta dot_relative dot_absolute)
    (signs : AttentionSigns S.u S.innerU A.exponential.absolute S.least A.leastWeight A.leastValue mask_slope cutoff)
    (htail : exp (-cutoff) ≤ tail) (hlag : A.lag = lagOf binades) (hacc : A.exponential.acc = A.sum.acc) :
    let E := A.exponential
    let score_size := cappedSize cap (|scale| * dot_size)
    let capped_error := cappedError S.u S.innerU S.absolute S.tanhRelative S.tanhSlope S.tanhAbsolute cap (|scale| * dot_size)
      (productError S.u S.innerU S.absolute S.least scale dot_relative dot_absolute dot_size operand_sum dot_error terms)
    let score_error := maskedError S.u S.innerU S.absolute A.lag mask_slope mask_error top_size score_size capped_error
    let score_slope := biasSlope S.u S.innerU mask_slope
    let greatest_gap := top_size + score_size + mask_size
    let R : RowRates := ⟨keys, top_size, capped_error, score_error, score_slope, greatest_gap, cutoff,
      attentionDrift (attentionConstant (expConstant S.u eta E.relative E.slope E.absolute) (expSlope S.u E.slope) A.lag A.polynomial
        score_error keys) (compound (expSlope S.u E.slope) score_slope) greatest_gap cutoff,
      probabilityLoss E.absolute tail binades keys, probability_u, probability_eta,
      sumRelative S.u cut partial_u 0 (gatherSteps keys) (gatherSteps keys) passes 0, sumLoss eta cut unit_floor partial_eta keys passes⟩
    AttentionSmall R.scoreError R.scoreSlope R.drift (R.denominator A) →
    KernelWithin A R ∧ ∀ {ks : List ι} {dims : List δ} {exact held},
      QueryRow ks dims exact held keys terms dot_size operand_sum dot_error mask_size mask_slope mask_error →
      |logSumExp ks (exact.score dims scale cap)| ≤ top_size → RowWithin S A.lag scale cap ks dims exact held R := by
  intro E score_size capped_error score_error score_slope greatest_gap R small
  refine ⟨⟨attention_drift _ _ _ _ _ _ (hacc ▸ units.u_eq) (hacc ▸ units.eta_eq) rfl rfl rfl rfl rfl,
    attention_loss _ _ _ (hlag ▸ attention_boost binades) rfl htail signs.exp_absolute_nonneg,
    attention_sum_relative _ keys (le_of_eq units.u_eq.symm) units.cut_le units.partial_u_le units.passes_le,
    attention_sum_loss _ keys (le_of_eq units.eta_eq.symm) units.cut_le units.unit_floor_le units.partial_eta_le units.passes_le,
    units.probability_u_le, units.probability_eta_le, signs.cutoff_nonneg, signs.least_weight_nonneg, signs.least_value_nonneg,
    small⟩, fun {ks dims exact held} row top => ?_⟩
  have scaled (k) (hk : k ∈ ks) := abs_mul_le (le_refl |scale|) (row.exact_size_le k hk)
  have capped (k) (hk : k ∈ ks) {product y}
      (multiplies : ScaledDot S.sum S.least S.u S.innerU S.absolute scale (held.live dims) held.query (held.key k) product)
      (caps : if cap ≤ 0 then y = product else Softcaps S.u S.innerU S.absolute S.tanhRelative S.tanhSlope S.tanhAbsolute cap product y) :
      |y - softcap cap (scale * exact.dot dims k)| ≤ capped_error := by
    have first := attention_product multiplies row.terms_le units.dot_relative_le units.dot_absolute_le (row.held_size_le k hk)
      (row.operand_sum_le k hk) (row.dot_error_le k hk) signs.least_operand_nonneg signs.scaling_nonneg
    simp only [softcap, capped_error, cappedError]; split at caps
    next none => rw [if_pos none, if_pos none, caps]; exact first
    next some => rw [if_neg some, if_neg some]; exact attention_softcap caps first (scaled k hk) (Std.not_le.1 some)
  refine ⟨row.keys_le, top, fun k hk => ?_, capped,
    fun k hk y ⟨_, j, peak, base, _, ⟨_, _, _, multiplies, caps, converts, adds⟩, hj, other, low, high, copies, result⟩ => ?_⟩
  · exact (by intros; grind only [abs] : ∀ t c m T C M : Real, |t| ≤ T → |c| ≤ C → |m| ≤ M → t - (c + m) ≤ T + C + M) _ _ _ _ _ _
      top (softcap_size (scaled k hk)) (row.mask_size_le k hk)
  have lag0 : 0 ≤ A.lag := hlag ▸ mul_nonneg (natCast_nonneg _) (by grind_linarith)
  -- The running maximum is at most a computed score, whose error is small beside its surprise.
  have below : peak ≤ logSumExp ks (exact.score dims scale cap) + 1 := by
    obtain ⟨_, _, _, multiplies, caps, converts, adds⟩ := other
    obtain ⟨e, near, total⟩ := masked_error A.lag converts adds (capped j hj multiplies caps) (softcap_size (scaled j hj))
      (row.mask_error_le j hj) top signs.mask_slope_nonneg
    have gap := surprise_nonneg (score := exact.score dims scale cap) hj
    exact peak_le near total gap (le_trans (abs_nonneg _) top) lag0 signs.u_nonneg copies.absolute_nonneg small.score_slope_small
      small.score_error_small
  rw [← abs_of_nonneg (surprise_nonneg hk)]
  exact attention_bias ⟨_, _, _, _, converts, adds, low, le_trans high below, copies, result⟩ (capped k hk multiplies caps)
    (softcap_size (scaled k hk)) (row.mask_error_le k hk) top signs.mask_slope_nonneg lag0

end Rates

/-- A kernel with no fused subtraction uses a score as it formed it. -/
theorem ScoreKernel.Gives.of_forms {S : ScoreKernel} {lag scale cap y : Real} {ks : List ι} {dims : List δ} {X : AttentionInputs ι δ} {k : ι}
    (hk : k ∈ ks) (forms : S.Forms scale cap dims X k y) (hlag : 0 ≤ lag) (hu : 0 ≤ S.u) (ha : 0 ≤ S.absolute) :
    S.Gives lag scale cap ks dims X k y :=
  ⟨y, k, y, y, y, forms, hk, forms, by grind_linarith, le_refl _, .refl hu ha _, by grobner⟩

/-- A rounded product, scaled and then masked with rounding, meets the model of a score. -/
@[witness ScoreKernel.Gives] theorem score_rounded (r : Rounder) (scale : Real) (dims : List δ) (X : AttentionInputs ι δ) {ks : List ι} {k : ι}
    (hk : k ∈ ks) : ScoreKernel.Gives ⟨{ acc := r }, 0, r.u, 0, r.η, 0, 0, 0⟩ 0 scale 0 ks dims X k
      (r.fl (r.fl (scale * loopDot r (X.live dims) X.query (X.key k) 0) + r.fl (X.mask k))) :=
  .of_forms hk ⟨_, _, _, scaledDot_loop .., by rw [if_pos (le_refl _)], rounded_once r _, rounded_once r _⟩ (le_refl _) (le_of_lt r.u_pos)
    (le_of_lt r.η_pos)

end PyBounds
