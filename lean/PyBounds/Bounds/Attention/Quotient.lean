import PyBounds.Bounds.Attention.Weights
/-! The numerator and the denominator of attention, measured against the exact probabilities.

An error that a weight carries into both sums moves the quotient only as far as its value lies from the
result. That is why `centred_error` charges such errors to `spread`, which vanishes when one key has all
the weight, and only the others to `magnitude`. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] {ι : Type}

/-- The most that a partial sum is multiplied by on its way into the normalised result. -/
@[formula] def attentionGain (relative loss : K) (keys : Nat) : K := 2 * (1 + relative + keys * loss)

/-- The absolute error of a probability that had `loss`, after one more approximation. -/
@[formula] def carriedLoss (loss relative absolute gain : K) : K := loss + relative * loss + gain * absolute

/-- The error of a rescaled sum whose weights are within `relative` and `loss` of the probabilities. -/
@[formula] def gatherError (sum_relative sum_loss least_weight least_value gain relative loss magnitude value_sum : K)
    (keys : Nat) : K :=
  sum_relative * (1 + relative) * magnitude + sum_relative * (loss + gain * least_weight) * value_sum +
    (sum_relative * (1 + relative + keys * (loss + gain * least_weight)) * least_value +
      (1 + sum_relative) * (keys * gain * sum_loss))

variable {keys : List ι} {p d z w r e x : ι → K} {count : Nat} {ρ α M V : K}

/-- Errors of `ρ p + α` in the weights of a sum. -/
theorem weighted_error (h : ∀ k ∈ keys, |d k| ≤ ρ * p k + α) (hρ : 0 ≤ ρ) (hα : 0 ≤ α)
    (hM : (sumOver keys fun k => p k * |z k|) ≤ M) (hV : (sumOver keys fun k => |z k|) ≤ V) :
    |sumOver keys fun k => d k * z k| ≤ ρ * M + α * V := by
  refine le_trans (abs_sumOver_le (g := fun k => ρ * (p k * |z k|) + α * |z k|) fun k hk => ?_) ?_
  · exact le_trans (abs_mul_le (h k hk) (le_refl _)) (le_of_eq (by grind only))
  · rw [sumOver_add, sumOver_mul_left, sumOver_mul_left]
    exact OrderedAdd.add_le_add (mul_le_mul_left hM hρ) (mul_le_mul_left hV hα)

/-- `p` are probabilities of at most `count` keys. -/
structure Probabilities (keys : List ι) (count : Nat) (p : ι → K) : Prop where
  nonneg : ∀ k ∈ keys, 0 ≤ p k
  total : sumOver keys p = 1
  length_le : keys.length ≤ count

namespace Probabilities
variable (P : Probabilities keys count p)
include P

theorem some : ∃ k, k ∈ keys := by
  cases keys with
  | nil => have := P.total; simp only [sumOver_nil] at this; grind only
  | cons k _ => exact ⟨k, by simp⟩

theorem ones : (sumOver keys fun k => p k * |(1 : K)|) ≤ 1 ∧ (sumOver keys fun _ => |(1 : K)|) ≤ count := by
  rw [abs_of_nonneg (by grind only), sumOver_mul_right, sumOver_const, P.total]
  have := natCast_le (K := K) P.length_le; grind only

theorem near (h : ∀ k ∈ keys, Approximates ρ α (p k) (w k)) {k : ι} (hk : k ∈ keys) :
    |w k - p k| ≤ ρ * p k + α ∧ |w k| ≤ (1 + ρ) * p k + α := by
  have error := (h k hk).error; have := abs_le_add (w k) (p k)
  rw [abs_of_nonneg (P.nonneg k hk)] at error this; grind only

