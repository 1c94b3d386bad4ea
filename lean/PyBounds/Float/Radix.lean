import PyBounds.Foundation.Floor
/-! Powers of a radix, and the magnitude of a number: its count of digits before the point. -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K]

/-- The base in which significands are written. -/
structure Radix where
  base : Nat
  two_le : 2 ≤ base := by decide

namespace Radix

/-- The radix of every format that hardware has. -/
def binary : Radix := { base := 2 }

/-- `β ^ e`, for an exponent of either sign. -/
def pow (β : Radix) (e : Int) : K := (β.base : K) ^ e

variable (β : Radix)

private theorem two_le_cast : (2 : K) ≤ β.base := by
  have := natCast_le (K := K) β.two_le; grind

theorem binary_pow (e : Int) : (binary.pow e : K) = pow2 e := by
  unfold pow pow2 binary; congr 1; grind

theorem pow_zero : (β.pow 0 : K) = 1 := Field.zpow_zero _

theorem pow_add (a b : Int) : (β.pow (a + b) : K) = β.pow a * β.pow b :=
  Field.zpow_add (by have := β.two_le_cast (K := K); grind) a b

theorem pow_natCast (n : Nat) : (β.pow n : K) = ((β.base ^ n : Nat) : K) := by
  rw [pow, Field.zpow_natCast, Semiring.natCast_pow]

theorem pow_mul_pow_neg (e : Int) : (β.pow e : K) * β.pow (-e) = 1 := by
  rw [← pow_add, Int.add_right_neg, pow_zero]

private theorem one_le_pow_natCast (n : Nat) : (1 : K) ≤ β.pow n := by
  rw [pow, Field.zpow_natCast]; exact one_le_pow (by have := β.two_le_cast (K := K); grind) n

theorem pow_pos (e : Int) : (0 : K) < β.pow e := by
  have pos (n : Nat) : (0 : K) < β.pow n := by have := β.one_le_pow_natCast (K := K) n; grind
  obtain ⟨n, rfl | rfl⟩ := Int.eq_nat_or_neg e
  · exact pos n
  · rw [pow, Field.zpow_neg]; exact Field.IsOrdered.inv_pos_iff.2 (pos n)

theorem pow_nonneg (e : Int) : (0 : K) ≤ β.pow e := Std.le_of_lt (β.pow_pos e)

theorem pow_mono {a b : Int} (h : a ≤ b) : (β.pow a : K) ≤ β.pow b := by
  obtain ⟨k, rfl⟩ := Int.le.dest h
  have := mul_le_mul_left (β.one_le_pow_natCast (K := K) k) (β.pow_nonneg a)
  rw [pow_add]; grind

theorem lt_of_pow_lt {a b : Int} (h : (β.pow a : K) < β.pow b) : a < b :=
  Int.not_le.1 fun le => by have := β.pow_mono (K := K) le; grind

theorem pow_lt_pow {a b : Int} (h : a < b) : (β.pow a : K) < β.pow b := by
  have step : (β.pow (a + 1) : K) = β.pow a * β.base :=
    Field.zpow_add_one (by have := β.two_le_cast (K := K); grind) a
  have := mul_le_mul_left (β.two_le_cast (K := K)) (β.pow_nonneg a)
  have := β.pow_mono (K := K) (Int.add_one_le_of_lt h); have := β.pow_pos (K := K) a
  grind

/-- A greater power is a whole multiple of a lesser one. -/
theorem pow_eq_int_mul {a b : Int} (h : a ≤ b) : ∃ m : Int, (β.pow b : K) = m * β.pow a := by
  obtain ⟨k, rfl⟩ := Int.le.dest h
  exact ⟨(β.base ^ k : Nat), by rw [pow_add, pow_natCast, Ring.intCast_natCast, CommSemiring.mul_comm]⟩

private def logBy (base : Nat) : (fuel n : Nat) → Nat
  | 0, _ => 0
  | fuel + 1, n => if n < base then 0 else logBy base fuel (n / base) + 1

private theorem logBy_spec {base : Nat} (hb : 2 ≤ base) : ∀ fuel n, 0 < n → n ≤ fuel →
    base ^ logBy base fuel n ≤ n ∧ n < base ^ (logBy base fuel n + 1)
  | 0, _, _, _ => by omega
  | fuel + 1, n, pos, enough => by
    unfold logBy; split
    · simp; omega
    have := Nat.div_lt_self pos hb
    have ⟨lo, hi⟩ := logBy_spec hb fuel (n / base) (Nat.div_pos (by omega) (by omega)) (by omega)
    exact ⟨(Nat.le_div_iff_mul_le (by omega)).1 lo, (Nat.div_lt_iff_lt_mul (by omega)).1 hi⟩

/-- The logarithm, rounded down. Core's `log2` is much the faster where it applies. -/
def log (n : Nat) : Nat := if β.base = 2 then n.log2 else logBy β.base n n

