import PyBounds.Foundation.Real.Cauchy
/-! The limits of Cauchy sequences form an ordered field. -/
namespace PyBounds.Cauchy
open Lean.Grind

/-- A Cauchy sequence, up to one that tends to zero. -/
def Limit := Quotient setoid

namespace Limit

/-- The limit of a sequence. -/
def mk (f : Nat → Rat) (hf : IsCauchy f) : Limit := Quotient.mk _ ⟨f, hf⟩

@[induction_eliminator] theorem ind {p : Limit → Prop} (h : ∀ f hf, p (mk f hf)) (x) : p x :=
  Quotient.ind (fun f => h f.1 f.2) x

theorem sound {f g hf hg} (h : Null fun n => f n - g n) : mk f hf = mk g hg := Quotient.sound h

theorem ext {f g hf hg} (h : ∀ n, f n = g n) : mk f hf = mk g hg := by cases funext h; rfl

/-- The limit of a constant sequence. -/
def ofRat (q : Rat) : Limit := mk _ (.const q)

/-- The termwise sum. -/
def add : Limit → Limit → Limit := Quotient.lift₂ (fun f g => mk _ (f.2.add g.2))
  fun _ _ _ _ a b => sound (Null.of_add a b (by grind))

/-- The termwise product. -/
def mul : Limit → Limit → Limit := Quotient.lift₂ (fun f g => mk _ (f.2.mul g.2))
  fun _ g f' _ a b => sound (Null.of_add (Null.mul a g.2) (Null.mul b f'.2) (by grind))

/-- Repeated multiplication. -/
def npow (x : Limit) : Nat → Limit | 0 => ofRat 1 | n + 1 => mul (npow x n) x