theorem total_error (h : ∀ k ∈ keys, Approximates ρ α (p k) (w k)) : |sumOver keys w - 1| ≤ ρ + count * α := by
  obtain ⟨k, hk⟩ := P.some
  have := weighted_error (fun k hk => (P.near h hk).1) (h k hk).relative_nonneg (h k hk).absolute_nonneg P.ones.1 P.ones.2
  rw [sumOver_mul_right, sumOver_sub, P.total] at this
  simp only [Semiring.mul_one] at this; grind only

/-- The error of a rescaled sum, in terms of the probabilities. -/
theorem gather_error {s : Summation} {order : List ι} {least_weight least_value gain carry y relative loss : K}
    {steps passes : Nat} (gathers : Gathers s least_weight least_value gain w x steps passes carry order y)
    (perm : order.Perm keys) (h : ∀ k ∈ keys, Approximates ρ α (p k) (w k)) (hW : 0 ≤ least_weight)
    (hX : 0 ≤ least_value) (hc : 0 ≤ carry) (hgain : carry ≤ gain) (hrelative : s.gatherRelative steps passes ≤ relative)
    (hloss : s.gatherLoss steps passes ≤ loss) (hM : (sumOver keys fun k => p k * |x k|) ≤ M)
    (hV : (sumOver keys fun k => |x k|) ≤ V) :
    |carry * y - sumOver keys fun k => w k * x k| ≤
      gatherError relative loss least_weight least_value gain ρ α M V count := by
  obtain ⟨k, hk⟩ := P.some
  have pad := mul_nonneg (le_trans hc hgain) hW
  have padded (k) : |(|x k| + least_value)| = |x k| + least_value := abs_of_nonneg (by have := abs_nonneg (x k); grind only)
  have mass := weighted_error (keys := keys) (p := p) (d := fun k => |w k| + gain * least_weight)
    (z := fun k => |x k| + least_value) (ρ := 1 + ρ) (α := α + gain * least_weight) (M := M + least_value)
    (V := V + count * least_value)
    (fun k hk => by
      have := (P.near h hk).2; have := abs_nonneg (w k)
      rw [abs_of_nonneg (by grind only)]; grind only)
    (by have := (h k hk).relative_nonneg; grind only) (by have := (h k hk).absolute_nonneg; grind only)
    (by simp only [padded, Semiring.left_distrib, sumOver_add, sumOver_mul_right, P.total]; grind only)
    (by have := mul_le_mul_right (natCast_le (K := K) P.length_le) hX
        simp only [padded, sumOver_add, sumOver_const]; grind only)
  rw [← sumOver_perm perm] at mass ⊢
  exact le_trans (gathers.error hW hX hc hgain (perm.length_eq ▸ P.length_le) hrelative hloss (abs_le.1 mass).2)
    (le_of_eq (by grind only [gatherError]))

