import PyBounds.Model.Function
/-! What a row of a vendor's accuracy table promises of one call. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- `ulp` is a unit in the last place of `x`. At a power of two, either neighbouring gap will do.
Zero has none: a library that counts its error in ulps returns an exact zero exactly. -/
inductive Format.IsUlp (f : Format) (x : K) : K → Prop
  | zero : x = 0 → IsUlp f x 0
  | subnormal : x ≠ 0 → IsUlp f x f.minSubnormal
  | normal (e : Int) : pow2 e ≤ |x| → IsUlp f x (pow2 (1 - f.precision) * pow2 e)

/-- A row of an accuracy table. Its terms add up. -/
structure Promise (K : Type) where
  ulps : K
  /-- More ulps for each unit of the argument's magnitude. -/
  ulpsSlope : K
  relative : K
  /-- More relative error for each unit of the argument's magnitude. -/
  slope : K
  absolute : K
  /-- The slopes stop at this magnitude, beyond which an exponential has overflowed or vanished. -/
  cap : K

/-- A call at `x`, whose result should be `exact`, keeps the promise `p` by returning `y`. -/
@[model] structure Promise.Kept (p : Promise K) (f : Format) (x exact y : K) : Prop where
  nonneg : 0 ≤ p.ulps ∧ 0 ≤ p.ulpsSlope ∧ 0 ≤ p.relative ∧ 0 ≤ p.slope ∧ 0 ≤ p.absolute ∧ 0 ≤ p.cap
  error : ∃ ulp, f.IsUlp exact ulp ∧ |y - exact| ≤
    (p.ulps + p.ulpsSlope * lesser |x| p.cap) * ulp + (p.relative + p.slope * lesser |x| p.cap) * |exact| + p.absolute

/-- The promise with no ulps in it that a call keeps, if it keeps `p` and is then rounded by `r`. -/
def Promise.rounded (p : Promise K) (f : Format) (r : Rounder) : Promise K where
  ulps := 0
  ulpsSlope := 0
  relative := compound (p.ulps * pow2 (1 - f.precision) + p.relative) r.u
  slope := (p.ulpsSlope * pow2 (1 - f.precision) + p.slope) * (1 + r.u)
  absolute := ((p.ulps + p.ulpsSlope * p.cap) * f.minSubnormal + p.absolute) * (1 + r.u) + r.η
  cap := p.cap

end PyBounds
