import PyBounds.Bounds.Arithmetic
import PyBounds.Model.Expansion
/-! The error of a polynomial in any arrangement: `relative` times the magnitudes of its monomials, plus
underflow. `Tracks` carries the errors of the operands through the same polynomial. -/
namespace PyBounds
open Std
variable {K : Type} [OField K] {ι : Type} {floor ρ σ x y z : K} {p q : Expansion K}

/-- What the roundings of a polynomial add. If every monomial is zero, so is the result. -/
@[formula] def expansionCost (relative floor magnitude gain : K) : K :=
  if magnitude ≤ 0 then 0 else relative * magnitude + relative * (1 + relative) * floor * gain

/-- What underflow adds to the error of a polynomial. -/
@[formula] def underflowCost (relative floor gain : K) : K := relative * (1 + relative) * floor * gain

/-- How large a value can be on the way to a polynomial. -/
@[formula] def expansionRange (relative floor gain : K) : K := (1 + relative) * gain + underflowCost relative floor gain

/-- A rounding is a step. Its floor is its least normal number, or more if it flushes. -/
@[witness Perturbs] theorem Perturbs.of_rounds {r : Rounder} (h : r.Rounds x y) (hfloor : r.η ≤ r.u * floor) :
    Perturbs r.u floor x y :=
  ⟨le_of_lt r.u_pos, by have := h.error; grind, fun zero => (zero ▸ h).zero⟩

namespace Computes

/-- What the induction keeps. -/
private structure Sound (floor ρ : K) (p : Expansion K) (y : K) : Prop where
  relative : 0 ≤ ρ
  value : |p.value| ≤ p.magnitude
  magnitude : p.magnitude ≤ p.gain
  gain : 1 ≤ p.gain
  error : |y - p.value| ≤ ρ * p.magnitude + ρ * (1 + ρ) * floor * p.gain
  zero : p.magnitude ≤ 0 → y = 0

private theorem product_cost {m n g h a b : K} (hρ : 0 ≤ ρ) (hσ : 0 ≤ σ) (ha : 0 ≤ a) (hb : 0 ≤ b)
    (low : 0 ≤ floor) (high : floor ≤ 1) (hm : m ≤ g) (hn : n ≤ h) (hg : 0 ≤ g) (hh : 0 ≤ h) :
    productCarry m (ρ * m + a * floor * g) n (σ * n + b * floor * h) ≤
      compound ρ σ * (m * n) + ((1 + ρ) * b + (1 + σ) * a + a * b) * floor * (g * h) := by
  have := mul_le_mul_left hm (c := (1 + ρ) * b * floor * h)
    (mul_nonneg (mul_nonneg (mul_nonneg (by grind) hb) low) hh)
  have := mul_le_mul_left hn (c := (1 + σ) * a * floor * g)
    (mul_nonneg (mul_nonneg (mul_nonneg (by grind) ha) low) hg)
  have := mul_le_mul_left high (mul_nonneg (mul_nonneg (mul_nonneg ha hb) low) (mul_nonneg hg hh))
  unfold productCarry compound; grind

private theorem Sound.multiply (low : 0 ≤ floor) (high : floor ≤ 1) (s : Sound floor ρ p y) (t : Sound floor σ q z) :
    Sound floor (compound ρ σ) ⟨p.value * q.value, p.magnitude * q.magnitude, p.gain * q.gain⟩ (y * z) := by
  have m := le_trans (abs_nonneg _) s.value; have n := le_trans (abs_nonneg _) t.value
  have hρ := s.relative; have hσ := t.relative
  refine ⟨compound_nonneg hρ hσ, abs_mul_le s.value t.value, mul_le_mul s.magnitude t.magnitude m n, ?_, ?_, ?_⟩
  · have := mul_le_mul s.gain t.gain (by grind) (by grind); grind
  · refine le_trans (product_carry s.error t.error s.value t.value) (le_trans (product_cost hρ hσ
      (mul_nonneg hρ (by grind)) (mul_nonneg hσ (by grind)) low high s.magnitude t.magnitude
      (le_trans m s.magnitude) (le_trans n t.magnitude)) (le_of_eq ?_))
    unfold compound; grind
  · have := @mul_pos _ _ p.magnitude q.magnitude; have := s.zero; have := t.zero; grind

