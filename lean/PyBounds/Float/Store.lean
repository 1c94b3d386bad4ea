import PyBounds.Float.Nearest
/-! The last rounding of a kernel, into its output, as an interval.

If the value before the store is within `B` of `y`, the output lies between the roundings of `y - B`
and `y + B`. That is tighter than adding `u * |y|` to `B`, and it covers underflow and overflow. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- What an output element can hold. -/
inductive Stored (K : Type)
  | finite (value : K) | infinity (negative : Bool) | nan

/-- What an overflow leaves: the greatest number if the store saturates or rounds inward, and
otherwise an infinity, or NaN in a format that has none. -/
def Format.overflow (f : Format) (d : Direction) (saturate negative : Bool) : Stored K :=
  if saturate ∨ d = .towardZero ∨ d = (if negative then .up else .down) then
    .finite (if negative then -f.maxFinite else f.maxFinite)
  else if f.hasInfinity then .infinity negative else .nan

variable [HasFloor K]

/-- Stores `x`. As in IEEE 754, it overflows when rounding with no upper limit passes the greatest number. -/
def Format.store (f : Format) (d : Direction) (saturate : Bool) (x : K) : Stored K :=
  let rounded := f.round d x
  if f.maxFinite < rounded then f.overflow d saturate false
  else if rounded < -f.maxFinite then f.overflow d saturate true
  else .finite rounded

variable {computed stored y B : K}

/-- The stored value lies between the roundings of the ends of the interval around the exact one. -/
@[fact "EM-FLT"] theorem store_interval (f : Format) (d : Direction) (h : |computed - y| ≤ B) :
    f.round d (y - B) ≤ f.round d computed ∧ f.round d computed ≤ f.round d (y + B) :=
  have := abs_le.1 h
  ⟨f.round_mono d (by grind), f.round_mono d (by grind)⟩

/-- Where the direction is not fixed, or the value passes through a wider format, the ends go outward. -/
@[fact "EM-FLT"] theorem store_interval_outward {r : Rounder} (gradual : r.flush = false)
    (kernel : r.Rounds computed stored) (h : |computed - y| ≤ B) :
    r.format.round .down (y - B) ≤ stored ∧ stored ≤ r.format.round .up (y + B) := by
  have keeps (d : Direction) (x : K) : r.Keeps (r.format.round d x) :=
    ⟨r.format.representable_round d x, by simp [gradual]⟩
  have := abs_le.1 h; have := r.format.round_down_le (y - B); have := r.format.le_round_up (y + B)
  exact ⟨kernel.above _ (keeps ..) (by grind), kernel.below _ (keeps ..) (by grind)⟩

/-- A store that flushes, before or after it rounds, may also give zero, but only where the interval
reaches the subnormals before its ends are rounded. -/
@[fact "EM-FLT"] theorem store_interval_flush (f : Format) (d : Direction) (h : |computed - y| ≤ B)
    (kernel : stored = f.flush (f.round d computed) ∨ stored = f.round d (f.flush computed)) :
    (f.round d (y - B) ≤ stored ∧ stored ≤ f.round d (y + B)) ∨
      (stored = 0 ∧ y - B < f.minNormal ∧ -f.minNormal < y + B) := by
  have cases : stored = f.round d computed ∨ (stored = 0 ∧ |computed| < f.minNormal) := by
    have := f.le_round d (x := computed) f.representable_minNormal
    have := f.round_le d (x := computed) f.representable_minNormal.neg
    have := f.round_zero (K := K) d
    clear h; grind [Format.flush, abs]
  rcases cases with rfl | ⟨zero, small⟩
  · exact .inl (store_interval f d h)
  · exact .inr ⟨zero, by have := abs_le.1 h; clear kernel h; grind [abs]⟩

