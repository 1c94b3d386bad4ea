/-! A linearly ordered field, bundled from core's `grind` classes, and the lemmas that core lacks.

Everything here is computable, so a definition over `K` runs when `K` is `Rat`. -/
namespace PyBounds
open Lean.Grind Std

/-- A linearly ordered field with a decidable order. -/
class OField (K : Type) extends Field K, LE K, LT K, IsLinearOrder K, LawfulOrderLT K, OrderedRing K where
  decidableLE : DecidableLE K

instance : OField Rat := { decidableLE := inferInstance }

attribute [scoped instance] Semiring.natCast Ring.intCast

variable {K : Type} [OField K]

scoped instance (priority := low) : DecidableLE K := OField.decidableLE

scoped instance (priority := low) : DecidableLT K := fun a b =>
  decidable_of_iff (¬ b ≤ a) (by grind)

/-- The absolute value, written `|x|`. -/
def abs (x : K) : K := if 0 ≤ x then x else -x

/-- The greater of two numbers. -/
def greater (x y : K) : K := if x ≤ y then y else x

/-- The lesser of two numbers. -/
def lesser (x y : K) : K := if x ≤ y then x else y

/-- `2 ^ e`, for an exponent of either sign. -/
def pow2 (e : Int) : K := (2 : K) ^ e

