import PyBounds.Bounds.Functions.Steps
import PyBounds.Model.Activation
/-! `sigmoid` and `tanh`.

A quotient for `sigmoid` has the relative error of its `exp`, its division and three roundings. The
ways that cancel have about as much again, as an absolute error. -/
namespace PyBounds
open Lean.Grind Std

section formulas
variable {K : Type} [OField K]

/-- The relative error of a quotient for `sigmoid`. -/
@[formula] def logisticRelative (u tiny exp division : K) : K :=
  compound (compound (compound (divisorLoss (exp + tiny)) (divisorLoss (u + tiny))) division) u

/-- What underflow and a vanishing quotient add to it. -/
@[formula] def logisticFloor (tiny min_normal : K) : K := 4 * tiny + 2 * min_normal

/-- The absolute error of a `tanh` that is made from `exp`, given the two above. -/
@[formula] def tanhFromExp (relative floor tiny : K) : K :=
  relative + (1 + relative) * (2 * (relative + (1 + relative) * floor) + 2 * tiny)

/-- The error of `sigmoid`, where the cancelling ways add `cancellation`. -/
@[formula] def sigmoidCall (shift magnitude u tiny relative floor cancellation : K) : K :=
  afterApproximation (compound relative u) ((1 + compound relative u) * (floor + cancellation + tiny)) magnitude shift

/-- What the cancelling ways add to `sigmoid`, where a library's `tanh` errs by `tanh` at most. -/
@[formula] def sigmoidCancellation (tanh relative floor tiny : K) : K := greater tanh (tanhFromExp relative floor tiny) / 2

end formulas

