import PyBounds.Bounds.Attention.Quotient
import PyBounds.Bounds.Attention.Score
/-! Rules that give `attention_online` the rest of its variables, and that rule out overflow. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type}

/-- The last steps of a log-sum-exp: the logarithm of the total, and the addition of the shift. -/
@[rule "EM-ATT"] theorem attention_logarithm
    {u inner_u absolute log_relative log_absolute shift total computed exact size log_size carried : Real}
    (kernel : AddsLog u inner_u absolute log_relative log_absolute shift total computed)
    (hcarried : |shift + log total - exact| ≤ carried) (hsize : |exact| ≤ size) (hlog : |log total| ≤ log_size) :
    |computed - exact| ≤ afterApproximation (growth u 3) absolute size
      (carried + (growth u 2 * (size + carried + log_size) + absolute) +
        afterApproximation (compound (growth u 2) inner_u) absolute log_size (log_relative * log_size + log_absolute)) := by
  obtain ⟨base, call, l, converted, logged, natural, added⟩ := kernel
  have one := abs_le.1 <| converted.error_le (m := size + carried + log_size) (by rw [abs_le] at *; grind only)
  have two := abs_le.1 (natural.carry (logged.error_le hlog) hlog)
  exact added.carry (by have := abs_le.1 hcarried; rw [abs_le]; grind only) hsize

/-- A kernel with a correctly rounded logarithm meets the model. -/
@[witness AddsLog] theorem addsLog_rounded (r : Rounder) (shift total : Real) :
    AddsLog r.u 0 r.η r.u r.η shift total (r.fl (shift + r.fl (log total))) :=
  have within {x y : Real} (h : r.Rounds x y) (n) :=
    (Approximates.of_rounds h).mono (le_growth (le_of_lt r.u_pos) n) (le_refl _)
  ⟨_, _, _, within (.refl r _) 1, .of_rounds (r.rounds_fl _), (compound_zero (growth (r.u : Real) 2)).symm ▸ within (.refl r _) 1,
    within (r.rounds_fl _) 2⟩

/-- `y` may stand for the share `exp (part - whole)` of a split that was divided by its own total, and is
weighted by the difference of two log-sum-exps. -/
@[model] def Reweighs (E : Exponential) (divide_relative part whole y : Real) : Prop :=
  ∃ factor, E.Gives (part - whole) factor ∧ Approximates divide_relative 0 factor y

/-- A correctly rounded exponential meets the model. -/
@[witness Reweighs] theorem reweighs_rounded (r : Rounder) (part whole : Real) :
    Reweighs ⟨r, r.u, 0, r.η⟩ 0 part whole (r.fl (exp (r.fl (part - whole)))) :=
  ⟨_, Exponential.gives_of_exp (E := ⟨r, r.u, 0, r.η⟩) (r.rounds_fl _) (.of_rounds r.rounds_fl ..),
    .refl (le_refl _) (le_refl _) _⟩

/-- The relative error of that share, apart from underflow. It bounds `earlyRelative`. -/
@[rule "EM-ATT"] theorem attention_early {E : Exponential}
    {divide_relative part whole part' whole' computed u eta relative slope absolute gap part_error whole_error : Real}
    (kernel : Reweighs E divide_relative part' whole' computed) (hu : E.acc.u ≤ u) (heta : E.acc.η ≤ eta)
    (hrelative : relative = E.relative) (hslope : slope = E.slope) (habsolute : absolute = E.absolute)
    (hpart : |part' - part| ≤ part_error) (hwhole : |whole' - whole| ≤ whole_error) (hgap : |part - whole| ≤ gap)
    (gentle : expSlope u slope ≤ 1)
    (small : afterApproximation (expSlope u slope) (expConstant u eta relative slope absolute) gap (part_error + whole_error) +
      divide_relative < 1) :
    (|computed - exp (part - whole)| - exp divide_relative * absolute) / exp (part - whole) ≤ driftRelative
      (afterApproximation (expSlope u slope) (expConstant u eta relative slope absolute) gap (part_error + whole_error) +
        divide_relative) := by
  subst hrelative hslope habsolute
  obtain ⟨factor, gives, divided⟩ := kernel
  have ⟨_, _, _, _, _, _, call⟩ := gives
  have within := E.within hu heta call.1 call.2 call.3 gentle
  have near : |part' - whole' - (part - whole)| ≤ part_error + whole_error := by rw [abs_le] at *; grind only
  have := mul_le_mul_left (le_trans (abs_le_add ..) (OrderedAdd.add_le_add hgap near)) within.slope_nonneg
  have error := ((((within.drifts gives).perturb near).round divided).mono (φ := afterApproximation (expSlope u E.slope)
    (expConstant u eta E.relative E.slope E.absolute) gap (part_error + whole_error) + divide_relative)
    (by have := call.3; clear small; grind only [afterApproximation]) (le_refl _)).error_le (le_refl _) small
  rw [div_le_iff (exp_pos _), driftRelative]; clear this small
  generalize _ / (1 - (_ + divide_relative)) = r at error ⊢; grind only

