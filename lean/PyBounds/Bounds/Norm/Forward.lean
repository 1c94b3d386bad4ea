import PyBounds.Bounds.Norm.Deviations
import PyBounds.Bounds.Norm.Program
import PyBounds.Bounds.Norm.Terms
/-! The kernels of `Norm/Program` that take one or two passes meet the models of the norms, from the row to the output. -/
namespace PyBounds
open Std Lean.Grind Expansion
variable {ι : Type} {P : NormProgram} {A : NormKernel} {W : WelfordKernel} {ks : List ι} {x : ι → Real} {order : Bracket ι}
  {ρ σ floor eps total t y z : Real}

theorem Rounder.minNormal_le {r : Rounder} (h : r.η ≤ r.u * floor) : r.format.minNormal ≤ floor :=
  not_lt.1 fun less => by
    have := mul_pos (r.u_pos (K := Real)) (b := r.format.minNormal - floor) (by clear h; grind only)
    have := r.u_mul_minNormal_le (K := Real); grind only

theorem Rounder.floor_nonneg {r : Rounder} (h : r.η ≤ r.u * floor) : 0 ≤ floor :=
  le_trans (le_of_lt r.format.minNormal_pos) (r.minNormal_le h)

namespace NormProgram

theorem sums (P : NormProgram) (perm : order.indices.Perm ks) (x : ι → Real) :
    Sums { acc := P.acc, partials := P.partials } ks x (P.sum order x) := by
  unfold sum; cases P.partials with
  | none => exact order.sums (s := { acc := P.acc }) x perm rfl nofun
  | some r =>
    refine ⟨_, (perm.map _).filter _, (order.tree (s := { acc := P.acc, partials := some r }) (fun k => .plain (x k)) 0 0 nofun _ .refl).imp
      (fun h => ⟨h.1, ?_⟩) fun h => ⟨_, nofun, .pass h.1 rfl (r.rounds_fl _)⟩⟩
    exact (congrArg r.fl h.2).trans (r.rounds_fl _).zero

variable (meets : P.Meets A)
include meets

theorem division_nonneg : 0 ≤ A.division :=
  (meets.divide P.acc.format.minNormal 1 (by have := P.acc.format.minNormal_pos (K := Real); grind only [abs])).relative_nonneg

/-- The library's quotient of two counts. -/
theorem share_close {a n : Nat} (some : 0 < a) (le : a ≤ n) (short : P.acc.format.minNormal * (n : Real) ≤ 1) :
    Approximates A.division 0 (a / n : Real) (P.share a n) ∧ 0 ≤ (a / n : Real) ∧ (a / n : Real) ≤ 1 := by
  have one := natCast_le (K := Real) (m := 1) some; have most := natCast_le (K := Real) le
  rw [Semiring.natCast_one] at one
  have pos : (0 : Real) < n := by grind only
  have low := div_nonneg (natCast_nonneg (K := Real) a) (le_of_lt pos)
  exact ⟨meets.divide _ _ (by rw [abs_of_nonneg low, le_div_iff pos]; exact le_trans short one), low,
    (div_le_iff pos).2 (by rwa [Semiring.one_mul])⟩

theorem v_nonneg : 0 ≤ A.v := by
  rw [meets.v_eq]; cases P.narrow; exact le_refl _; exact le_of_lt (Rounder.u_pos _)

theorem u_nonneg : 0 ≤ A.u := meets.u_eq ▸ le_of_lt P.acc.u_pos

private theorem rounds (y : Real) : Perturbs A.u A.floor y (P.acc.fl y) := meets.u_eq ▸ .of_rounds (P.acc.rounds_fl y) meets.acc_floor

private theorem keeps (y : Real) : Perturbs A.v A.floor y (P.keep y) := by
  rw [meets.v_eq, keep]; cases same : P.narrow with
  | none => exact .refl y
  | some r => exact .of_rounds (r.rounds_fl y) (meets.narrow_floor r same)

private theorem steps (y : Real) : Perturbs (compound A.u A.v) A.floor y (P.step y) := (rounds meets y).trans (keeps meets _)

