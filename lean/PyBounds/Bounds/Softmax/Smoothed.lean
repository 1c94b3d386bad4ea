import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Bounds.Softmax.Kernels
import PyBounds.Foundation.Real.Floor
/-! A smoothed cross-entropy with every step rounded meets its model. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type} {A : RowKernel} {P : RowProgram} {row : Schedule ι} {steps : Steps} {ks : List ι} {x : ι → Real}

private theorem Rounder.Rounds.next {r : Rounder} {exact y z size lost : Real} {n : Nat} (h : r.Rounds y z) (fine : r.u ≤ (1 / 8 : Real))
    (large : |exact| ≤ size) (near : |y - exact| ≤ growth r.u n * size + lost) (sign : 0 ≤ lost) :
    |z - exact| ≤ growth r.u (n + 1) * size + (9 / 8 * lost + r.η) := by
  have := h.error_le (le_refl _) (le_refl _) (le_trans (abs_le_add y exact) (OrderedAdd.add_le_add large near))
  have := abs_sub_le z y exact; have := mul_le_mul_right fine sign
  rw [growth_succ, compound]; generalize growth (r.u : Real) n = g at *; clear fine large; grind only

/-- The last steps of a smoothed loss, `-((1 - s) * l + s * (sum / n))`, take fewer than six roundings. -/
private theorem smoothed_steps {r : Rounder} {fl : Real → Real} (rounds : ∀ t, r.Rounds t (fl t)) (fine : r.u ≤ (1 / 8 : Real))
    (tiny : r.η ≤ (r.u : Real)) {s : Real} (low : 0 ≤ s) (high : s ≤ 1) (l average : Real) :
    |fl (fl (fl (1 - s) * l) + fl (s * fl average)) - ((1 - s) * l + s * average)| ≤ growth r.u 6 * (|l| + |s * average|) + 6 * r.η := by
  have u0 := le_of_lt (r.u_pos (K := Real)); have η0 := le_of_lt (r.η_pos (K := Real))
  have rest : |1 - s| ≤ 1 := by clear fine tiny u0 η0; grind only [abs]
  have size : |(1 - s) * l| ≤ |l| := Semiring.one_mul |l| ▸ abs_mul_le rest (le_refl _)
  have first := (rounds (fl (1 - s) * l)).next (n := 2) fine size (by
    rw [show fl (1 - s) * l - (1 - s) * l = (fl (1 - s) - (1 - s)) * l by grobner, Semiring.add_zero]
    refine abs_mul_le (le_trans ((rounds _).error_le (le_refl _) tiny rest) ?_) (le_refl _)
    have := mul_nonneg u0 u0; unfold growth; clear size rest; grind only) (le_refl 0)
  have second := (rounds (s * fl average)).next (n := 2) fine (le_refl |s * average|) (by
    rw [show s * fl average - s * average = s * (fl average - average) by grobner, abs_mul, abs_mul, abs_of_nonneg low]
    have := mul_le_mul_left (rounds average).error low; have := mul_le_mul_right high η0
    have both := mul_nonneg low (abs_nonneg average); have := mul_nonneg u0 both; have := mul_nonneg (mul_nonneg u0 u0) both
    unfold growth; clear size rest first; grind only) η0
  have last := (rounds (fl (fl (1 - s) * l) + fl (s * fl average))).next (n := 3) (lost := 4 * r.η) fine
    (le_trans (abs_add _ (s * average)) (OrderedAdd.add_le_add size (le_refl _)))
    (by rw [abs_le] at first second ⊢; generalize growth (r.u : Real) 3 = g at *; clear size rest; grind only) (by grind only)
  exact le_trans last (OrderedAdd.add_le_add (mul_le_mul_right (growth_mono u0 (le_refl _) (by decide))
    (by have := abs_nonneg l; have := abs_nonneg (s * average); clear first second last; grind only)) (by clear first second last; grind only))

/-- A row's smoothed loss, from its log-probabilities, which are added in the bracketing `order`. Every step after them is rounded to
`inner`, which may be any format of three bits or more. -/
@[witness CrossEntropy] theorem smoothed_crossEntropy (meets : P.Meets A) (covers : P.Covers A row steps ks x)
    (fine : A.inner.u ≤ (1 / 8 : Real)) (tiny : A.inner.η ≤ (A.inner.u : Real)) {order : Bracket ι} (perm : order.indices.Perm ks)
    {i : ι} (hi : i ∈ ks) {smoothing : Real} (low : 0 < smoothing) (high : smoothing ≤ 1) (form : Subtraction) :
    let l (k : ι) := P.inner (P.logProbability x row P.inner k form)
    let average := P.inner (order.eval A.acc l / ks.length)
    CrossEntropy A steps { acc := A.acc } ks x i smoothing
      (-P.inner (P.inner (P.inner (1 - smoothing) * l i) + P.inner (smoothing * average))) := by
  intro l
  have one := natCast_le (K := Real) (m := 1) (List.length_pos_of_mem hi); rw [Semiring.natCast_one] at one
  refine .smoothed (value := l) (scale := 1) (sum := order.eval A.acc l) low hi
    (.logProbabilities rfl fun k hk => ⟨_, online_logSoftmax meets covers hk form, meets.inner _⟩)
    ((div_le_iff (by clear fine tiny; grind only)).2 (by clear fine tiny; grind only))
    (by simpa only [Semiring.one_mul] using order.sums (s := { acc := A.acc }) l perm rfl nofun) ?_
  rw [show ∀ s n t : Real, s / n / 1 * t = s * (t / n) by clear fine tiny one; intros; grind only, abs_zero, AddCommMonoid.zero_add,
    show ∀ y a b : Real, -y - (0 - a - b) = -(y - (a + b)) by intros; grobner, abs_neg]
  exact smoothed_steps meets.inner fine tiny (le_of_lt low) high ..

end PyBounds
