import PyBounds.Lemmas.Function
import PyBounds.Model.Accuracy
/-! From a vendor's ulps to the `relative`, `slope` and `absolute` errors that other rules take.

`Promise.Kept.rounded` is the conversion, and the three `promised_` rules evaluate it. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {p : Promise K} {f : Format} {r : Rounder} {x exact t y : K}

theorem Format.IsUlp.bounds {ulp : K} (h : f.IsUlp x ulp) :
    0 ≤ ulp ∧ ulp ≤ pow2 (1 - f.precision) * |x| + f.minSubnormal := by
  have eps := le_of_lt (pow2_pos (K := K) (1 - f.precision))
  have : (0 : K) < f.minSubnormal := pow2_pos _
  have := mul_nonneg eps (abs_nonneg x)
  cases h with
  | normal e below => have := mul_le_mul_left below eps; have := mul_nonneg eps (le_of_lt (pow2_pos e)); grind
  | _ => grind

theorem Format.exists_ulp (f : Format) (x : K) : ∃ ulp, f.IsUlp x ulp :=
  (Classical.em (x = 0)).elim (fun h => ⟨_, .zero h⟩) fun h => ⟨_, .subnormal h⟩

namespace Promise.Kept

/-- One rounding keeps the promise of a correctly rounded function. -/
@[witness Promise.Kept] theorem of_rounds (h : r.Rounds exact y) (f : Format) (x : K) :
    Kept ⟨0, 0, r.u, 0, r.η, 0⟩ f x exact y :=
  have ⟨ulp, is⟩ := f.exists_ulp exact
  ⟨by have := r.u_pos (K := K); have := r.η_pos (K := K); grind, ulp, is, by have := h.error; grind⟩

private theorem reach_bounds (h : p.Kept f x exact t) : 0 ≤ lesser |x| p.cap ∧ lesser |x| p.cap ≤ p.cap := by
  have := h.nonneg; have := abs_nonneg x; grind [lesser]

/-- An ulp is at most `2 ^ (1 - precision)` of the value, or else the least subnormal. -/
theorem approximates (h : p.Kept f x exact t) :
    Approximates ((p.ulps + p.ulpsSlope * lesser |x| p.cap) * pow2 (1 - f.precision) + (p.relative + p.slope * lesser |x| p.cap))
      ((p.ulps + p.ulpsSlope * p.cap) * f.minSubnormal + p.absolute) exact t := by
  obtain ⟨m0, capped⟩ := h.reach_bounds
  obtain ⟨⟨n0, s0, r0, g0, a0, c0⟩, ulp, is, error⟩ := h
  generalize lesser |x| p.cap = m at *
  have count : 0 ≤ p.ulps + p.ulpsSlope * m := by have := mul_nonneg s0 m0; clear error; grind
  have least : (0 : K) ≤ f.minSubnormal := le_of_lt (pow2_pos _)
  have more := mul_le_mul_right (mul_le_mul_left capped s0) least
  refine ⟨?_, ?_, ?_⟩
  · have := mul_nonneg count (le_of_lt (pow2_pos (1 - f.precision))); have := mul_nonneg g0 m0; clear error more; grind
  · have := mul_nonneg count least; clear error; grind
  · have := mul_le_mul_left is.bounds.2 count; grind

/-- A call that keeps `p`, and is then rounded, keeps `p.rounded`. -/
@[fact "EM-ELEM"] theorem rounded (h : p.Kept f x exact t) (rounds : r.Rounds t y) :
    (p.rounded f r).Kept f x exact y := by
  have both := h.approximates.trans (.of_rounds rounds)
  obtain ⟨n0, s0, r0, g0, a0, c0⟩ := h.nonneg
  have eps := le_of_lt (pow2_pos (K := K) (1 - f.precision))
  have u0 := le_of_lt (r.u_pos (K := K))
  have ⟨ulp, is⟩ := f.exists_ulp exact
  refine ⟨⟨le_refl _, le_refl _, compound_nonneg ?_ u0, mul_nonneg ?_ (by grind), ?_, c0⟩, ulp, is, ?_⟩
  · have := mul_nonneg n0 eps; grind
  · have := mul_nonneg s0 eps; grind
  · have := both.absolute_nonneg; simp only [Promise.rounded]; grind
  · have := both.error; simp only [Promise.rounded, compound] at *; grind

