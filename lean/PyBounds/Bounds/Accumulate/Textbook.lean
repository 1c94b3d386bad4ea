import PyBounds.Bounds.Dot
import PyBounds.Bounds.Sum
/-! The classical bounds, as cases of the general one, and the limits that they set.

| Result | Bound |
|---|---|
| `sum_gamma` | `γ (n - 1) * Σ|x|` |
| `sum_depth` | `((1 + u) ^ h - 1) * Σ|x|`, at depth `h` |
| `dot_gamma` | `γ n * (Σ|a||b| + |bias|)`, plus underflow |
| `dot_depth` | `((1 + u) ^ (h + 1) - 1) * (Σ|a||b| + |bias|)`, plus underflow |

`γ n` exists only while `n * u < 1`. The checker refuses a narrower accumulator as vacuous. -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K] {ι : Type} {r : Rounder} {ks : List ι} {x a b : ι → K} {bias computed : K}

private theorem sumRelative_plain (u : K) (n m : Nat) : sumRelative u 0 0 0 n m 0 0 = growth u n := by
  have none (n : Nat) : growth (0 : K) n = 0 := by induction n <;> grind [growth_zero, growth_succ, compound]
  simp only [sumRelative, none, compound]; grind

private theorem sum_growth {depth : Option Nat} {h : Nat} (kernel : Sums { acc := r, depth } ks x computed)
    (gradual : r.flush = false) (values : ∀ k ∈ ks, r.format.Representable (x k)) (deep : capped depth (ks.length - 1) ≤ h) :
    |computed - sumOver ks x| ≤ growth r.u h * sumOver ks fun k => |x k| := by
  have le {x : K} : x ≤ x := Std.le_refl x
  have kept : r.conversions ks x = 0 := if_pos fun k hk => ⟨values k hk, by simp [gradual]⟩
  have count : sumCount ks x ≤ ks.length := length_sumTerms ks x ▸ length_nonzero_le _
  have := kernel.error_le (eta := 0) (partial_u := 0) (partial_eta := 0) (wide_u := 0) (wide_eta := 0) (roundings := h)
    (passes := 0) (promotions := 0) le (Std.le_of_eq (if_pos ⟨gradual, values⟩)) le le le le .refl .refl
    (by rw [Summation.roundings, kept, Nat.zero_add]
        exact Nat.le_trans (capped_mono _ (Nat.sub_le_sub_right count 1)) deep) .refl (Nat.min_le_left ..) le
  rw [sumRelative_plain, sumAbsolute] at this; grind

/-- **K1a.** A tree of depth `h` that sums values of the format errs by at most `((1 + u)ʰ − 1) Σ|x|`. -/
@[fact "EM-RED"] theorem sum_depth {h : Nat} (kernel : Sums { acc := r, depth := some h } ks x computed)
    (gradual : r.flush = false) (values : ∀ k ∈ ks, r.format.Representable (x k)) :
    |computed - sumOver ks x| ≤ ((1 + r.u) ^ h - 1) * sumOver ks fun k => |x k| :=
  sum_growth kernel gradual values (Nat.min_le_right ..)

/-- **K1a.** `n` values of the format, summed in any order and any bracketing, err by at most `γₙ₋₁ Σ|x|`. -/
@[fact "EM-RED"] theorem sum_gamma (kernel : Sums { acc := r } ks x computed) (gradual : r.flush = false)
    (values : ∀ k ∈ ks, r.format.Representable (x k)) (exists_gamma : (ks.length - 1 : Nat) * r.u < (1 : K)) :
    |computed - sumOver ks x| ≤ gamma r.u (ks.length - 1) * sumOver ks fun k => |x k| :=
  Std.le_trans (sum_growth kernel gradual values .refl) (mul_le_mul_right
    (growth_le_gamma (Std.le_of_lt r.u_pos) _ exists_gamma) (sumOver_nonneg fun _ _ => abs_nonneg _))

/-- The number of terms in a dot product: one more if it has a bias. -/
def dotLength (ks : List ι) (bias : K) : Nat := if |bias| ≤ 0 then ks.length else ks.length + 1

