import PyBounds.Foundation.Field
/-! Cauchy sequences of rationals, and the operations that preserve them. -/
namespace PyBounds.Cauchy
open Lean.Grind

private theorem exists_small_factor {K : Type} [OField K] {ε : K} (hε : 0 < ε) (M : K) :
    ∃ δ : K, 0 < δ ∧ ∀ a b : K, |a| ≤ δ → |b| ≤ M → |a * b| ≤ ε := by
  have hM : 0 < |M| + 1 := by grind [abs]
  refine ⟨ε / (|M| + 1), div_pos hε hM, fun a b ha hb => ?_⟩
  rw [le_div_iff hM] at ha
  have := mul_le_mul_left (a := |b|) (b := |M| + 1) (by clear ha; grind [abs]) (abs_nonneg a)
  rw [abs_mul]; grind

/-- `p` holds from some index on. -/
def Eventually (p : Nat → Prop) : Prop := ∃ N, ∀ n, N ≤ n → p n

theorem Eventually.and {p q} : Eventually p → Eventually q → Eventually fun n => p n ∧ q n
  | ⟨a, ha⟩, ⟨b, hb⟩ => ⟨a + b, fun n h => ⟨ha n (by omega), hb n (by omega)⟩⟩

theorem Eventually.mono {p q : Nat → Prop} : Eventually p → (∀ n, p n → q n) → Eventually q
  | ⟨a, ha⟩, h => ⟨a, fun n hn => h n (ha n hn)⟩

theorem Eventually.exists {p} : Eventually p → ∃ n, p n | ⟨a, ha⟩ => ⟨a, ha a (Nat.le_refl _)⟩

theorem Eventually.all {p : Nat → Prop} (h : ∀ n, p n) : Eventually p := ⟨0, fun n _ => h n⟩

/-- The terms end up as close to one rational as you like. -/
def IsCauchy (f : Nat → Rat) : Prop := ∀ ε : Rat, 0 < ε → ∃ q : Rat, Eventually fun n => |f n - q| ≤ ε

/-- The terms tend to zero. -/
def Null (f : Nat → Rat) : Prop := ∀ ε : Rat, 0 < ε → Eventually fun n => |f n| ≤ ε

/-- The terms end up above some positive rational. -/
def Positive (f : Nat → Rat) : Prop := ∃ δ : Rat, 0 < δ ∧ Eventually fun n => δ ≤ f n

variable {f g h : Nat → Rat}

theorem IsCauchy.const (q : Rat) : IsCauchy fun _ => q := fun _ _ => ⟨q, .all (by grind [abs])⟩

theorem IsCauchy.bounded (hf : IsCauchy f) : ∃ M : Rat, Eventually fun n => |f n| ≤ M :=
  have ⟨q, h⟩ := hf 1 (by grind); ⟨|q| + 1, h.mono (by grind [abs])⟩

theorem IsCauchy.add (hf : IsCauchy f) (hg : IsCauchy g) : IsCauchy fun n => f n + g n := fun ε _ =>
  have ⟨p, hp⟩ := hf (ε / 2) (by grind); have ⟨q, hq⟩ := hg (ε / 2) (by grind)
  ⟨p + q, (hp.and hq).mono (by grind [abs])⟩

theorem IsCauchy.mul (hf : IsCauchy f) (hg : IsCauchy g) : IsCauchy fun n => f n * g n := fun ε _ => by
  obtain ⟨M, hM⟩ := hg.bounded
  obtain ⟨δ, hδ, s1⟩ := exists_small_factor (ε := ε / 2) (by grind) M
  obtain ⟨p, hp⟩ := hf δ hδ
  obtain ⟨δ', hδ', s2⟩ := exists_small_factor (ε := ε / 2) (by grind) |p|
  obtain ⟨q, hq⟩ := hg δ' hδ'
  refine ⟨p * q, (hM.and (hp.and hq)).mono fun n ⟨a, b, c⟩ => ?_⟩
  have h1 := s1 _ _ b a; have h2 := s2 _ p c (by grind)
  have := abs_add ((f n - p) * g n) ((g n - q) * p)
  rw [show f n * g n - p * q = (f n - p) * g n + (g n - q) * p by grind]
  clear s1 s2; grind

theorem IsCauchy.inv (hf : IsCauchy f) (hp : Positive f) : IsCauchy fun n => 1 / f n := fun ε hε => by
  obtain ⟨δ, hδ, hp⟩ := hp
  have hb : Eventually fun n => f n ≠ 0 ∧ |1 / f n| ≤ 1 / δ := hp.mono fun n hn => by
    have h0 : 0 < 1 / f n := div_pos (by grind) (by grind)
    have hne : f n ≠ 0 := by grind
    have h1 : 1 / f n * f n = 1 := by grind
    generalize 1 / f n = r at *
    have := mul_le_mul_left hn (c := r) (by grind)
    exact ⟨hne, (le_div_iff hδ).2 (by rw [show |r| = r by grind [abs]]; grind)⟩
  obtain ⟨a, ha, s1⟩ := exists_small_factor hε (1 / δ)
  obtain ⟨b, _, s2⟩ := exists_small_factor ha (1 / δ)
  obtain ⟨q, hq⟩ := hf (b / 2) (by grind)
  obtain ⟨m, ⟨m0, m1⟩, m2⟩ := (hb.and hq).exists
  refine ⟨1 / f m, (hb.and hq).mono fun n ⟨⟨n0, n1⟩, n2⟩ => ?_⟩
  have e : ∀ x y : Rat, x ≠ 0 → y ≠ 0 → 1 / x - 1 / y = (y - x) * (1 / x) * (1 / y) := by
    clear s1 s2; grind
  rw [e _ _ n0 m0]
  exact s1 _ _ (s2 _ _ (by clear s1 s2 e m1 n1; grind [abs]) n1) m1

theorem Null.of_add (hf : Null f) (hg : Null g) (e : ∀ n, h n = f n + g n) : Null h := fun ε _ =>
  ((hf (ε / 2) (by grind)).and (hg (ε / 2) (by grind))).mono fun n => by rw [e]; grind [abs]

theorem Null.mul (hf : Null f) (hg : IsCauchy g) : Null fun n => f n * g n := fun _ hε =>
  have ⟨M, hM⟩ := hg.bounded; have ⟨δ, hδ, s⟩ := exists_small_factor hε M
  ((hf δ hδ).and hM).mono fun _ h => s _ _ h.1 h.2

/-- A Cauchy sequence tends to zero or ends up on one side of it. -/
theorem IsCauchy.trichotomy (hf : IsCauchy f) : Null f ∨ Positive f ∨ Positive fun n => -1 * f n := by
  refine Classical.byContradiction fun H => H (.inl fun ε hε => ?_)
  obtain ⟨q, hq⟩ := hf (ε / 3) (by grind)
  by_cases h1 : 2 * ε / 3 ≤ q
  · exact (H (.inr (.inl ⟨ε / 3, by grind, hq.mono (by grind [abs])⟩))).elim
  by_cases h2 : q ≤ -2 * ε / 3
  · exact (H (.inr (.inr ⟨ε / 3, by grind, hq.mono (by grind [abs])⟩))).elim
  exact hq.mono (by grind [abs])

/-- Two sequences name the same number when their difference tends to zero. -/
instance setoid : Setoid {f // IsCauchy f} where
  r f g := Null fun n => f.1 n - g.1 n
  iseqv := ⟨fun _ _ _ => .all (by grind [abs]), fun h ε hε => (h ε hε).mono (by grind [abs]),
    fun a b => a.of_add b (by grind)⟩

end PyBounds.Cauchy
