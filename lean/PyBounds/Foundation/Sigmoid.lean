import PyBounds.Foundation.Log
/-! The logistic function, `tanh` and `softplus`, and how fast each can change. -/
namespace PyBounds
open Lean.Grind Std

/-- The logistic function. -/
noncomputable def sigmoid (x : Real) : Real := 1 / (1 + exp (-x))

/-- The hyperbolic tangent. See `tanh_eq` for its usual form. -/
noncomputable def tanh (x : Real) : Real := 2 * sigmoid (2 * x) - 1

/-- The smooth ramp, whose derivative is `sigmoid`. -/
noncomputable def softplus (x : Real) : Real := log (1 + exp x)

theorem one_add_exp_pos (x : Real) : 0 < 1 + exp x := by have := exp_pos x; grind

theorem sigmoid_pos (x : Real) : 0 < sigmoid x := div_pos (by grind) (one_add_exp_pos _)
theorem sigmoid_nonneg (x : Real) : 0 ≤ sigmoid x := le_of_lt (sigmoid_pos x)
theorem abs_sigmoid (x : Real) : |sigmoid x| = sigmoid x := abs_of_nonneg (sigmoid_nonneg x)

theorem sigmoid_eq (x : Real) : sigmoid x = exp x / (1 + exp x) := by
  have := exp_mul_exp_neg x
  have := Preorder.ne_of_gt (one_add_exp_pos x); have := Preorder.ne_of_gt (one_add_exp_pos (-x))
  unfold sigmoid; grind

theorem sigmoid_neg_eq (x : Real) : sigmoid (-x) = 1 / (1 + exp x) := by
  rw [sigmoid, show - -x = x by grind]

theorem sigmoid_neg (x : Real) : sigmoid (-x) = 1 - sigmoid x := by
  have := Preorder.ne_of_gt (one_add_exp_pos x)
  rw [sigmoid_neg_eq, sigmoid_eq]; grind

theorem sigmoid_le_one (x : Real) : sigmoid x ≤ 1 := by have := sigmoid_pos (-x); rw [sigmoid_neg] at this; grind

theorem sigmoid_le_exp (x : Real) : sigmoid x ≤ exp x := by
  rw [sigmoid_eq, div_le_iff (one_add_exp_pos x)]; have := mul_pos (exp_pos x) (exp_pos x); grind

theorem sigmoid_le_sigmoid {a b : Real} (h : a ≤ b) : sigmoid a ≤ sigmoid b :=
  div_le_div (le_refl _) (by grind) (one_add_exp_pos _) (by have := @exp_le_exp (-b) (-a); grind)

private theorem sigmoid_sub_le {a b : Real} : sigmoid b - sigmoid a ≤ sigmoid b * sigmoid (-a) * (b - a) := by
  have key : sigmoid b - sigmoid a = sigmoid b * sigmoid (-a) * (1 - exp (a - b)) := by
    have := Preorder.ne_of_gt (one_add_exp_pos a); have := Preorder.ne_of_gt (one_add_exp_pos b)
    have := exp_eq_mul b a
    rw [sigmoid_neg_eq, sigmoid_eq, sigmoid_eq]; grind
  rw [key]
  exact mul_le_mul_left (by have := one_add_le_exp (a - b); clear key; grind)
    (mul_nonneg (sigmoid_nonneg _) (sigmoid_nonneg _))

