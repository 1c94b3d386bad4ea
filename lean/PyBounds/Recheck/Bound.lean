import PyBounds.Bounds.Accumulate.Exact
import PyBounds.Recheck.Terms
/-! Three bounds on a sum, which can be run: in any order, in a declared order, and none where the sum is exact. -/
namespace PyBounds.Recheck
open Std Lean.Grind
variable {K : Type} [OField K] [HasFloor K] {s : Summation} {known : List (Known K)} {terms : List (Term K)} {y : K}

/-- At least `base ^ n`. Each step is rounded up to 256 bits after the point, or the digits would grow with `n`. -/
def power (base : K) (n : Nat) : K :=
  if _ : n = 0 then 1 else
    let half := power base (n / 2)
    (ceil (half * half * base ^ (n % 2) * pow2 256) : K) / pow2 256

theorem le_power {base : K} (h : 1 ≤ base) (n : Nat) : base ^ n ≤ power base n := by
  have pos (m : Nat) : 0 ≤ base ^ m := le_trans (by grind only) (one_le_pow h m)
  induction n using Nat.strongRecOn with | _ n ih =>
  unfold power; split
  next zero => rw [zero, Semiring.pow_zero]; exact le_refl _
  have half := ih (n / 2) (by omega)
  refine le_trans ?_ ((le_div_iff (pow2_pos _)).2 (le_ceil _))
  conv => lhs; rw [show n = n / 2 + n / 2 + n % 2 by omega, Semiring.pow_add, Semiring.pow_add]
  exact mul_le_mul_right (mul_le_mul half half (pos _) (pos _)) (pos _)

private theorem growth_le {u : K} (hu : 0 ≤ u) (n : Nat) : growth u n ≤ power (1 + u) n - 1 := by
  have := le_power (base := 1 + u) (by grind only) n
  unfold growth; generalize (1 + u) ^ n = p at *; grind only

/-- At least `sumRelative`, for `n` nonzero terms among `length`. -/
def relative (s : Summation) (first n length : Nat) : K :=
  compound (compound (power (1 + s.acc.u) (s.roundings first n) - 1) (power (1 + s.cut) (s.cuts first n) - 1))
    (compound (power (1 + s.partialU) s.passes - 1) (power (1 + s.wideU) (s.widenings length n) - 1))

/-- The accumulator holds each term as it is, so that none is rounded before it is added. -/
def held (s : Summation) (known : List (Known K)) : Bool :=
  s.unit.isNone && known.all fun k => k.error ≤ 0 && keeps s.acc k.value

/-- What the additions can lose, in any order. `first` is 0 only if the terms are `held`. -/
def anyOrder (s : Summation) (first : Nat) (known : List (Known K)) : K :=
  let n := live known; let ρ : K := relative s first n known.length
  ρ * total known (·.size) + sumAbsolute ρ (if first = 0 ∧ !s.acc.flush then 0 else s.acc.η) s.cut s.unitFloor s.partialη
    s.wideη (sumSteps first n) n s.passes

theorem anyOrder_sound {first : Nat} (kernel : Accumulates s terms y) (h : Describes known terms)
    (kept : first = 0 → held s known) : |y - sumOver terms Term.value| ≤ anyOrder s first known := by
  obtain ⟨order, perm, reaches⟩ := kernel
  have sub : order ⊆ terms := fun _ h => nonzero_subset _ (perm.subset h)
  have kept (zero : first = 0) : s.unit = none ∧ ∀ t ∈ terms, s.acc.Keeps t.value := by
    have := kept zero
    simp only [held, Bool.and_eq_true, Option.isNone_iff_eq_none, List.all_eq_true, decide_eq_true_eq] at this
    exact ⟨this.1, h.each fun k hk => ⟨(this.2 k hk).1, keeps_sound (this.2 k hk).2⟩⟩
  have covers : s.acc.Covers (if first = 0 ∧ !s.acc.flush then 0 else s.acc.η) (order.map Term.value) := by
    split
    next both => exact ⟨le_refl _, .inr ⟨by simpa using both.2,
      List.forall_mem_map.2 fun t ht => ((kept both.1).2 t (sub ht)).1.onGrid⟩⟩
    next => exact s.acc.covers_η _
  have counts : s.Counts first order := fun zero t ht y step => by
    have ⟨plain, each⟩ := kept zero
    have rounds := (show s.scalar = s by cases s; simp_all) ▸ step |> Summation.Step.scalar (s := s)
    simp only [sumOver_cons, sumOver_nil, id, Semiring.add_zero] at rounds
    exact rounds.exact (each t (sub ht))
  have le {x : K} : x ≤ x := le_refl x
  have error := reaches.error_le covers counts (perm.length_eq ▸ h.nonzero) le le le le le le le le .refl .refl .refl .refl
    .refl .refl (sumOver_perm perm Term.size ▸ le_trans (sizes_nonzero_le terms) h.size)
  rw [sumOver_perm perm, sum_nonzero, h.length] at error
  have u0 := le_of_lt (s.acc.u_pos (K := K))
  have ρ : sumRelative s.acc.u s.cut s.partialU s.wideU _ _ _ _ ≤ (relative s first (live known) known.length : K) :=
    compound_mono (compound_nonneg (growth_nonneg u0 _) (growth_nonneg s.cut_nonneg _))
      (compound_nonneg (growth_nonneg s.partialU_nonneg _) (growth_nonneg s.wideU_nonneg _))
      (compound_mono (growth_nonneg u0 _) (growth_nonneg s.cut_nonneg _) (growth_le u0 _) (growth_le s.cut_nonneg _))
      (compound_mono (growth_nonneg s.partialU_nonneg _) (growth_nonneg s.wideU_nonneg _) (growth_le s.partialU_nonneg _)
        (growth_le s.wideU_nonneg _))
  exact le_trans error (OrderedAdd.add_le_add (mul_le_mul_right ρ (le_trans (sizes_nonneg terms) h.size))
    (sumAbsolute_mono (sumRelative_nonneg u0 s.cut_nonneg s.partialU_nonneg s.wideU_nonneg ..) covers.1 s.cut_nonneg
      s.unitFloor_nonneg s.partialη_nonneg s.wideη_nonneg ρ le le le le le .refl .refl .refl))