/-- How far the values lie from the result, on average. `lead` is what key `j` gives to `magnitude`, and `rest`
is the probability of all the others. -/
@[rule "EM-ATT"] theorem attention_spread (before after : List ι) (j : ι) {score value : ι → Real}
    {exact magnitude size value_error lead rest : Real} :
    let ks := before ++ j :: after
    (sumOver ks fun k => softmax ks score k * |value k|) ≤ magnitude → |exact| ≤ size →
    |attention ks score value - exact| ≤ value_error → lead ≤ softmax ks score j * |value j| →
    1 - softmax ks score j ≤ rest →
    (sumOver ks fun k => softmax ks score k * |value k - exact|) ≤
      lesser (magnitude + size) (2 * (magnitude - lead + rest * size) + value_error) := by
  intro ks hmagnitude hsize hinput hlead hrest
  have hj : j ∈ ks := by simp [ks]
  have nonneg (k) (hk : k ∈ ks) := probability_nonneg (score := score) hk
  have total := sum_probabilities (score := score) hj
  unfold attention at hinput; generalize softmax ks score = p at *
  have wide (ls : List ι) (part : ∀ k ∈ ls, k ∈ ks) :
      (sumOver ls fun k => p k * |value k - exact|) ≤ (sumOver ls fun k => p k * |value k|) + sumOver ls p * size := by
    rw [← sumOver_mul_right, ← sumOver_add]
    exact sumOver_le_sumOver fun k hk => Semiring.left_distrib (p k) .. ▸ mul_le_mul_left
      (by have := abs_add (value k) (-exact); rw [abs_neg, ← Ring.sub_eq_add_neg] at this; grind only) (nonneg k (part k hk))
  unfold lesser; split
  · have := wide ks fun _ h => h; rw [total] at this; clear wide nonneg; grind only
  subst ks
  have part : ∀ k ∈ before ++ after, k ∈ before ++ j :: after := by simp +contextual [or_imp]
  have others := wide _ part
  have balance := abs_le.1 <| abs_sumOver_le (ks := before ++ after) (f := fun k => p k * value k - p k * exact)
    (g := fun k => p k * |value k - exact|) fun k hk => by
      rw [show p k * value k - p k * exact = p k * (value k - exact) by grobner, abs_mul, abs_of_nonneg (nonneg k (part k hk))]
      exact le_refl _
  have := mul_le_mul_right hrest (le_trans (abs_nonneg _) hsize)
  rw [sumOver_sub, sumOver_mul_right] at balance
  simp only [sumOver_perm List.perm_middle, sumOver_cons] at total hinput hmagnitude ⊢
  rw [show sumOver (before ++ after) p = 1 - p j by grind only] at others balance
  have := abs_le.1 hinput
  clear wide nonneg part total hinput hsize
  rw [abs.eq_def (value j - exact)]; split <;> grind only

/-- No sum that the kernel holds exceeds this. A weight enters at about `boost` at most, and only shrinks. -/
@[rule "EM-ATT"] theorem attention_peak {s : Summation} {ks : List ι} {weight value : ι → Real} {keys : Nat}
    {least_weight least_value held boost value_sum sum_relative sum_loss : Real}
    (kernel : Gathers s least_weight least_value 2 weight value (gatherSteps keys) s.passes 1 ks held)
    (hkeys : ks.length ≤ keys) (hboost : ∀ k ∈ ks, |weight k| / 2 ≤ boost)
    (hvalues : (sumOver ks fun k => |value k|) ≤ value_sum)
    (hrelative : s.gatherRelative (gatherSteps keys) s.passes ≤ sum_relative)
    (hloss : s.gatherLoss (gatherSteps keys) s.passes ≤ sum_loss)
    (hW : 0 ≤ least_weight) (hX : 0 ≤ least_value) (nonneg : 0 ≤ boost) :
    |held| ≤ (1 + sum_relative) * (2 * (boost + least_weight) * (value_sum + keys * least_value) + keys * 2 * sum_loss) := by
  have mass : (sumOver ks fun k => gatherSize least_weight least_value 2 (weight k) (value k)) ≤
      2 * (boost + least_weight) * (value_sum + keys * least_value) := by
    refine le_trans (sumOver_le_sumOver (g := fun k => 2 * (boost + least_weight) * (|value k| + least_value)) fun k hk =>
      mul_le_mul_right (by have := hboost k hk; grind only) (by have := abs_nonneg (value k); grind only)) ?_
    rw [sumOver_mul_left, sumOver_add, sumOver_const]
    exact mul_le_mul_left (OrderedAdd.add_le_add hvalues (mul_le_mul_right (natCast_le hkeys) hX)) (by grind only)
  have error := kernel.error hW hX (by grind only) (by grind only) hkeys hrelative hloss mass
  have exact := le_trans (abs_sumOver_le (f := fun k => weight k * value k) fun k _ =>
    abs_mul_le (by grind only) (by grind only)) mass
  rw [Semiring.one_mul] at error
  exact le_trans (abs_le_add ..) (le_trans (OrderedAdd.add_le_add exact error) (le_of_eq (by grobner)))

end PyBounds