/-- A promise with no ulps in it is what the other rules take. -/
@[fact "EM-ELEM"] theorem evaluates {g : K → K} {relative slope absolute cap : K}
    (h : Kept ⟨0, 0, relative, slope, absolute, cap⟩ f x (g x) y) : Evaluates g relative slope absolute x y := by
  obtain ⟨⟨_, _, r0, g0, a0, _⟩, ulp, _, error⟩ := h
  have := mul_le_mul_right (mul_le_mul_left (a := lesser |x| cap) (b := |x|) (by clear error; grind [lesser]) g0)
    (abs_nonneg (g x))
  exact ⟨r0, g0, a0, by grind⟩

/-- With no absolute term in the promise, a zero is exact. -/
@[fact "EM-ELEM"] theorem zero (h : p.Kept f x 0 t) (none : p.absolute = 0) (rounds : r.Rounds t y) : y = 0 := by
  obtain ⟨_, ulp, is, error⟩ := h
  have : ulp = 0 := by
    cases is with
    | normal e below => have := pow2_pos (K := K) e; rw [abs_zero] at below; clear error; grind
    | _ => clear error; grind
  rw [this, none, abs_zero, abs_le] at error
  exact ((by grind : t = 0) ▸ rounds).zero

end Promise.Kept

variable {ulps ulps_slope relative slope absolute cap epsilon min_subnormal u eta reach : K}

/-- The relative error of a call, its last rounding included. -/
@[rule "EM-ELEM"] theorem promised_relative (hepsilon : pow2 (1 - f.precision) ≤ epsilon) (hu : r.u ≤ u)
    (nonneg : 0 ≤ ulps ∧ 0 ≤ relative) :
    (Promise.rounded ⟨ulps, ulps_slope, relative, slope, absolute, cap⟩ f r).relative ≤
      compound (ulps * epsilon + relative) u := by
  have := mul_nonneg nonneg.1 (le_of_lt (pow2_pos (1 - f.precision))); have := mul_le_mul_left hepsilon nonneg.1
  exact compound_mono (by grind) (le_of_lt r.u_pos) (by grind) hu

/-- How that error grows with the argument. -/
@[rule "EM-ELEM"] theorem promised_slope (hepsilon : pow2 (1 - f.precision) ≤ epsilon) (hu : r.u ≤ u)
    (nonneg : 0 ≤ ulps_slope ∧ 0 ≤ slope) :
    (Promise.rounded ⟨ulps, ulps_slope, relative, slope, absolute, cap⟩ f r).slope ≤
      (ulps_slope * epsilon + slope) * (1 + u) := by
  have := mul_nonneg nonneg.1 (le_of_lt (pow2_pos (1 - f.precision))); have := mul_le_mul_left hepsilon nonneg.1
  have := r.u_pos (K := K)
  exact mul_le_mul (by grind) (by grind) (by grind) (by grind)

/-- The absolute error of a call, underflow included. -/
@[rule "EM-ELEM"] theorem promised_absolute (hleast : f.minSubnormal ≤ min_subnormal) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (nonneg : 0 ≤ ulps + ulps_slope * cap ∧ 0 ≤ absolute) :
    (Promise.rounded ⟨ulps, ulps_slope, relative, slope, absolute, cap⟩ f r).absolute ≤
      ((ulps + ulps_slope * cap) * min_subnormal + absolute) * (1 + u) + eta := by
  have := mul_nonneg nonneg.1 (b := f.minSubnormal) (le_of_lt (pow2_pos _)); have := mul_le_mul_left hleast nonneg.1
  have := r.u_pos (K := K)
  have := mul_le_mul (a := (ulps + ulps_slope * cap) * f.minSubnormal + absolute)
    (b := (ulps + ulps_slope * cap) * min_subnormal + absolute) (c := 1 + r.u) (d := 1 + u)
    (by grind) (by grind) (by grind) (by grind)
  simp only [Promise.rounded]; grind

/-- The relative error of a call whose argument is at most `reach`. -/
@[rule "EM-ELEM"] theorem promised_within (hreach : |x| ≤ reach) (nonneg : 0 ≤ slope) :
    relative + slope * lesser |x| cap ≤ relative + slope * lesser reach cap := by
  have := mul_le_mul_left (a := lesser |x| cap) (b := lesser reach cap) (by grind [lesser]) nonneg; grind

/-- The error of the checker's own float64 call, from the `value` that it returned. -/
@[rule "EM-ELEM"] theorem reference_call_error {value : K} (replay : Approximates relative absolute exact value)
    (small : relative < 1) : |value - exact| ≤ (relative * |value| + absolute) / (1 - relative) := by
  have := replay.error_le (m := |value| + |value - exact|) (abs_sub_comm exact value ▸ abs_le_add exact value)
  rw [le_div_iff (by grind)]; grind

end PyBounds