private theorem Sound.round (low : 0 ≤ floor) (s : Sound floor ρ p y) (step : Perturbs σ floor y z) :
    Sound floor (compound ρ σ) p z := by
  have hρ := s.relative; have hσ := step.relative_nonneg
  refine ⟨compound_nonneg hρ hσ, s.value, s.magnitude, s.gain, ?_, fun h => step.zero (s.zero h)⟩
  have := mul_le_mul_left (a := |y|) (b := p.magnitude + (ρ * p.magnitude + ρ * (1 + ρ) * floor * p.gain))
    (by have := abs_le_add y p.value; have := s.value; have := s.error; grind) hσ
  have h : 1 ≤ (1 + ρ) * (1 + ρ) * (1 + σ) := by
    have := compound_nonneg (compound_nonneg hρ hρ) hσ; unfold compound at this; grind
  have := mul_le_mul_left (mul_le_mul h s.gain (by grind) (by grind)) (mul_nonneg hσ low)
  have := abs_sub_le z y p.value; have := step.error; have := s.error
  clear h; unfold compound; grind

private theorem cost_mono {m n g h : K} (low : 0 ≤ floor) (hρ : 0 ≤ ρ) (hσ : ρ ≤ σ) (m0 : 0 ≤ m) (hm : m ≤ n)
    (g0 : 0 ≤ g) (hg : g ≤ h) : ρ * m + ρ * (1 + ρ) * floor * g ≤ σ * n + σ * (1 + σ) * floor * h := by
  have := mul_le_mul hσ hm hρ m0
  have := mul_le_mul (mul_le_mul_right (mul_le_mul hσ (c := 1 + ρ) (d := 1 + σ) (by grind) hρ (by grind)) low) hg
    (mul_nonneg (mul_nonneg hρ (by grind)) low) g0
  grind

private theorem sound (low : 0 ≤ floor) (high : floor ≤ 1) (h : Computes floor ρ p y) : Sound floor ρ p y := by
  induction h with
  | input x => constructor <;> (try simp only [Expansion.of]) <;> grind [abs, greater]
  | @add ρ p q y z _ _ s t | @subtract ρ p q y z _ _ s t =>
    obtain ⟨hρ, s1, s2, s3, s4, s5⟩ := s; obtain ⟨_, t1, t2, t3, t4, t5⟩ := t
    change Sound _ _ ⟨_, _, _⟩ _
    rw [abs_le] at s1 t1 s4 t4
    exact ⟨hρ, abs_le.2 (by clear s4 t4 s5 t5; grind), by clear s4 t4 s5 t5; grind, by clear s4 t4 s5 t5; grind,
      abs_le.2 (by clear s5 t5; grind), by clear s4 t4; grind⟩
  | multiply _ _ s t => exact s.multiply low high t
  | round _ step s => exact s.round low step
  | widen _ more within s =>
    obtain ⟨value, magnitude, gain⟩ := within
    refine ⟨le_trans s.relative more, value ▸ magnitude ▸ s.value, magnitude ▸ le_trans s.magnitude gain,
      le_trans s.gain gain, ?_, magnitude ▸ s.zero⟩
    rw [← value, ← magnitude]
    exact le_trans s.error (cost_mono low s.relative more (le_trans (abs_nonneg _) s.value) (le_refl _)
      (by have := s.gain; grind) gain)

theorem relative_nonneg (h : Computes floor ρ p y) (low : 0 ≤ floor) (high : floor ≤ 1) : 0 ≤ ρ :=
  (sound low high h).relative

theorem error_le {magnitude gain : K} (h : Computes floor ρ p y) (low : 0 ≤ floor) (high : floor ≤ 1)
    (hm : p.magnitude ≤ magnitude) (hg : p.gain ≤ gain) :
    |y - p.value| ≤ ρ * magnitude + ρ * (1 + ρ) * floor * gain :=
  have s := sound low high h
  le_trans s.error (cost_mono low s.relative (le_refl _) (le_trans (abs_nonneg _) s.value) hm
    (by have := s.gain; grind) hg)

theorem exact (h : Computes floor ρ p y) (low : 0 ≤ floor) (high : floor ≤ 1) (zero : p.magnitude ≤ 0) :
    |y - p.value| ≤ 0 := by
  have s := sound low high h
  have := s.value; have := s.zero zero; grind [abs]

theorem cost {magnitude gain : K} (h : Computes floor ρ p y) (low : 0 ≤ floor) (high : floor ≤ 1)
    (hm : p.magnitude ≤ magnitude) (hg : p.gain ≤ gain) :
    |y - p.value| ≤ expansionCost ρ floor magnitude gain := by
  unfold expansionCost; split
  · exact h.exact low high (by grind)
  · exact h.error_le low high hm hg

theorem one_le_gain (h : Computes floor ρ p y) (low : 0 ≤ floor) (high : floor ≤ 1) : 1 ≤ p.gain := (sound low high h).gain

