import PyBounds.Bounds.Norm.Deviations
import PyBounds.Model.Normalise
/-! The scale of a norm, `1 / √(squares / n + eps)`, from a sum of squares that may be `below` or `above` the
exact one. The two sides differ: however much too great the sum is, the scale loses less than its own size. -/
namespace PyBounds
open Std
section Formulas
variable {K : Type} [OField K]

/-- What rounding adds to the radicand, as a share of it. `off` is the share by which its sum may be off. -/
@[formula] def radicandRounding (cost floor least off : K) (count : Nat) : K :=
  cost * (1 + off) + cost * (1 + cost) * floor * (2 / least + count * (1 + off))

/-- The share by which the radicand may be off on one side, where its sum is off by `side` on that side. -/
@[formula] def radicandShare (u v division floor least below above side : K) (count : Nat) : K :=
  side / (count * least) +
    radicandRounding (radicandCost u v division) floor least ((below + above) / (count * least)) count

/-- The relative error of the root and its reciprocal. -/
@[formula] def rootCost (u v division root : K) : K :=
  compound (compound root v / (1 - compound root v)) (compound division (inSteps u v 1))

/-- The relative error of a reciprocal square root whose argument may be a share `low` too small or `high` too great. -/
@[formula] def rootCarry (low high : K) : K := greater (low / (2 * (1 - low))) (high / (2 + high))

/-- The relative error of a norm's scale. -/
@[formula] def scaleError (u v division root floor least below above : K) (count : Nat) : K :=
  compound (rootCarry (radicandShare u v division floor least below above below count)
    (radicandShare u v division floor least below above above count)) (rootCost u v division root)

end Formulas

/-- What the norms' rules need of the constants of an arithmetic. -/
structure NormUnits (u v division root floor : Real) : Prop where
  u_nonneg : 0 ≤ u
  v_nonneg : 0 ≤ v
  division_nonneg : 0 ≤ division
  floor_nonneg : 0 ≤ floor
  floor_le_one : floor ≤ 1
  root_small : compound root v < 1

/-- The kernel's radicand, whose sum may be `below` or `above` the exact one, is sure to be positive. -/
structure Radicand (u v division floor eps least below above : Real) (count : Nat) : Prop where
  below_nonneg : 0 ≤ below
  above_nonneg : 0 ≤ above
  eps_nonneg : 0 ≤ eps
  least_pos : 0 < least
  count_pos : 0 < count
  positive : radicandShare u v division floor least below above below count < 1

variable {u v division root floor least below above eps total squares t R r low high : Real} {count : Nat}

private theorem rsqrt_between (hR : 0 < R) (l0 : 0 ≤ low) (small : low < 1) (h0 : 0 ≤ high)
    (hlow : R - t ≤ low * R) (hhigh : t - R ≤ high * R) :
    0 < t ∧ Approximates (rootCarry low high) 0 (rsqrt R) (rsqrt t) := by
  have t0 : 0 < t := by have := mul_pos (a := 1 - low) (by grind) hR; grind
  have r0 := le_of_lt (rsqrt_pos hR)
  have left : low / (2 * (1 - low)) ≤ rootCarry low high := by
    unfold rootCarry; generalize low / _ = a, high / _ = b; grind [greater]
  have right : high / (2 + high) ≤ rootCarry low high := by
    clear left; unfold rootCarry; generalize low / _ = a, high / _ = b; grind [greater]
  refine ⟨t0, le_trans (div_nonneg h0 (by clear left right; grind)) right, le_refl _, ?_⟩
  rw [abs_of_nonneg r0, Lean.Grind.Semiring.add_zero]
  by_cases less : t ≤ R
  · exact le_trans (abs_rsqrt_sub_rsqrt_le hR (by clear left right; grind [abs]) l0 small) (mul_le_mul_right left r0)
  refine le_trans ?_ (mul_le_mul_right right r0)
  clear left right
  have up : sqrt t ≤ (1 + high / 2) * sqrt R := sqrt_le (mul_nonneg (by grind) (sqrt_nonneg R)) (by
    rw [show (1 + high / 2) * sqrt R * ((1 + high / 2) * sqrt R) = (1 + high / 2) * (1 + high / 2) * (sqrt R * sqrt R) by grind,
      sqrt_mul_self (le_of_lt hR)]
    have := mul_nonneg (square_nonneg high) (le_of_lt hR); grind)
  have down : 1 / ((1 + high / 2) * sqrt R) ≤ rsqrt t := div_le_div (le_refl _) (by grind) (sqrt_pos t0) up
  rw [show 1 / ((1 + high / 2) * sqrt R) = rsqrt R - high / (2 + high) * rsqrt R by
    have : sqrt R ≠ 0 ∧ 2 + high ≠ 0 ∧ 1 + high / 2 ≠ 0 := by have := sqrt_pos hR; clear down up; grind
    clear down up hlow hhigh; unfold rsqrt; grind] at down
  have := rsqrt_le_rsqrt (y := t) hR (by clear down; grind)
  generalize high / (2 + high) = c at *; clear up hlow hhigh; grind [abs]

