import PyBounds.Bounds.Attention.Backward.Contraction
import PyBounds.Bounds.Attention.Backward.Probability
import PyBounds.Bounds.Attention.Correction
/-! The error of a row's correction `D`, whether it is taken from the saved output or from the probabilities.

Each formula is linear in the row's measures and in `one`, so it holds for weighted sums over rows too, where `one` becomes the
total of the weights. -/
namespace PyBounds
open Std Lean.Grind
variable {ι δ κ τ : Type}

section Formulas
variable {K : Type} [OField K]

/-- The error of `n` elementwise products and their sum, whose magnitudes total `size`. -/
@[formula] def productsError (step step_eta relative absolute size one : K) (n : Nat) : K :=
  afterApproximation step (step_eta * one) size (afterApproximation relative (absolute * one) size (step * size + n * step_eta * one))

/-- The error of `grad · out` for the output as the forward kernel holds it, as in `attention_correction`. -/
@[formula] def outputDotError (u eta drift loss probability_u probability_eta early sum_relative sum_loss least_weight least_value
    divide_relative divide_absolute value_sum grad_sum net size magnitude one : K) (keys : Nat) : K :=
  let gain := attentionGain (driftRelative drift) loss keys
  let rounded := compound (driftRelative drift) probability_u
  let rounded_loss := carriedLoss loss probability_u probability_eta gain
  let entered := compound rounded early
  let entered_loss := carriedLoss rounded_loss early loss gain
  let last := compound divide_relative u
  let off := denominatorError drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys
  let per_magnitude := 1 / (1 - off) * ((1 + last) * (sum_relative * (1 + entered) + early * (1 + rounded)) + last * (1 + rounded))
  let per_value := 1 / (1 - off) * ((1 + last) * (sum_relative * (entered_loss + gain * least_weight) +
    (early * rounded_loss + gain * loss)) + last * rounded_loss)
  let per_column := 1 / (1 - off) * (1 + last) *
    gatherError sum_relative sum_loss least_weight least_value gain entered entered_loss 0 0 keys +
    (divide_absolute + u * divide_absolute + eta)
  per_magnitude * magnitude + (per_value * value_sum + per_column * grad_sum + 1 / (1 - off) * (rounded_loss * value_sum)) * one +
    1 / (1 - off) * (rounded * net + off * size)

/-- The error of `D` from the saved output. `carried` is that of `grad · out`, and `unsigned` that of `|grad| · |out|`. -/
@[formula] def fromOutputError (step step_eta saved_u saved_eta row_relative row_absolute grad_sum carried unsigned out_size one : K)
    (n : Nat) : K :=
  let held := out_size + unsigned
  let stored := saved_u * held + saved_eta * grad_sum * one
  carried + stored + productsError step step_eta row_relative row_absolute (held + stored) one n

/-- The error of `D` from the probabilities, which are within `kept` and `kept_loss` of exact, apart from the row's factor. -/
@[formula] def fromProbabilitiesError (step step_eta shift kept kept_loss row_relative row_absolute column_relative column_absolute
    value_sum net size reach one : K) (keys n : Nat) : K :=
  let each := (1 + step) * (column_relative * reach + column_absolute * one) + step_eta * one
  let weighted := (1 + step) * net + each
  let lost := kept * (1 + shift) * weighted + kept_loss * ((1 + step) * value_sum * one + keys * each)
  lost + (1 + shift) * (step * net + each) + shift * size +
    productsError step step_eta row_relative row_absolute ((1 + shift) * weighted + lost) one n

end Formulas

namespace HeadShape
variable (H : HeadShape δ κ) (t : GradientTerm ι δ κ)

/-- `D`, for the values and the upstream gradient that the kernel holds. So are the measures below. -/
noncomputable def correction : Real := attention t.keys (H.score t) (H.probabilityGradient t.held)

/-- `Σ p |dP|`. -/
noncomputable def net : Real := sumOver t.keys fun k => softmax t.keys (H.score t) k * |H.probabilityGradient t.held k|

/-- `|grad| · |out|`. -/
noncomputable def outSize : Real := sumOver H.columns fun d => |t.held.grad d| * |attention t.keys (H.score t) (t.held.value d)|

