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
  hasInfinity : Bool := true
  /-- How many codes of the top binade stand for NaN. Each makes the greatest number a step lower. -/
  nanCodes : Nat := 0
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
  { name := "e4m3fn", precision := 4, minExponent := -6, maxExponent := 8, hasInfinity := false, nanCodes := 1 }
/-- The 8-bit format with five exponent bits. -/
def e5m2 : Format := { name := "e5m2", precision := 3, minExponent := -14, maxExponent := 15 }
/-- AMD's 8-bit format with four exponent bits. Its one NaN has the code of a negative zero. -/
def e4m3fnuz : Format :=
  { name := "e4m3fnuz", precision := 4, minExponent := -7, maxExponent := 7, hasInfinity := false }
/-- AMD's 8-bit format with five exponent bits. -/
def e5m2fnuz : Format :=
  { name := "e5m2fnuz", precision := 3, minExponent := -15, maxExponent := 15, hasInfinity := false }
/-- The powers of two that scale MX blocks. An array holds only the positive ones, and no zero. -/
def e8m0 : Format := { name := "e8m0", precision := 1, minExponent := -127, maxExponent := 127, hasInfinity := false }
/-- The 6-bit format with three exponent bits. -/
def e3m2 : Format := { name := "e3m2", precision := 3, minExponent := -2, maxExponent := 4, hasInfinity := false }
/-- The 6-bit format with two exponent bits. -/
def e2m3 : Format := { name := "e2m3", precision := 4, minExponent := 0, maxExponent := 2, hasInfinity := false }
/-- The 4-bit format of MXFP4 and NVFP4. -/
def e2m1 : Format := { name := "e2m1", precision := 2, minExponent := 0, maxExponent := 2, hasInfinity := false }

/-- The formats whose constants are exported. -/
def all : List Format :=
  [float64, float32, tf32, float16, bfloat16, e4m3fn, e5m2, e4m3fnuz, e5m2fnuz, e8m0, e3m2, e2m3, e2m1]

/-- The least positive number is `2 ^ leastExponent`. -/
def leastExponent (f : Format) : Int := f.minExponent + 1 - f.precision

/-- The least positive normal number. -/
def minNormal (f : Format) : K := pow2 f.minExponent

/-- The least positive number. -/
def minSubnormal (f : Format) : K := pow2 f.leastExponent

/-- The greatest finite number. -/
def maxFinite (f : Format) : K :=
  (pow2 f.precision - 1 - f.nanCodes) * pow2 (f.maxExponent + 1 - f.precision)

/-- `x` is a value of `f`, with no upper limit on the exponent: overflow is treated apart. -/
def Representable (f : Format) (x : K) : Prop :=
  ∃ e : Int, f.leastExponent ≤ e ∧ OnGrid e x ∧ |x| ≤ pow2 (e + f.precision)

theorem representable_zero (f : Format) : f.Representable (0 : K) :=
  ⟨f.leastExponent, Int.le_refl _, ⟨0, by grind⟩, by rw [abs_zero]; exact Std.le_of_lt (pow2_pos _)⟩

end Format
end PyBounds