variable {r : Rounder} {k : Toolkit} {u tiny min_normal x x' y e d s : Real}

/-- What the rules ask of a toolkit, given bounds on its rounder's constants. -/
structure Toolkit.Usable (k : Toolkit) (u : Real) : Prop where
  u_le : k.rounder.u ≤ u
  η_le : k.rounder.η ≤ k.tiny
  exp_nonneg : 0 ≤ k.exp
  division_nonneg : 0 ≤ k.division
  exp_small : k.exp + k.tiny < 1
  u_small : u + k.tiny < 1

namespace Toolkit.Usable
variable (ok : k.Usable u)
include ok

theorem u_nonneg : 0 ≤ u := le_trans (le_of_lt k.rounder.u_pos) ok.u_le
theorem tiny_nonneg : 0 ≤ k.tiny := le_trans (le_of_lt k.rounder.η_pos) ok.η_le
theorem rounds (h : k.rounder.Rounds x y) : Approximates u k.tiny x y := h.approximates ok.u_le ok.η_le

theorem exp_sum_nonneg : 0 ≤ k.exp + k.tiny := by have := ok.exp_nonneg; have := ok.tiny_nonneg; grind
theorem u_sum_nonneg : 0 ≤ u + k.tiny := by have := ok.u_nonneg; have := ok.tiny_nonneg; grind

theorem relative_nonneg : 0 ≤ logisticRelative u k.tiny k.exp k.division :=
  compound_nonneg (compound_nonneg (compound_nonneg (divisorLoss_nonneg ok.exp_sum_nonneg ok.exp_small)
    (divisorLoss_nonneg ok.u_sum_nonneg ok.u_small)) ok.division_nonneg) ok.u_nonneg

/-- In a sum of at least one, underflow counts as a relative error. -/
theorem sum_near (e0 : 0 ≤ e) (h : k.rounder.Rounds (1 + e) d) : |d - (1 + e)| ≤ (u + k.tiny) * (1 + e) := by
  have := (ok.rounds h).error; have := mul_nonneg ok.tiny_nonneg e0
  rw [abs_of_nonneg (x := 1 + e) (by grind)] at *; grind

theorem exp_near (h : k.Exp x e) : |1 + e - (1 + PyBounds.exp x)| ≤ (k.exp + k.tiny) * (1 + PyBounds.exp x) := by
  have := h.2.error; have := mul_nonneg ok.tiny_nonneg (PyBounds.exp_nonneg x); have := ok.exp_nonneg
  rw [show 1 + e - (1 + PyBounds.exp x) = e - PyBounds.exp x by grind, abs_exp] at *; grind

theorem denominator (n : Real) (e0 : 0 ≤ e) (h : k.rounder.Rounds (1 + e) d) :
    Approximates (divisorLoss (u + k.tiny)) 0 (n / (1 + e)) (n / d) :=
  .of_divisor n (by grind) (ok.sum_near e0 h) ok.u_sum_nonneg ok.u_small

/-- The same `exp` stands above and below, so its error counts once. -/
theorem ratio (h : k.Exp x e) : Stepwise (divisorLoss (k.exp + k.tiny)) k.tiny (sigmoid x) (e / (1 + e)) := by
  have E0 := PyBounds.exp_nonneg x; have e0 := h.1
  have error := h.2.error
  refine (Approximates.stepwise ⟨ok.exp_nonneg, ok.tiny_nonneg, ?_⟩).mono
    (le_trans (by have := ok.tiny_nonneg; grind) (le_divisorLoss ok.exp_sum_nonneg ok.exp_small)) (le_refl _)
  rw [abs_sigmoid, sigmoid_eq]; rw [abs_exp] at error
  generalize PyBounds.exp x = E at *
  have ne : 1 + e ≠ 0 ∧ 1 + E ≠ 0 := by clear error; grind
  have large : 1 + E ≤ (1 + e) * (1 + E) := by have := mul_nonneg e0 E0; clear error; grind
  have pos : 0 < 1 + E := by clear error; grind
  rw [show e / (1 + e) - E / (1 + E) = (e - E) / ((1 + e) * (1 + E)) by clear error large; grind, abs_div,
    abs_of_nonneg (le_trans (le_of_lt pos) large)]
  refine le_trans (div_le_div error (le_trans (abs_nonneg _) error) pos large) ((div_le_iff pos).2 ?_)
  rw [show (k.exp * (E / (1 + E)) + k.tiny) * (1 + E) = k.exp * E + k.tiny + k.tiny * E by clear error large; grind]
  have := mul_nonneg ok.tiny_nonneg E0; clear error large; grind

theorem logistic (hmin : k.rounder.format.minNormal ≤ min_normal) (h : k.Logistic x s) :
    Stepwise (logisticRelative u k.tiny k.exp k.division) (logisticFloor k.tiny min_normal) (sigmoid x) s := by
  have t0 := ok.tiny_nonneg
  have m0 : 0 ≤ min_normal := le_trans (le_of_lt (pow2_pos _)) hmin
  unfold logisticFloor
  cases h with
  | reciprocal call sum division =>
    exact ((((Approximates.of_divisor 1 (one_add_exp_pos _) (ok.exp_near call) ok.exp_sum_nonneg ok.exp_small).stepwise.step
      (ok.denominator 1 call.1 sum)).step division).skip ok.u_nonneg t0).mono (le_refl _) (by grind)
  | ratio call sum division =>
    exact ((((ok.ratio call).step (ok.denominator _ call.1 sum)).step division).skip ok.u_nonneg t0).mono (le_refl _) (by grind)
  | @product e d q _ call small sum division product =>
    have scaled : Approximates k.division (2 * k.tiny) (e / d) (e * q) := by
      refine ⟨ok.division_nonneg, by grind, ?_⟩
      have := mul_le_mul_left division.error call.1; have := mul_le_mul_right small t0
      rw [show e / d = e * (1 / d) by grind]; generalize 1 / d = w at *
      rw [show e * q - e * w = e * (q - w) by grind, abs_mul, abs_mul, abs_of_nonneg call.1]; grind
    exact ((((ok.ratio call).step (ok.denominator _ call.1 sum)).step scaled).step (ok.rounds product)).mono
      (le_refl _) (by grind)
  | vanishes small => exact .of_absolute (by have := sigmoid_pos x; rw [abs_le]; grind) ok.relative_nonneg

theorem logistic_error (hmin : k.rounder.format.minNormal ≤ min_normal) (h : k.Logistic x s) :
    |s - sigmoid x| ≤ logisticRelative u k.tiny k.exp k.division +
      (1 + logisticRelative u k.tiny k.exp k.division) * logisticFloor k.tiny min_normal :=
  (ok.logistic hmin h).error_le (by rw [abs_sigmoid]; exact sigmoid_le_one x)

private theorem tanh_ratio {n t : Real} (hmin : k.rounder.format.minNormal ≤ min_normal) (call : k.Exp (2 * x) e)
    (difference : k.rounder.Rounds (e - 1) n) (sum : k.rounder.Rounds (1 + e) d) (division : k.Div n d t) :
    |t - tanh x| ≤ tanhFromExp (logisticRelative u k.tiny k.exp k.division) (logisticFloor k.tiny min_normal) k.tiny := by
  have e0 := call.1; have t0 := ok.tiny_nonneg
  have quotient := ok.logistic_error hmin (.ratio call (.refl _ _) (.refl ok.division_nonneg t0 _))
  have numerator : Approximates u k.tiny ((e - 1) / (1 + e)) (n / (1 + e)) := by
    clear quotient
    refine ⟨ok.u_nonneg, t0, ?_⟩
    have pos : 0 < 1 + e := by grind
    rw [show n / (1 + e) - (e - 1) / (1 + e) = (n - (e - 1)) / (1 + e) by grind, abs_div, abs_div,
      abs_of_nonneg (le_of_lt pos), div_le_iff pos,
      show (u * (|e - 1| / (1 + e)) + k.tiny) * (1 + e) = u * |e - 1| + k.tiny + k.tiny * e by grind]
    have := (ok.rounds difference).error; have := mul_nonneg t0 e0; grind
  have moved (L : Real) (h : |e / (1 + e) - sigmoid (2 * x)| ≤ L) : |(e - 1) / (1 + e) - tanh x| ≤ 2 * L := by
    clear quotient
    rw [show (e - 1) / (1 + e) = 2 * (e / (1 + e)) - 1 by have : 1 + e ≠ 0 := by grind
                                                          clear h; grind, tanh]
    generalize e / (1 + e) = q at *; rw [abs_le] at *; grind
  have c0 := divisorLoss_nonneg ok.exp_sum_nonneg ok.exp_small
  refine (((((Stepwise.of_absolute (moved _ quotient) c0).step numerator).step (ok.denominator n e0 sum)).step
    division).mono ?_ ?_).error_le (abs_tanh_le_one x) <;> clear quotient moved
  · unfold logisticRelative compound; generalize divisorLoss (k.exp + k.tiny) = c, divisorLoss (u + k.tiny) = w; grind
  · grind

/-- Either the library's error, or that of a way that cancels. -/
theorem tanh {relative absolute t : Real} {cancels : Prop} (hmin : k.rounder.format.minNormal ≤ min_normal)
    (h : k.Tanh relative absolute cancels x t) :
    Approximates relative absolute (PyBounds.tanh x) t ∨ cancels ∧ |t - PyBounds.tanh x| ≤
      tanhFromExp (logisticRelative u k.tiny k.exp k.division) (logisticFloor k.tiny min_normal) k.tiny := by
  induction h with
  | library call => exact .inl call
  | ratio allowed call difference sum division => exact .inr ⟨allowed, ok.tanh_ratio hmin call difference sum division⟩
  | @logistic x s t allowed quotient difference =>
    have near := ok.logistic_error hmin quotient
    have moved (L : Real) (h : |s - sigmoid (2 * x)| ≤ L) : |2 * s - 1 - PyBounds.tanh x| ≤ 2 * L := by
      clear near; rw [PyBounds.tanh, abs_le] at *; grind
    refine .inr ⟨allowed, (((Stepwise.of_absolute (moved _ near) (le_refl 0)).step (ok.rounds difference)).mono ?_ ?_).error_le
      (abs_tanh_le_one x)⟩ <;> clear near moved
    · exact compound_mono (le_refl _) ok.u_nonneg (compound_nonneg (compound_nonneg
        (divisorLoss_nonneg ok.exp_sum_nonneg ok.exp_small) (divisorLoss_nonneg ok.u_sum_nonneg ok.u_small))
        ok.division_nonneg) (le_refl _)
    · have := ok.tiny_nonneg; grind
  | @odd x t _ ih =>
    have same : |-t - PyBounds.tanh x| = |t - PyBounds.tanh (-x)| := by rw [tanh_neg, ← abs_neg]; congr 1; clear ih; grind
    rw [same]
    exact ih.imp_left fun call => ⟨call.1, call.2, by rw [same, ← abs_neg (PyBounds.tanh x), ← tanh_neg]; exact call.error⟩

/-- `sigmoid`, where `cancellation` covers the cancelling ways if they are allowed. -/
theorem sigmoid {relative absolute cancellation shift magnitude : Real} {cancels : Prop}
    (hmin : k.rounder.format.minNormal ≤ min_normal) (h : k.Sigmoid relative absolute cancels x' s)
    (nonneg : 0 ≤ cancellation) (covers : cancels → sigmoidCancellation (relative + absolute)
      (logisticRelative u k.tiny k.exp k.division) (logisticFloor k.tiny min_normal) k.tiny ≤ cancellation)
    (moved : |PyBounds.sigmoid x' - PyBounds.sigmoid x| ≤ shift) (hm : |PyBounds.sigmoid x| ≤ magnitude) :
    |s - PyBounds.sigmoid x| ≤ sigmoidCall shift magnitude u k.tiny (logisticRelative u k.tiny k.exp k.division)
      (logisticFloor k.tiny min_normal) cancellation := by
  refine (Stepwise.approximates ?_).carry moved hm
  have Q0 := ok.relative_nonneg; have t0 := ok.tiny_nonneg
  have a0 : 0 ≤ logisticFloor k.tiny min_normal := by
    have : 0 ≤ min_normal := le_trans (le_of_lt (pow2_pos _)) hmin
    clear covers; grind [logisticFloor]
  clear moved hm
  cases h with
  | logistic quotient =>
    exact ((ok.logistic hmin quotient).mono (le_refl _) (by clear covers; grind)).skip ok.u_nonneg t0
  | @complement c side quotient difference =>
    have same : |1 - c - PyBounds.sigmoid x'| = |c - PyBounds.sigmoid (-x')| := by
      rw [sigmoid_neg, ← abs_neg]; congr 1; clear covers; grind
    refine Stepwise.step ?_ (ok.rounds difference)
    rcases side with positive | allowed
    · exact ((ok.logistic hmin quotient).transfer same (by
        rw [abs_sigmoid, abs_sigmoid]; exact sigmoid_le_sigmoid (by clear covers; grind))).mono (le_refl _) (by clear covers; grind)
    refine .of_absolute (same ▸ le_trans (ok.logistic_error hmin quotient) ?_) Q0
    have covered := covers allowed
    clear covers same; unfold sigmoidCancellation tanhFromExp at covered
    generalize logisticRelative u k.tiny k.exp k.division = Q, logisticFloor k.tiny min_normal = a at *
    have L0 : 0 ≤ Q + (1 + Q) * a := by have := mul_nonneg Q0 a0; clear covered; grind
    generalize Q + (1 + Q) * a = L at *
    have := mul_nonneg Q0 L0; have := mul_nonneg Q0 t0; grind [greater]
  | @tanh t allowed call sum =>
    refine Stepwise.step (.of_absolute ?_ Q0) (ok.rounds sum)
    have covered := covers allowed
    have near := (ok.tanh hmin call).imp (·.error_le (abs_tanh_le_one _)) (·.2)
    clear covers; unfold sigmoidCancellation at covered
    rw [PyBounds.tanh, show 2 * (x' / 2) = x' by clear near covered; grind] at near
    generalize tanhFromExp _ _ k.tiny = F at near covered
    simp only [abs_le] at near ⊢; grind [greater]

end Toolkit.Usable

theorem sigmoid_shift {x_error tail : Real} (hx : |x' - x| ≤ x_error) (htail : exp (x_error - |x|) ≤ tail) :
    |sigmoid x' - sigmoid x| ≤ lesser tail (1 / 4) * x_error := by
  have := abs_sigmoid_sub_le x x'
  have := le_trans (abs_sigmoid_sub_le_tail hx) (mul_le_mul_right htail (le_trans (abs_nonneg _) hx))
  unfold lesser; split <;> grind

theorem sigmoidCancellation_nonneg (ok : k.Usable u) (hmin : k.rounder.format.minNormal ≤ min_normal) (t : Real) :
    0 ≤ sigmoidCancellation t (logisticRelative u k.tiny k.exp k.division) (logisticFloor k.tiny min_normal) k.tiny := by
  have Q0 := ok.relative_nonneg; have t0 := ok.tiny_nonneg
  have : 0 ≤ min_normal := le_trans (le_of_lt (pow2_pos _)) hmin
  have a0 : 0 ≤ logisticFloor k.tiny min_normal := by grind [logisticFloor]
  generalize logisticRelative u k.tiny k.exp k.division = Q, logisticFloor k.tiny min_normal = a at *
  have := mul_nonneg (a := 1 + Q) (b := 2 * (Q + (1 + Q) * a) + 2 * k.tiny) (by grind) (by have := mul_nonneg Q0 a0; grind)
  unfold sigmoidCancellation tanhFromExp; grind [greater]

variable {exp_relative division_relative tanh_relative tanh_absolute x_error magnitude tail : Real} {cancels : Nat}

/-- The logistic function. `cancels` is 1 if the ways that cancel are allowed, and otherwise 0. -/
@[rule "EM-ELEM"] theorem sigmoid_error
    (kernel : Toolkit.Sigmoid ⟨r, exp_relative, division_relative, tiny⟩ tanh_relative tanh_absolute (1 ≤ cancels) x' y)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) (hmin : r.format.minNormal ≤ min_normal) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |sigmoid x| ≤ magnitude) (htail : exp (x_error - |x|) ≤ tail)
    (small : 0 ≤ exp_relative ∧ 0 ≤ division_relative ∧ exp_relative + tiny < 1 ∧ u + tiny < 1) :
    let relative := logisticRelative u tiny exp_relative division_relative
    let floor := logisticFloor tiny min_normal
    |y - sigmoid x| ≤ sigmoidCall (lesser tail (1 / 4) * x_error) magnitude u tiny relative floor
      (if 1 ≤ cancels then sigmoidCancellation (tanh_relative + tanh_absolute) relative floor tiny else 0) := by
  have ok : Toolkit.Usable ⟨r, exp_relative, division_relative, tiny⟩ u := ⟨hu, htiny, small.1, small.2.1, small.2.2.1, small.2.2.2⟩
  refine ok.sigmoid hmin kernel ?_ (fun allowed => by rw [if_pos allowed]; exact le_refl _) (sigmoid_shift hx htail) hmagnitude
  split
  · exact sigmoidCancellation_nonneg ok hmin _
  · exact le_refl _

theorem tanh_shift (hx : |x' - x| ≤ x_error) (htail : exp (x_error - |x|) ≤ tail) :
    |tanh x' - tanh x| ≤ lesser (4 * (tail * tail)) 1 * x_error := by
  have := sigmoid_shift (x' := 2 * x') (x := 2 * x) (x_error := 2 * x_error) (tail := tail * tail)
    (by rw [abs_le] at hx ⊢; grind) (by
      rw [show 2 * x_error - |2 * x| = (x_error - |x|) + (x_error - |x|) by clear hx htail; grind [abs], exp_add]
      exact mul_le_mul htail htail (exp_nonneg _) (exp_nonneg _))
  rw [show lesser (4 * (tail * tail)) 1 = 4 * lesser (tail * tail) (1 / 4) by clear this hx htail; grind [lesser]]
  clear hx htail; unfold tanh; rw [abs_le] at this ⊢; grind

/-- The hyperbolic tangent. `cancels` is 1 if it may be made from `exp`, and otherwise 0. -/
@[rule "EM-ELEM"] theorem tanh_error
    (kernel : Toolkit.Tanh ⟨r, exp_relative, division_relative, tiny⟩ tanh_relative tanh_absolute (1 ≤ cancels) x' y)
    (hu : r.u ≤ u) (htiny : r.η ≤ tiny) (hmin : r.format.minNormal ≤ min_normal) (hx : |x' - x| ≤ x_error)
    (hmagnitude : |tanh x| ≤ magnitude) (htail : exp (x_error - |x|) ≤ tail)
    (small : 0 ≤ exp_relative ∧ 0 ≤ division_relative ∧ exp_relative + tiny < 1 ∧ u + tiny < 1) :
    let shift := lesser (4 * (tail * tail)) 1 * x_error
    let library := afterApproximation tanh_relative tanh_absolute magnitude shift
    |y - tanh x| ≤ if 1 ≤ cancels then greater library
      (shift + tanhFromExp (logisticRelative u tiny exp_relative division_relative) (logisticFloor tiny min_normal) tiny)
      else library := by
  have ok : Toolkit.Usable ⟨r, exp_relative, division_relative, tiny⟩ u := ⟨hu, htiny, small.1, small.2.1, small.2.2.1, small.2.2.2⟩
  have moved := tanh_shift hx htail
  have cases := (ok.tanh hmin kernel).imp_left (·.carry moved hmagnitude)
  have := abs_sub_le y (tanh x') (tanh x)
  clear small ok kernel hx htail hmagnitude; dsimp only at cases ⊢
  generalize lesser (4 * (tail * tail)) 1 * x_error = shift at *
  grind [greater]

/-- The textbook formula meets the model, with every step rounded by `fl`. -/
@[witness Toolkit.Sigmoid] theorem sigmoid_textbook {fl : Real → Real} (h : ∀ x, r.Rounds x (fl x)) (cancels : Prop) (x : Real) :
    Toolkit.Sigmoid ⟨r, r.u, r.u, r.η⟩ r.u r.η cancels x (fl (1 / fl (1 + fl (exp (-x))))) :=
  .logistic (.reciprocal ⟨(h _).nonneg (exp_nonneg _), .of_rounds (h _)⟩ (h _) (.of_rounds (h _)))

/-- So does `2 * sigmoid (2 * x) - 1`, once cancelling is allowed. -/
@[witness Toolkit.Tanh] theorem tanh_by_sigmoid {fl : Real → Real} (h : ∀ x, r.Rounds x (fl x)) (x : Real) :
    Toolkit.Tanh ⟨r, r.u, r.u, r.η⟩ r.u r.η True x (fl (2 * fl (1 / fl (1 + fl (exp (-(2 * x))))) - 1)) :=
  .logistic trivial (.reciprocal ⟨(h _).nonneg (exp_nonneg _), .of_rounds (h _)⟩ (h _) (.of_rounds (h _))) (h _)

end PyBounds
