import PyBounds.Bounds.Approximation
import PyBounds.Foundation.Real
import PyBounds.Foundation.Sum
/-! Bounds on weighted sums. A bound on each term that is linear in its measures gives the same bound on the sum, in the weighted
sums of those measures. -/
namespace PyBounds
open Std Lean.Grind
variable {τ : Type} {ts : List τ} {w f g : τ → Real} {F G c : Real}

/-- The sum of `f` with the weights `w` is at most `F`. -/
structure Weighted (ts : List τ) (w f : τ → Real) (F : Real) : Prop where
  le : (sumOver ts fun t => w t * f t) ≤ F

theorem Nonneg.add {a b : Real} (ha : 0 ≤ a) (hb : 0 ≤ b) : 0 ≤ a + b := by grind only
theorem Nonneg.one : (0 : Real) ≤ 1 := by grind only
theorem Nonneg.two : (0 : Real) ≤ 2 := by grind only

/-- Shows that a sum of products of terms that are not negative is not negative. -/
macro "nonneg" : tactic => `(tactic| repeat' with_reducible first
  | assumption | exact abs_nonneg _ | exact natCast_nonneg _ | exact Nonneg.one | exact Nonneg.two | exact Std.le_refl _
  | apply Nonneg.add | apply mul_nonneg | apply compound_nonneg)

namespace Weighted

theorem add (h : Weighted ts w f F) (k : Weighted ts w g G) : Weighted ts w (fun t => f t + g t) (F + G) :=
  ⟨by simp only [Semiring.left_distrib, sumOver_add]; exact OrderedAdd.add_le_add h.le k.le⟩

theorem mul (hc : 0 ≤ c) (h : Weighted ts w f F) : Weighted ts w (fun t => c * f t) (c * F) :=
  ⟨by rw [sumOver_congr (g := fun t => c * (w t * f t)) fun _ _ => by grobner, sumOver_mul_left]; exact mul_le_mul_left h.le hc⟩

theorem mono (h : Weighted ts w g F) (hw : ∀ t, 0 ≤ w t) (le : ∀ t ∈ ts, f t ≤ g t) : Weighted ts w f F :=
  ⟨le_trans (sumOver_le_sumOver fun t ht => mul_le_mul_left (le t ht) (hw t)) h.le⟩

theorem loosen (h : Weighted ts w f F) (le : F ≤ G) : Weighted ts w f G := ⟨le_trans h.le le⟩

theorem after {ρ A S C : Real} {a s e : τ → Real} (hρ : 0 ≤ ρ) (ha : Weighted ts w a A) (hs : Weighted ts w s S)
    (he : Weighted ts w e C) : Weighted ts w (fun t => afterApproximation ρ (a t) (s t) (e t)) (afterApproximation ρ A S C) :=
  (he.add ((hs.add he).mul hρ)).add ha

/-- Each term meets one more approximation. -/
theorem carry {ρ α W S C : Real} {x x' y : τ → Real} (hw : ∀ t, 0 ≤ w t) (hρ : 0 ≤ ρ) (hα : 0 ≤ α)
    (steps : ∀ t ∈ ts, Approximates ρ α (x' t) (y t)) (total : Weighted ts w (fun _ => 1) W) (size : Weighted ts w (fun t => |x t|) S)
    (carried : Weighted ts w (fun t => |x' t - x t|) C) : Weighted ts w (fun t => |y t - x t|) (afterApproximation ρ (α * W) S C) :=
  (after hρ (total.mul hα) size carried).mono hw fun t ht => by
    rw [Semiring.mul_one]; exact (steps t ht).carry (le_refl _) (le_refl _)

theorem of_sum (h : sumOver ts f ≤ F) : Weighted ts (fun _ => 1) f F := ⟨by simpa only [Semiring.one_mul] using h⟩

theorem sum_le (h : Weighted ts (fun _ => 1) f F) : sumOver ts f ≤ F := by simpa only [Semiring.one_mul] using h.le

theorem count {n : Nat} (h : ts.length ≤ n) : Weighted ts (fun _ => 1) (fun _ => 1) n :=
  of_sum (by rw [sumOver_const, Semiring.mul_one]; exact natCast_le h)

end Weighted

theorem Approximates.times {ρ α x y c C : Real} (h : Approximates ρ α x y) (hc : |c| ≤ C) : Approximates ρ (C * α) (c * x) (c * y) := by
  refine ⟨h.relative_nonneg, mul_nonneg (le_trans (abs_nonneg c) hc) h.absolute_nonneg, ?_⟩
  have := mul_le_mul_left h.error (abs_nonneg c); have := mul_le_mul_right hc h.absolute_nonneg
  rw [show c * y - c * x = c * (y - x) by grobner, abs_mul, abs_mul]; grind only

end PyBounds
