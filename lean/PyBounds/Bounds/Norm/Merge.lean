import PyBounds.Bounds.Norm.Deviations
/-! One step of `Welford`, in scalars. A part of the row has `a` elements whose magnitudes, each with
`floor` added, total `S`. Its computed mean stays within `g * S` of its exact mean. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {u division floor share left right mean : K}

/-- The relative error of one blend of two means. -/
@[formula] def blendCost (u division : K) : K := compound (shareCost u division) u

theorem Blends.error (h : Blends u division floor share left right mean) (hfloor : 0 ≤ floor)
    (low : 0 ≤ share) (high : share ≤ 1) :
    |mean - (left * (1 - share) + right * share)| ≤ blendCost u division * ((|left| + floor) + (|right| + floor)) := by
  have part (x : K) {c : K} (h0 : 0 ≤ c) (h1 : c ≤ 1) : |x * c| ≤ |x| := by
    have := abs_mul_le (le_refl |x|) (y := c) (b := 1) (by grind [abs]); grind
  have hl := part left (c := 1 - share) (by grind) (by grind); have hr := part right low high
  have hd := part (right - left) low high
  have finish {t : K} (near : |t - (left * (1 - share) + right * share)| ≤
      shareCost u division * ((|left| + floor) + (|right| + floor))) (last : Perturbs u floor t mean) :
      |mean - (left * (1 - share) + right * share)| ≤ blendCost u division * ((|left| + floor) + (|right| + floor)) := by
    have := abs_add (left * (1 - share)) (right * share)
    generalize left * (1 - share) + right * share = exact at *
    have := mul_le_mul_left (a := |t| + floor) (b := (1 + shareCost u division) * ((|left| + floor) + (|right| + floor)))
      (by have := abs_le_add t exact; clear part hd; grind) last.relative_nonneg
    have := last.error; have := abs_sub_le mean t exact
    clear part hd hl hr; unfold blendCost compound; grind
  clear part
  cases h with
  | @shift step first last =>
    refine finish ?_ last
    rw [show left + step - (left * (1 - share) + right * share) = step - (right - left) * share by clear finish; grind]
    have : |right - left| ≤ |left| + |right| := by clear finish hl hr hd; grind [abs]
    exact le_trans first.error (mul_le_mul_left (by clear finish; grind) first.relative_nonneg)
  | @weigh p q hp hq last =>
    refine finish ?_ last
    clear finish
    rw [show p + q - (left * (1 - share) + right * share) = (p - left * (1 - share)) + (q - right * share) by grind]
    have := abs_add (p - left * (1 - share)) (q - right * share); have := hp.error; have := hq.error
    have := mul_le_mul_left hl hp.relative_nonneg; have := mul_le_mul_left hr hp.relative_nonneg
    grind

namespace Welford
variable {ρ g a b S T e f A B : K}

/-- What a blend may cost, `ρ * A`, against the slack in a part's bound. `e` is the error of its mean. -/
def Slack (ρ g a S e A : K) : Prop :=
  0 ≤ ρ * A ∧ |e| ≤ g * S ∧ ((a = 1 ∧ e = 0 ∧ 3 * (ρ * A) ≤ 2 * (g * S)) ∨ (2 ≤ a ∧ (a + 1) * (ρ * A) ≤ g * S))

theorem slack {N μ m : K} (hρ : 0 ≤ ρ) (hg : 0 ≤ g) (hfloor : 0 ≤ floor) (small : ρ * (3 + 2 * N * g) ≤ 2 * g)
    (fits : a + 1 ≤ N) (size : a * (|μ| + floor) ≤ S) (error : |m - μ| ≤ g * S) (one : (a = 1 ∧ m = μ) ∨ 2 ≤ a) :
    Slack ρ g a S (m - μ) (|m| + floor) := by
  have μ0 : 0 ≤ |μ| + floor := by have := abs_nonneg μ; grind
  have S0 : 0 ≤ S := le_trans (mul_nonneg (by grind) μ0) size
  have := mul_le_mul_right small S0
  have := mul_le_mul_left fits (mul_nonneg hρ (mul_nonneg hg S0))
  refine ⟨mul_nonneg hρ (by have := abs_nonneg m; grind), error, ?_⟩
  rcases one with ⟨rfl, rfl⟩ | two
  · have := mul_le_mul_left size hρ; have := mul_nonneg hρ (mul_nonneg hg S0)
    exact .inl ⟨rfl, by grind, by clear error small; grind⟩
  · have := mul_le_mul_left (a := |m|) (b := |μ| + g * S) (by have := abs_le_add m μ; grind)
      (mul_nonneg (a := a + 1) (by grind) hρ)
    have := mul_le_mul_left size hρ; have := mul_le_mul_right two (mul_nonneg hρ μ0)
    exact .inr ⟨two, by clear error small; grind⟩