/-- `|grad| · Σ p |v|`. -/
noncomputable def rowMagnitude : Real :=
  sumOver H.columns fun d => |t.held.grad d| * sumOver t.keys fun k => softmax t.keys (H.score t) k * |t.held.value d k|

/-- `|dP - D| + |lseGrad|`. -/
noncomputable def spread : Real := |H.probabilityGradient t.held t.key - H.correction t| + |t.held.lseGrad|

end HeadShape

/-- What is measured of the upstream gradient of a term's query, and of the values that it sees. `reach` is this query's own, and
the other sizes serve for all of them. -/
structure UpstreamRow (H : HeadShape δ κ) (t : GradientTerm ι δ κ)
    (least_grad least_value reach greatest_reach greatest_spread value_sum grad_sum : Real) : Prop where
  reach_le : ∀ k ∈ t.keys,
    (sumOver H.columns fun d => raised least_grad (t.held.grad d) * raised least_value (t.held.value d k)) + |t.held.lseGrad| ≤ reach
  greatest_reach_le : reach ≤ greatest_reach
  greatest_spread_le : H.spread t ≤ greatest_spread
  value_sum_le : (sumOver H.columns fun d => |t.held.grad d| * sumOver t.keys fun k => |t.held.value d k|) ≤ value_sum
  grad_sum_le : (sumOver H.columns fun d => |t.held.grad d|) ≤ grad_sum

/-- The signs of what enters the error of `D`. -/
structure CorrectionSigns (saved_u saved_eta drift loss early divide_relative divide_absolute value_sum grad_sum : Real) : Prop where
  saved_u_nonneg : 0 ≤ saved_u
  saved_eta_nonneg : 0 ≤ saved_eta
  drift_nonneg : 0 ≤ drift
  loss_nonneg : 0 ≤ loss
  early_nonneg : 0 ≤ early
  divide_relative_nonneg : 0 ≤ divide_relative
  divide_absolute_nonneg : 0 ≤ divide_absolute
  value_sum_nonneg : 0 ≤ value_sum
  grad_sum_nonneg : 0 ≤ grad_sum

/-- The measures of rows, summed with the weights `w`. -/
structure RowSums (H : HeadShape δ κ) (ts : List (GradientTerm ι δ κ)) (w reach : GradientTerm ι δ κ → Real)
    (net size out_size magnitude reach_sum one : Real) : Prop where
  of_net : Weighted ts w H.net net
  of_size : Weighted ts w (fun t => |H.correction t|) size
  of_out_size : Weighted ts w H.outSize out_size
  of_magnitude : Weighted ts w H.rowMagnitude magnitude
  of_reach : Weighted ts w reach reach_sum
  of_one : Weighted ts w (fun _ => 1) one

variable {B : BackwardKernel} {H : HeadShape δ κ} {t : GradientTerm ι δ κ} {R : RowRates} {n : Nat}
  {eta row_relative row_absolute column_relative column_absolute reach greatest_reach greatest_spread value_sum grad_sum y : Real}

private theorem mixed (H : HeadShape δ κ) (g : κ → Real) (v : κ → ι → Real) (ks : List ι) (p : ι → Real) :
    (sumOver ks fun k => p k * sumOver H.columns fun d => g d * v d k) = sumOver H.columns fun d => g d * sumOver ks fun k => p k * v d k := by
  simp only [← sumOver_mul_left]; rw [← sumOver_swap]; exact sumOver_congr fun _ _ => sumOver_congr fun _ _ => by grobner

/-- For any gradient `g` of the same magnitudes. -/
private theorem signed_le {g : κ → Real} (same : ∀ d, |g d| = |t.held.grad d|) :
    |attention t.keys (H.score t) fun k => sumOver H.columns fun d => g d * t.held.value d k| ≤ H.outSize t ∧
    (sumOver t.keys fun k => softmax t.keys (H.score t) k * |sumOver H.columns fun d => g d * t.held.value d k|) ≤ H.rowMagnitude t := by
  constructor
  · rw [attention, mixed]; exact abs_sumOver_le fun d _ => by rw [abs_mul, same]; exact le_refl _
  · rw [HeadShape.rowMagnitude, ← mixed]
    exact sumOver_le_sumOver fun k _ => mul_le_mul_left (abs_sumOver_le fun d _ => by rw [abs_mul, same]; exact le_refl _) (softmax_nonneg ..)

