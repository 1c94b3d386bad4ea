import PyBounds.Bounds.Expansion
import PyBounds.Model.Quantise
/-! Dequantisation and quantisation.

The products of a block format are exact in any order where the accumulator has room for a scale and a code,
as float32 has for Q8_0, Q4_0, Q4_K, Q6_K and MXFP4. Only the subtraction of an offset, which Q4_K has, can
round, and it comes last. A quantised value lies between the codes of the ends of its interval. -/
namespace PyBounds
open Std Expansion
variable {K : Type} [OField K] {r : Rounder} {width least scale offset limit capacity eta y : K} {a b c : Int}

private theorem BlockScale.keeps (h : BlockScale width least scale) {n : Int} (hn : |(n : K)| ≤ limit)
    (hcapacity : capacity ≤ pow2 r.format.precision) (heta : r.η ≤ eta) (room : width * limit ≤ capacity)
    (range : eta < least) : r.Keeps (scale * n) := by
  obtain ⟨e, above, grid, size⟩ := h
  have grid : OnGrid e (scale * n) := Int.add_zero e ▸ grid.mul (.intCast n)
  have exponent (k : Int) (h : (r.η : K) = pow2 k) : k < e :=
    Int.not_le.1 fun le => by have := pow2_le_pow2 (K := K) le; grind
  have := exponent _ rfl; have := r.format.leastExponent_le
  refine ⟨⟨e, by clear exponent; grind, grid, ?_⟩, fun flush => Classical.or_iff_not_imp_left.2 fun ne =>
    le_trans (pow2_le_pow2 (by clear exponent; grind)) (grid.step_le_abs ne)⟩
  have := abs_mul_le size hn; have := mul_le_mul_left (le_trans room hcapacity) (pow2_nonneg (K := K) e)
  rw [pow2_add]; clear exponent; grind

/-- The products are exact. `limit` bounds the codes, and `capacity` is two to the accumulator's precision. -/
@[rule "EM-DEQ"] theorem dequantize (kernel : Dequantises r scale offset a b c y)
    (hscale : BlockScale width least scale) (hoffset : BlockScale width least offset)
    (hlimit : |(a : K)| ≤ limit ∧ |(b : K)| ≤ limit ∧ |(a * b : K)| ≤ limit ∧ |(c : K)| ≤ limit)
    (hcapacity : capacity ≤ pow2 r.format.precision) (heta : r.η ≤ eta)
    (room : width * limit ≤ capacity) (range : eta < least) (whole : 1 ≤ width ∧ eta < 1) :
    |y - (scale * a * b - offset * c)| ≤ 0 := by
  obtain ⟨t, p, q, rfl, second, first⟩ := kernel
  obtain ⟨ha, hb, hab, hc⟩ := hlimit
  rw [← Lean.Grind.Ring.intCast_mul] at hab
  have one : BlockScale width (1 : K) 1 := ⟨0, by rw [pow2_zero]; grind, pow2_zero (K := K) ▸ .self 0, by
    rw [pow2_zero]; have := whole.1; clear first ha hb hc hab; grind [abs]⟩
  have all := hscale.keeps hab hcapacity heta room range
  have codes := one.keeps hab hcapacity heta room whole.2
  rw [Lean.Grind.Ring.intCast_mul] at all codes; rw [Lean.Grind.Semiring.one_mul] at codes
  have : p = scale * (a * b) := by
    rcases first with ⟨h, last⟩ | ⟨h, last⟩ | ⟨h, last⟩
    · rw [h.exact (hscale.keeps ha hcapacity heta room range), Lean.Grind.Semiring.mul_assoc] at last; exact last.exact all
    · rw [h.exact (hscale.keeps hb hcapacity heta room range), Lean.Grind.Semiring.mul_assoc,
        Lean.Grind.CommSemiring.mul_comm (b : K)] at last
      exact last.exact all
    · rw [h.exact codes] at last; exact last.exact all
  rw [this, second.exact (hoffset.keeps hc hcapacity heta room range), Lean.Grind.Semiring.mul_assoc]
  generalize scale * (a * b) - offset * c = z; clear first ha hb hc hab this; grind [abs]

/-- Where there is no room, or the scales are applied at another point, each monomial takes three roundings. -/
@[rule "EM-DEQ"] theorem dequantize_rounded {u v floor a b c magnitude scale_peak offset_peak a_peak b_peak c_peak : K}
    (kernel : Computes floor (inSteps u v 3) (.of scale * .of a * .of b - .of offset * .of c) y)
    (hmagnitude : |scale| * |a| * |b| + |offset| * |c| ≤ magnitude) (hscale : |scale| ≤ scale_peak)
    (hoffset : |offset| ≤ offset_peak) (ha : |a| ≤ a_peak) (hb : |b| ≤ b_peak) (hc : |c| ≤ c_peak)
    (low : 0 ≤ floor) (high : floor ≤ 1) :
    |y - (scale * a * b - offset * c)| ≤ expansionCost (inSteps u v 3) floor magnitude
      (greater 1 scale_peak * greater 1 a_peak * greater 1 b_peak + greater 1 offset_peak * greater 1 c_peak) :=
  kernel.cost low high hmagnitude
    ((((Tracks.held hscale).mul (.held ha)).mul (.held hb)).sub ((Tracks.held hoffset).mul (.held hc))).gain_le

/-- Any value of a format is a block's scale. -/
@[witness BlockScale] theorem blockScale_of_format {f : Format} (h : f.Representable scale) :
    BlockScale (pow2 f.precision) f.minSubnormal scale :=
  have ⟨e, range, grid, size⟩ := h
  ⟨e, pow2_le_pow2 range, grid, by rwa [← pow2_add, Int.add_comm]⟩

variable [HasFloor K]

/-- GGML's order, with real rounding, meets the model. -/
@[witness Dequantises] theorem dequantises_in_order (r : Rounder) (scale offset : K) (a b c : Int) :
    Dequantises r scale offset a b c (r.fl (r.fl (scale * a) * b) - r.fl (offset * c)) :=
  ⟨_, _, _, rfl, r.rounds_fl _, .inl ⟨r.rounds_fl _, r.rounds_fl _⟩⟩

/-- So does rounding to int8, to nearest even with saturation. -/
@[witness Quantiser] theorem quantiser_int8 :
    Quantiser fun x : K => greater (-128) (lesser 127 (Direction.nearestEven.rnd x : K)) :=
  .clamp _ _ (.integer (Direction.validRnd _))

theorem Quantiser.mono {code : K → K} (h : Quantiser code) {x y : K} (le : x ≤ y) : code x ≤ code y := by
  induction h with
  | format f d => exact f.round_mono d le
  | integer valid => exact intCast_le (valid.mono le)
  | clamp _ _ _ ih => grind [greater, lesser]

/-- The code lies between `bottom` and `top`, the codes of the ends of its input's interval. -/
@[rule "EM-DEQ"] theorem quantize {code : K → K} {x x' x_error bottom top centre : K} (kernel : Quantiser code)
    (hx : |x' - x| ≤ x_error) (hbottom : bottom ≤ code (x - x_error)) (htop : code (x + x_error) ≤ top) :
    |code x' - centre| ≤ greater (top - centre) (centre - bottom) := by
  have := abs_le.1 hx
  have := kernel.mono (x := x - x_error) (y := x') (by grind); have := kernel.mono (x := x') (y := x + x_error) (by grind)
  rw [abs_le]; grind [greater]

end PyBounds
