import PyBounds.Bounds.Attention.Quotient
/-! A row of an attention kernel, brought to the scale of the exact probabilities: its weights, its sums and
its last division. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] {ι : Type}

/-- What adding up the denominator costs, relative to its exact value. -/
@[formula] def totalRounding (drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value : K)
    (keys : Nat) : K :=
  let gain := attentionGain (driftRelative drift) loss keys
  gatherError sum_relative sum_loss least_weight least_value gain (compound (driftRelative drift) probability_u)
    (carriedLoss loss probability_u probability_eta gain) 1 keys keys

/-- How far the rounded weights' exact sum lies from one. -/
@[formula] def totalDrift (drift loss probability_u probability_eta : K) (keys : Nat) : K :=
  compound (driftRelative drift) probability_u +
    keys * carriedLoss loss probability_u probability_eta (attentionGain (driftRelative drift) loss keys)

/-- The error after dividing and rounding a result of at most `size` that is off by `carried`. -/
@[formula] def afterQuotient (u eta relative absolute size carried : K) : K :=
  (1 + compound relative u) * carried + compound relative u * size + (absolute + u * absolute + eta)

namespace AttentionKernel
variable {A : AttentionKernel} {ks : List ι} {p weight rounded entry x : ι → Real} {keys : Nat}
  {factor drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value : Real}

/-- The weights of a row, once `factor` has brought them to the scale of the probabilities `p`. -/
structure Scaled (ks : List ι) (keys : Nat) (p weight rounded : ι → Real)
    (factor drift loss probability_u probability_eta : Real) : Prop extends Probabilities ks keys p where
  pos : 0 < factor
  cap_le : factor * cap ks weight ≤ attentionGain (driftRelative drift) loss keys
  weights : ∀ k ∈ ks, Approximates (driftRelative drift) loss (p k) (factor * weight k)
  rounding : ∀ k ∈ ks, Approximates probability_u (attentionGain (driftRelative drift) loss keys * probability_eta)
    (factor * weight k) (factor * rounded k)

theorem two_le_cap (ks : List ι) (weight : ι → Real) : 2 ≤ cap ks weight := by grind only [cap, greater]