/-- A second-order term vanishes when the step is cut into ever more pieces. -/
private theorem drop_second_order {f : Real → Real} {L : Real}
    (step : ∀ a h, 0 ≤ h → f (a + h) - f a ≤ (L + h) * h) {a b : Real} (hab : a ≤ b) :
    f b - f a ≤ L * (b - a) := Classical.byContradiction fun wrong => by
  have pieces (h : Real) (h0 : 0 ≤ h) (n : Nat) : f (a + n * h) - f a ≤ n * ((L + h) * h) := by
    clear wrong
    induction n with
    | zero => rw [show a + ((0 : Nat) : Real) * h = a by grind]; clear step; grind
    | succ n ih =>
      have := step (a + n * h) h h0
      rw [show a + ((n + 1 : Nat) : Real) * h = a + n * h + h by clear step ih this; grind]; clear step; grind
  clear step
  obtain ⟨gap, hgap⟩ : ∃ gap, gap = f b - f a - L * (b - a) := ⟨_, rfl⟩
  have pos : 0 < gap := by clear pieces; grind
  obtain ⟨n, hn⟩ := Real.exists_nat_ge ((b - a) * (b - a) / gap)
  rw [div_le_iff pos] at hn
  have n1 : (0 : Real) < ((n + 1 : Nat) : Real) := by have := natCast_nonneg (K := Real) n; clear pieces hn; grind
  obtain ⟨h, h0, total⟩ : ∃ h : Real, 0 ≤ h ∧ ((n + 1 : Nat) : Real) * h = b - a :=
    ⟨(b - a) / ((n + 1 : Nat) : Real), div_nonneg (by clear pieces hn; grind) (le_of_lt n1), by
      have := Preorder.ne_of_gt n1; clear pieces hn wrong hgap; grind⟩
  have sum := pieces h h0 (n + 1)
  clear pieces
  rw [total, show a + (b - a) = b by clear sum hn; grind,
    show ((n + 1 : Nat) : Real) * ((L + h) * h) = L * (b - a) + h * (b - a) by rw [← total]; clear sum hn total; grind] at sum
  have := mul_le_mul_left (a := gap) (b := h * (b - a)) (by clear hn total; grind) (le_of_lt n1)
  rw [← Semiring.mul_assoc, total] at this
  clear sum total hgap wrong; grind

private theorem sigmoid_sub_le_quarter {a b : Real} (hab : a ≤ b) : sigmoid b - sigmoid a ≤ 1 / 4 * (b - a) := by
  refine drop_second_order (fun a h h0 => ?_) hab
  have rise := @sigmoid_sub_le a (a + h)
  rw [show a + h - a = h by grind, sigmoid_neg] at rise
  have p0 := sigmoid_nonneg a; have q1 := sigmoid_le_one (a + h)
  have pq := @sigmoid_le_sigmoid a (a + h) (by clear rise; grind)
  generalize sigmoid a = p, sigmoid (a + h) = q at *
  have qp := mul_nonneg (le_trans p0 pq) p0
  have small : q - p ≤ h := le_trans rise (by
    have := mul_le_mul_right (a := q * (1 - p)) (b := 1) (by clear rise; grind) h0; clear rise; grind)
  refine le_trans rise (mul_le_mul_right ?_ h0)
  have := OrderedRing.sq_nonneg (a := 2 * p - 1); have := mul_le_mul_right pq p0
  clear rise; grind

/-- The slope of `sigmoid` is at most a quarter. -/
theorem abs_sigmoid_sub_le (a b : Real) : |sigmoid b - sigmoid a| ≤ |b - a| / 4 := by
  have := @sigmoid_sub_le_quarter a b; have := @sigmoid_sub_le_quarter b a
  have := @sigmoid_le_sigmoid a b; have := @sigmoid_le_sigmoid b a
  grind [abs]