/-- How the measures of a row compare. -/
theorem UpstreamRow.ordered {least_grad least_value : Real}
    (up : UpstreamRow H t least_grad least_value reach greatest_reach greatest_spread value_sum grad_sum) (some : t.key ∈ t.keys) :
    |H.correction t| ≤ H.outSize t ∧ H.outSize t ≤ H.rowMagnitude t ∧ H.net t ≤ H.rowMagnitude t ∧
      H.rowMagnitude t + |t.held.lseGrad| ≤ reach := by
  refine ⟨(signed_le fun _ => rfl).1, sumOver_le_sumOver fun d _ => mul_le_mul_left (abs_sumOver_le fun k _ =>
    abs_mul_le (le_of_eq (abs_of_nonneg (softmax_nonneg ..))) (le_refl _)) (abs_nonneg _), (signed_le fun _ => rfl).2, ?_⟩
  have := sumOver_le_sumOver (ks := t.keys) fun k hk => mul_le_mul_left (c := softmax t.keys (H.score t) k)
    (a := sumOver H.columns fun d => |t.held.grad d| * |t.held.value d k|) (b := reach - |t.held.lseGrad|) (by
      have := up.reach_le k hk
      have := sumOver_le_sumOver (ks := H.columns) fun d _ => mul_le_mul (abs_le_raised least_grad (t.held.grad d))
        (abs_le_raised least_value (t.held.value d k)) (abs_nonneg _) (abs_nonneg _)
      grind only) (softmax_nonneg ..)
  rw [mixed, sumOver_mul_right, sumOver_congr (ks := t.keys) (g := softmax t.keys (H.score t)) fun _ _ => rfl, sum_probabilities some] at this
  unfold HeadShape.rowMagnitude; grind only

theorem BackwardKernel.ProbabilityGradient.dot_error {k : ι} (h : B.ProbabilityGradient H t k y) (hk : k ∈ t.keys)
    (up : UpstreamRow H t B.leastGrad B.forward.leastValue reach greatest_reach greatest_spread value_sum grad_sum)
    (hn : H.columns.length ≤ n) (rates : SumRates B.forward.sum n column_relative column_absolute) :
    ∃ dot, B.Step dot y ∧ |dot - H.probabilityGradient t.held k| ≤ column_relative * reach + column_absolute * 1 :=
  have ⟨dot, adds, step⟩ := h
  ⟨dot, step, by
    rw [Semiring.mul_one]
    exact adds.error hn rates.relative_le rates.absolute_le (by have := up.reach_le k hk; have := abs_nonneg t.held.lseGrad; grind only)⟩

private theorem products_error {ks : List τ} {a b : τ → Real} {size : Real} (h : B.AddsProducts ks a b y) (hn : ks.length ≤ n)
    (rates : SumRates B.forward.sum.scalar n row_relative row_absolute) (hsize : (sumOver ks fun k => |a k| * |b k|) ≤ size) :
    |y - sumOver ks fun k => a k * b k| ≤
      productsError (scaling B.scores.u B.scores.innerU) B.stepEta row_relative row_absolute size 1 n := by
  obtain ⟨product, total, steps, adds, last⟩ := h
  have sizes : Weighted ks (fun _ => 1) (fun k => |a k * b k|) size := .of_sum (by simpa only [abs_mul] using hsize)
  simp only [productsError, Semiring.mul_one]
  refine Approximates.carry last (adds.carry hn rates sizes ?_) (le_trans (abs_sumOver_le fun _ _ => le_refl _) sizes.sum_le)
  rw [CommSemiring.mul_comm _ B.stepEta]
  exact ((sizes.mul (Approximates.relative_nonneg last)).add ((Weighted.count hn).mul (Approximates.absolute_nonneg last))).mono
    (fun _ => Nonneg.one) fun k hk => by rw [Semiring.mul_one]; exact Approximates.error (steps k hk)

