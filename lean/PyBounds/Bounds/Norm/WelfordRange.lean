import PyBounds.Bounds.Norm.Layer
import PyBounds.Foundation.Real.Floor
import PyBounds.Model.NormValues
/-! How large a value inside one of Welford's updates or merges can be, from the row. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type}

/-- How far Welford's mean may be off, for any part of a row of `count` elements that are at most `peak`. -/
@[formula] def partMeanError {K : Type} [OField K] (u division floor passing peak : K) (count : Nat) : K :=
  let shift := blockShift u division passing count * (peak + 2 * floor)
  meanDrift u division count * (count * (peak + shift + floor)) + shift

/-- How large `size` can be after steps that err by `relative`. -/
@[formula] def perturbedSize {K : Type} [OField K] (relative floor size : K) : K := size + relative * (size + floor)

variable {sum : Summation} {allowed : Prop} {ks part : List ι} {x' : ι → Real} {m count passes : Nat}
  {u v division root floor welford_floor partial_u passing x_peak range mean z : Real}

private theorem mean_near (filled : part ≠ []) (each : ∀ k ∈ part, |x' k - z| ≤ range) : |meanOver part x' - z| ≤ range := by
  have total := le_trans (length_mul_abs_mean_le part x' z) (sumOver_le_sumOver each)
  have := @mul_pos _ _ (part.length : Real) (|meanOver part x' - z| - range); have := one_le_length (K := Real) filled
  rw [sumOver_const] at total; generalize (part.length : Real) = n at *; clear each; grind only

private theorem shift_mono (hu : 0 ≤ u) (hd : 0 ≤ division) (few : m ≤ count) :
    0 ≤ blockShift u division passing m ∧ blockShift u division passing m ≤ blockShift u division passing count := by
  unfold blockShift; split
  · exact ⟨le_refl _, le_refl _⟩
  have p0 : 0 ≤ passing := by grind only
  have first := compound_nonneg (growth_nonneg hu m) p0; have second := compound_nonneg hd hu
  exact ⟨compound_nonneg first second,
    compound_mono first second (compound_mono (growth_nonneg hu m) p0 (growth_mono hu (le_refl _) few) (le_refl _)) (le_refl _)⟩

private theorem drift_mono (hu : 0 ≤ u) (hd : 0 ≤ division) (few : m ≤ count) (short : count * blendCost u division < 1) :
    m * blendCost u division < 1 ∧ 0 ≤ meanDrift u division m ∧ meanDrift u division m ≤ meanDrift u division count := by
  have c0 : 0 ≤ blendCost u division := compound_nonneg (compound_nonneg hd (growth_nonneg hu 2)) hu
  have less := mul_le_mul_right (natCast_le (K := Real) few) c0
  unfold meanDrift; generalize m * blendCost u division = a, count * blendCost u division = b at *
  exact ⟨by grind only, div_nonneg (by grind only) (by grind only), div_le_div (le_refl _) (by grind only) (by grind only) (by grind only)⟩

private theorem part_error {squares : Real} (run : Welford u division floor passing x' part mean squares) (filled : part ≠ [])
    (few : part.length ≤ count) (peak : ∀ k ∈ part, |x' k| ≤ x_peak) (hu : 0 ≤ u) (hd : 0 ≤ division) (low : 0 < floor)
    (hp : 0 ≤ passing) (short : count * blendCost u division < 1) :
    |mean - meanOver part x'| ≤ partMeanError u division floor passing x_peak count := by
  have ⟨shorter, d0, drift⟩ := drift_mono hu hd few short
  have ⟨s0, shift⟩ := shift_mono (passing := passing) hu hd few
  have error := run.mean_error rfl (sumOver_const part x_peak ▸ sumOver_le_sumOver peak) hu hd low hp shorter
  have p0 : 0 ≤ x_peak := have ⟨k, hk⟩ := List.exists_mem_of_ne_nil _ filled; le_trans (abs_nonneg _) (peak k hk)
  have n1 := one_le_length (K := Real) filled; have more := natCast_le (K := Real) few
  simp only [runningMeanError, partMeanError] at error ⊢
  clear run peak short shorter filled few
  generalize meanDrift u division part.length = d, meanDrift u division count = D, blockShift u division passing part.length = s,
    blockShift u division passing count = S, (part.length : Real) = n, (count : Real) = N at *
  have r0 : 0 ≤ x_peak + 2 * floor := by clear error; grind only
  have a0 := mul_nonneg s0 r0; have a := mul_le_mul_right shift r0
  have b0 : 0 ≤ x_peak + s * (x_peak + 2 * floor) + floor := by clear error; grind only
  have n0 : 0 ≤ n := by clear error; grind only
  have c0 := mul_nonneg d0 (mul_nonneg n0 b0)
  refine le_trans (b := d * (n * (x_peak + s * (x_peak + 2 * floor) + floor)) + s * (x_peak + 2 * floor)) (le_trans error ?_)
    (OrderedAdd.add_le_add (mul_le_mul drift (mul_le_mul more (by clear error c0; grind only) n0 b0) d0 (mul_nonneg n0 b0)) a)
  clear error; split
  · grind only
  · have ne : n ≠ 0 := by grind only
    exact le_of_eq (by clear a a0 b0 c0; grind only)

private theorem Perturbs.size_le {ρ a size : Real} (h : Perturbs ρ floor a z) (ha : |a| ≤ size) : |z| ≤ perturbedSize ρ floor size := by
  have := mul_le_mul_left ha h.relative_nonneg; have := h.error; have := abs_le_add z a
  unfold perturbedSize; grind only

/-- Every value inside one of Welford's updates or merges. -/
@[rule "EM-NORM"] theorem welford_range (kernel : NormKernel.WelfordValue { sum, u, v, division, root, floor }
      { allowed, floor := welford_floor, passing := growth partial_u passes } ks x' z)
    (hcount : count = ks.length) (hpeak : ∀ k ∈ ks, |x' k| ≤ x_peak) (hrange : ∀ j ∈ ks, ∀ k ∈ ks, |x' k - x' j| ≤ range)
    (hu : 0 ≤ u) (hd : 0 ≤ division) (running : WelfordUnits u division welford_floor partial_u count 1) :
    let off := partMeanError u division welford_floor (growth partial_u passes) x_peak count
    let gap := range + 2 * off
    |z| ≤ greater (greater (x_peak + off) (perturbedSize u welford_floor gap))
      (perturbedSize (incrementCost u division) (welford_floor * count) (count * (gap * gap))) := by
  intro off gap
  have left {z a b : Real} (h : z ≤ a) : z ≤ greater a b := by grind only [greater]
  have right {z a b : Real} (h : z ≤ b) : z ≤ greater a b := by clear left; grind only [greater]
  have near {mean : Real} (found : NormKernel.PartMean { sum, u, v, division, root, floor }
      { allowed, floor := welford_floor, passing := growth partial_u passes } ks x' mean) :
      ∃ part, part ≠ [] ∧ part ⊆ ks ∧ |mean - meanOver part x'| ≤ off :=
    have ⟨part, _, filled, within, few, run⟩ := found
    ⟨part, filled, within, part_error run filled (hcount ▸ few) (fun k hk => hpeak k (within hk)) hu hd running.floor_pos
      (growth_nonneg running.partial_nonneg _) (running.allowed Nat.one_pos)⟩
  have apart {a b : Real} : (∃ part, part ≠ [] ∧ part ⊆ ks ∧ |a - meanOver part x'| ≤ off) →
      (∃ part, part ≠ [] ∧ part ⊆ ks ∧ |b - meanOver part x'| ≤ off) → |b - a| ≤ range + 2 * off
    | ⟨js, someJ, inJ, ha⟩, ⟨ls, someL, inL, hb⟩ => by
      have exact : |meanOver ls x' - meanOver js x'| ≤ range := mean_near someL fun k hk =>
        abs_sub_comm (meanOver js x') _ ▸ mean_near someJ fun j hj => hrange k (inL hk) j (inJ hj)
      rw [abs_le] at ha hb exact ⊢; clear left right near hpeak hrange; generalize off = o at *; grind only
  cases kernel with
  | mean found =>
    have ⟨part, filled, within, error⟩ := near found
    have zero (a : Real) : a - 0 = a := by grobner
    have size := mean_near (x' := x') (z := 0) (range := x_peak) filled fun k hk => by rw [zero]; exact hpeak k (within hk)
    exact left (left (le_trans (abs_le_add ..) (OrderedAdd.add_le_add (zero (meanOver part x') ▸ size) error)))
  | gap a b step => exact left (right (step.size_le (apart (near a) (near b))))
  | square a b few step =>
    have within := apart (near a) (near b)
    subst hcount
    exact right (step.size_le (abs_mul_le (by rw [abs_of_nonneg (natCast_nonneg _)]; exact natCast_le few) (abs_mul_le within within)))

/-- The mean of any run over the whole row. -/
@[witness NormKernel.PartMean] theorem Welford.part_mean {A : NormKernel} {W : WelfordKernel} {squares : Real}
    (run : Welford A.u A.division W.floor W.passing x' ks mean squares) (filled : ks ≠ []) : A.PartMean W ks x' mean :=
  ⟨ks, squares, filled, List.Subset.refl _, .refl, run⟩

/-- The rounded gap between a running mean and the next element. -/
@[witness NormKernel.WelfordValue] theorem welford_gap_rounded {A : NormKernel} {W : WelfordKernel} {k : ι} (r : Rounder) (hu : A.u = r.u)
    (hfloor : r.η ≤ r.u * W.floor) (old : A.PartMean W ks x' mean) (hk : k ∈ ks) : A.WelfordValue W ks x' (r.fl (x' k - mean)) :=
  .gap old ⟨[k], 0, List.cons_ne_nil _ _, List.cons_subset.2 ⟨hk, List.nil_subset _⟩, List.length_pos_of_mem hk, .single k⟩
    (hu ▸ .of_rounds (r.rounds_fl _) hfloor)

end PyBounds
