import PyBounds.Foundation.Real
/-! The exponential exists. For `x ≥ 0` it is compound interest: the least upper bound of
`∏ (1 + hᵢ)` over all ways to write `x = ∑ hᵢ`. No series or derivative is needed. -/
namespace PyBounds.Real
open Lean.Grind
variable {K : Type} [OField K]

/-- `Interest x v`: `v` is some `∏ (1 + hᵢ)` with `hᵢ ≥ 0` and `∑ hᵢ = x`. -/
inductive Interest : K → K → Prop
  | nil : Interest 0 1
  | cons {x v h : K} : Interest x v → 0 ≤ h → Interest (x + h) (v * (1 + h))

namespace Interest
variable {x y v w : K}

theorem cast (h : Interest x v) (e : x = y := by grind) (e' : v = w := by grind) : Interest y w := e ▸ e' ▸ h

theorem one (h : 0 ≤ x) : Interest x (1 + x) := (nil.cons h).cast

theorem basic (c : Interest x v) : 0 ≤ x ∧ 1 ≤ v ∧ v * (1 - x) ≤ 1 := by
  induction c with
  | nil => grind
  | @cons x v h _ hh ih =>
    have vh := mul_nonneg (a := v) (by grind) hh
    have := mul_nonneg vh (b := x + h) (by grind)
    grind

theorem append (a : Interest x v) (b : Interest y w) : Interest (x + y) (v * w) := by
  induction b with
  | nil => exact a.cast
  | cons _ hh ih => exact (ih.cons hh).cast

/-- Cutting a step in two can only raise the product. -/
theorem split (c : Interest x v) {a : K} (h0 : 0 ≤ a) (h1 : a ≤ x) :
    ∃ p q, Interest a p ∧ Interest (x - a) q ∧ v ≤ p * q := by
  induction c with
  | nil => exact ⟨1, 1, nil.cast, nil.cast, by grind⟩
  | @cons x v h c hh ih =>
    by_cases hax : a ≤ x
    · obtain ⟨p, q, cp, cq, le⟩ := ih hax
      exact ⟨p, q * (1 + h), cp, (cq.cons hh).cast, by have := mul_le_mul_left le hh; grind⟩
    · have l : 0 ≤ a - x := by grind
      have r : 0 ≤ x + h - a := by grind
      have := mul_nonneg (a := v) (by have := c.basic; grind) (mul_nonneg l r)
      exact ⟨v * (1 + (a - x)), _, (c.cons l).cast, one r, by grind⟩

theorem bounded (n : Nat) : ∃ B : K, ∀ x v : K, 2 * x ≤ n → Interest x v → v ≤ B := by
  have half {x v : K} (c : Interest x v) (h : 2 * x ≤ 1) : v ≤ 2 := by
    have := c.basic; have := mul_le_mul_left h (c := v) (by grind); grind
  induction n with
  | zero => exact ⟨2, fun x v h c => half c (by grind)⟩
  | succ n ih =>
    obtain ⟨B, hB⟩ := ih
    refine ⟨2 * |B| + 2, fun x v h c => ?_⟩
    by_cases hx : 2 * x ≤ 1
    · have := half c hx; have := abs_nonneg B; clear half hB; grind
    obtain ⟨p, q, cp, cq, le⟩ := c.split (a := 1 / 2) (by grind) (by grind)
    have := hB _ _ (by grind) cq
    have := mul_le_mul_left (half cp (by grind)) (c := q) (by have := cq.basic; grind)
    clear half hB; grind [abs]

end Interest

/-- Some function turns sums into products and lies above its tangent at zero. -/
theorem exists_exp :
    ∃ exp : Real → Real, (∀ a b, exp (a + b) = exp a * exp b) ∧ ∀ x, 1 + x ≤ exp x := by
  have sup (x : Real) : ∃ s : Real, 0 ≤ x →
      (∀ v, Interest x v → v ≤ s) ∧ ∀ b, (∀ v, Interest x v → v ≤ b) → s ≤ b := by
    by_cases hx : 0 ≤ x
    · obtain ⟨n, hn⟩ := Real.exists_nat_ge (2 * x)
      obtain ⟨B, hB⟩ := Interest.bounded (K := Real) n
      obtain ⟨s, hs⟩ := Real.complete (Interest x) ⟨_, .one hx⟩ ⟨B, fun v => hB x v hn⟩
      exact ⟨s, fun _ => hs⟩
    · exact ⟨0, fun h => (hx h).elim⟩
  obtain ⟨E, hE⟩ := Classical.axiomOfChoice sup
  have lo {x : Real} (hx : 0 ≤ x) : 1 + x ≤ E x := (hE x hx).1 _ (.one hx)
  have pos {x : Real} (hx : 0 ≤ x) : 0 < E x := by have := lo hx; clear hE sup lo; grind
  have scale {x c b : Real} (hx : 0 ≤ x) (hc : 0 < c) (h : ∀ v, Interest x v → v * c ≤ b) : E x * c ≤ b :=
    (le_div_iff hc).1 ((hE x hx).2 _ fun v hv => (le_div_iff hc).2 (h v hv))
  have add {a b : Real} (ha : 0 ≤ a) (hb : 0 ≤ b) : E (a + b) = E a * E b := by
    have hab : 0 ≤ a + b := by grind only
    refine Std.le_antisymm ((hE _ hab).2 _ fun v c => ?_) (scale ha (pos hb) fun v cv => ?_)
    · obtain ⟨p, q, cp, cq, le⟩ := c.split ha (by grind only)
      have := mul_le_mul_left ((hE a ha).1 p cp) (c := q) (by have := cq.basic; grind only)
      have := mul_le_mul_left ((hE b hb).1 q cq.cast) (Std.le_of_lt (pos ha))
      clear hE sup lo pos scale; grind
    · rw [CommSemiring.mul_comm]
      refine scale hb (by have := cv.basic; grind only) fun w cw => (hE _ hab).1 _ (cv.append cw).cast
  have up {x : Real} (hx : 0 ≤ x) (h : x < 1) : E x * (1 - x) ≤ 1 :=
    scale hx (by grind only) fun _ c => c.basic.2.2
  clear hE sup scale
  have shift {x c : Real} (hc : 0 ≤ c) (h : 0 ≤ x + c) : E (x + |x|) / E |x| = E (x + c) / E c := by
    have h0 := abs_nonneg x
    have h1 : 0 ≤ x + |x| := by clear lo pos add up; grind [abs]
    have e : E (x + |x|) * E c = E (x + c) * E |x| := by
      rw [← add h1 hc, ← add h h0]; congr 1; grind only
    have : E c ≠ 0 := Preorder.ne_of_gt (pos hc)
    have : E |x| ≠ 0 := Preorder.ne_of_gt (pos h0)
    clear lo pos add up; grind
  refine ⟨fun x => E (x + |x|) / E |x|, fun a b => ?_, fun x => ?_⟩
  · have ha := abs_nonneg a; have hb := abs_nonneg b
    have ⟨ha', hb'⟩ : 0 ≤ a + |a| ∧ 0 ≤ b + |b| := by clear lo pos add up shift; grind [abs]
    dsimp only
    rw [shift (x := a + b) (c := |a| + |b|) (by grind only) (by grind only),
      show a + b + (|a| + |b|) = a + |a| + (b + |b|) by grind only, add ha hb, add ha' hb']
    clear lo pos add up shift; grind
  · have h0 := abs_nonneg x
    rw [le_div_iff (pos h0)]
    by_cases hx : 0 ≤ x
    · have := mul_le_mul_left (lo hx) (Std.le_of_lt (pos h0))
      rw [add hx h0]; clear lo pos add up shift; grind
    · have e : |x| = -x := by clear lo pos add up shift; grind [abs]
      rw [e] at h0 ⊢
      have := lo (x := x + -x) (by grind only)
      by_cases h1 : -x < 1
      · have := up h0 h1; clear lo pos add up shift; grind
      · have := mul_nonneg (Std.le_of_lt (pos h0)) (b := -x - 1) (by grind only)
        clear lo pos add up shift; grind

end PyBounds.Real