private theorem keeps_normal (normal : ∀ r ∈ P.narrow, r.format.minNormal ≤ |y|) : Approximates A.v 0 y (P.keep y) := by
  rw [meets.v_eq, keep]; cases same : P.narrow with
  | none => exact .refl (le_refl _) (le_refl _) y
  | some r => exact ⟨le_of_lt r.u_pos, le_refl _, by rw [Semiring.add_zero]; exact (r.rounds_fl y).normal (normal r same)⟩

/-- A polynomial that has met `n` steps. -/
private structure After (P : NormProgram) (A : NormKernel) (n : Nat) (p : Expansion Real) (y : Real) : Prop where
  meets : P.Meets A
  computes : Computes A.floor (inSteps A.u A.v n) p y

private theorem held (y : Real) : After P A 0 (.of y) y := ⟨meets, by rw [inSteps, growth_zero]; exact .input y⟩

omit meets
namespace After
variable {m n : Nat} {p q : Expansion Real}

private theorem more (h : After P A m p y) (le : m ≤ n) : Computes A.floor (inSteps A.u A.v n) p y :=
  .widen h.computes (growth_mono (compound_nonneg (u_nonneg h.meets) (v_nonneg h.meets)) (le_refl _) le) ⟨rfl, rfl, le_refl _⟩

private theorem step (h : After P A n p y) : After P A (n + 1) p (P.step y) :=
  ⟨h.meets, by rw [inSteps, growth_succ]; exact h.computes.round (steps h.meets y)⟩

private theorem mul (a : After P A m p y) (b : After P A n q z) : After P A (m + n) (p * q) (y * z) :=
  ⟨a.meets, by rw [inSteps, growth_add]; exact a.computes.multiply b.computes⟩

private theorem add (a : After P A m p y) (b : After P A n q z) : After P A (max m n) (p + q) (y + z) :=
  ⟨a.meets, (a.more (by omega)).add (b.more (by omega))⟩

private theorem sub (a : After P A m p y) (b : After P A n q z) : After P A (max m n) (p - q) (y - z) :=
  ⟨a.meets, (a.more (by omega)).subtract (b.more (by omega))⟩

private theorem same (h : After P A m p y) (le : m ≤ n := by decide)
    (eq : p = q := by simp only [add_def, sub_def, mul_def, Expansion.mk.injEq]; and_intros <;> grobner) :
    Computes A.floor (inSteps A.u A.v n) q y := eq ▸ h.more le

end After
end NormProgram

open NormProgram
variable (meets : P.Meets A)
include meets

/-- The scale by `rsqrt`, by the reciprocal of `sqrt`, or by a division. -/
@[witness InvertsRoot] theorem inverts_root_rounded {root : Root} (normal : P.NormalRoot t root) :
    InvertsRoot A.u A.v A.division A.root t (P.scale t root) := by
  have kept {ρ a b : Real} (call : Approximates ρ 0 a b) (normal : ∀ r ∈ P.narrow, r.format.minNormal ≤ |b|) :
      Approximates (compound ρ A.v) 0 a (P.keep b) := (call.trans (keeps_normal meets normal)).mono (le_refl _) (by grind only)
  have d0 := division_nonneg meets; have u0 := u_nonneg meets; have v0 := v_nonneg meets
  cases root <;> simp only [NormalRoot, List.forall_mem_cons] at normal
  · exact .direct (kept (meets.callRsqrt t normal.1.1) normal.2.1.2)
  · exact .reciprocal (kept (meets.callSqrt t normal.1.1) normal.2.1.2) ((kept (meets.divide _ _ normal.2.2.1.1) normal.2.2.2.1.2).mono
      (compound_mono d0 v0 (le_refl _) (by have := mul_nonneg u0 v0; clear kept normal; grind only [inSteps, growth, compound])) (le_refl _))
  · exact .reciprocal (kept (meets.callSqrt t normal.1.1) normal.2.1.2)
      (.refl (compound_nonneg d0 (growth_nonneg (compound_nonneg u0 v0) _)) (le_refl _) _)

private theorem NormProgram.Covers.share {taken : List ι} (covers : P.Covers taken ks) :
    Approximates A.division 0 (1 / ks.length : Real) (P.share 1 ks.length) ∧ 0 ≤ (1 / ks.length : Real) ∧ (1 / ks.length : Real) ≤ 1 := by
  simpa only [Semiring.natCast_one] using share_close meets Nat.one_pos (List.length_pos_iff.2 covers.some) covers.short

