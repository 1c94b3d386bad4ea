import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Bounds.Dot
import PyBounds.Bounds.Sum
import PyBounds.Model.Scaled
/-! Scaled products, as for FP8: a scale for each tensor, row or block.

A term meets the error of its block's sum, two roundings for the scales, and the error of the sum of
the blocks. The first of those vanishes where `dot_exact` applies. -/
namespace PyBounds
open Lean.Grind
variable {K : Type} [OField K] {ι κ : Type}

open Classical in
/-- 0 if every order gives each block's exact sum, and otherwise 1. -/
noncomputable def inexactBlocks (s : Summation) (leastA leastB : K) (gs : List κ) (block : κ → List ι) (a b : ι → K) : Nat :=
  if ∀ g ∈ gs, ∀ t, Dot s leastA leastB (block g) a b 0 t → t = sumOver (block g) fun k => a k * b k then 0 else 1

/-- What underflow costs one block, where no factor of its scaling exceeds `reach`. -/
@[formula] def blockSpill (u eta relative absolute reach : K) : K :=
  (1 + compound u u) * absolute * reach + ((1 + u) * ((1 + relative) * reach + absolute) + 1) * eta

@[witness BlockScaled] theorem blockScaled_loops [HasFloor K] (r : Rounder) (gs : List κ) (block : κ → List ι)
    (a b : ι → K) (p q : κ → K) (bias : K) :
    BlockScaled { acc := r } { acc := r } 0 0 gs block a b p q bias (loopSum r (withBias gs) fun g =>
      g.elim bias fun g => r.fl (r.fl (loopDot r (block g) a b 0 * p g) * q g)) :=
  ⟨_, _, fun _ _ => ⟨dot_loopDot .., _, .inl ⟨r.rounds_fl _, r.rounds_fl _⟩⟩, sums_loopSum ..⟩

variable {r : Rounder} {u eta reach t p q v : K}

private theorem Rescales.zero : Rescales r 0 p q v → v = 0 := by
  rintro ⟨w, ⟨first, second⟩ | ⟨first, second⟩ | ⟨-, second⟩⟩
  · rw [Semiring.zero_mul] at first; rw [first.zero, Semiring.zero_mul] at second; exact second.zero
  · rw [Semiring.zero_mul] at first; rw [first.zero, Semiring.zero_mul] at second; exact second.zero
  · rw [Semiring.mul_zero] at second; exact second.zero

private theorem Rescales.error (h : Rescales r t p q v) (hu : r.u ≤ u) (heta : r.η ≤ eta) (ht : |t| ≤ reach)
    (hp : |p| ≤ reach) (hq : |q| ≤ reach) :
    |v - t * (p * q)| ≤ compound u u * |t * (p * q)| + ((1 + u) * reach + 1) * eta := by
  have u0 := Std.le_trans (Std.le_of_lt r.u_pos) hu; have eta0 := Std.le_trans (Std.le_of_lt r.η_pos) heta
  have twice {x z w : K} (first : r.Rounds x w) (second : r.Rounds (w * z) v) (hz : |z| ≤ reach) (same : x * z = t * (p * q)) :
      |v - t * (p * q)| ≤ compound u u * |t * (p * q)| + ((1 + u) * reach + 1) * eta := by
    have := mul_le_mul_left hz eta0
    have inner : |w * z - x * z| ≤ u * |x * z| + eta * reach := by
      have := abs_mul_le (first.error_le hu heta (Std.le_refl _)) (Std.le_refl |z|)
      rw [show w * z - x * z = (w - x) * z by grind, abs_mul x]; clear same; grind
    have := second.error_le hu heta (m := |x * z| + (u * |x * z| + eta * reach))
      (by have := abs_le_add (w * z) (x * z); clear same; grind)
    have := abs_sub_le v (w * z) (x * z)
    rw [← same, compound]; clear same; grind
  obtain ⟨w, ⟨first, second⟩ | ⟨first, second⟩ | ⟨first, second⟩⟩ := h
  · exact twice first second hq (by clear twice; grind)
  · exact twice first second hp (by clear twice; grind)
  · exact twice first second ht (by clear twice; grind)

private theorem block_error {exact S R A : K} (h : Rescales r t p q v) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (error : |t - exact| ≤ R * S + A) (size : |exact| ≤ S) (R0 : 0 ≤ R) (A0 : 0 ≤ A) (hS : S ≤ reach) (hp : |p| ≤ reach)
    (hq : |q| ≤ reach) (hpq : |p * q| ≤ reach) :
    |v - exact * (p * q)| ≤ compound R (compound u u) * (S * |p * q|) + blockSpill u eta R A reach := by
  have u0 := Std.le_trans (Std.le_of_lt r.u_pos) hu
  have c0 := compound_nonneg u0 u0
  have held : |t| ≤ S + (R * S + A) := by have := abs_le_add t exact; grind
  have := mul_le_mul_left hS R0; have := mul_nonneg R0 (Std.le_trans (abs_nonneg p) hp)
  have scaled := h.error hu heta (reach := (1 + R) * reach + A) (by grind) (by grind) (by grind)
  have carried := abs_mul_le error (Std.le_refl |p * q|)
  have := mul_le_mul_left (abs_mul_le held (Std.le_refl |p * q|)) c0
  have := mul_le_mul_left hpq (mul_nonneg (a := 1 + compound u u) (by grind) A0)
  have := abs_sub_le v (t * (p * q)) (exact * (p * q))
  rw [show (t - exact) * (p * q) = t * (p * q) - exact * (p * q) by clear scaled; grind] at carried
  rw [blockSpill, compound.eq_1 R]; generalize compound u u = c at *; generalize p * q = σ at *
  grind