private theorem InvertsRoot.approximates (h : InvertsRoot u v division root t r) (t0 : 0 < t) (hu : 0 ≤ u) (hv : 0 ≤ v)
    (hd : 0 ≤ division) (small : compound root v < 1) : Approximates (rootCost u v division root) 0 (rsqrt t) r := by
  have last := compound_nonneg hd (growth_nonneg (compound_nonneg hu hv) 1)
  rw [← inSteps] at last; unfold rootCost
  cases h with
  | direct h =>
    generalize compound root v = ρ at *
    refine (Approximates.trans (h.mono ((le_div_iff (by grind)).2 ?_) (le_refl _)) (.refl last (le_refl 0) r)).mono
      (le_refl _) (by grind)
    have := square_nonneg ρ; grind
  | @reciprocal s h inverse =>
    generalize compound root v = ρ at *
    refine (Approximates.trans ⟨div_nonneg h.relative_nonneg (by grind), le_refl 0, ?_⟩ inverse).mono (le_refl _) (by grind)
    have s0 := sqrt_pos t0
    have error := h.error; rw [abs_of_nonneg (le_of_lt s0)] at error
    have gap := mul_pos (a := 1 - ρ) (by grind) s0
    refine le_trans (quotient_carry (x := 1) (x' := 1) (x_error := 0) (by grind [abs]) error (le_refl _)
      (le_of_eq (abs_of_nonneg (le_of_lt s0)).symm) (by grind)) (le_of_eq ?_)
    have : sqrt t ≠ 0 ∧ 1 - ρ ≠ 0 ∧ sqrt t - (ρ * sqrt t + 0) ≠ 0 := by grind
    unfold quotientCarry rsqrt; generalize |1 / sqrt t| = a; clear error gap last; grind

private theorem radicand_near {cost : Real} (h : Computes floor cost (.of total * .of (1 / (count : Real)) + .of eps) t)
    (hbelow : squares - total ≤ below) (habove : total - squares ≤ above) (hleast : least ≤ squares / count + eps)
    (s0 : 0 ≤ squares) (b0 : 0 ≤ below) (a0 : 0 ≤ above) (e0 : 0 ≤ eps) (l0 : 0 < least) (some : 0 < count)
    (low : 0 ≤ floor) (high : floor ≤ 1) :
    let R := squares / count + eps
    let rounding := radicandRounding cost floor least ((below + above) / (count * least)) count
    0 ≤ rounding ∧ R - t ≤ (below / (count * least) + rounding) * R ∧ t - R ≤ (above / (count * least) + rounding) * R := by
  have n1 : (1 : Real) ≤ count := by have := natCast_le (K := Real) some; grind
  have c0 := h.relative_nonneg low high
  simp only [radicandRounding]; generalize (count : Real) = n at *
  have ne : n ≠ 0 ∧ least ≠ 0 := by grind
  have i0 : 0 ≤ 1 / n := div_nonneg (by grind) (by grind)
  have i1 : 1 / n ≤ 1 := (div_le_iff (by grind)).2 (by grind)
  have j0 : 0 ≤ 1 / least := div_nonneg (by grind) (by grind)
  have one := mul_le_mul_left hleast j0
  have ni : n * (1 / n) = 1 := by clear one hleast; grind
  rw [show 1 / least * least = 1 by clear one hleast; grind] at one
  simp only [show ∀ a, a / (n * least) = a * (1 / n) * (1 / least) by clear one hleast; grind,
    show 2 / least = 2 * (1 / least) by clear one hleast; grind]
  rw [show squares / n = squares * (1 / n) by clear one hleast; grind] at one ⊢
  clear hleast ne; generalize 1 / n = i, 1 / least = j at *
  have hb := mul_le_mul_left one (mul_nonneg b0 i0); have ha := mul_le_mul_left one (mul_nonneg a0 i0)
  have size := mul_le_mul_right (a := |total|) (b := squares + below + above) (by clear ni; grind [abs]) i0
  have hm : |total| * i + eps ≤ (1 + (below + above) * i * j) * (squares * i + eps) := by clear ni; grind
  have error := abs_le.1 (h.error_le (magnitude := (1 + (below + above) * i * j) * (squares * i + eps))
    (gain := (2 * j + n * (1 + (below + above) * i * j)) * (squares * i + eps)) low high
    (by simpa only [Expansion.add_def, Expansion.mul_def, Expansion.of, abs_of_nonneg i0, abs_of_nonneg e0] using hm)
    (by simp only [Expansion.add_def, Expansion.mul_def, Expansion.of, abs_of_nonneg i0, abs_of_nonneg e0]
        have big := mul_le_mul_left hm (c := n) (by grind)
        rw [show n * (|total| * i + eps) = |total| + n * eps by clear big hm size hb ha one; grind] at big
        have := mul_le_mul_right n1 e0; have := abs_nonneg total
        rw [show greater 1 i = 1 by clear big hm size hb ha one ni; grind [greater]]
        clear hm size hb ha ni; grind [greater]))
  simp only [Expansion.add_def, Expansion.mul_def, Expansion.of] at error
  have := mul_le_mul_right hbelow i0; have := mul_le_mul_right habove i0
  have off := mul_nonneg (mul_nonneg (a := below + above) (by grind) i0) j0
  clear hm size ni one
  refine ⟨?_, by grind, by grind⟩
  clear error hb ha; generalize (below + above) * i * j = o at *
  have := mul_nonneg c0 off; have := mul_nonneg (a := n) (b := 1 + o) (by grind) (by grind)
  have := mul_nonneg (mul_nonneg (mul_nonneg c0 (b := 1 + cost) (by grind)) low) (b := 2 * j + n * (1 + o)) (by grind)
  grind

/-- The scale of a norm. `total` is the kernel's sum, and `squares` the exact one. -/
theorem Normalises.approximates (kernel : Normalises u v division root floor count eps total r)
    (hbelow : squares - total ≤ below) (habove : total - squares ≤ above) (hleast : least ≤ squares / count + eps)
    (s0 : 0 ≤ squares)
    (units : NormUnits u v division root floor) (radicand : Radicand u v division floor eps least below above count) :
    Approximates (scaleError u v division root floor least below above count) 0 (rsqrt (squares / count + eps)) r := by
  obtain ⟨hu, hv, hd, low, high, gentle⟩ := units
  obtain ⟨b0, a0, e0, l0, some, small⟩ := radicand
  obtain ⟨t, radicand, inverse⟩ := kernel
  obtain ⟨r0, down, up⟩ := radicand_near radicand hbelow habove hleast s0 b0 a0 e0 l0 some low high
  have share {side : Real} (h : 0 ≤ side) : 0 ≤ radicandShare u v division floor least below above side count := by
    have := div_nonneg h (mul_nonneg (natCast_nonneg count) (le_of_lt l0))
    unfold radicandShare; clear down up small gentle hleast; generalize side / _ = a, radicandRounding (K := Real) .. = b at *; grind
  obtain ⟨t0, near⟩ := rsqrt_between (lt_of_lt_of_le l0 hleast) (share b0) small (share a0) down up
  exact (near.trans (inverse.approximates t0 hu hv hd gentle)).mono (le_refl _) (by clear down up small gentle hleast share; grind)

end PyBounds
