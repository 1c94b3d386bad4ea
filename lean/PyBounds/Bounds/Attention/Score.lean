import PyBounds.Bounds.Accumulate.Error
import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Bounds.Approximation
import PyBounds.Model.Score
import PyBounds.Foundation.Real.Floor
/-! The error of an attention score, step by step: the scaled product, the soft cap and the mask.

The last step's error grows with the key's surprise, so a mask of `-1e9` costs the other keys nothing. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] {ι : Type}

/-- The sum of the terms' sizes, once each operand may have grown by `relative` and by `pad`. -/
@[formula] def paddedMagnitude (relative pad scale magnitude operand_sum : K) (terms : Nat) : K :=
  (1 + relative) * (1 + relative) * (|scale| * magnitude) +
    greater 1 |scale| * pad * ((1 + relative) * operand_sum + terms * pad)

private theorem padded_term {a b c q k ρ pad C : K} (hρ : 0 ≤ ρ) (hpad : 0 ≤ pad) (hc : |c| ≤ C) (hac : |a * c| ≤ C)
    (hbc : |b * c| ≤ C) : |c| * (((1 + ρ) * |a * q| + pad) * ((1 + ρ) * |b * k| + pad)) ≤
      (1 + ρ) * (1 + ρ) * |a * b * c| * (|q| * |k|) + C * pad * (1 + ρ) * (|q| + |k|) + C * pad * pad := by
  have room (x : K) := mul_nonneg (mul_nonneg hpad (b := 1 + ρ) (by grind only)) (abs_nonneg x)
  have := mul_le_mul_right hac (room q); have := mul_le_mul_right hbc (room k)
  have := mul_le_mul_right hc (mul_nonneg hpad hpad)
  clear room hc hac hbc; simp only [abs_mul] at *; grind only