private theorem Weighted.products {ts : List τ} {w s : τ → Real} {step step_eta S W : Real} (size : Weighted ts w s S)
    (one : Weighted ts w (fun _ => 1) W) (hstep : 0 ≤ step) (heta : 0 ≤ step_eta) (signs : 0 ≤ row_relative ∧ 0 ≤ row_absolute) :
    Weighted ts w (fun t => productsError step step_eta row_relative row_absolute (s t) 1 n)
      (productsError step step_eta row_relative row_absolute S W n) :=
  .after hstep (one.mul heta) size (.after signs.1 (one.mul signs.2) size ((size.mul hstep).add (one.mul (mul_nonneg (natCast_nonneg n) heta))))

/-- `outputDotError` for a kernel with these rates. -/
noncomputable def BackwardKernel.outputDot (B : BackwardKernel) (R : RowRates) (eta value_sum grad_sum net size magnitude one : Real) : Real :=
  outputDotError B.scores.u eta R.drift R.loss R.probabilityU R.probabilityEta B.forward.earlyRelative R.sumRelative R.sumLoss
    B.forward.leastWeight B.forward.leastValue B.forward.divideRelative B.forward.divideAbsolute value_sum grad_sum net size magnitude
    one R.keys

private theorem output_dot (W : KernelWithin B.forward R) (hu : B.forward.sum.acc.u ≤ B.scores.u) (heta : B.forward.sum.acc.η ≤ eta)
    (hearly : B.forward.earlyAbsolute ≤ R.loss)
    (signs : CorrectionSigns B.savedU B.savedEta R.drift R.loss B.forward.earlyRelative B.forward.divideRelative
      B.forward.divideAbsolute value_sum grad_sum) :
    (∀ {ts : List (GradientTerm ι δ κ)} {w a b c N S M O}, Weighted ts w a N → Weighted ts w b S → Weighted ts w c M →
      Weighted ts w (fun _ => 1) O →
      Weighted ts w (fun t => B.outputDot R eta value_sum grad_sum (a t) (b t) (c t) 1) (B.outputDot R eta value_sum grad_sum N S M O)) ∧
    ∀ {t : GradientTerm ι δ κ} {score : ι → Real} {out g : κ → Real} {net size reach : Real},
      RowWithin B.scores B.forward.lag H.scale H.cap t.keys H.dims t.exact.scoring t.held.scoring R →
      UpstreamRow H t B.leastGrad B.forward.leastValue reach greatest_reach greatest_spread value_sum grad_sum →
      (∀ k ∈ t.keys, B.Scores H t k (score k)) → AttendsRow B.forward t.keys H.columns score t.held.value out →
      (∀ d, |g d| = |t.held.grad d|) →
      (sumOver t.keys fun k => softmax t.keys (H.score t) k * |sumOver H.columns fun d => g d * t.held.value d k|) ≤ net →
      |attention t.keys (H.score t) fun k => sumOver H.columns fun d => g d * t.held.value d k| ≤ size →
      |(sumOver H.columns fun d => g d * out d) - attention t.keys (H.score t) fun k => sumOver H.columns fun d => g d * t.held.value d k| ≤
        B.outputDot R eta value_sum grad_sum net size (H.rowMagnitude t) 1 := by
  obtain ⟨-, -, drift0, _, _, _, _, _, _⟩ := signs
  have := le_trans (le_of_lt (Rounder.u_pos _)) hu; have := le_trans (le_of_lt (Rounder.η_pos _)) heta
  have := le_trans (le_of_lt (Rounder.u_pos _)) W.probability_u_le; have := le_trans (le_of_lt (Rounder.η_pos _)) W.probability_eta_le
  have := le_trans (Summation.gatherRelative_nonneg ..) W.sum_relative_le; have := le_trans (Summation.gatherLoss_nonneg ..) W.sum_loss_le
  have := W.least_weight_nonneg; have := W.least_value_nonneg
  have : 0 ≤ driftRelative R.drift := driftRelative_nonneg drift0 (lt_of_le_of_lt W.small.drift_small (by grind only))
  simp -zeta only [BackwardKernel.outputDot, outputDotError]
  extract_lets gain rounded rounded_loss entered entered_loss last off per_magnitude per_value per_column
  have : 0 ≤ gain := by simp only [gain, attentionGain]; nonneg
  have : 0 ≤ rounded := by simp only [rounded]; nonneg
  have : 0 ≤ rounded_loss := by simp only [rounded_loss, carriedLoss]; nonneg
  have : 0 ≤ entered := compound_nonneg ‹_› ‹_›
  have : 0 ≤ entered_loss := by simp only [entered_loss, carriedLoss]; nonneg
  have : 0 ≤ last := by simp only [last]; nonneg
  have : 0 ≤ off := by simp only [off, denominatorError, totalDrift, totalRounding, gatherError, carriedLoss, attentionGain]; nonneg
  have apart : off < 1 := W.small.denominator_small
  have : 0 ≤ 1 / (1 - off) := div_nonneg Nonneg.one ((by intros; grind only : ∀ x : Real, x < 1 → 0 ≤ 1 - x) _ apart)
  have a0 : 0 ≤ per_magnitude := by simp only [per_magnitude]; nonneg
  have b0 : 0 ≤ per_value := by simp only [per_value]; nonneg
  have c0 : 0 ≤ per_column := by simp only [per_column, gatherError]; nonneg
  refine ⟨fun net size magnitude one => ((magnitude.mul a0).add (one.mul (by nonneg))).add (((net.mul ‹_›).add (size.mul ‹_›)).mul ‹_›),
    fun {t score out g net size reach} row up scores attends same hnet hsize => ?_⟩
  refine le_trans (attention_correction (grad := g) (magnitude := H.rowMagnitude t) (value_sum := value_sum) (grad_sum := grad_sum)
    (value_error := 0) (score := H.score t) attends row.keys_le (fun k hk => row.near k hk (scores k hk)) row.gaps
    W.drift_le W.loss_le W.sum_relative_le W.sum_loss_le W.probability_u_le W.probability_eta_le rfl rfl (le_refl _) hearly (le_refl _)
    (le_refl _) hu heta hnet (by simp only [same]; exact le_refl _) (by simp only [same]; exact up.value_sum_le)
    (by simp only [same]; exact up.grad_sum_le) hsize (by rw [AddCommGroup.sub_self, abs_zero]; exact le_refl _)
    W.small.score_error_nonneg W.small.score_slope_nonneg W.cutoff_nonneg W.least_weight_nonneg W.least_value_nonneg W.small.drift_small
    apart a0 b0 c0) (le_of_eq ?_)
  exact (by intro a b c r l f m v s n z; simp only [Field.div_eq_mul_inv]; generalize (1 - f)⁻¹ = i; grobner :
    ∀ a b c r l f m v s n z : Real, a * m + b * v + c * s + (r * n + l * v + 0 + z * f) / (1 - f) =
      a * m + (b * v + c * s + 1 / (1 - f) * (l * v)) * 1 + 1 / (1 - f) * (r * n + f * z))
    per_magnitude per_value per_column rounded rounded_loss off ..

