import PyBounds.Bounds.Arithmetic
import PyBounds.Bounds.Functions.Elementary
import PyBounds.Bounds.Functions.Logistic
/-! `silu` and both forms of `gelu`: `x` times a gate that lies between 0 and 1.

`silu` keeps its relative accuracy. A `gelu`'s gate has an absolute error of a few roundings, because
`1 + erf` and `1 + tanh` cancel for a negative `x`. -/
namespace PyBounds
open Lean.Grind Std

section formulas
variable {K : Type} [OField K]

/-- A bound on a gate, from a bound on `x` times it. -/
@[formula] def gateBound (x magnitude : K) : K := if |x| ≤ magnitude then 1 else magnitude / |x|

/-- The error of `x * gate`, where the gate is off by `gate_error`. A zero costs nothing. -/
@[formula] def gatedError (u tiny division x x_error magnitude gate_error : K) : K :=
  if |x| + x_error ≤ 0 then 0 else
    afterApproximation (compound (greater u division) u) (tiny + u * tiny + tiny)
      magnitude (productCarry |x| x_error (gateBound x magnitude) gate_error)

/-- The error of `x * sqrt (1 / 2)`, whose constant lies between 0.7 and 0.71. -/
@[formula] def geluArgumentError (u tiny division x x_error : K) : K :=
  afterApproximation (greater u division) tiny (abs x * (71 / 100))
    (productCarry |x| x_error (71 / 100) (u * (71 / 100) + tiny))

/-- The error of `gelu`'s gate, which is at most `gate`, where the error of its argument moves `erf` by `shift`. -/
@[formula] def geluGateError (u tiny erf_relative erf_absolute erfc_relative gate shift : K) : K :=
  greater
    (afterApproximation u tiny gate
      (afterApproximation (compound erf_relative u) (erf_absolute + u * erf_absolute + tiny) 1 shift / 2))
    (afterApproximation erfc_relative tiny gate (shift / 2))

/-- `geluCubic`, for a nonnegative argument. -/
@[formula] def cubicSize (scale size : K) : K := scale * (size + 44715 / 1000000 * (size * (size * size)))

/-- The error of `geluCubic`. -/
@[formula] def cubicError (u tiny scale x x_error : K) : K :=
  afterApproximation (growth u 9) (9 * (1 + (|x| + x_error)) * tiny) (cubicSize scale |x|)
    (scale * (1 + 3 * (44715 / 1000000) * ((|x| + x_error) * (|x| + x_error))) * x_error)

end formulas

variable {r : Rounder} {k : Toolkit} {u tiny min_normal x x' y x_error magnitude gate gate' gate_error : Real}

private theorem le_gateBound (unit : |gate| ≤ 1) (hm : |x * gate| ≤ magnitude) : |gate| ≤ gateBound x magnitude := by
  unfold gateBound; split
  · exact unit
  have := abs_nonneg (x * gate)
  rw [le_div_iff (by grind)]; rw [abs_mul] at hm; grind

private theorem Toolkit.Mul.approximates {a b p : Real} (h : k.Mul a b p) (hu : k.rounder.u ≤ u) (htiny : k.rounder.η ≤ k.tiny) :
    Approximates (greater u k.division) k.tiny (a * b) p := by
  rcases h with product | ⟨quotient, _⟩
  · exact product.approximates (by grind [greater]) htiny
  · exact (by grind : a / (1 / b) = a * b) ▸ quotient.mono (by grind [greater]) (le_refl _)

theorem Toolkit.Gated.approximates (h : k.Gated x gate y) (hu : k.rounder.u ≤ u) (htiny : k.rounder.η ≤ k.tiny) :
    Approximates (compound (greater u k.division) u) (k.tiny + u * k.tiny + k.tiny) (x * gate) y :=
  have ⟨_, product, last⟩ := h
  (product.approximates hu htiny).trans (last.approximates hu htiny)

theorem Toolkit.Gated.zero (h : k.Gated 0 gate y) : y = 0 := by
  obtain ⟨p, product, last⟩ := h
  obtain rfl : p = 0 := product.elim (fun h => (Semiring.zero_mul gate ▸ h).zero) (·.2 rfl)
  exact last.zero

private theorem Toolkit.Gated.error (h : k.Gated x' gate' y) (hu : k.rounder.u ≤ u) (htiny : k.rounder.η ≤ k.tiny)
    (hx : |x' - x| ≤ x_error) (unit : |gate| ≤ 1) (hm : |x * gate| ≤ magnitude) (hgate : |gate' - gate| ≤ gate_error) :
    |y - x * gate| ≤ gatedError u k.tiny k.division x x_error magnitude gate_error := by
  unfold gatedError; split
  · obtain ⟨rfl, rfl⟩ : x = 0 ∧ x' = 0 := by clear hm hgate unit; grind [abs]
    rw [h.zero]; clear hm hgate unit hx; grind [abs]
  exact (h.approximates hu htiny).carry
    (product_carry hx hgate (le_refl _) (le_gateBound unit hm)) hm