/-- The scale, from a sum of squares. -/
@[witness Normalises] theorem normalises_rounded {taken : List ι} (covers : P.Covers taken ks) {root : Root}
    (normal : P.NormalRoot (P.radicand ks.length eps total) root) :
    Normalises A.u A.v A.division A.root A.floor ks.length eps total (P.scale (P.radicand ks.length eps total) root) := by
  refine ⟨_, ?_, inverts_root_rounded meets normal⟩
  have low := P.acc.floor_nonneg meets.acc_floor
  have step := steps meets
  have quotient := ((((Computes.input total).round (step _)).multiply (.input _)).round
    (.of_factor (covers.share meets).1 low _)).round (step _)
  exact .widen ((quotient.add (.widen (.input eps) (quotient.relative_nonneg low meets.floor_le) ⟨rfl, rfl, le_refl _⟩)).round (step _))
    (le_of_eq (by simp only [radicandCost, inSteps, growth_succ, growth_zero]; generalize compound A.u A.v = c; unfold compound; grobner))
    ⟨rfl, rfl, le_refl _⟩

/-- The last steps of `layer_norm`, in each arrangement, after any way to its statistics. -/
theorem NormProgram.layer_output {mean r : Real} (centres : A.Mean W ks x mean) (scales : A.LayerScale W ks x eps r) (w b : Real) (i : ι)
    (form : LayerForm) : LayerNorm A W ks x w b eps i (P.layerOutput (x i) mean r w b form) := by
  have X := held meets (x i); have M := held meets mean; have R := held meets r; have W := held meets w; have B := held meets b
  have a := (R.mul W).step
  refine ⟨_, _, centres, scales, ?_⟩
  cases form
  · exact ((((X.sub M).step.mul R).step.mul W).step.add B).step.more (by decide)
  · exact ((((X.mul R).step.sub (M.mul R).step).step.mul W).step.add B).step.same
  · exact ((X.mul a).step.add (B.sub (M.mul a).step).step).step.same
  · exact ((X.mul a).add (B.sub (M.mul a)).step).step.same

/-- A mean that Welford's method found, rounded to the narrower format. -/
theorem NormProgram.mean_kept {mean squares : Real} (allowed : W.allowed) (run : Welford A.u A.division W.floor W.passing x ks mean squares) :
    A.Mean W ks x (P.step mean) := by
  have c0 := compound_nonneg (u_nonneg meets) (v_nonneg meets)
  refine .running allowed run ((steps meets _).widen (P.acc.floor_nonneg meets.acc_floor) ?_)
  have := mul_nonneg (division_nonneg meets) (growth_nonneg c0 2); have := square_nonneg (compound A.u A.v); have := division_nonneg meets
  unfold meanCost inSteps; generalize compound A.u A.v = c at *; grind only [growth, compound]

variable (covers : P.Covers order.indices ks) {root : Root}
include covers

@[witness NormKernel.Squares] theorem squares_rounded : A.Squares ks x (P.squares x order) :=
  ⟨_, fun _ _ => square_term (rounds meets _) (keeps meets _), meets.sum_eq ▸ P.sums covers.perm _⟩

@[witness NormKernel.RmsScale] theorem rms_scale_rounded :
    let t := P.radicand ks.length eps (P.squares x order)
    P.NormalRoot t root → A.RmsScale ks x eps (P.scale t root) :=
  fun normal => ⟨_, squares_rounded meets covers, normalises_rounded meets covers normal⟩

/-- `rms_norm` from the row to the output: the squares in any bracketing, each way to the root, and each order of the products. -/
@[witness RmsNorm] theorem rms_norm_rounded (w : Real) (i : ι) (form : RmsForm) :
    let t := P.radicand ks.length eps (P.squares x order)
    P.NormalRoot t root → RmsNorm A ks x w eps i (P.rmsOutput (x i) (P.scale t root) w form) := by
  intro t normal
  refine ⟨_, rms_scale_rounded meets covers normal, ?_⟩
  generalize P.scale _ root = r
  have X := held meets (x i); have R := held meets r; have W := held meets w
  clear normal; cases form
  · exact ((X.mul R).step.mul W).step.same
  · exact ((X.mul W).step.mul R).step.more (by decide)
  · exact (X.mul (R.mul W).step).step.same

