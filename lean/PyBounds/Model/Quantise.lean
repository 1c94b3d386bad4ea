import PyBounds.Float.Round
/-! What a kernel may compute when it unpacks a quantised block, or rounds a value to a code. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- A block's scale is a whole number, of at most `width`, times a power of two of at least `least`. -/
@[model] def BlockScale (width least scale : K) : Prop :=
  ∃ e : Int, least ≤ pow2 e ∧ OnGrid e scale ∧ |scale| ≤ width * pow2 e

/-- A kernel may hold `y` for `scale * a * b - offset * c` just before it rounds that difference. It multiplies
in any order, and rounds each product or fuses it. -/
@[model] def Dequantises (r : Rounder) (scale offset : K) (a b c : Int) (y : K) : Prop :=
  ∃ t p q, y = p - q ∧ r.Rounds (offset * c) q ∧
    (r.Rounds (scale * a) t ∧ r.Rounds (t * b) p ∨ r.Rounds (scale * b) t ∧ r.Rounds (t * a) p ∨
      r.Rounds (a * b : K) t ∧ r.Rounds (scale * t) p)

/-- The functions that take a value to its code. Unlike `Rounder.Rounds`, they must round. -/
@[model] inductive Quantiser [HasFloor K] : (K → K) → Prop
  | format (f : Format) (d : Direction) : Quantiser (f.round d)
  /-- To an integer, in any direction and with any rule for ties. -/
  | integer {rnd : K → Int} : ValidRnd rnd → Quantiser fun x => (rnd x : K)
  | clamp {code : K → K} (low high : K) : Quantiser code → Quantiser fun x => greater low (lesser high (code x))

end PyBounds