/-- The output is a finite value inside the interval, or the result of an overflow on a side where the
interval passes the greatest number. So an interval that lies wholly beyond it must overflow. -/
@[fact "EM-FLT"] theorem store_interval_overflow (f : Format) (d : Direction) (saturate : Bool)
    (h : |computed - y| ≤ B) :
    (∃ value, f.store d saturate computed = .finite value ∧ |value| ≤ f.maxFinite ∧
        f.round d (y - B) ≤ value ∧ value ≤ f.round d (y + B)) ∨
      (f.store d saturate computed = f.overflow d saturate false ∧ f.maxFinite < f.round d (y + B)) ∨
      (f.store d saturate computed = f.overflow d saturate true ∧ f.round d (y - B) < -f.maxFinite) := by
  have inside := store_interval f d h
  simp only [Format.store]; split
  · exact .inr (.inl ⟨rfl, by grind⟩)
  split
  · exact .inr (.inr ⟨rfl, by grind⟩)
  exact .inl ⟨_, rfl, abs_le.2 (by grind), inside⟩

/-- `stored` and `y` have one sign, and neither is smaller than `m`. -/
def BothBeyond (m stored y : K) : Prop := 0 ≤ m ∧ (m ≤ stored ∧ m ≤ y ∨ stored ≤ -m ∧ y ≤ -m)

/-- If `x` lies between `stored` and `y` and does not round to `stored`, it rounds a whole `ulp` away. -/
private theorem apart (f : Format) (d : Direction) {m x : K} (value : f.Representable stored)
    (beyond : BothBeyond m stored y) (between : stored ≤ x ∧ x ≤ y ∨ y ≤ x ∧ x ≤ stored) :
    (stored < f.round d x → stored + f.ulp m ≤ f.round d x) ∧
      (f.round d x < stored → f.round d x + f.ulp m ≤ stored) := by
  have ⟨hx, hs⟩ : |m| ≤ |x| ∧ |m| ≤ |stored| := by grind [BothBeyond, abs]
  have both := And.intro (f.ulp_le_gap d d hs hx) (f.ulp_le_gap d d hx hs)
  rwa [f.round_fixes d value] at both

/-- The quick test. An output that is less than `B` and half a unit in the last place from `y` is
inside the interval, so the ends need not be rounded to accept it. -/
@[fact "EM-FLT"] theorem store_quick (f : Format) {d : Direction} {m : K} (near : d.isNearest)
    (value : f.Representable stored) (beyond : BothBeyond m stored y) (nonneg : 0 ≤ B)
    (h : |stored - y| < B + f.ulp m / 2) : f.round d (y - B) ≤ stored ∧ stored ≤ f.round d (y + B) := by
  constructor
  · by_cases easy : y - B ≤ stored
    · exact f.round_le d value easy
    have := (apart f d (x := y - B) value beyond (by grind)).1
    have := f.round_nearest near (y - B) value
    grind [abs]
  · by_cases easy : stored ≤ y + B
    · exact f.le_round d value easy
    have := (apart f d (x := y + B) value beyond (by grind)).2
    have := f.round_nearest near (y + B) value
    grind [abs]

/-- Where the ends go outward, the quick test allows a whole unit in the last place. -/
@[fact "EM-FLT"] theorem store_quick_outward (f : Format) {m : K} (value : f.Representable stored)
    (beyond : BothBeyond m stored y) (nonneg : 0 ≤ B) (h : |stored - y| < B + f.ulp m) :
    f.round .down (y - B) ≤ stored ∧ stored ≤ f.round .up (y + B) := by
  constructor
  · by_cases easy : y - B ≤ stored
    · exact f.round_le _ value easy
    have := (apart f .down (x := y - B) value beyond (by grind)).1
    have := f.round_down_le (y - B)
    grind [abs]
  · by_cases easy : stored ≤ y + B
    · exact f.le_round _ value easy
    have := (apart f .up (x := y + B) value beyond (by grind)).2
    have := f.le_round_up (y + B)
    grind [abs]

end PyBounds