private theorem dot_growth {depth : Option Nat} {g : K} (kernel : Dot { acc := r, depth } 0 0 ks a b bias computed)
    (hg : growth r.u (min (dotLength ks bias) (1 + capped depth (dotLength ks bias - 1))) ≤ g) :
    |computed - (bias + sumOver ks fun k => a k * b k)| ≤
      g * (|bias| + sumOver ks fun k => |a k| * |b k|) + (1 + g) * ((2 * dotLength ks bias - 1 : Nat) * r.η) := by
  have le {x : K} : x ≤ x := Std.le_refl x
  have count : (nonzero (dotTerms 0 0 ks a b bias)).length ≤ dotLength ks bias := by
    unfold dotLength; split
    · obtain rfl : bias = 0 := by clear hg; grind [abs]
      exact length_nonzero_dotTerms ..
    · exact length_dotTerms 0 0 ks a b bias ▸ length_nonzero_le _
  have g0 := Std.le_trans (growth_nonneg (Std.le_of_lt r.u_pos) _) hg
  have S0 := sizes_nonneg (dotTerms 0 0 ks a b bias)
  have drift := mul_nonneg (natCast_nonneg (K := K) (2 * dotLength ks bias - 1)) (Std.le_of_lt r.η_pos)
  rw [show |bias| + (sumOver ks fun k => |a k| * |b k|) = sumOver (dotTerms 0 0 ks a b bias) Term.size by
    simp only [sizes_dotTerms, raised_zero], ← sum_dotTerms 0 0, ← sum_nonzero]
  obtain ⟨order, perm, reaches⟩ := kernel
  rw [← sumOver_perm perm]; rw [← perm.length_eq] at count
  rcases id reaches with ⟨rfl, rfl⟩ | ⟨_, _, tree⟩
  · have := mul_nonneg g0 S0; have := mul_nonneg g0 drift; rw [abs_le, sumOver_nil]; grind
  have := tree.length_pos; have := capped_le depth (dotLength ks bias - 1)
  have error := reaches.error_le (cut := 0) (partial_u := 0) (partial_eta := 0) (wide_u := 0) (wide_eta := 0)
    (roundings := min (dotLength ks bias) (1 + capped depth (dotLength ks bias - 1))) (passes := 0) (promotions := 0)
    (steps := 2 * dotLength ks bias - 1) (r.covers_η _) (Summation.counts_one _ _) count le le le le le le le le .refl
    (by unfold sumSteps; omega) (by show 1 + capped depth (dotLength ks bias - 1) ≤ _; omega) .refl .refl (Nat.min_le_left ..)
    (Std.le_trans (Std.le_of_eq (sumOver_perm perm Term.size)) (sizes_nonzero_le _))
  have := mul_le_mul_right hg S0; have := mul_le_mul_right hg drift
  rw [sumRelative_plain, sumAbsolute] at error; grind

/-- **K1a.** A dot product of `n` terms, the bias included, errs in any order, with or without FMA, by at
most `γₙ (Σ|a||b| + |bias|)`, plus the underflow of its `2n − 1` steps. -/
@[fact "EM-DOT"] theorem dot_gamma {n : Nat} (kernel : Dot { acc := r } 0 0 ks a b bias computed)
    (terms : n = dotLength ks bias) (exists_gamma : n * r.u < (1 : K)) :
    |computed - (bias + sumOver ks fun k => a k * b k)| ≤
      gamma r.u n * (|bias| + sumOver ks fun k => |a k| * |b k|) + (1 + gamma r.u n) * ((2 * n - 1 : Nat) * r.η) := by
  subst terms
  have u0 := Std.le_of_lt (r.u_pos (K := K))
  exact dot_growth kernel (Std.le_trans (growth_mono u0 (Std.le_refl _) (Nat.min_le_left ..))
    (growth_le_gamma u0 _ exists_gamma))

/-- **K1a.** At depth `h`, a product meets one rounding of its own and `h` more. -/
@[fact "EM-DOT"] theorem dot_depth {h : Nat} (kernel : Dot { acc := r, depth := some h } 0 0 ks a b bias computed) :
    |computed - (bias + sumOver ks fun k => a k * b k)| ≤
      growth r.u (h + 1) * (|bias| + sumOver ks fun k => |a k| * |b k|) +
        (1 + growth r.u (h + 1)) * ((2 * dotLength ks bias - 1 : Nat) * r.η) :=
  dot_growth kernel (growth_mono (Std.le_of_lt r.u_pos) (Std.le_refl _) (by simp only [capped, Option.elim]; omega))

/-- The policy K1b. A dot product of `n` nonzero terms meets so many roundings to `f` that `γ` does not exist. The bound
`(1 + u)ⁿ - 1` still holds there, but it exceeds the terms themselves, so the checker refuses to use it. -/
def Vacuous (f : Format) (n : Nat) : Prop :=
  (1 : Rat) ≤ (Summation.roundings { acc := { format := f } } 1 n : Nat) * Rounder.u { format := f }

instance (f : Format) (n : Nat) : Decidable (Vacuous f n) := by unfold Vacuous; infer_instance

/-- **K1b.** By policy, a float16 accumulator is refused at K = 4096. A bound exists there, but would admit almost anything. -/
@[fact "EM-DOT"] theorem f16_acc_k4096_vacuous : Vacuous .float16 4096 := by decide +kernel

/-- **K1b.** The policy admits a float16 accumulator at 2047 roundings, and refuses it at 2048. -/
@[fact "EM-DOT"] theorem f16_acc_limit : ¬ Vacuous .float16 2047 ∧ Vacuous .float16 2048 := by decide +kernel

/-- **K1b.** By policy, a bfloat16 accumulator is refused at K = 256. -/
@[fact "EM-DOT"] theorem bf16_acc_k256_vacuous : Vacuous .bfloat16 256 := by decide +kernel

/-- **K1b.** The policy admits a float32 accumulator at K = 2²⁰, where γ = 1/15. -/
@[fact "EM-DOT"] theorem f32_acc_k2p20_ok :
    ¬ Vacuous .float32 (2 ^ 20) ∧ gamma (Rounder.u { format := .float32 }) (2 ^ 20) = (1 / 15 : Rat) := by
  decide +kernel

/-- **K1b.** At K = 4096, the policy admits only float32 and float64 accumulators. -/
@[fact "EM-DOT"] theorem f32_needed_for_4096 :
    ∀ f ∈ Format.all, ¬ Vacuous f 4096 ↔ f.name = "float32" ∨ f.name = "float64" := by decide +kernel

/-- **K1b.** Flushing 4096 steps in float16 can lose a quarter. -/
@[fact "EM-DOT"] theorem f16_ftz_drift_quarter :
    4096 * Rounder.η { format := .float16, flush := true } = (1 / 4 : Rat) := by decide +kernel

end PyBounds