/-- A mean of values `x'` that are in error, with weights `p'` that are too. -/
private theorem mean_error {ks : List ι} {p p' x x' : ι → Real} {keys : Nat} {c shift kept loss step e net plain size : Real}
    (hp : ∀ k, 0 ≤ p k) (total : sumOver ks p = 1) (hkeys : ks.length ≤ keys) (common : |c - 1| ≤ shift)
    (near : ∀ k ∈ ks, Approximates kept loss (c * p k) (p' k)) (errors : ∀ k ∈ ks, |x' k - x k| ≤ step * |x k| + e * 1)
    (hnet : (sumOver ks fun k => p k * |x k|) ≤ net) (hplain : (sumOver ks fun k => |x k|) ≤ plain)
    (hsize : |sumOver ks fun k => p k * x k| ≤ size) (hstep : 0 ≤ step) (he : 0 ≤ e) (hkept : 0 ≤ kept) (hloss : 0 ≤ loss) :
    let lost := kept * (1 + shift) * ((1 + step) * net + e) + loss * ((1 + step) * plain + keys * e)
    (sumOver ks fun k => |p' k| * |x' k|) ≤ (1 + shift) * ((1 + step) * net + e) + lost ∧
      |(sumOver ks fun k => p' k * x' k) - sumOver ks fun k => p k * x k| ≤ lost + (1 + shift) * (step * net + e) + shift * size := by
  have hc : |c| ≤ 1 + shift := by have := abs_le.1 common; rw [abs_le]; grind only
  have shift1 := le_trans (abs_nonneg _) hc
  have both {w : ι → Real} {X W : Real} (hw : ∀ k, 0 ≤ w k) (sizes : Weighted ks w (fun k => |x k|) X) (one : Weighted ks w (fun _ => 1) W) :=
    have moved := ((sizes.mul hstep).add (one.mul he)).mono hw errors
    And.intro moved.le ((sizes.add moved).mono hw fun k _ => abs_le_add (x' k) (x k)).le
  have ⟨moved, weighted⟩ := both hp ⟨hnet⟩ (W := 1) ⟨by rw [sumOver_mul_right, Semiring.mul_one]; exact le_of_eq total⟩
  have unweighted := (both (fun _ => Nonneg.one) (.of_sum hplain) (.count hkeys)).2
  have size_le (k) : |c * p k| ≤ (1 + shift) * p k := abs_mul_le hc (le_of_eq (abs_of_nonneg (hp k)))
  have lost := sumOver_le_sumOver (ks := ks) (g := fun k => kept * (1 + shift) * (p k * |x' k|) + loss * (1 * |x' k|)) fun k hk =>
    le_trans (mul_le_mul_right ((near k hk).error_le (size_le k)) (abs_nonneg (x' k))) (le_of_eq (by grobner))
  rw [sumOver_add, sumOver_mul_left, sumOver_mul_left] at lost
  have lost := le_trans lost (OrderedAdd.add_le_add (mul_le_mul_left weighted (mul_nonneg hkept shift1)) (mul_le_mul_left unweighted hloss))
  have sizes := sumOver_le_sumOver (ks := ks) (g := fun k => (1 + shift) * (p k * |x' k|) + |p' k - c * p k| * |x' k|) fun k _ =>
    le_trans (mul_le_mul_right (le_trans (abs_le_add (p' k) _) (OrderedAdd.add_le_add (size_le k) (le_refl _))) (abs_nonneg (x' k)))
      (le_of_eq (by grobner))
  have errs := abs_sumOver_le (ks := ks) (f := fun k => p' k * x' k - c * (p k * x k))
    (g := fun k => |p' k - c * p k| * |x' k| + (1 + shift) * (p k * |x' k - x k|)) fun k _ => by
      rw [show p' k * x' k - c * (p k * x k) = (p' k - c * p k) * x' k + c * p k * (x' k - x k) by grobner, ← Semiring.mul_assoc]
      exact le_trans (abs_add ..) (OrderedAdd.add_le_add (le_of_eq (abs_mul ..)) (abs_mul_le (size_le k) (le_refl _)))
  rw [sumOver_add, sumOver_mul_left] at sizes errs; rw [sumOver_sub, sumOver_mul_left] at errs
  have shared := abs_mul_le common hsize
  rw [show ∀ s : Real, (c - 1) * s = c * s - s by intro; grobner] at shared
  exact ⟨le_trans sizes (le_trans (OrderedAdd.add_le_add (mul_le_mul_left weighted shift1) lost) (le_of_eq (by grobner))),
    le_trans (abs_sub_chain (le_trans errs (OrderedAdd.add_le_add lost (mul_le_mul_left moved shift1))) shared) (le_of_eq (by grobner))⟩

variable {ts : List (GradientTerm ι δ κ)} {w reach : GradientTerm ι δ κ → Real} {net size out_size magnitude reach_sum one : Real}
  (sums : RowSums H ts w reach net size out_size magnitude reach_sum one)
  (ups : ∀ t ∈ ts, UpstreamRow H t B.leastGrad B.forward.leastValue (reach t) greatest_reach greatest_spread value_sum grad_sum)
  (rates : SumRates B.forward.sum.scalar n row_relative row_absolute) (hstep : 0 ≤ scaling B.scores.u B.scores.innerU)
  (hstep_eta : 0 ≤ B.stepEta)
include sums ups rates hstep hstep_eta

theorem corrections_from_output (W : KernelWithin B.forward R) (hu : B.forward.sum.acc.u ≤ B.scores.u) (heta : B.forward.sum.acc.η ≤ eta)
    (hearly : B.forward.earlyAbsolute ≤ R.loss)
    (signs : CorrectionSigns B.savedU B.savedEta R.drift R.loss B.forward.earlyRelative B.forward.divideRelative
      B.forward.divideAbsolute value_sum grad_sum)
    (rows : ∀ t ∈ ts, RowWithin B.scores B.forward.lag H.scale H.cap t.keys H.dims t.exact.scoring t.held.scoring R)
    (hn : H.columns.length ≤ n) :
    ∃ error, Weighted ts w error (fromOutputError (scaling B.scores.u B.scores.innerU) B.stepEta B.savedU B.savedEta row_relative
        row_absolute grad_sum (B.outputDot R eta value_sum grad_sum net size magnitude one)
        (B.outputDot R eta value_sum grad_sum magnitude out_size magnitude one) out_size one n) ∧
      ∀ t ∈ ts, ∀ y, B.CorrectsFromOutput H t y → |y - H.correction t| ≤ error t := by
  have ⟨linear, each⟩ := output_dot (ι := ι) (H := H) (greatest_reach := greatest_reach) (greatest_spread := greatest_spread) W hu heta
    hearly signs
  have held := sums.of_out_size.add (linear sums.of_magnitude sums.of_out_size sums.of_magnitude sums.of_one)
  have stored := (held.mul signs.saved_u_nonneg).add (sums.of_one.mul (mul_nonneg signs.saved_eta_nonneg signs.grad_sum_nonneg))
  refine ⟨_, ((linear sums.of_net sums.of_size sums.of_magnitude sums.of_one).add stored).add
    ((held.add stored).products sums.of_one hstep hstep_eta rates.nonneg), fun t ht y ⟨score, out, saved, scores, attends, stores, adds⟩ => ?_⟩
  clear held stored linear
  have carried := each (rows t ht) (ups t ht) scores attends (g := t.held.grad) (fun _ => rfl) (le_refl (H.net t)) (le_refl |H.correction t|)
  obtain ⟨g, same, aligned⟩ : ∃ g : κ → Real, (∀ d, |g d| = |t.held.grad d|) ∧ ∀ d, g d * out d = |t.held.grad d| * |out d| :=
    ⟨fun d => if 0 ≤ out d then |t.held.grad d| else -|t.held.grad d|, fun d => by
      dsimp only; split <;> simp only [abs_neg, abs_of_nonneg (abs_nonneg _)],
      fun d => by dsimp only; rw [abs.eq_def (out d)]; split <;> simp only [Ring.neg_mul, Ring.mul_neg]⟩
  have unsigned := le_trans (abs_le_add ..) (OrderedAdd.add_le_add (signed_le same).1
    (each (rows t ht) (ups t ht) scores attends same (signed_le same).2 (signed_le same).1))
  simp only [aligned] at unsigned
  have held : Weighted H.columns (fun d => |t.held.grad d|) (fun d => |out d|) _ := ⟨(abs_le.1 unsigned).2⟩
  have total : Weighted H.columns (fun d => |t.held.grad d|) (fun _ => 1) grad_sum :=
    ⟨by simpa only [Semiring.mul_one] using (ups t ht).grad_sum_le⟩
  have stored := ((held.mul signs.saved_u_nonneg).add (total.mul signs.saved_eta_nonneg)).mono (f := fun d => |saved d - out d|)
    (fun _ => abs_nonneg _) fun d hd => by rw [Semiring.mul_one]; exact (stores d hd).error
  have added := products_error adds hn rates ((held.add stored).mono (fun _ => abs_nonneg _) fun d _ => abs_le_add (saved d) (out d)).le
  have moved := le_trans (abs_sumOver_le (f := fun d => t.held.grad d * saved d - t.held.grad d * out d) fun d _ => by
    rw [← abs_mul]; exact le_of_eq (congrArg abs (by grobner))) stored.le
  rw [sumOver_sub] at moved
  rw [Semiring.mul_one (B.savedEta * grad_sum)]
  exact abs_sub_chain added (abs_sub_chain moved carried)

theorem corrections_from_probabilities {keys columns : Nat} {shift kept kept_loss : Real}
    (narrowed : ∀ t ∈ ts, ∀ saved, B.Saves H t saved → ∃ c, |c - 1| ≤ shift ∧
      ∀ k ∈ t.keys, ∀ y, B.Narrowed H t saved k y → Approximates kept kept_loss (c * softmax t.keys (H.score t) k) y)
    (some : ∀ t ∈ ts, t.key ∈ t.keys) (hkeys : ∀ t ∈ ts, t.keys.length ≤ keys) (hn : keys ≤ n) (hcolumns : H.columns.length ≤ columns)
    (column_rates : SumRates B.forward.sum columns column_relative column_absolute) (hshift : 0 ≤ shift) (hkept : 0 ≤ kept)
    (hloss : 0 ≤ kept_loss) (_ : 0 ≤ value_sum) :
    ∃ error, Weighted ts w error (fromProbabilitiesError (scaling B.scores.u B.scores.innerU) B.stepEta shift kept kept_loss row_relative
        row_absolute column_relative column_absolute value_sum net size reach_sum one keys n) ∧
      ∀ t ∈ ts, ∀ y, B.CorrectsFromProbabilities H t y → |y - H.correction t| ≤ error t := by
  have ⟨relative0, absolute0⟩ := column_rates.nonneg
  have step1 := Nonneg.add Nonneg.one hstep; have shift1 := Nonneg.add Nonneg.one hshift
  have each := (((sums.of_reach.mul relative0).add (sums.of_one.mul absolute0)).mul step1).add (sums.of_one.mul hstep_eta)
  have weighted := (sums.of_net.mul step1).add each
  have lost := (weighted.mul (mul_nonneg hkept shift1)).add
    (((sums.of_one.mul (mul_nonneg step1 ‹0 ≤ value_sum›)).add (each.mul (natCast_nonneg keys))).mul hloss)
  refine ⟨_, ((lost.add (((sums.of_net.mul hstep).add each).mul shift1)).add (sums.of_size.mul hshift)).add
    (((weighted.mul shift1).add lost).products sums.of_one hstep hstep_eta rates.nonneg), fun t ht y ⟨saved, p', dP, saves, steps, adds⟩ => ?_⟩
  clear each weighted lost sums
  obtain ⟨c, common, near⟩ := narrowed t ht saved saves
  have up := ups t ht; have ordered := up.ordered (some t ht)
  have errors (k) (hk : k ∈ t.keys) : |dP k - H.probabilityGradient t.held k| ≤ scaling B.scores.u B.scores.innerU * |H.probabilityGradient t.held k| +
      ((1 + scaling B.scores.u B.scores.innerU) * (column_relative * reach t + column_absolute * 1) + B.stepEta * 1) * 1 :=
    have ⟨_, step, error⟩ := (steps k hk).2.dot_error hk up hcolumns column_rates
    le_trans (Approximates.carry step error (le_refl _)) (le_of_eq (by unfold afterApproximation; grobner))
  have : 0 ≤ reach t := le_trans (Nonneg.add (le_trans (abs_nonneg _) (le_trans ordered.1 ordered.2.1)) (abs_nonneg _)) ordered.2.2.2
  have e0 : 0 ≤ (1 + scaling B.scores.u B.scores.innerU) * (column_relative * reach t + column_absolute * 1) + B.stepEta * 1 := by nonneg
  generalize (1 + scaling B.scores.u B.scores.innerU) * (column_relative * reach t + column_absolute * 1) + B.stepEta * 1 = e at errors e0 ⊢
  have plain : (sumOver t.keys fun k => |H.probabilityGradient t.held k|) ≤ value_sum := by
    refine le_trans (sumOver_le_sumOver fun k _ => abs_sumOver_le fun d _ => le_of_eq (abs_mul ..)) ?_
    rw [← sumOver_swap]; simpa only [sumOver_mul_left] using up.value_sum_le
  have ⟨sizes, moved⟩ := mean_error (softmax_nonneg t.keys (H.score t)) (sum_probabilities (some t ht)) (hkeys t ht) common
    (fun k hk => near k hk _ (steps k hk).1) errors (le_refl (H.net t)) plain (le_refl |H.correction t|) hstep e0 hkept hloss
  rw [Semiring.mul_one (_ * value_sum)]
  exact abs_sub_chain (products_error adds (Nat.le_trans (hkeys t ht) hn) rates sizes) moved

end PyBounds