private theorem log_spec {n : Int} (pos : 1 ≤ n) :
    β.pow (β.log n.toNat) ≤ (n : K) ∧ (n : K) + 1 ≤ β.pow (β.log n.toNat + 1) := by
  obtain ⟨n, rfl⟩ := Int.eq_ofNat_of_zero_le (a := n) (by omega)
  have ⟨lo, hi⟩ : β.base ^ β.log n ≤ n ∧ n < β.base ^ (β.log n + 1) := by
    unfold log; split
    next h => rw [h]; exact ⟨Nat.log2_self_le (by omega), Nat.lt_log2_self⟩
    next => exact logBy_spec β.two_le n n (by omega) (Nat.le_refl n)
  rw [Int.toNat_natCast, Ring.intCast_natCast, ← Int.natCast_succ, pow_natCast, pow_natCast]
  exact ⟨natCast_le lo, by have := natCast_le (K := K) hi; rwa [Semiring.natCast_succ] at this⟩

variable [HasFloor K]

/-- The `e` with `β ^ (e - 1) ≤ |x| < β ^ e`. It means nothing at zero. -/
def mag (x : K) : Int :=
  if 1 ≤ |x| then β.log (floor |x|).toNat + 1 else -β.log (ceil |x|⁻¹ - 1).toNat

theorem mag_neg (x : K) : β.mag (-x) = β.mag x := by simp only [mag, abs_neg]

theorem mag_spec {x : K} (hx : x ≠ 0) : β.pow (β.mag x - 1) ≤ |x| ∧ |x| < β.pow (β.mag x) := by
  have pos : 0 < |x| := by grind [abs]
  unfold mag; generalize |x| = a at pos; split
  next h =>
    have := β.log_spec (K := K) (n := floor a) (le_floor.2 (by grind))
    have := floor_le a; have := lt_floor_add_one a
    rw [Int.add_sub_cancel]; grind
  next h =>
    have inv : a * a⁻¹ = 1 := Field.mul_inv_cancel (by grind)
    have inv_pos : 0 < a⁻¹ := Field.IsOrdered.inv_pos_iff.2 pos
    generalize a⁻¹ = b at *
    have : 1 < b := by have := mul_pos (a := 1 - a) (by grind) inv_pos; grind
    have two : ¬ ceil b ≤ 1 := fun le => by have := ceil_le.1 le; grind
    have ⟨lo, hi⟩ := β.log_spec (K := K) (n := ceil b - 1) (by omega)
    generalize (β.log (ceil b - 1).toNat : Int) = k at *
    rw [Ring.intCast_sub, Ring.intCast_one] at lo hi
    have lo : 0 < b - β.pow k := by have := ceil_lt_add_one b; grind
    have hi : 0 ≤ β.pow (k + 1) - b := by have := le_ceil b; grind
    have lo := mul_pos lo (mul_pos pos (β.pow_pos (-k)))
    have hi := mul_nonneg hi (mul_nonneg (Std.le_of_lt pos) (β.pow_nonneg (-(k + 1))))
    have one := β.pow_mul_pow_neg (K := K) k; have one' := β.pow_mul_pow_neg (K := K) (k + 1)
    rw [show (b - β.pow k) * (a * β.pow (-k)) = β.pow (-k) - a by grind] at lo
    rw [show (β.pow (k + 1) - b) * (a * β.pow (-(k + 1))) = a - β.pow (-(k + 1)) by grind] at hi
    rw [show -k - 1 = -(k + 1) by omega]
    clear one one' inv; grind

theorem mag_le {x : K} {e : Int} (hx : x ≠ 0) (h : |x| < β.pow e) : β.mag x ≤ e := by
  have := β.lt_of_pow_lt (Std.lt_of_le_of_lt (β.mag_spec hx).1 h); omega

theorem lt_mag {x : K} {e : Int} (h : β.pow e ≤ |x|) : e < β.mag x := by
  have hx : x ≠ 0 := by have := β.pow_pos (K := K) e; grind [abs]
  exact β.lt_of_pow_lt (Std.lt_of_le_of_lt h (β.mag_spec hx).2)

theorem mag_mono {x y : K} (hx : x ≠ 0) (h : |x| ≤ |y|) : β.mag x ≤ β.mag y := by
  have := β.lt_mag (Std.le_trans (β.mag_spec hx).1 h); omega

theorem mag_pow (e : Int) : β.mag (β.pow e : K) = e + 1 := by
  have abs := abs_of_nonneg (β.pow_nonneg (K := K) e)
  have := β.lt_mag (x := (β.pow e : K)) (e := e) (by grind)
  have := β.mag_le (x := (β.pow e : K)) (e := e + 1) (by have := β.pow_pos (K := K) e; grind)
    (by rw [abs]; exact β.pow_lt_pow (by omega))
  omega

end Radix
end PyBounds