/-- Away from zero it falls off exponentially. -/
theorem abs_sigmoid_sub_le_tail {x' x e : Real} (h : |x' - x| ≤ e) :
    |sigmoid x' - sigmoid x| ≤ exp (e - |x|) * e := by
  have ordered {a b : Real} (hab : a ≤ b) (near : b - a ≤ e) (side : b ≤ e - |x| ∨ -a ≤ e - |x|) :
      |sigmoid b - sigmoid a| ≤ exp (e - |x|) * e := by
    rw [abs_of_nonneg (by have := sigmoid_le_sigmoid hab; clear side h; grind)]
    refine le_trans sigmoid_sub_le (mul_le_mul ?_ near (mul_nonneg (sigmoid_nonneg _) (sigmoid_nonneg _)) (by
      clear side h; grind))
    clear h
    rcases side with side | side
    · have := mul_le_mul (le_trans (sigmoid_le_exp b) (exp_le_exp side)) (sigmoid_le_one (-a))
        (sigmoid_nonneg _) (sigmoid_nonneg _)
      grind
    · have := mul_le_mul (sigmoid_le_one b) (le_trans (sigmoid_le_exp (-a)) (exp_le_exp side))
        (sigmoid_nonneg _) (sigmoid_nonneg _)
      grind
  rcases le_total (a := x) (b := x') with hab | hab
  · exact ordered hab (by clear ordered; grind [abs]) (by clear ordered; grind [abs])
  · rw [abs_sub_comm]; exact ordered hab (by clear ordered; grind [abs]) (by clear ordered; grind [abs])

theorem tanh_eq (x : Real) : tanh x = (exp x - exp (-x)) / (exp x + exp (-x)) := by
  have : exp x + exp (-x) ≠ 0 := by have := exp_pos x; have := exp_pos (-x); grind
  have := Preorder.ne_of_gt (one_add_exp_pos (2 * x))
  have : exp (2 * x) * exp (-x) = exp x := by rw [← exp_add]; congr 1; grind
  rw [tanh, sigmoid_eq]; grind

theorem tanh_neg (x : Real) : tanh (-x) = -tanh x := by
  rw [tanh, tanh, show 2 * -x = -(2 * x) by grind, sigmoid_neg]; grind

theorem tanh_zero : tanh 0 = 0 := by have := tanh_neg 0; rw [show -(0 : Real) = 0 by grind] at this; grind

theorem abs_tanh_le_one (x : Real) : |tanh x| ≤ 1 := by
  have := sigmoid_pos (2 * x); have := sigmoid_le_one (2 * x); rw [tanh, abs_le]; grind

/-- The slope of `tanh` is at most one. -/
theorem abs_tanh_sub_tanh_le (a b : Real) : |tanh b - tanh a| ≤ |b - a| := by
  have := abs_sigmoid_sub_le (2 * a) (2 * b); unfold tanh; grind [abs]

theorem abs_tanh_le (x : Real) : |tanh x| ≤ |x| := by
  have := abs_tanh_sub_tanh_le 0 x; rw [tanh_zero] at this; grind [abs]

theorem softplus_nonneg (x : Real) : 0 ≤ softplus x := log_nonneg (by have := exp_pos x; grind)

theorem softplus_le_exp (x : Real) : softplus x ≤ exp x := by
  have := log_le_sub_one (one_add_exp_pos x); unfold softplus; grind

theorem softplus_eq (x : Real) : softplus x = x + softplus (-x) := by
  rw [softplus, show 1 + exp x = exp x * (1 + exp (-x)) by have := exp_mul_exp_neg x; grind,
    log_mul (exp_pos x) (one_add_exp_pos _), log_exp, softplus]

theorem softplus_le_softplus {a b : Real} (h : a ≤ b) : softplus a ≤ softplus b :=
  log_le_log (one_add_exp_pos a) (by have := exp_le_exp h; grind)

/-- The slope of `softplus` is at most one. -/
theorem abs_softplus_sub_le (a b : Real) : |softplus b - softplus a| ≤ |b - a| := by
  have := softplus_eq a; have := softplus_eq b
  have := @softplus_le_softplus a b; have := @softplus_le_softplus b a
  have := @softplus_le_softplus (-a) (-b); have := @softplus_le_softplus (-b) (-a)
  grind [abs]

/-- `log (1 + t)` changes more slowly than `t`. -/
theorem abs_log1p_sub_le {s t : Real} (hs : 0 ≤ s) (ht : 0 ≤ t) : |log (1 + t) - log (1 + s)| ≤ |t - s| := by
  have oneWay {s t : Real} (hs : 0 ≤ s) (ht : 0 ≤ t) : log (1 + t) - log (1 + s) ≤ |t - s| := by
    refine le_trans (log_sub_log_le (by grind) (by grind)) ((div_le_iff (by grind)).2 ?_)
    have := mul_nonneg (abs_nonneg (t - s)) hs; have := (abs_le.1 (le_refl |t - s|)).2; grind
  have := oneWay hs ht; have := oneWay ht hs; have := abs_sub_comm s t
  clear oneWay; rw [abs_le]; grind

end PyBounds