theorem range {gain : K} (h : Computes floor ρ p y) (low : 0 ≤ floor) (high : floor ≤ 1) (more : ρ ≤ σ) (hg : p.gain ≤ gain) :
    |y| ≤ expansionRange σ floor gain := by
  have s := sound low high h
  have := le_trans s.error (cost_mono low s.relative more (le_trans (abs_nonneg _) s.value) (le_trans s.magnitude hg)
    (by have := s.gain; grind) hg)
  have := le_trans s.value (le_trans s.magnitude hg); have := abs_le_add y p.value
  unfold expansionRange underflowCost; grind only

end Computes

namespace Expansion

@[simp] theorem add_def (p q : Expansion K) :
    p + q = ⟨p.value + q.value, p.magnitude + q.magnitude, p.gain + q.gain⟩ := rfl
@[simp] theorem sub_def (p q : Expansion K) :
    p - q = ⟨p.value - q.value, p.magnitude + q.magnitude, p.gain + q.gain⟩ := rfl
@[simp] theorem mul_def (p q : Expansion K) :
    p * q = ⟨p.value * q.value, p.magnitude * q.magnitude, p.gain * q.gain⟩ := rfl

/-- `p`, in what the kernel holds, stands for `x`. The other arguments are upper bounds. -/
structure Tracks (p : Expansion K) (x size error magnitude gain : K) : Prop where
  size_le : |x| ≤ size
  error_le : |p.value - x| ≤ error
  magnitude_nonneg : 0 ≤ p.magnitude
  magnitude_le : p.magnitude ≤ magnitude
  gain_nonneg : 0 ≤ p.gain
  gain_le : p.gain ≤ gain