/-- Proves an identity of limits term by term. -/
local macro "pointwise" "[" xs:term,* "]" : tactic => `(tactic|
  ($[induction $xs:term using ind];*; exact ext fun _ => by grind))

instance : CommRing Limit where
  add := add
  mul := mul
  neg := mul (ofRat (-1))
  sub a b := add a (mul (ofRat (-1)) b)
  natCast := ⟨fun n => ofRat n⟩
  ofNat n := ⟨ofRat (OfNat.ofNat n)⟩
  intCast := ⟨fun n => ofRat n⟩
  nsmul := ⟨fun n => mul (ofRat n)⟩
  zsmul := ⟨fun n => mul (ofRat n)⟩
  npow := ⟨npow⟩
  add_zero a := by pointwise [a]
  add_comm a b := by pointwise [a, b]
  add_assoc a b c := by pointwise [a, b, c]
  mul_comm a b := by pointwise [a, b]
  mul_assoc a b c := by pointwise [a, b, c]
  mul_one a := by pointwise [a]
  one_mul a := by pointwise [a]
  left_distrib a b c := by pointwise [a, b, c]
  right_distrib a b c := by pointwise [a, b, c]
  zero_mul a := by pointwise [a]
  mul_zero a := by pointwise [a]
  neg_add_cancel a := by pointwise [a]
  pow_zero _ := rfl
  pow_succ _ _ := rfl
  sub_eq_add_neg _ _ := rfl
  ofNat_succ n := ext fun _ => Semiring.ofNat_succ n
  ofNat_eq_natCast _ := rfl
  nsmul_eq_natCast_mul _ _ := rfl
  zsmul_natCast_eq_nsmul _ _ := rfl
  intCast_ofNat _ := rfl
  intCast_neg i := ext fun _ => by rw [Rat.intCast_neg]; grind
  neg_zsmul i a := by induction a; exact ext fun _ => by simp only [Rat.intCast_neg]; grind

/-- The limit is above zero. -/
def IsPos (x : Limit) : Prop := ∃ f hf, x = mk f hf ∧ Positive f

theorem isPos_mk {f hf} : IsPos (mk f hf) ↔ Positive f := by
  refine ⟨fun ⟨g, _, e, δ, hδ, h⟩ => ?_, fun h => ⟨f, hf, rfl, h⟩⟩
  have e : Null fun n => f n - g n := Quotient.exact e
  exact ⟨δ / 2, by grind, (h.and (e (δ / 2) (by grind))).mono (by grind [abs])⟩

theorem IsPos.add {x y} : IsPos x → IsPos y → IsPos (x + y) := by
  rintro ⟨_, _, rfl, a, _, ha⟩ ⟨_, _, rfl, _, _, hb⟩
  exact isPos_mk.2 ⟨a, ‹_›, (ha.and hb).mono (by grind)⟩

theorem IsPos.mul {x y} : IsPos x → IsPos y → IsPos (x * y) := by
  rintro ⟨f, _, rfl, a, a0, ha⟩ ⟨_, _, rfl, b, b0, hb⟩
  exact isPos_mk.2 ⟨a * b, Rat.mul_pos a0 b0, (ha.and hb).mono fun n h => by
      have := mul_le_mul_left h.1 (c := b) (by grind)
      have := mul_le_mul_left h.2 (c := f n) (by grind)
      grind⟩

theorem not_pos_zero : ¬ IsPos 0 := fun h =>
  have ⟨_, a, h⟩ := isPos_mk.1 h; have ⟨_, b⟩ := h.exists; Rat.not_le.2 a b

theorem pos_one : IsPos 1 := isPos_mk.2 ⟨1, by grind, .all (by grind)⟩

theorem trichotomy (x : Limit) : x = 0 ∨ IsPos x ∨ IsPos (-x) := by
  induction x with | h f hf =>
  exact hf.trichotomy.imp (fun h => sound fun ε hε => (h ε hε).mono (by grind)) (.imp isPos_mk.2 isPos_mk.2)

theorem IsPos.inv {x} : IsPos x → ∃ y, x * y = 1 := by
  rintro ⟨_, hf, rfl, hp⟩
  exact ⟨mk _ (hf.inv hp), sound fun ε _ =>
    have ⟨_, _, h⟩ := hp; h.mono fun n _ => by grind [abs]⟩

theorem exists_inv (x : Limit) : ∃ y, (x = 0 → y = 0) ∧ (x ≠ 0 → x * y = 1) := by
  by_cases h0 : x = 0
  · exact ⟨0, by grind⟩
  rcases (trichotomy x).resolve_left h0 with h | h <;> obtain ⟨y, _⟩ := h.inv
  · exact ⟨y, by grind⟩
  · exact ⟨-y, by grind⟩

/-- The inverse, with `inv 0 = 0`. -/
noncomputable def inv (x : Limit) : Limit := (exists_inv x).choose

theorem inv_zero : inv 0 = 0 := (exists_inv 0).choose_spec.1 rfl

theorem mul_inv {x : Limit} (h : x ≠ 0) : x * inv x = 1 := (exists_inv x).choose_spec.2 h

theorem zero_ne_one : (0 : Limit) ≠ 1 := fun h => not_pos_zero (h ▸ pos_one)

theorem inv_inv (x : Limit) : inv (inv x) = x := by
  by_cases h : x = 0
  · rw [h, inv_zero, inv_zero]
  have := mul_inv h; have := zero_ne_one
  have := mul_inv (x := inv x) (by grind); grind

noncomputable instance : Field Limit where
  inv := inv
  div a b := a * inv b
  zpow := ⟨fun a n => match n with | .ofNat n => npow a n | .negSucc n => inv (npow a (n + 1))⟩
  div_eq_mul_inv _ _ := rfl
  zero_ne_one := zero_ne_one
  inv_zero := inv_zero
  mul_inv_cancel := mul_inv
  zpow_zero _ := rfl
  zpow_succ _ _ := rfl
  zpow_neg a n := match n with
    | .ofNat 0 => show 1 = inv 1 by have := mul_inv zero_ne_one.symm; grind
    | .ofNat (_ + 1) => rfl
    | .negSucc _ => (inv_inv _).symm

instance : LT Limit := ⟨fun a b => IsPos (b - a)⟩

instance : LE Limit := ⟨fun a b => ¬ IsPos (a - b)⟩

theorem IsPos.cast {x y} (h : IsPos x) (e : x = y := by grind) : IsPos y := e ▸ h

theorem asymm {a b : Limit} (h : IsPos (a - b)) (h' : IsPos (b - a)) : False := not_pos_zero (h.add h').cast

theorem compare_cases (a b : Limit) : a = b ∨ IsPos (a - b) ∨ IsPos (b - a) :=
  (trichotomy (a - b)).imp (by grind) (.imp id fun h => h.cast)

instance : Std.IsLinearOrder Limit where
  le_refl _ h := asymm h h
  le_total a b := Classical.byCases (p := IsPos (a - b)) (fun h => .inr (asymm h)) .inl
  le_antisymm a b h h' := (compare_cases a b).resolve_right (·.elim h h')
  le_trans a b c h h' p := by
    rcases compare_cases a b with rfl | q | q
    · exact h' p
    · exact h q
    · exact h' (p.add q).cast

instance : Std.LawfulOrderLT Limit where
  lt_iff _ _ := ⟨fun h => ⟨asymm h, (· h)⟩, fun h => Classical.not_not.1 h.2⟩

instance : OrderedRing Limit where
  add_le_left_iff {a b} c := by
    show ¬ IsPos (a - b) ↔ ¬ IsPos (a + c - (b + c))
    rw [show a + c - (b + c) = a - b by grind]
  zero_lt_one := pos_one.cast
  mul_lt_mul_of_pos_left h h' := (IsPos.mul h h').cast
  mul_lt_mul_of_pos_right h h' := (IsPos.mul h h').cast

noncomputable instance : OField Limit := { decidableLE := fun _ _ => Classical.propDecidable _ }

end Limit
end PyBounds.Cauchy