@[witness NormKernel.Mean] theorem mean_rounded : A.Mean W ks x (P.mean x order) := by
  have low := P.acc.floor_nonneg meets.acc_floor
  refine .summed (meets.sum_eq ▸ P.sums covers.perm x) ?_
  rw [NormProgram.mean, covers.perm.length_eq, show ∀ a n : Real, a / n = a * (1 / n) by intros; grind only]
  exact (((steps meets _).share (covers.share meets) low).trans (steps meets _)).widen low (le_of_eq (by
    simp only [meanCost, inSteps, growth_succ, growth_zero]; generalize compound A.u A.v = c; unfold compound; grobner))

@[witness NormKernel.Deviations] theorem deviations_by_two_passes {mean : Real} (centres : A.Mean W ks x mean) :
    A.Deviations W ks x (P.deviations x order mean) := by
  have fits {r : Rounder} (h : r.η ≤ r.u * A.floor) : r.η ≤ r.u * A.floor ∧ r.format.minNormal ≤ (1 : Real) :=
    ⟨h, le_trans (r.minNormal_le h) meets.floor_le⟩
  refine .twoPass centres (fun k _ => ?_) (meets.sum_eq ▸ P.sums covers.perm _)
  rw [deviationCost, meets.u_eq]
  refine deviation_term (narrow := P.narrow.getD P.acc) (held := P.step (x k - mean)) (P.acc.rounds_fl _) ?_
    (.of_rounds (P.acc.rounds_fl _) meets.acc_floor) (keeps meets _) (fits meets.acc_floor) (fits ?_) (P.acc.floor_nonneg meets.acc_floor)
    meets.floor_le
  · rw [meets.v_eq, NormProgram.step, keep]; cases P.narrow; exact .inl ⟨rfl, rfl⟩; exact .inr ⟨rfl, Rounder.rounds_fl ..⟩
  · cases same : P.narrow; exact meets.acc_floor; exact meets.narrow_floor _ same

@[witness NormKernel.LayerScale] theorem layer_scale_rounded :
    let t := P.radicand ks.length eps (P.deviations x order (P.mean x order))
    P.NormalRoot t root → A.LayerScale W ks x eps (P.scale t root) :=
  fun normal => ⟨_, deviations_by_two_passes meets covers (mean_rounded meets covers), normalises_rounded meets covers normal⟩

/-- `layer_norm` by two passes, from the row to the output. -/
@[witness LayerNorm] theorem layer_norm_rounded (w b : Real) (i : ι) (form : LayerForm) :
    let mean := P.mean x order
    let t := P.radicand ks.length eps (P.deviations x order mean)
    P.NormalRoot t root → LayerNorm A W ks x w b eps i (P.layerOutput (x i) mean (P.scale t root) w b form) :=
  fun normal => layer_output meets (mean_rounded meets covers) (layer_scale_rounded meets covers normal) ..

omit meets covers in
/-- A correctly rounded library is accurate enough, so `Meets` can be met in any formats. -/
theorem NormProgram.meets_of_rounds (acc : Rounder) (narrow partials : Option Rounder) (acc_floor : acc.η ≤ acc.u * floor)
    (narrow_floor : ∀ r ∈ narrow, r.η ≤ r.u * floor) (floor_le : floor ≤ 1) :
    Meets { acc, narrow, partials, divide := fun a b => acc.fl (a / b), callSqrt := fun t => acc.fl (sqrt t),
            callRsqrt := fun t => acc.fl (rsqrt t) }
      { sum := { acc, partials }, u := acc.u, v := narrow.elim 0 Rounder.u, division := acc.u, root := acc.u, floor } :=
  have close (y : Real) (normal : acc.format.minNormal ≤ |y|) : Approximates acc.u 0 y (acc.fl y) :=
    ⟨le_of_lt acc.u_pos, le_refl _, by rw [Semiring.add_zero]; exact (acc.rounds_fl y).normal normal⟩
  ⟨rfl, rfl, rfl, acc_floor, narrow_floor, floor_le, fun _ _ => close _, fun _ => close _, fun _ => close _⟩

end PyBounds