/-- The scaled product of a query and a key, over the `dims` in which the query is not zero. -/
@[rule "EM-ATT"] theorem attention_product {s : Summation} {dims : List ι} {q key : ι → K} {terms : Nat}
    {least u inner_u absolute scale computed exact sum_relative sum_absolute magnitude operand_sum input_error : K}
    (kernel : ScaledDot s least u inner_u absolute scale dims q key computed) (hterms : dims.length ≤ terms)
    (hrelative : s.relative terms ≤ sum_relative) (habsolute : s.absolute terms ≤ sum_absolute)
    (hmagnitude : (sumOver dims fun d => |q d| * |key d|) ≤ magnitude)
    (hsum : (sumOver dims fun d => |q d| + |key d|) ≤ operand_sum)
    (hinput : |(sumOver dims fun d => q d * key d) - exact| ≤ input_error)
    (hleast : 0 ≤ least) (hscaling : 0 ≤ scaling u inner_u) :
    |computed - scale * exact| ≤ afterApproximation (compound (scaling u inner_u) inner_u) absolute (|scale| * magnitude)
      (paddedMagnitude (scaling u inner_u) absolute scale 0 operand_sum terms +
        compound (scaling u inner_u) (scaling u inner_u) * (|scale| * magnitude) +
        sum_relative * paddedMagnitude (scaling u inner_u) (absolute + least) scale magnitude operand_sum terms +
        greater 1 |scale| * sum_absolute) + |scale| * input_error := by
  obtain ⟨a, b, c, q', key', dot, product, hc, hac, hbc, operands, adds, last⟩ := kernel
  generalize scaling u inner_u = ρ at *
  have α0 := last.absolute_nonneg
  have C0 := le_trans (abs_nonneg c) hc
  have ρ1 : 0 ≤ 1 + ρ := by grind only
  have grown {x y : K} (h : Approximates ρ absolute x y) : |y| ≤ (1 + ρ) * |x| + absolute := by
    have := h.error; have := abs_le_add y x; grind only
  have total (f : ι → K) (pad g : K) (hpad : 0 ≤ pad) (hg : 0 ≤ g) (each : ∀ d ∈ dims, f d ≤ g * |scale| * (|q d| * |key d|) +
      greater 1 |scale| * pad * (1 + ρ) * (|q d| + |key d|) + greater 1 |scale| * pad * pad) :
      sumOver dims f ≤ g * (|scale| * magnitude) + greater 1 |scale| * pad * ((1 + ρ) * operand_sum + terms * pad) := by
    refine le_trans (sumOver_le_sumOver each) ?_
    rw [sumOver_add, sumOver_add, sumOver_mul_left, sumOver_mul_left, sumOver_const]
    have := mul_le_mul_left hmagnitude (mul_nonneg hg (abs_nonneg scale))
    have := mul_le_mul_left hsum (mul_nonneg (mul_nonneg C0 hpad) ρ1)
    have := mul_le_mul_right (natCast_le (K := K) hterms) (mul_nonneg (mul_nonneg C0 hpad) hpad)
    clear each grown operands hc hac hbc product hinput hsum hmagnitude; grind only
  have sizes := total (fun d => |c| * (raised least (q' d) * raised least (key' d))) (absolute + least) _ (by grind only)
    (mul_nonneg ρ1 ρ1) fun d hd => by
      have up {x y : K} (h : Approximates ρ absolute x y) : raised least y ≤ (1 + ρ) * |x| + (absolute + least) := by
        have := grown h; have := abs_nonneg y; clear total operands grown hc hac hbc; grind only [raised, greater]
      have pos (x : K) := le_trans (abs_nonneg x) (abs_le_raised least x)
      exact le_trans (mul_le_mul_left (mul_le_mul (up (operands d hd).1) (up (operands d hd).2) (pos _) (pos _)) (abs_nonneg c))
        (by rw [← product] at hc hac hbc ⊢; exact padded_term hscaling (by clear total up grown pos; grind only) hc hac hbc)
  have moved := total (fun d => |c * (q' d * key' d) - scale * (q d * key d)|) absolute _ α0
    (compound_nonneg hscaling hscaling) fun d hd => by
      obtain ⟨one, two⟩ := operands d hd
      have := mul_le_mul_left (le_trans (abs_add ..) (OrderedAdd.add_le_add (abs_mul_le one.error (grown two))
        (abs_mul_le (le_refl |a * q d|) two.error))) (abs_nonneg c)
      have padded := padded_term (q := q d) (k := key d) hscaling α0 hc hac hbc
      rw [← abs_mul] at this; subst product
      refine le_trans (le_of_eq (congrArg abs (by grobner))) (le_trans this ?_)
      clear this total sizes grown operands hc hac hbc hinput hsum hmagnitude one two
      generalize greater 1 |a * b * c| = C at *
      simp only [abs_mul, compound] at padded ⊢; grind only
  have summed := mul_le_mul_left (adds.error hterms hrelative habsolute (le_refl _)) (abs_nonneg c)
  rw [sumOver_mul_left] at sizes
  have moved := le_trans (abs_sumOver_le fun _ _ => le_refl _) moved
  rw [sumOver_sub, sumOver_mul_left, sumOver_mul_left] at moved
  have := mul_le_mul_left sizes (le_trans (s.relative_nonneg ..) hrelative)
  have := mul_le_mul_right hc (le_trans (s.absolute_nonneg ..) habsolute)
  refine le_trans (abs_sub_le _ (scale * sumOver dims fun d => q d * key d) _) (OrderedAdd.add_le_add (last.carry ?_
    (abs_mul_le (le_refl _) (le_trans (abs_sumOver_le fun _ _ => le_of_eq (abs_mul ..)) hmagnitude))) ?_)
  · rw [← abs_mul, show ∀ x y : K, c * (x - y) = c * x - c * y from fun _ _ => by grobner] at summed
    refine le_trans (abs_sub_le ..) (le_trans (OrderedAdd.add_le_add summed moved) ?_)
    clear total sizes grown operands hc hac hbc hinput hsum hmagnitude summed moved product
    unfold paddedMagnitude; generalize greater 1 |scale| = C at *; grind only
  · rw [show ∀ x y : K, scale * x - scale * y = scale * (x - y) from fun _ _ => by grobner]
    exact abs_mul_le (le_refl _) hinput