/-- A part's old error, scaled down, and its share of the blend's fit in its bound again. -/
theorem Slack.absorbs {other : K} (h : Slack ρ g a S e A) (hb : 1 ≤ b) (hother : other * (a + b) = b)
    (low : 0 ≤ other) (high : other ≤ 1) : |e * (1 - other)| + ρ * A ≤ g * S := by
  obtain ⟨cost, error, ⟨_, rfl, _⟩ | ⟨two, h⟩⟩ := h
  · rw [show (0 : K) * (1 - other) = 0 by grind, abs_zero]; clear hother; grind
  have := abs_mul_le error (y := 1 - other) (b := 1 - other) (by clear error hother; grind [abs])
  have least : 1 ≤ other * (a + 1) := by
    have := mul_nonneg (a := 1 - other) (b := b - 1) (by grind) (by grind); grind
  have := mul_le_mul_left h low; have := mul_le_mul_right least cost
  clear hother least; grind

/-- In an update, `x - mean` is off by the old error and the blend's. -/
theorem Slack.update {w : K} (h : Slack ρ g a S e A) (new : Slack ρ g 1 T f B) (hw : w * (a + 1) = a) (low : 0 ≤ w) :
    2 * (w * |e| + ρ * A + ρ * B) ≤ 3 * (w * (g * (S + T))) := by
  have one : 1 ≤ a := by unfold Slack at h; grind
  have half : 1 ≤ 2 * w := Classical.byContradiction fun _ => by
    have := mul_pos (a := 1 - 2 * w) (b := a + 1) (by clear hw; grind) (by clear hw; grind); grind
  obtain ⟨_, _, ⟨_, _, hB⟩ | ⟨_, _⟩⟩ := new
  case inr => grind
  have := mul_le_mul_right half (c := g * T) (by grind)
  obtain ⟨cost, error, ⟨_, rfl, _⟩ | ⟨two, h⟩⟩ := h
  · have := mul_le_mul_right half (c := g * S) (by grind)
    rw [abs_zero]; clear hw; grind
  have := mul_le_mul_left error low; have := mul_le_mul_left h low; have := mul_le_mul_right two cost
  have : w * ((a + 1) * (ρ * A)) = a * (ρ * A) := by rw [← Lean.Grind.Semiring.mul_assoc, hw]
  clear hw; grind

/-- An increment `p * q`, whose factors both stand for `δ`. It is not negative, so the square of the
errors can only raise it. -/
theorem increment {δ p q E : K} (hp : |p - δ| ≤ E) (hq : 2 * |q - δ| ≤ 3 * E) (sign : 0 ≤ p * q) :
    2 * (δ * δ) - 5 * (|δ| * E) ≤ 2 * (p * q) ∧ 2 * (p * q) ≤ 2 * (δ * δ) + 5 * (|δ| * E) + 3 * (E * E) := by
  have E0 := le_trans (abs_nonneg _) hp
  have carry := (abs_le.1 (product_carry hp (y_error := 3 * E / 2) (y' := q) (y := δ) (by grind) (le_refl _) (le_refl _))).2
  refine ⟨?_, by unfold productCarry at carry; grind⟩
  clear carry
  have square : δ * δ = |δ| * |δ| := by rw [← abs_mul, abs_of_nonneg (square_nonneg δ)]
  rw [square]; clear square
  by_cases far : 3 * E ≤ 2 * |δ|
  · have := mul_le_mul (a := |δ| - E) (b := |p|) (c := |δ| - 3 * E / 2) (d := |q|)
      (by have := abs_le_add δ p; rw [abs_sub_comm] at this; grind)
      (by have := abs_le_add δ q; rw [abs_sub_comm] at this; grind) (by grind) (by grind)
    rw [← abs_mul, abs_of_nonneg sign] at this
    have := square_nonneg E; grind
  · have := mul_le_mul_left (a := 2 * |δ|) (b := 5 * E) (by grind) (abs_nonneg δ); grind

/-- The weight `a * share` of a merge, applied to the square of a sum. -/
theorem weight_square (ha : 0 ≤ a) (hb : 1 ≤ b) (hshare : share * (a + b) = b) (S T : K) :
    a * share * ((S + T) * (S + T)) ≤ b * (S * S) + a * (T * T) := Classical.byContradiction fun h => by
  have := mul_pos (a := a + b) (b := a * share * ((S + T) * (S + T)) - (b * (S * S) + a * (T * T)))
    (by clear hshare h; grind) (by clear hshare; grind)
  rw [show (a + b) * (a * share * ((S + T) * (S + T)) - (b * (S * S) + a * (T * T)))
    = -((b * S - a * T) * (b * S - a * T)) by clear this h; grind] at this
  have := square_nonneg (b * S - a * T); clear hshare h; grind

end Welford
end PyBounds