@[inherit_doc abs] scoped macro:max atomic("|" noWs) x:term noWs "|" : term => `(abs $x)

/-- Prints `abs x` as `|x|`. -/
@[scoped app_unexpander abs] def unexpandAbs : Lean.PrettyPrinter.Unexpander
  | `($_ $x) => `(|$x|)
  | _ => throw ()

theorem abs_nonneg (x : K) : 0 ≤ |x| := by grind [abs]
theorem abs_zero : |(0 : K)| = 0 := by grind [abs]
theorem abs_neg (x : K) : |(-x)| = |x| := by grind [abs]
theorem abs_of_nonneg {x : K} (h : 0 ≤ x) : |x| = x := by grind [abs]
theorem abs_le {x b : K} : |x| ≤ b ↔ -b ≤ x ∧ x ≤ b := by grind [abs]
theorem abs_add (x y : K) : |x + y| ≤ |x| + |y| := by grind [abs]
theorem abs_sub_comm (x y : K) : |x - y| = |y - x| := by grind [abs]
theorem abs_sub_le (x y z : K) : |x - z| ≤ |x - y| + |y - z| := by grind [abs]
theorem abs_le_add (x y : K) : |x| ≤ |y| + |x - y| := by grind [abs]

theorem mul_nonneg {a b : K} (ha : 0 ≤ a) (hb : 0 ≤ b) : 0 ≤ a * b := OrderedRing.mul_nonneg ha hb
theorem mul_pos {a b : K} (ha : 0 < a) (hb : 0 < b) : 0 < a * b := OrderedRing.mul_pos ha hb

theorem mul_le_mul_left {a b c : K} (h : a ≤ b) (hc : 0 ≤ c) : c * a ≤ c * b :=
  OrderedRing.mul_le_mul_of_nonneg_left h hc

theorem mul_le_mul_right {a b c : K} (h : a ≤ b) (hc : 0 ≤ c) : a * c ≤ b * c :=
  OrderedRing.mul_le_mul_of_nonneg_right h hc

theorem mul_le_mul {a b c d : K} (hab : a ≤ b) (hcd : c ≤ d) (ha : 0 ≤ a) (hc : 0 ≤ c) :
    a * c ≤ b * d :=
  le_trans (mul_le_mul_right hab hc) (mul_le_mul_left hcd (le_trans ha hab))

theorem abs_mul (x y : K) : |x * y| = |x| * |y| := by
  have h := mul_nonneg (abs_nonneg x) (abs_nonneg y)
  have hx : |x| = x ∨ |x| = -x := by grind [abs]
  have hy : |y| = y ∨ |y| = -y := by grind [abs]
  rcases hx with hx | hx <;> rcases hy with hy | hy <;> rw [hx, hy] at h ⊢ <;>
    clear hx hy <;> grind [abs]

theorem abs_mul_le {x y a b : K} (hx : |x| ≤ a) (hy : |y| ≤ b) : |x * y| ≤ a * b :=
  abs_mul x y ▸ mul_le_mul hx hy (abs_nonneg x) (abs_nonneg y)

theorem le_div_iff {a b c : K} (hc : 0 < c) : a ≤ b / c ↔ a * c ≤ b := by
  rw [Field.div_eq_mul_inv]; exact Field.IsOrdered.le_mul_inv_iff_mul_le a b hc

theorem div_le_iff {a b c : K} (hc : 0 < c) : a / c ≤ b ↔ a ≤ b * c := by
  have := le_div_iff (a := -b) (b := -a) hc
  have : -a / c = -(a / c) := by grind
  generalize a / c = q, -a / c = r at *; grind

theorem div_pos {a b : K} (ha : 0 < a) (hb : 0 < b) : 0 < a / b := by
  rw [Field.div_eq_mul_inv]; exact mul_pos ha (Field.IsOrdered.inv_pos_iff.2 hb)

theorem div_nonneg {a b : K} (ha : 0 ≤ a) (hb : 0 ≤ b) : 0 ≤ a / b := by
  rw [Field.div_eq_mul_inv]; exact mul_nonneg ha (Field.IsOrdered.inv_nonneg_iff.2 hb)

theorem div_le_div {a b c d : K} (hab : a ≤ b) (hb : 0 ≤ b) (hd : 0 < d) (hdc : d ≤ c) :
    a / c ≤ b / d := by
  rw [div_le_iff (by grind)]
  have := mul_le_mul_left hdc (div_nonneg hb (le_of_lt hd))
  have : b / d * d = b := by grind
  generalize b / d = q at *; grind

theorem abs_div (x y : K) : |x / y| = |x| / |y| := by
  by_cases h : y = 0
  · grind [abs]
  have : |y| ≠ 0 := by grind [abs]
  have : |x / y| * |y| = |x| := by rw [← abs_mul]; congr 1; grind
  grind

theorem natCast_nonneg (n : Nat) : (0 : K) ≤ n := by induction n <;> grind

theorem natCast_le {m n : Nat} (h : m ≤ n) : (m : K) ≤ n := by
  obtain ⟨k, rfl⟩ := Nat.exists_eq_add_of_le h
  have := natCast_nonneg (K := K) k
  rw [Semiring.natCast_add]; grind

theorem one_le_pow {a : K} (h : 1 ≤ a) (n : Nat) : 1 ≤ a ^ n := by
  induction n with
  | zero => grind
  | succ n ih =>
    rw [Semiring.pow_succ]; generalize a ^ n = p at *
    have := mul_le_mul_left h (c := p) (by grind); grind

theorem pow_le_pow {a : K} (h : 1 ≤ a) {m n : Nat} (hmn : m ≤ n) : a ^ m ≤ a ^ n := by
  obtain ⟨k, rfl⟩ := Nat.exists_eq_add_of_le hmn
  have := mul_le_mul_left (one_le_pow h k) (c := a ^ m) (by have := one_le_pow h m; grind)
  rw [Semiring.pow_add]; generalize a ^ m = p, a ^ k = q at *; grind

theorem pow2_pos (e : Int) : (0 : K) < pow2 e := by
  have pos (n : Nat) : (0 : K) < 2 ^ n := lt_of_lt_of_le OrderedRing.zero_lt_one (one_le_pow (by grind) n)
  obtain ⟨n, rfl | rfl⟩ := Int.eq_nat_or_neg e
  · rw [pow2, Field.zpow_natCast]; exact pos n
  · rw [pow2, Field.zpow_neg, Field.zpow_natCast]; exact Field.IsOrdered.inv_pos_iff.2 (pos n)

theorem pow2_zero : (pow2 0 : K) = 1 := Field.zpow_zero _
theorem pow2_add (a b : Int) : (pow2 (a + b) : K) = pow2 a * pow2 b := Field.zpow_add (by grind) a b
theorem pow2_succ (e : Int) : (pow2 (e + 1) : K) = pow2 e * 2 := Field.zpow_add_one (by grind) e
theorem pow2_natCast (n : Nat) : (pow2 n : K) = 2 ^ n := Field.zpow_natCast _ n

theorem pow2_le_pow2 {a b : Int} (h : a ≤ b) : (pow2 a : K) ≤ pow2 b := by
  obtain ⟨k, rfl⟩ := Int.le.dest h
  have := mul_le_mul_left (one_le_pow (a := (2 : K)) (by grind) k) (le_of_lt (pow2_pos a))
  rw [pow2_add, pow2_natCast]; generalize (2 : K) ^ k = p at *; grind

end PyBounds