namespace Tracks
variable {s t e f m n g h peak x' : K}

theorem of (he : |x' - x| ≤ e) (hs : |x| ≤ s) (hpeak : |x'| ≤ peak) :
    Tracks (.of x') x s e (s + e) (greater 1 peak) :=
  ⟨hs, he, abs_nonneg _, by have := abs_le_add x' x; simp only [Expansion.of]; grind,
    by grind [Expansion.of, greater], by clear he hs; grind [Expansion.of, greater]⟩

theorem operand (he : |x' - x| ≤ e) (hs : |x| ≤ s) : Tracks (.of x') x s e (s + e) (greater 1 (s + e)) :=
  of he hs (by have := abs_le_add x' x; grind)

theorem add (a : Tracks p x s e m g) (b : Tracks q y t f n h) :
    Tracks (p + q) (x + y) (s + t) (e + f) (m + n) (g + h) := by
  obtain ⟨a1, a2, _, _, _, _⟩ := a; obtain ⟨b1, b2, _, _, _, _⟩ := b
  rw [abs_le] at a1 a2 b1 b2
  constructor <;> simp only [add_def, abs_le] <;> grind

theorem sub (a : Tracks p x s e m g) (b : Tracks q y t f n h) :
    Tracks (p - q) (x - y) (s + t) (e + f) (m + n) (g + h) := by
  obtain ⟨a1, a2, _, _, _, _⟩ := a; obtain ⟨b1, b2, _, _, _, _⟩ := b
  rw [abs_le] at a1 a2 b1 b2
  constructor <;> simp only [sub_def, abs_le] <;> grind

theorem mul (a : Tracks p x s e m g) (b : Tracks q y t f n h) :
    Tracks (p * q) (x * y) (s * t) (productCarry s e t f) (m * n) (g * h) :=
  ⟨abs_mul_le a.size_le b.size_le, product_carry a.error_le b.error_le a.size_le b.size_le,
    mul_nonneg a.magnitude_nonneg b.magnitude_nonneg,
    mul_le_mul a.magnitude_le b.magnitude_le a.magnitude_nonneg b.magnitude_nonneg,
    mul_nonneg a.gain_nonneg b.gain_nonneg, mul_le_mul a.gain_le b.gain_le a.gain_nonneg b.gain_nonneg⟩

/-- A difference may be far smaller than its operands. -/
theorem resize (a : Tracks p x s e m g) (h : |x| ≤ t) : Tracks p x t e m g := { a with size_le := h }

/-- What the kernel holds stands for itself. -/
theorem held (hpeak : |x| ≤ peak) : Tracks (.of x) x |x| 0 |x| (greater 1 peak) :=
  { of (x := x) (e := 0) (by grind [abs]) (le_refl _) hpeak with magnitude_le := le_refl _ }

/-- Keeps the gain, and takes the other bounds as given. -/
theorem standing (a : Tracks p y t f n g) (hs : |x| ≤ s) (he : |p.value - x| ≤ e) (hm : p.magnitude ≤ m) :
    Tracks p x s e m g := ⟨hs, he, a.magnitude_nonneg, hm, a.gain_nonneg, a.gain_le⟩

theorem product (he : |y * z - x| ≤ e) (hs : |x| ≤ s) (hy : |y| ≤ g) (hz : |z| ≤ h) :
    Tracks (.of y * .of z) x s e (s + e) (greater 1 g * greater 1 h) :=
  ((held hy).mul (held hz)).standing hs he (by
    have := abs_le_add (y * z) x; have := abs_mul y z; simp only [mul_def, Expansion.of]; grind)

theorem sum {ks : List ι} {p : ι → Expansion K} {value size error magnitude : ι → K} {count : Nat}
    (each : ∀ k ∈ ks, Tracks (p k) (value k) (size k) (error k) (magnitude k) g) (hcount : count = ks.length)
    (hs : |x| ≤ s) (he : |(Expansion.sum ks p).value - x| ≤ e) (hm : sumOver ks magnitude ≤ m) :
    Tracks (.sum ks p) x s e m (count * g) :=
  ⟨hs, he, sumOver_nonneg fun k hk => (each k hk).magnitude_nonneg,
    le_trans (sumOver_le_sumOver fun k hk => (each k hk).magnitude_le) hm,
    sumOver_nonneg fun k hk => (each k hk).gain_nonneg,
    hcount ▸ sumOver_const ks g ▸ sumOver_le_sumOver fun k hk => (each k hk).gain_le⟩

/-- The error that the operands carry in, and then the cost of the roundings. -/
theorem computed (a : Tracks p x s e m g) (kernel : Computes floor ρ p y) (low : 0 ≤ floor) (high : floor ≤ 1) :
    |y - x| ≤ e + expansionCost ρ floor m g := by
  have := kernel.cost low high a.magnitude_le a.gain_le
  have := a.error_le; have := abs_sub_le y p.value x; grind

end Tracks
end Expansion

private theorem Holds.part (h : Holds floor ρ p z) (low : 0 ≤ floor) (high : floor ≤ 1) :
    ∃ σ q, Computes floor σ q z ∧ σ ≤ ρ ∧ q.gain ≤ p.gain := by
  induction h with
  | result h => exact ⟨_, _, h, le_refl _, le_refl _⟩
  | widen _ more within ih => obtain ⟨σ, q, h, cost, gain⟩ := ih; exact ⟨σ, q, h, le_trans cost more, le_trans gain within.2.2⟩
  | @operand ρ _ p q _ _ _ _ other joined ih =>
    obtain ⟨σ, part, h, cost, gain⟩ := ih
    refine ⟨σ, part, h, cost, ?_⟩
    have one := other.one_le_gain low high; have := h.one_le_gain low high
    have := mul_le_mul_left one (c := p.gain) (by grind only)
    simp only [List.mem_cons, List.not_mem_nil, or_false] at joined
    obtain rfl | rfl | rfl | rfl | rfl | rfl := joined <;>
      simp only [Expansion.add_def, Expansion.sub_def, Expansion.mul_def] <;> grind only

/-- No value on the way to a polynomial is greater than this, in any arrangement. So none overflows a format that holds it. -/
theorem Holds.range {gain : K} (h : Holds floor ρ p z) (low : 0 ≤ floor) (high : floor ≤ 1) (hg : p.gain ≤ gain) :
    |z| ≤ expansionRange ρ floor gain :=
  have ⟨_, _, part, cost, within⟩ := h.part low high
  part.range low high cost (le_trans within hg)

/-- On its way to `a * b - c`, a kernel holds the rounded product. -/
@[witness Holds] theorem holds_product [HasFloor K] (r : Rounder) (hfloor : r.η ≤ r.u * floor) (a b c : K) :
    Holds floor r.u (.of a * .of b - .of c) (r.fl (a * b)) :=
  .widen (.operand (p := .of a * .of b) (whole := .of a * .of b - .of c)
    (.result (.round (.multiply (.input a) (.input b)) (.of_rounds (r.rounds_fl _) hfloor))) (.input c)
    (.tail _ (.tail _ (.head _)))) (by grind only [compound]) ⟨rfl, rfl, le_refl _⟩

/-- A product that is rounded before something is subtracted meets the model. -/
@[witness Computes] theorem computes_multiply_subtract [HasFloor K] (r : Rounder) (hfloor : r.η ≤ r.u * floor)
    (a b c : K) : Computes floor (growth r.u 2) (.of a * .of b - .of c) (r.fl (r.fl (a * b) - c)) := by
  have step (x : K) := Perturbs.of_rounds (r.rounds_fl x) hfloor
  have := r.u_pos (K := K)
  exact .widen (.round (.subtract (.round (.multiply (.input a) (.input b)) (step _))
    (.widen (.input c) (by grind [compound]) ⟨rfl, rfl, le_refl _⟩)) (step _))
    (by grind [compound, growth]) ⟨rfl, rfl, le_refl _⟩

end PyBounds