/-- The weights go from `p` to `w`, `r` and `e` in turn. The numerator has `e` and the denominator `w` or `r`. -/
theorem centred_error {σ β τ γ y spread size input : K} (hw : ∀ k ∈ keys, Approximates ρ α (p k) (w k))
    (hr : ∀ k ∈ keys, Approximates σ β (w k) (r k)) (he : ∀ k ∈ keys, Approximates τ γ (r k) (e k)) (hd : d = w ∨ d = r)
    (hM : (sumOver keys fun k => p k * |x k|) ≤ M) (hV : (sumOver keys fun k => |x k|) ≤ V)
    (hspread : (sumOver keys fun k => p k * |x k - y|) ≤ spread) (hsize : |y| ≤ size)
    (hinput : |(sumOver keys fun k => p k * x k) - y| ≤ input) :
    |(sumOver keys fun k => e k * x k) - y * sumOver keys d| ≤
      ρ * spread + σ * (1 + ρ) * greater M spread + τ * (1 + compound ρ σ) * M +
        (1 + τ) * (α + σ * α + β) * (V + count * size) + γ * V + input := by
  obtain ⟨j, hj⟩ := P.some
  obtain ⟨ρ0, α0, -⟩ := hw j hj; obtain ⟨σ0, β0, -⟩ := hr j hj; obtain ⟨τ0, γ0, -⟩ := he j hj
  have both (k hk) := (hw k hk).trans (hr k hk)
  have room := mul_nonneg (natCast_nonneg (K := K) count) (le_trans (abs_nonneg y) hsize)
  have centred : (sumOver keys fun k => |x k - y|) ≤ V + count * size := by
    refine le_trans (sumOver_le_sumOver (g := fun k => |x k| + |y|) fun k _ => by grind only [abs]) ?_
    rw [sumOver_add, sumOver_const]
    exact OrderedAdd.add_le_add hV (mul_le_mul (natCast_le P.length_le) hsize (natCast_nonneg _) (abs_nonneg _))
  have σρ := mul_nonneg σ0 (b := 1 + ρ) (by grind only)
  have σα : 0 ≤ σ * α + β := by have := mul_nonneg σ0 α0; grind only
  have rounding (k hk) : |r k - w k| ≤ σ * (1 + ρ) * p k + (σ * α + β) :=
    le_trans ((hr k hk).error_le (P.near hw hk).2) (le_of_eq (by grind only))
  have first := weighted_error (fun k hk => (P.near hw hk).1) ρ0 α0 hspread centred
  have τα := mul_nonneg τ0 (both j hj).absolute_nonneg
  have last := weighted_error (d := fun k => e k - r k) (ρ := τ * (1 + compound ρ σ)) (α := τ * (α + σ * α + β) + γ)
    (fun k hk => le_trans ((he k hk).error_le (P.near both hk).2) (le_of_eq (by grind only)))
    (mul_nonneg τ0 (by have := compound_nonneg ρ0 σ0; grind only)) (by grind only) hM hV
  obtain ⟨middle, error, split⟩ : ∃ middle, |middle| ≤ σ * (1 + ρ) * greater M spread + (σ * α + β) * (V + count * size) ∧
      (sumOver keys fun k => e k * x k) - y * sumOver keys d = (sumOver keys fun k => (w k - p k) * (x k - y)) + middle +
        (sumOver keys fun k => (e k - r k) * x k) + ((sumOver keys fun k => p k * x k) - y * sumOver keys p) := by
    clear first last
    rcases hd with rfl | rfl
    · refine ⟨_, weighted_error (z := x) rounding σρ σα (le_trans hM (by grind only [greater]))
        (le_trans hV (by grind only)), ?_⟩
      simp only [← sumOver_mul_left, ← sumOver_sub, ← sumOver_add]; exact sumOver_congr fun _ _ => by grind only
    · refine ⟨_, weighted_error rounding σρ σα (le_trans hspread (by grind only [greater])) centred, ?_⟩
      simp only [← sumOver_mul_left, ← sumOver_sub, ← sumOver_add]; exact sumOver_congr fun _ _ => by grind only
  have := mul_nonneg τα room
  rw [split, P.total, Semiring.mul_one]
  refine le_trans (abs_add ..) (OrderedAdd.add_le_add (le_trans (abs_add ..) (le_trans (OrderedAdd.add_le_add
    (le_trans (abs_add ..) (OrderedAdd.add_le_add first error)) last) ?_)) hinput)
  clear split first last error rounding both hw hr he centred hM hV hspread hinput; grind only

end Probabilities

/-- A quotient whose numerator is within `error` of `y` times its denominator. -/
theorem centred_quotient {top bottom y error floor : K} (h : |top - y * bottom| ≤ error) (hfloor : floor ≤ bottom)
    (pos : 0 < floor) : |top / bottom - y| ≤ error / floor := by
  rw [show top / bottom - y = (top - y * bottom) / bottom by grind only, abs_div, abs_of_nonneg (x := bottom) (by grind only)]
  exact div_le_div h (le_trans (abs_nonneg _) h) pos hfloor

end PyBounds