/-- Decides that every order gives the exact sum. It tries the finest quantum whose multiples all fit. -/
def isExact (s : Summation) (known : List (Known K)) : Bool :=
  let size := total known (·.size)
  let e := max (Radix.binary.mag size - s.width) (Radix.binary.mag (s.leastQuantum : K) - 1)
  let quantum : K := pow2 e
  s.leastQuantum ≤ quantum && size < pow2 (s.width + e) &&
    known.all fun k => k.error ≤ 0 && |floor (k.value / quantum) * quantum - k.value| ≤ 0

/-- The test by which a sum is found exact is sound. -/
@[fact "EM-RED"] theorem isExact_sound (kernel : Accumulates s terms y) (h : Describes known terms) (test : isExact s known) :
    y = sumOver terms Term.value := by
  simp only [isExact, Bool.and_eq_true, List.all_eq_true, decide_eq_true_eq] at test
  exact kernel.exact test.1.1 (h.each fun k hk => ⟨(test.2 k hk).1, _, (eq_of_abs_sub_nonpos (test.2 k hk).2).symm⟩)
    (lt_of_le_of_lt h.size test.1.2)

/-- One turn of a sum in order: the exact running sum, and how far the accumulator may be from it. -/
def turn (r : Rounder) (state : K × K) (k : Known K) : K × K :=
  let (sum, carried) := (state.1 + k.value, state.2 + k.error)
  if k.size ≤ 0 then (sum, carried) else
    let entered := carried + if k.error ≤ 0 ∧ keeps r k.value then 0 else r.u * leading (|k.value| + k.error) + r.η
    (sum, entered + (r.u * leading (|sum| + entered) + r.η))

private theorem in_place {r : Rounder} {x x' z e : K} (step : r.RoundsInPlace x' z) (near : |x' - x| ≤ e) :
    |z - x'| ≤ r.u * leading (|x| + e) + r.η :=
  step.error_le (le_refl _) (le_refl _) (leading_mono (by
    have := abs_le_add x' x; have := (abs_le.1 (le_refl |(|x| + e)|)).2; grind only))

private theorem turn_sound {r : Rounder} {state : K × K} {k : Known K} {t : Term K} {before after : K}
    (adds : r.AddsTerm before t.value after) (near : |t.value - k.value| ≤ k.error) (size : t.size ≤ k.size)
    (start : |before - state.1| ≤ state.2) : |after - (turn r state k).1| ≤ (turn r state k).2 := by
  have room (x : K) : 0 ≤ r.u * leading x + r.η := by
    have := mul_nonneg (le_of_lt r.u_pos) (leading_nonneg x); have := r.η_pos (K := K); grind only
  have both : |before + t.value - (state.1 + k.value)| ≤ state.2 + k.error := by rw [abs_le] at *; clear room; grind only
  simp only [turn]
  generalize hfirst : (if k.error ≤ 0 ∧ keeps r k.value then 0 else r.u * leading (|k.value| + k.error) + r.η) = first
  have first0 : 0 ≤ first := by subst hfirst; split; exact le_refl _; exact room _
  unfold Rounder.AddsTerm at adds; split at adds
  next zero =>
    rw [show t.value = 0 by clear hfirst room near both start; grind only [abs], Semiring.add_zero, ← adds] at both
    have := room (|state.1 + k.value| + (state.2 + k.error + first))
    clear hfirst room; split <;> grind only
  next some =>
    obtain ⟨rounded, product, sum⟩ := adds
    rw [if_neg (by have := t.abs_le_size; clear hfirst room; grind only)]
    have own : |rounded - t.value| ≤ first := by
      subst hfirst; split
      next kept =>
        rw [product.exact (eq_of_abs_sub_nonpos (le_trans near kept.1) ▸ keeps_sound kept.2)]
        clear room first0 near both start; grind only [abs]
      next => exact in_place product near
    have entered : |before + rounded - (state.1 + k.value)| ≤ state.2 + k.error + first := by
      rw [abs_le] at own both ⊢; clear hfirst room; grind only
    exact le_trans (abs_sub_le ..) (AddCommMonoid.add_comm (state.2 + k.error + first) _ ▸
      OrderedAdd.add_le_add (in_place sum entered) entered)

/-- The exact sum, and how far from it a kernel that adds in order may end. -/
def inOrder (r : Rounder) (known : List (Known K)) : K × K := known.foldl (turn r) (0, 0)

theorem inOrder_sound {r : Rounder} (kernel : r.InTurn 0 terms y) (h : Describes known terms) :
    |y - (inOrder r known).1| ≤ (inOrder r known).2 := by
  suffices ∀ (state : K × K) before, r.InTurn before terms y → |before - state.1| ≤ state.2 →
      |y - (known.foldl (turn r) state).1| ≤ (known.foldl (turn r) state).2 from this _ _ kernel (by grind only [abs])
  clear kernel
  induction h with
  | nil => exact fun _ _ same start => same ▸ start
  | cons near size _ ih => exact fun _ _ ⟨_, adds, rest⟩ start => ih _ _ rest (turn_sound adds near size start)

end PyBounds.Recheck