/-- A soft cap on a score of at most `size`. -/
@[rule "EM-ATT"] theorem attention_softcap
    {u inner_u absolute tanh_relative tanh_slope tanh_absolute cap x x' computed size carried : Real}
    (kernel : Softcaps u inner_u absolute tanh_relative tanh_slope tanh_absolute cap x' computed)
    (hcarried : |x' - x| ≤ carried) (hsize : |x| ≤ size) (pos : 0 < cap) :
    |computed - cap * tanh (x / cap)| ≤
      let moved := afterApproximation (scaling u inner_u) absolute (size / cap) (carried / cap)
      let level := lesser 1 (size / cap)
      afterApproximation (compound (scaling u inner_u) inner_u) absolute (cap * level)
        (cap * afterApproximation (tanh_relative + tanh_slope * (size / cap + moved)) tanh_absolute level moved) := by
  obtain ⟨argument, t, first, call, last⟩ := kernel
  have over {y b : Real} (h : |y| ≤ b) : |y / cap| ≤ b / cap := by
    rw [abs_div, abs_of_nonneg (le_of_lt pos)]; exact div_le_div h (le_trans (abs_nonneg _) h) pos (le_refl _)
  have times {y b : Real} (h : |y| ≤ b) : |cap * y| ≤ cap * b := abs_mul_le (le_of_eq (abs_of_nonneg (le_of_lt pos))) h
  have moved := first.carry (x := x / cap) ((by grind only : (x' - x) / cap = x' / cap - x / cap) ▸ over hcarried) (over hsize)
  have level : |tanh (x / cap)| ≤ lesser 1 (size / cap) := by
    unfold lesser; split
    · exact abs_tanh_le_one _
    · exact le_trans (abs_tanh_le _) (over hsize)
  have called := times ((call.approximates (le_trans (abs_le_add _ _) (OrderedAdd.add_le_add (over hsize) moved))).carry
    (le_trans (abs_tanh_sub_tanh_le ..) moved) level)
  rw [show ∀ x y : Real, cap * (x - y) = cap * x - cap * y from fun _ _ => by grobner] at called
  exact last.carry called (times level)

/-- The error of a masked score, for each unit of its size. -/
@[formula] def biasSlope (u inner_u mask_slope : K) : K :=
  compound (compound (compound mask_slope (scaling u 0)) (scaling u inner_u)) u

/-- The slope that `attention_bias` leaves to `attention_online`. -/
@[rule "EM-ATT"] theorem attention_bias_slope (u inner_u mask_slope : K) :
    biasSlope u inner_u mask_slope ≤ biasSlope u inner_u mask_slope := le_refl _

/-- The error of a masked score, and that of a running maximum's rounding on top of it. -/
theorem masked_error {u inner_u absolute top x x' mask mask' scaled sum size carried mask_slope mask_error top_size : K} (lag : K)
    (first : Approximates (scaling u 0) absolute mask' scaled) (second : Approximates (scaling u inner_u) absolute (x' + scaled) sum)
    (hcarried : |x' - x| ≤ carried) (hsize : |x| ≤ size) (hmask : |mask' - mask| - mask_slope * |mask| ≤ mask_error)
    (htop : |top| ≤ top_size) (hslope : 0 ≤ mask_slope) :
    ∃ e, |sum - (x + mask)| ≤ e ∧ e + (u * (top_size + |top - (x + mask)| + e + (lag + 1)) + absolute) -
      biasSlope u inner_u mask_slope * |top - (x + mask)| =
      biasSlope u inner_u mask_slope * top_size + (1 + u) * ((1 + scaling u inner_u) *
        (carried + compound mask_slope (scaling u 0) * size + (1 + scaling u 0) * mask_error + absolute) + absolute) +
        (u * (lag + 1) + absolute) := by
  have whole : |x + mask| ≤ top_size + |top - (x + mask)| := by
    have := abs_le_add (x + mask) top; rw [abs_sub_comm] at this; grind only
  have small : |mask| ≤ top_size + |top - (x + mask)| + size := by
    have := abs_le.1 whole; have := abs_le.1 hsize; rw [abs_le]; grind only
  have := mul_le_mul_left small hslope
  have one := first.carry (carried := mask_slope * (top_size + |top - (x + mask)| + size) + mask_error) (by grind only) small
  have two := second.carry (x := x + mask) (le_trans (le_of_eq (congrArg abs (by grobner)))
    (le_trans (abs_add ..) (OrderedAdd.add_le_add hcarried one))) whole
  exact ⟨_, two, by simp only [afterApproximation, biasSlope, compound]; grobner⟩

/-- A score `x` of at most `size` with its additive mask, in a row whose log-sum-exp is `top`. -/
@[rule "EM-ATT"] theorem attention_bias
    {u inner_u absolute lag top x x' mask mask' computed size carried mask_slope mask_error top_size : K}
    (kernel : Biases u inner_u absolute lag top x' mask' computed) (hcarried : |x' - x| ≤ carried) (hsize : |x| ≤ size)
    (hmask : |mask' - mask| - mask_slope * |mask| ≤ mask_error) (htop : |top| ≤ top_size)
    (hslope : 0 ≤ mask_slope) (hlag : 0 ≤ lag) :
    |computed - (x + mask)| - biasSlope u inner_u mask_slope * |top - (x + mask)| ≤
      biasSlope u inner_u mask_slope * top_size + (1 + u) * ((1 + scaling u inner_u) *
        (carried + compound mask_slope (scaling u 0) * size + (1 + scaling u 0) * mask_error + absolute) + absolute) +
        (u * (lag + 1) + absolute) := by
  obtain ⟨scaled, sum, base, fused, first, second, low, high, third, rfl⟩ := kernel
  obtain ⟨e, two, total⟩ := masked_error lag first second hcarried hsize hmask htop hslope
  rw [← total]; clear total hmask hsize hcarried
  have three := third.error_le (m := top_size + |top - (x + mask)| + e + (lag + 1)) (by
    have := abs_le.1 two; have := abs_le.1 (le_refl |top - (x + mask)|); have := abs_le.1 htop; rw [abs_le]; grind only)
  rw [abs_sub_comm] at three
  have := le_trans (abs_add ..) (OrderedAdd.add_le_add two three)
  rw [show sum - (x + mask) + (base - fused) = sum + (base - fused) - (x + mask) by grobner] at this
  clear two three htop low high; grind only

theorem le_growth {u : K} (hu : 0 ≤ u) (n : Nat) : u ≤ growth u (n + 1) :=
  le_trans (by rw [growth_succ, growth_zero]; grind only [compound]) (growth_mono (m := 0 + 1) hu (le_refl _) (by omega))

theorem compound_zero (a : K) : compound a 0 = a := by grind only [compound]

private theorem u_le_scaling (r : Rounder) : (r.u : K) ≤ scaling r.u 0 := by
  rw [scaling, compound_zero]; exact le_growth (le_of_lt r.u_pos) 3

theorem rounded_once [HasFloor K] (r : Rounder) (x : K) : Approximates (scaling r.u 0) r.η x (r.fl x) :=
  (Approximates.of_rounds (r.rounds_fl x)).mono (u_le_scaling r) (le_refl _)

private theorem rounded_twice [HasFloor K] (r : Rounder) (x : K) :
    Approximates (compound (scaling r.u 0) 0) r.η x (r.fl x) := by rw [compound_zero]; exact rounded_once r x

/-- A kernel that scales a rounded dot product in one multiplication meets the model. -/
@[witness ScaledDot] theorem scaledDot_loop [HasFloor K] (r : Rounder) (scale : K) (dims : List ι) (q key : ι → K) :
    ScaledDot { acc := r } 0 r.u 0 r.η scale dims q key (r.fl (scale * loopDot r dims q key 0)) := by
  have le := u_le_scaling (K := K) r
  have same (x : K) : Approximates (scaling r.u 0) r.η (1 * x) x := by
    rw [Semiring.one_mul]; exact .refl (le_trans (le_of_lt r.u_pos) le) (le_of_lt r.η_pos) x
  have most : |scale| ≤ greater 1 |scale| := by grind only [greater]
  exact ⟨1, 1, scale, q, key, _, by grobner, most, by rwa [Semiring.one_mul], by rwa [Semiring.one_mul],
    fun _ _ => ⟨same _, same _⟩, dot_loopDot r none .., rounded_twice r _⟩

/-- So does a soft cap of correctly rounded steps. -/
@[witness Softcaps] theorem softcaps_rounded (r : Rounder) (cap x : Real) :
    Softcaps r.u 0 r.η r.u 0 r.η cap x (r.fl (cap * r.fl (tanh (r.fl (x / cap))))) :=
  ⟨_, _, rounded_once r _, .of_rounds r.rounds_fl .., rounded_twice r _⟩

/-- So does a rounded addition of the mask. -/
@[witness Biases] theorem biases_rounded [HasFloor K] (r : Rounder) (top x mask : K) (below : r.fl (x + r.fl mask) ≤ top + 1) :
    Biases r.u 0 r.η 0 top x mask (r.fl (x + r.fl mask)) :=
  ⟨_, _, _, _, rounded_once r _, rounded_once r _, by grind only, below, .of_rounds (.refl r _), by grobner⟩

end PyBounds
