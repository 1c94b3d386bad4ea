import PyBounds.Foundation.Real.Limit
/-! The field of limits has least upper bounds. -/
namespace PyBounds
open Lean.Grind

/-- Every nonempty set that is bounded above has a least upper bound. -/
def Complete (K : Type) [OField K] : Prop :=
  ∀ S : K → Prop, (∃ x, S x) → (∃ b, ∀ x, S x → x ≤ b) →
    ∃ s, (∀ x, S x → x ≤ s) ∧ ∀ b, (∀ x, S x → x ≤ b) → s ≤ b

namespace Cauchy.Limit
variable {f g : Nat → Rat}

theorem mk_le {hf hg} (h : Eventually fun n => f n ≤ g n) : mk f hf ≤ mk g hg := fun p =>
  have ⟨_, _, p⟩ := isPos_mk.1 p; have ⟨_, _⟩ := (h.and p).exists; by grind

theorem ofRat_le {p q : Rat} (h : p ≤ q) : ofRat p ≤ ofRat q := mk_le (.all fun _ => h)

/-- A rational lies between any two limits. -/
theorem dense {x y : Limit} (h : x < y) : ∃ q, x < ofRat q ∧ ofRat q < y := by
  induction x with | h f hf => induction y with | h g hg =>
  obtain ⟨δ, _, h⟩ := isPos_mk.1 h
  obtain ⟨q, hq⟩ := hf (δ / 4) (by grind)
  refine ⟨q + δ / 2, ?_, ?_⟩ <;> exact isPos_mk.2 ⟨δ / 4, by grind, (h.and hq).mono (by grind [abs])⟩

theorem exists_multiple_gt {e : Rat} (he : 0 < e) (a : Rat) : ∃ k : Nat, a < k * e := by
  refine ⟨((a / e).floor + 1).toNat, (Rat.div_lt_iff he).1 ?_⟩
  have := Rat.lt_floor_add_one (a / e)
  have := Rat.intCast_le_intCast.2 (Int.self_le_toNat ((a / e).floor + 1))
  rw [Rat.intCast_natCast] at this; grind

/-- The least upper bound is the limit of rational upper bounds that are least to within `1 / (n + 1)`. -/
theorem complete : Complete Limit := by
  intro S ⟨x, hx⟩ ⟨b, hb⟩
  let U (q : Rat) := ∀ x, S x → x ≤ ofRat q
  have lt {p q} (hp : ¬ U p) (hq : U q) : p < q :=
    Rat.not_le.1 fun h => hp fun x hx => Std.le_trans (hq x hx) (ofRat_le h)
  have step (e : Rat) (he : 0 < e) : ∃ q, U q ∧ ¬ U (q - e) := Classical.byContradiction fun H => by
    obtain ⟨hi, h1, -⟩ := dense (x := b) (y := b + 1) (by grind)
    obtain ⟨lo, -, h2⟩ := dense (x := x - 1) (y := x) (by grind)
    have all (k : Nat) : U (hi - k * e) := by
      induction k with
      | zero => rw [show hi - (0 : Nat) * e = hi by grind]; exact fun x hx => by grind
      | succ k ih =>
        rw [show hi - (k + 1 : Nat) * e = hi - k * e - e by grind]
        exact Classical.byContradiction fun h => H ⟨_, ih, h⟩
    obtain ⟨k, _⟩ := exists_multiple_gt he (hi - lo)
    have := lt (p := lo) (fun h => h x hx h2) (all k)
    clear all lt H; grind
  have n0 (n : Nat) : (0 : Rat) < n + 1 := by have := Rat.natCast_nonneg (a := n); grind
  have tends (ε : Rat) (hε : 0 < ε) : Eventually fun n => 1 / ((n : Rat) + 1) < ε :=
    have ⟨k, _⟩ := exists_multiple_gt hε 1
    ⟨k, fun n hn => (Rat.div_lt_iff (n0 n)).2 (by
      have := mul_le_mul_left (Rat.natCast_le_natCast.2 hn) (Rat.le_of_lt hε)
      clear step lt; grind)⟩
  obtain ⟨f, hf⟩ := Classical.axiomOfChoice fun n : Nat => step (1 / (n + 1)) (div_pos (by decide) (n0 n))
  clear step n0
  have cf : IsCauchy f := fun ε hε =>
    have ⟨m, _⟩ := (tends ε hε).exists
    ⟨f m, (tends ε hε).mono fun n _ => by
      have := lt (hf n).2 (hf m).1; have := lt (hf m).2 (hf n).1
      generalize 1 / ((n : Rat) + 1) = a, 1 / ((m : Rat) + 1) = b at *
      clear hf lt tends; grind [abs]⟩
  refine ⟨mk f cf, fun y hy p => ?_, fun c hc p => ?_⟩
  · obtain ⟨q, h1, h2⟩ := dense (x := mk f cf) (y := y) p
    exact mk_le (hf := .const q) (hg := cf) (.all fun n => Rat.le_of_lt (lt (fun h => h y hy h2) (hf n).1)) h1
  · obtain ⟨q, h1, h2⟩ := dense (x := c) (y := mk f cf) p
    obtain ⟨r, h3, h4⟩ := dense h2
    have hq : U q := fun y hy => Std.le_trans (hc y hy) (Std.le_of_lt h1)
    have qr : q < r := Rat.not_le.1 fun h => ofRat_le h h3
    refine mk_le (hf := cf) (hg := .const r) ((tends (r - q) (by grind)).mono fun n h => ?_) h4
    have := lt (hf n).2 hq
    generalize 1 / ((n : Rat) + 1) = a at *
    clear hf lt tends; grind

end Cauchy.Limit
end PyBounds