private theorem sigmoid_unit (x : Real) : |sigmoid x| ≤ 1 := by rw [abs_sigmoid]; exact sigmoid_le_one x

variable {exp_relative division_relative tanh_relative tanh_absolute tail : Real}

/-- `x * sigmoid x`. `cancels` is as in `sigmoid_error`. -/
@[rule "EM-ELEM"] theorem silu_error {cancels : Nat}
    (kernel : Toolkit.Silu ⟨r, exp_relative, division_relative, tiny⟩ tanh_relative tanh_absolute (1 ≤ cancels) x' y)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) (hmin : r.format.minNormal ≤ min_normal) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |x * sigmoid x| ≤ magnitude) (htail : exp (x_error - |x|) ≤ tail)
    (small : 0 ≤ exp_relative ∧ 0 ≤ division_relative ∧ exp_relative + tiny < 1 ∧ u + tiny < 1) :
    let relative := logisticRelative u tiny exp_relative division_relative
    let floor := logisticFloor tiny min_normal
    |y - x * sigmoid x| ≤ gatedError u tiny division_relative x x_error magnitude
      (sigmoidCall (lesser tail (1 / 4) * x_error) (gateBound x magnitude) u tiny relative floor
        (if 1 ≤ cancels then sigmoidCancellation (tanh_relative + tanh_absolute) relative floor tiny else 0)) :=
  have ⟨_, gate, product⟩ := kernel
  product.error hu htiny hx (sigmoid_unit x) hmagnitude
    (sigmoid_error gate hu htiny hmin hx (le_gateBound (sigmoid_unit x) hmagnitude) htail small)

private theorem root_half : 7 / 10 ≤ sqrt (1 / 2) ∧ sqrt (1 / 2) ≤ 71 / 100 :=
  ⟨le_sqrt (by grind), sqrt_le (by grind) (by grind)⟩

theorem gelu_argument_size (x : Real) : abs x * (7 / 10) ≤ |x * sqrt (1 / 2)| := by
  rw [abs_mul, abs_of_nonneg (sqrt_nonneg (1 / 2))]; exact mul_le_mul_left root_half.1 (abs_nonneg x)

variable {erf : Real → Real} {erf_relative erf_absolute erfc_relative : Real}

theorem gelu_gate_unit {steepness : Real} (function : ErrorFunction erf steepness) (z : Real) : |(1 + erf z) / 2| ≤ 1 := by
  have := function.bounded z; rw [abs_le] at *; grind

theorem Toolkit.Gelu.error {shift : Real} (function : ErrorFunction erf (113 / 100))
    (kernel : Toolkit.Gelu ⟨r, 0, division_relative, tiny⟩ erf erf_relative erf_absolute erfc_relative x' y)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) (hx : |x' - x| ≤ x_error) (hmagnitude : |gelu erf x| ≤ magnitude)
    (moves : ∀ z, |z - x * sqrt (1 / 2)| ≤ geluArgumentError u tiny division_relative x x_error →
      |erf z - erf (x * sqrt (1 / 2))| ≤ shift) :
    |y - gelu erf x| ≤ gatedError u tiny division_relative x x_error magnitude
      (geluGateError u tiny erf_relative erf_absolute erfc_relative (gateBound x magnitude) shift) := by
  obtain ⟨c, z, gate', constant, argument, product, call⟩ := kernel
  have root0 := abs_of_nonneg (sqrt_nonneg (1 / 2))
  have high : |sqrt (1 / 2)| ≤ 71 / 100 := root0.symm ▸ root_half.2
  have moved := moves z ((argument.approximates hu htiny).carry
    (product_carry hx (constant.error_le hu htiny high) (le_refl _) high) (abs_mul_le (le_refl _) high))
  have unit := gelu_gate_unit function (x * sqrt (1 / 2))
  clear moves
  have bound := le_gateBound unit hmagnitude
  have halved {a b e : Real} (h : |a - b| ≤ e) : |(1 + a) / 2 - (1 + b) / 2| ≤ e / 2 := by
    clear moved hmagnitude call root0 high hx unit bound; rw [abs_le] at *; grind
  have left (a b : Real) : a ≤ greater a b := by clear moved hmagnitude call root0 high hx unit bound halved; grind [greater]
  have right (a b : Real) : b ≤ greater a b := by clear moved hmagnitude call root0 high hx unit bound halved; grind [greater]
  refine product.error hu htiny hx unit hmagnitude ?_
  rcases call with ⟨t, t', call, again, sum⟩ | call
  · exact le_trans ((sum.approximates hu htiny).carry
      (halved ((call.trans (again.approximates hu htiny)).carry moved (function.bounded _))) bound) (left ..)
  · exact le_trans (call.carry (halved moved) bound) (right ..)

/-- `gelu`, by `erf` or by `erfc`. -/
@[rule "EM-ELEM", assumes "erf lies within 1, and its slope at t is at most 1.13 exp(-t²)."]
theorem gelu_error (function : ErrorFunction erf (113 / 100))
    (kernel : Toolkit.Gelu ⟨r, 0, division_relative, tiny⟩ erf erf_relative erf_absolute erfc_relative x' y)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) (hx : |x' - x| ≤ x_error) (hmagnitude : |gelu erf x| ≤ magnitude) :
    let shift := erfShift (113 / 100) (abs x * (7 / 10)) (geluArgumentError u tiny division_relative x x_error)
    |y - gelu erf x| ≤ gatedError u tiny division_relative x x_error magnitude
      (geluGateError u tiny erf_relative erf_absolute erfc_relative (gateBound x magnitude) shift) :=
  kernel.error function hu htiny hx hmagnitude fun _ near => function.shift near (gelu_argument_size x)

private theorem abs_geluCubic {scale : Real} (s0 : 0 ≤ scale) (x : Real) : |geluCubic scale x| = cubicSize scale |x| := by
  have square : 0 ≤ x * x := by have := OrderedRing.sq_nonneg (a := x); grind
  rw [show geluCubic scale x = scale * (x * (1 + 44715 / 1000000 * (x * x))) by unfold geluCubic; grind, abs_mul, abs_mul,
    abs_of_nonneg s0, abs_of_nonneg (x := 1 + _) (by grind), cubicSize, ← abs_mul x x, abs_of_nonneg square]
  grind

private theorem cubicSize_mono {a b size : Real} (h : a ≤ b) (s0 : 0 ≤ size) : cubicSize a size ≤ cubicSize b size :=
  mul_le_mul_right h (by have := mul_nonneg s0 (mul_nonneg s0 s0); grind)

private theorem cubic_shift {scale greatest : Real} (s0 : 0 ≤ scale) (high : scale ≤ greatest) (hx : |x' - x| ≤ x_error) :
    |geluCubic scale x' - geluCubic scale x| ≤
      greatest * (1 + 3 * (44715 / 1000000) * ((|x| + x_error) * (|x| + x_error))) * x_error := by
  have far : |x'| ≤ |x| + x_error := by have := abs_le_add x' x; grind
  have near : |x| ≤ |x| + x_error := by have := abs_nonneg (x' - x); grind
  rw [show geluCubic scale x' - geluCubic scale x = scale * (1 + 44715 / 1000000 * (x' * x' + x' * x + x * x)) * (x' - x) by
    unfold geluCubic; grind]
  refine abs_mul_le (abs_mul_le (by rwa [abs_of_nonneg s0]) ?_) hx
  have := abs_le.1 (abs_mul_le far far); have := abs_le.1 (abs_mul_le far near); have := abs_le.1 (abs_mul_le near near)
  generalize (|x| + x_error) * (|x| + x_error) = square at *
  rw [abs_le]; grind

/-- `gelu` in its approximation by `tanh`. -/
@[rule "EM-ELEM"] theorem gelu_tanh_error {scale least_scale greatest_scale : Real}
    (kernel : Toolkit.GeluTanh ⟨r, exp_relative, division_relative, tiny⟩ tanh_relative tanh_absolute scale x' y)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) (hmin : r.format.minNormal ≤ min_normal) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |geluTanh scale x| ≤ magnitude) (hleast : least_scale ≤ scale) (hgreatest : scale ≤ greatest_scale)
    (positive : 0 ≤ least_scale)
    (small : 0 ≤ exp_relative ∧ 0 ≤ division_relative ∧ exp_relative + tiny < 1 ∧ u + tiny < 1) :
    let error := 2 * cubicError u tiny greatest_scale x x_error
    let tail := decay (greater (2 * cubicSize least_scale |x| - error) 0)
    let relative := logisticRelative u tiny exp_relative division_relative
    let floor := logisticFloor tiny min_normal
    |y - geluTanh scale x| ≤ gatedError u tiny division_relative x x_error magnitude
      (sigmoidCall (lesser tail (1 / 4) * error) (gateBound x magnitude) u tiny relative floor
        (sigmoidCancellation (tanh_relative + tanh_absolute) relative floor tiny)) := by
  obtain ⟨z, gate', cubic, gate, product⟩ := kernel
  have ok : Toolkit.Usable ⟨r, exp_relative, division_relative, tiny⟩ u := ⟨hu, htiny, small.1, small.2.1, small.2.2.1, small.2.2.2⟩
  have s0 := le_trans positive hleast
  have asSigmoid : geluTanh scale x = x * sigmoid (2 * geluCubic scale x) := by unfold geluTanh tanh; grind
  rw [asSigmoid] at hmagnitude ⊢
  refine product.error hu htiny hx (sigmoid_unit _) hmagnitude (ok.sigmoid hmin gate
    (sigmoidCancellation_nonneg ok hmin _) (fun _ => le_refl _) ?_ (le_gateBound (sigmoid_unit _) hmagnitude))
  clear hmagnitude asSigmoid small gate product ok
  have argument : |z - geluCubic scale x| ≤ cubicError u tiny greatest_scale x x_error :=
    (cubic.mono (growth_mono (le_of_lt r.u_pos) hu (Nat.le_refl _)) (mul_le_mul (by have := abs_le_add x' x; grind) htiny
      (by have := abs_nonneg x'; grind) (le_of_lt r.η_pos))).carry (cubic_shift s0 hgreatest hx)
      (abs_geluCubic s0 x ▸ cubicSize_mono hgreatest (abs_nonneg x))
  have low := abs_geluCubic s0 x ▸ cubicSize_mono hleast (abs_nonneg x)
  clear cubic hx
  generalize cubicError u tiny greatest_scale x x_error = e, geluCubic scale x = a, cubicSize least_scale |x| = size at *
  have doubled : |2 * z - 2 * a| ≤ 2 * e := by rw [abs_le] at argument ⊢; grind
  by_cases apart : 0 ≤ 2 * size - 2 * e
  · refine sigmoid_shift doubled ?_
    rw [show 2 * e - |2 * a| = -(2 * |a| - 2 * e) by clear doubled argument; grind [abs]]
    exact exp_neg_le_decay (by grind [greater]) (by grind [greater])
  have := exp_neg_le_decay (le_refl 0) (le_refl 0); have := abs_sigmoid_sub_le (2 * a) (2 * z)
  rw [show -(0 : Real) = 0 by grind, exp_zero] at *
  rw [show greater (2 * size - 2 * e) 0 = 0 by grind [greater], show lesser (decay (0 : Real)) (1 / 4) = 1 / 4 by grind [lesser]]
  grind

variable {fl : Real → Real}

/-- `x / (1 + exp (-x))` meets the model, with every step rounded by `fl`. -/
@[witness Toolkit.Silu] theorem silu_textbook (h : ∀ x, r.Rounds x (fl x)) (x : Real) :
    Toolkit.Silu ⟨r, r.u, r.u, r.η⟩ r.u r.η False x (fl (x / fl (1 + fl (exp (-x))))) :=
  ⟨_, .logistic (.reciprocal ⟨(h _).nonneg (exp_nonneg _), .of_rounds (h _)⟩ (h _)
      (.refl (le_of_lt r.u_pos) (le_of_lt r.η_pos) _)),
    _, .inl (by rw [show ∀ d : Real, x * (1 / d) = x / d by grind]; exact h _), .refl _ _⟩

/-- So does the usual formula for `gelu`. -/
@[witness Toolkit.Gelu] theorem gelu_textbook (h : ∀ x, r.Rounds x (fl x)) (erf : Real → Real) (x : Real) :
    Toolkit.Gelu ⟨r, 0, r.u, r.η⟩ erf r.u r.η r.u x (fl (x * fl ((1 + fl (erf (fl (x * fl (sqrt (1 / 2)))))) / 2))) :=
  ⟨_, _, _, h _, .inl (h _), ⟨_, .inl (h _), .refl _ _⟩, .inl ⟨_, _, .of_rounds (h _), .refl _ _, h _⟩⟩

/-- And that for its approximation, here with the cubic rounded once. -/
@[witness Toolkit.GeluTanh] theorem geluTanh_textbook (h : ∀ x, r.Rounds x (fl x)) (scale x : Real) :
    Toolkit.GeluTanh ⟨r, r.u, r.u, r.η⟩ r.u r.η scale x (fl (x * fl ((1 + fl (tanh (fl (geluCubic scale x)))) / 2))) := by
  refine ⟨fl (geluCubic scale x), _, (h _).approximates ?_ ?_,
    .tanh trivial (.library (by rw [show ∀ z : Real, 2 * z / 2 = z by grind]; exact .of_rounds (h _))) (h _),
    _, .inl (h _), .refl _ _⟩
  · refine le_trans ?_ (growth_mono (le_of_lt r.u_pos) (le_refl _) (by decide : 1 ≤ 9)); grind [growth]
  · have := mul_nonneg (abs_nonneg x) (le_of_lt r.η_pos); have := r.η_pos (K := Real); grind

end PyBounds