theorem rescaled {ρ α α' c gain a b : Real} (h : Approximates ρ (c * α) a b) (pos : 0 < factor) (hc : 2 ≤ c)
    (hgain : factor * c ≤ gain) (hα : α ≤ α') : Approximates ρ (gain * α') (factor * a) (factor * b) := by
  have α0 : 0 ≤ α := by
    have := div_nonneg h.absolute_nonneg (b := c) (by grind only)
    rwa [show c * α / c = α by grind only] at this
  have := mul_le_mul hgain hα (mul_nonneg (le_of_lt pos) (by grind only)) α0
  have scaled := mul_le_mul_left h.error (le_of_lt pos)
  refine ⟨h.relative_nonneg, by have := mul_nonneg (le_of_lt pos) h.absolute_nonneg; grind only, ?_⟩
  rw [show factor * b - factor * a = factor * (b - a) by grind only, abs_mul, abs_mul, abs_of_nonneg (le_of_lt pos)]
  grind only

theorem Weighs.scaled {score computed : ι → Real} {shift : Real} (h : A.Weighs ks computed shift weight rounded)
    (hkeys : ks.length ≤ keys) (hpu : A.probabilities.u ≤ probability_u) (hpeta : A.probabilities.η ≤ probability_eta)
    (near : ∀ k ∈ ks, exp (shift - logSumExp ks score) ≤ 1 + driftRelative drift ∧
      Approximates (driftRelative drift) loss (softmax ks score k) (exp (shift - logSumExp ks score) * weight k)) :
    Scaled ks keys (softmax ks score) weight rounded (exp (shift - logSumExp ks score)) drift loss probability_u
      probability_eta := by
  obtain ⟨j, hj, -⟩ := h.shift_le
  have P : Probabilities ks keys (softmax ks score) := ⟨fun _ => probability_nonneg, sum_probabilities hj, hkeys⟩
  have cap_le : exp (shift - logSumExp ks score) * cap ks weight ≤ attentionGain (driftRelative drift) loss keys := by
    have total := (abs_le.1 (P.total_error fun k hk => (near k hk).2)).2
    have := (near j hj).1; have := mul_nonneg (natCast_nonneg keys) (near j hj).2.absolute_nonneg
    rw [sumOver_mul_left] at total
    clear near; unfold cap greater attentionGain; split <;> grind only
  exact ⟨P, exp_pos _, cap_le, fun k hk => (near k hk).2, fun k hk =>
    (rescaled (h.rounding k hk) (exp_pos _) (two_le_cap ..) cap_le hpeta).mono hpu (le_refl _)⟩

variable (S : Scaled ks keys p weight rounded factor drift loss probability_u probability_eta)
  (hrelative : A.sum.gatherRelative (gatherSteps keys) A.sum.passes ≤ sum_relative)
  (hloss : A.sum.gatherLoss (gatherSteps keys) A.sum.passes ≤ sum_loss)
  (hW : 0 ≤ A.leastWeight) (hX : 0 ≤ A.leastValue)
include S hrelative hloss hW hX

theorem Scaled.sum_error {ρ α M V y : Real} (ends : A.Ends ks weight entry x y)
    (near : ∀ k ∈ ks, Approximates ρ α (p k) (factor * entry k)) (hM : (sumOver ks fun k => p k * |x k|) ≤ M)
    (hV : (sumOver ks fun k => |x k|) ≤ V) :
    |factor * y - sumOver ks fun k => factor * entry k * x k| ≤ gatherError sum_relative sum_loss A.leastWeight A.leastValue
      (attentionGain (driftRelative drift) loss keys) ρ α M V keys := by
  obtain ⟨order, perm, gathers⟩ := ends
  have pos := le_of_lt S.pos
  have scaled := (gathers.fewer (more := gatherSteps keys) (by have := S.length_le; unfold gatherSteps; omega)).scale pos S.cap_le
  rw [Semiring.mul_one] at scaled
  refine S.gather_error scaled perm near hW hX pos (le_trans ?_ S.cap_le) hrelative hloss hM hV
  have := mul_le_mul_left (two_le_cap ks weight) pos; clear scaled near; grind only

theorem Scaled.denominator {total : Real} (totals : A.Totals ks weight rounded total) :
    ∃ d : ι → Real, (d = (fun k => factor * weight k) ∨ d = fun k => factor * rounded k) ∧
      |sumOver ks d - 1| ≤ totalDrift drift loss probability_u probability_eta keys ∧
      |factor * total - sumOver ks d| ≤
        totalRounding drift loss probability_u probability_eta sum_relative sum_loss A.leastWeight A.leastValue keys := by
  have after (k hk) := (S.weights k hk).trans (S.rounding k hk)
  have before (k hk) := (S.weights k hk).trans
    (.refl (S.rounding k hk).relative_nonneg (S.rounding k hk).absolute_nonneg _)
  rcases totals with ends | ends
  · have := S.sum_error hrelative hloss hW hX ends before S.ones.1 S.ones.2
    simp only [Semiring.mul_one] at this; exact ⟨_, .inl rfl, S.total_error before, this⟩
  · have := S.sum_error hrelative hloss hW hX ends after S.ones.1 S.ones.2
    simp only [Semiring.mul_one] at this; exact ⟨_, .inr rfl, S.total_error after, this⟩

end AttentionKernel

theorem abs_sub_chain {a b c e f : K} (h : |a - b| ≤ e) (g : |b - c| ≤ f) : |a - c| ≤ f + e := by
  have := abs_sub_le a b c; grind only

theorem afterQuotient_le {factor weighted total exact error off size u eta relative absolute y : K}
    (top : |factor * weighted - exact * (factor * total)| ≤ error)
    (bottom : |factor * total - 1| ≤ off) (apart : off < 1) (hsize : |exact| ≤ size)
    (last : Approximates (compound relative u) (absolute + u * absolute + eta) (weighted / total) y) :
    |y - exact| ≤ afterQuotient u eta relative absolute size (error * (1 / (1 - off))) := by
  have low := (abs_le.1 bottom).1
  have near := centred_quotient top (floor := 1 - off) (by grind only) (by grind only)
  rw [show factor * weighted / (factor * total) = weighted / total by clear near top; grind only,
    show error / (1 - off) = error * (1 / (1 - off)) by clear near top; grind only] at near
  generalize error * (1 / (1 - off)) = c, weighted / total = q at near last ⊢
  have := last.error_le (le_trans (abs_le_add q exact) (OrderedAdd.add_le_add hsize near))
  have := abs_sub_le y q exact
  clear top bottom low; grind only [afterQuotient]

end PyBounds
