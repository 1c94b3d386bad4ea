import PyBounds.Export.Attributes
import PyBounds.Foundation.Field
/-! How relative errors compound: `(1 + u)ⁿ − 1`, and its classical bound `γₙ`. -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K]

/-- The relative error after `n` steps that each err by `u`. It is a primitive of exported formulas,
so that an evaluator can compute it without forming `1 + u`. -/
def growth (u : K) (n : Nat) : K := (1 + u) ^ n - 1

/-- The relative error of a step that errs by `a`, followed by one that errs by `b`. -/
@[formula] def compound (a b : K) : K := a + b + a * b

/-- The classical `γₙ`. It means something only when `n * u < 1`. -/
@[formula] def gamma (u : K) (n : Nat) : K := n * u / (1 - n * u)

theorem growth_zero (u : K) : growth u 0 = 0 := by grind [growth]

theorem growth_succ (u : K) (n : Nat) : growth u (n + 1) = compound (growth u n) u := by
  simp only [growth, compound, Semiring.pow_succ]; generalize (1 + u) ^ n = p; grind

theorem growth_add (u : K) (m n : Nat) : growth u (m + n) = compound (growth u m) (growth u n) := by
  simp only [growth, compound, Semiring.pow_add]; generalize (1 + u) ^ n = p, (1 + u) ^ m = q; grind

theorem growth_nonneg {u : K} (hu : 0 ≤ u) (n : Nat) : 0 ≤ growth u n := by
  have := one_le_pow (a := 1 + u) (by grind) n
  unfold growth; generalize (1 + u) ^ n = p at *; grind

theorem compound_nonneg {a b : K} (ha : 0 ≤ a) (hb : 0 ≤ b) : 0 ≤ compound a b := by
  have := mul_nonneg ha hb; grind [compound]

theorem compound_mono {a b c d : K} (ha : 0 ≤ a) (hb : 0 ≤ b) (hac : a ≤ c) (hbd : b ≤ d) :
    compound a b ≤ compound c d := by
  have := mul_le_mul hac hbd ha hb; grind [compound]

theorem growth_mono {u v : K} {m n : Nat} (hu : 0 ≤ u) (huv : u ≤ v) (hmn : m ≤ n) :
    growth u m ≤ growth v n := by
  have base : growth u m ≤ growth v m := by
    clear hmn
    induction m with
    | zero => grind [growth_zero]
    | succ m ih => rw [growth_succ, growth_succ]; exact compound_mono (growth_nonneg hu m) hu ih huv
  have := pow_le_pow (a := 1 + v) (by grind) hmn
  unfold growth at *; generalize (1 + v) ^ m = p, (1 + v) ^ n = q, (1 + u) ^ m = r at *; grind

/-- Wherever `γₙ` exists, the `(1 + u)ⁿ − 1` form is the tighter of the two. -/
theorem growth_le_gamma {u : K} (hu : 0 ≤ u) (n : Nat) (h : n * u < 1) : growth u n ≤ gamma u n := by
  have key : (1 + u) ^ n * (1 - n * u) ≤ 1 := by
    clear h
    induction n with
    | zero => grind
    | succ n ih =>
      have hp : 0 ≤ (1 + u) ^ n := by have := one_le_pow (a := 1 + u) (by grind) n; grind
      have := mul_nonneg hp (mul_nonneg (a := (n : K) + 1) (by grind) (mul_nonneg hu hu))
      rw [Semiring.pow_succ]; generalize (1 + u) ^ n = p at *
      grind
  rw [growth, gamma, le_div_iff (by grind)]
  generalize (1 + u) ^ n = p at *
  grind

end PyBounds
