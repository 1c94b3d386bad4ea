import PyBounds.Foundation.Field
/-! Binary floating-point formats as data, and the values that each can hold. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- A binary format with gradual underflow. -/
structure Format where
  name : String
  /-- Significand bits, the leading one included. -/
  precision : Nat
  /-- The least normal number is `2 ^ minExponent`. -/
  minExponent : Int
  /-- The greatest finite number lies in `[2 ^ maxExponent, 2 ^ (maxExponent + 1))`. -/
  maxExponent : Int
  /-- A format with no infinity spends its last code on NaN, so its greatest number is a step lower. -/
  hasInfinity : Bool := true
  precision_pos : 0 < precision := by decide

/-- `x` is a whole multiple of `2 ^ e`. -/
def OnGrid (e : Int) (x : K) : Prop := ∃ m : Int, x = m * pow2 e

namespace Format

/-- IEEE 754 binary64. -/
def float64 : Format := { name := "float64", precision := 53, minExponent := -1022, maxExponent := 1023 }
/-- IEEE 754 binary32. -/
def float32 : Format := { name := "float32", precision := 24, minExponent := -126, maxExponent := 127 }
/-- NVIDIA's TensorFloat-32: the range of float32 with the precision of float16. -/
def tf32 : Format := { name := "tf32", precision := 11, minExponent := -126, maxExponent := 127 }
/-- IEEE 754 binary16. -/
def float16 : Format := { name := "float16", precision := 11, minExponent := -14, maxExponent := 15 }
/-- The upper half of a float32. -/
def bfloat16 : Format := { name := "bfloat16", precision := 8, minExponent := -126, maxExponent := 127 }
/-- The 8-bit format with four exponent bits and no infinity. -/
def e4m3fn : Format :=
  { name := "e4m3fn", precision := 4, minExponent := -6, maxExponent := 8, hasInfinity := false }
/-- The 8-bit format with five exponent bits. -/
def e5m2 : Format := { name := "e5m2", precision := 3, minExponent := -14, maxExponent := 15 }

/-- The formats whose constants are exported. -/
def all : List Format := [float64, float32, tf32, float16, bfloat16, e4m3fn, e5m2]

/-- The least positive number is `2 ^ leastExponent`. -/
def leastExponent (f : Format) : Int := f.minExponent + 1 - f.precision

/-- The least positive normal number. -/
def minNormal (f : Format) : K := pow2 f.minExponent

/-- The least positive number. -/
def minSubnormal (f : Format) : K := pow2 f.leastExponent

/-- The greatest finite number. -/
def maxFinite (f : Format) : K :=
  (pow2 f.precision - (if f.hasInfinity then 1 else 2)) * pow2 (f.maxExponent + 1 - f.precision)

/-- `x` is a value of `f`, with no upper limit on the exponent: overflow is treated apart. -/
def Representable (f : Format) (x : K) : Prop :=
  ∃ e : Int, f.leastExponent ≤ e ∧ OnGrid e x ∧ |x| ≤ pow2 (e + f.precision)

theorem representable_zero (f : Format) : f.Representable (0 : K) :=
  ⟨f.leastExponent, Int.le_refl _, ⟨0, by grind⟩, by rw [abs_zero]; exact Std.le_of_lt (pow2_pos _)⟩

end Format
end PyBounds