private theorem Dot.eq_zero {s : Summation} {leastA leastB : K} {ks : List ι} {a b : ι → K}
    (h : Dot s leastA leastB ks a b 0 t) (zero : dotMagnitude leastA leastB ks a b 0 = 0) : t = 0 := by
  obtain ⟨order, perm, ⟨-, rfl⟩ | ⟨_, _, tree⟩⟩ := h
  · rfl
  obtain ⟨term, mem⟩ := List.exists_mem_of_length_pos tree.length_pos
  have ⟨mem, pos⟩ := List.mem_filter.1 (perm.subset mem)
  have := le_sumOver (f := Term.size) (fun t _ => t.size_nonneg) mem
  rw [sizes_dotTerms] at this
  exact absurd (decide_eq_true_iff.1 pos) (Std.not_lt.2 (Std.le_trans term.abs_le_size (zero ▸ this)))

variable {inner outer : Summation} {leastA leastB bias computed exact : K} {gs : List κ} {block : κ → List ι} {a b : ι → K}

/-- A scaled product, in any order. `magnitude` has the scales in it, and `terms` counts the blocks
that have a nonzero term, and the bias. `input_error` is how far the exact result of the kernel's own
operands and scales lies from `exact`. -/
@[rule "EM-DOT", assumes "The hardware adds as its profile and the declared arithmetic say."]
theorem scaled_dot_any_order {p q : κ → K} {n length terms inexact : Nat}
    {inner_relative inner_absolute outer_relative outer_absolute magnitude input_error : K}
    (kernel : BlockScaled inner outer leastA leastB gs block a b p q bias computed)
    (hu : outer.acc.u ≤ u) (heta : outer.acc.η ≤ eta)
    (hinner : inner.relative n length ≤ inner_relative) (hinner' : inner.absolute n length ≤ inner_absolute)
    (hn : ∀ g ∈ gs, dotCount (block g) a b 0 ≤ n) (hlength : ∀ g ∈ gs, (block g).length + 1 ≤ length)
    (hinexact : inexactBlocks inner leastA leastB gs block a b ≤ inexact)
    (hterms : sumCount (withBias gs) (·.elim bias fun g => dotMagnitude leastA leastB (block g) a b 0) ≤ terms)
    (houter : outer.scalar.relative terms (gs.length + 1) ≤ outer_relative)
    (houter' : outer.scalar.absolute terms (gs.length + 1) ≤ outer_absolute)
    (hreach : ∀ g ∈ gs, greater (greater (dotMagnitude leastA leastB (block g) a b 0) |p g * q g|)
      (greater |p g| |q g|) ≤ reach)
    (hmagnitude : |bias| + (sumOver gs fun g => dotMagnitude leastA leastB (block g) a b 0 * |p g * q g|) ≤ magnitude)
    (hinput : |bias + (sumOver gs fun g => (sumOver (block g) fun k => a k * b k) * (p g * q g)) - exact| ≤ input_error)
    (reach_nonneg : 0 ≤ reach) :
    |computed - exact| ≤ compound (compound (inexact * inner_relative) (compound u u)) outer_relative * magnitude +
      (1 + outer_relative) * (terms * blockSpill u eta (inexact * inner_relative) (inexact * inner_absolute) reach) +
      outer_absolute + input_error := by
  obtain ⟨t, v, each, sums⟩ := kernel
  have u0 := Std.le_trans (Std.le_of_lt outer.acc.u_pos) hu
  have eta0 := Std.le_trans (Std.le_of_lt outer.acc.η_pos) heta
  have r0 := Std.le_trans (inner.relative_nonneg n length) hinner
  have a0 := Std.le_trans (inner.absolute_nonneg n length) hinner'
  have R0 := mul_nonneg (natCast_nonneg (K := K) inexact) r0; have A0 := mul_nonneg (natCast_nonneg (K := K) inexact) a0
  let S (g : κ) := dotMagnitude leastA leastB (block g) a b 0
  let D (g : κ) := sumOver (block g) fun k => a k * b k
  have size (g) : |D g| ≤ S g := by
    simpa only [sum_dotTerms, sizes_dotTerms, AddCommMonoid.zero_add, S, D, dotMagnitude] using
      abs_sum_le_sizes (dotTerms leastA leastB (block g) a b 0)
  have S0 (g) := Std.le_trans (abs_nonneg _) (size g)
  have inside (g) (hg : g ∈ gs) : |t g - D g| ≤ inexact * inner_relative * S g + inexact * inner_absolute := by
    unfold inexactBlocks at hinexact; split at hinexact
    next exact =>
      rw [show t g = D g from exact g hg _ (each g hg).1, AddCommGroup.sub_self, abs_zero]
      exact Semiring.add_zero (0 : K) ▸ OrderedAdd.add_le_add (mul_nonneg R0 (S0 g)) A0
    have one {x y : K} (h : x ≤ y) (y0 : 0 ≤ y) : x ≤ inexact * y := Std.le_trans h (by
      simpa only [Semiring.natCast_one, Semiring.one_mul] using mul_le_mul_right (natCast_le hinexact) y0)
    simpa only [sum_dotTerms, AddCommMonoid.zero_add] using Accumulates.error (each g hg).1 (magnitude := S g)
      (by rw [dotCount_eq]; exact hn g hg) (by rw [length_dotTerms]; exact hlength g hg) (one hinner r0) (one hinner' a0)
      (Std.le_of_eq (sizes_dotTerms ..))
  generalize inexact * inner_relative = R at *; generalize inexact * inner_absolute = A at *
  have c0 := compound_nonneg R0 (compound_nonneg u0 u0)
  have spill0 : 0 ≤ blockSpill u eta R A reach := by
    have grow {x y : K} (hx : 0 ≤ x) (hy : 0 ≤ y) : 0 ≤ (1 + x) * y := mul_nonneg (by clear each inside hreach hinput hmagnitude size S0; grind) hy
    have sum {x y : K} (hx : 0 ≤ x) (hy : 0 ≤ y) : 0 ≤ x + y := Semiring.add_zero (0 : K) ▸ OrderedAdd.add_le_add hx hy
    exact sum (mul_nonneg (grow (compound_nonneg u0 u0) A0) reach_nonneg)
      (mul_nonneg (sum (grow u0 (sum (grow R0 reach_nonneg) A0)) (Std.le_of_lt OrderedRing.zero_lt_one)) eta0)
  have vanish (g) (hg : g ∈ gs) (zero : S g = 0) : v g = 0 := ((each g hg).1.eq_zero zero ▸ (each g hg).2).zero
  have both {x y : K} (h : greater x y ≤ reach) : x ≤ reach ∧ y ≤ reach := by
    unfold greater at h; split at h
    · exact ⟨Std.le_trans ‹_› h, h⟩
    · exact ⟨h, Std.le_trans (Std.le_of_lt (Std.not_le.1 ‹_›)) h⟩
  have blocks (g) (hg : g ∈ gs) := block_error (each g hg).2 hu heta (inside g hg) (size g) R0 A0
    (both (both (hreach g hg)).1).1 (both (both (hreach g hg)).2).1 (both (both (hreach g hg)).2).2
    (both (both (hreach g hg)).1).2
  refine Std.le_trans (abs_sub_le ..) (OrderedAdd.add_le_add ?_ hinput)
  have total (f : κ → K) (x : K) : (sumOver (withBias gs) fun g => g.elim x f) = x + sumOver gs f :=
    congrArg (x + ·) (sumOver_map ..)
  rw [← total] at hmagnitude ⊢
  refine sums.error_carried (live := (·.elim bias S)) ?_ hterms (by simpa [withBias] using houter)
    (by simpa [withBias] using houter') hmagnitude c0 spill0
  refine List.forall_mem_cons.2 ⟨⟨Std.le_refl _, ?_, fun zero => ⟨zero, zero⟩⟩, List.forall_mem_map.2 fun g hg =>
    ⟨abs_mul_le (size g) (Std.le_refl _), blocks g hg, fun zero => ⟨vanish g hg zero, ?_⟩⟩⟩
  · show |bias - bias| ≤ _
    rw [AddCommGroup.sub_self, abs_zero]
    exact Semiring.add_zero (0 : K) ▸ OrderedAdd.add_le_add (mul_nonneg c0 (abs_nonneg bias)) spill0
  · have none (x : K) (h : |x| ≤ 0) : x = 0 := Std.le_antisymm (abs_le.1 h).2 (AddCommGroup.neg_zero (M := K) ▸ (abs_le.1 h).1)
    exact (congrArg (· * _) (none _ ((zero : S g = 0) ▸ size g))).trans (Semiring.zero_mul _)

/-- A kernel that works in one of two ways errs by at most the greater of their bounds. -/
@[rule "EM-DOT"] theorem either_error {x y first second : K} (chooses : Bool) (hx : |x - exact| ≤ first)
    (hy : |y - exact| ≤ second) : |(if chooses then x else y) - exact| ≤ greater first second := by
  cases chooses <;> grind [greater]

end PyBounds
