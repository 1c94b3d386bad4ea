import PyBounds.Bounds.Accumulate.Kernels
import PyBounds.Bounds.Attention.Weights
import PyBounds.Foundation.Real.Floor
/-! What an attention kernel holds on the way, and how each of its steps keeps that within the model `Attends`. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type} {A : AttentionKernel} {score value weight next x : ι → Real} {keys left right : List ι} {passes : Nat}
  {narrowed : Bool} {m l o α β y : Real}

/-- `y` stands for `Σ weightₖ xₖ`, whatever it is yet multiplied by. No partial sum of it has been multiplied by more than `gain`. -/
def Carries (A : AttentionKernel) (gain : Real) (passes : Nat) (keys : List ι) (weight x : ι → Real) (y : Real) : Prop :=
  ∀ (cap carry : Real) (final : ι → Real), 0 ≤ carry → carry * gain ≤ cap → (∀ k ∈ keys, final k = carry * weight k) →
    Gathers A.sum A.leastWeight A.leastValue cap final x (2 * keys.length + 1) passes carry keys y

/-- The kernel holds the shift `m`, the total `l` and the weighted sum `o` for `keys`. If `narrowed`, the total is that of the
rounded weights. `passes` says which counts of roundings to `partials` cover `o`. -/
def Tally (A : AttentionKernel) (narrowed : Bool) (score value : ι → Real) (passes : Nat → Prop) (keys : List ι) (m l o : Real) : Prop :=
  ∃ weight rounded : ι → Real, Carries A 1 A.sum.passes keys (bif narrowed then rounded else weight) (fun _ => 1) l ∧
    (∀ n, passes n → Carries A 1 n keys rounded value o) ∧ ∀ k ∈ keys,
      (∃ w, Weight A.exponential A.lag (score k) keys.length m w ∧ Approximates A.polynomial 0 w (weight k)) ∧
        Approximates A.probabilities.u A.probabilities.η (weight k) (rounded k)

/-- `factor` brings a sum from the shift `m` to the shift `m'`. -/
structure Shrinks (E : Exponential) (m m' factor : Real) : Prop where
  gives : E.Gives (m - m') factor
  nonneg : 0 ≤ factor
  le_one : factor ≤ 1

/-- One step in the accumulator, or none if `exact`. -/
noncomputable def Summation.step (s : Summation) (exact : Bool) (x : Real) : Real := if exact then x else s.acc.fl x

/-- A product is a block of no keys. -/
theorem dot_nil (s : Summation) (leastA leastB : Real) (a b : ι → Real) (exact : Bool) (c : Real) :
    Dot s.bare leastA leastB [] a b c (s.step exact c) :=
  Bracket.dot (s := s.bare) (.term none exact) leastA leastB c a b (.refl _) rfl nofun

namespace Carries
variable {gain more cap carry y' : Real} {block : List ι} {entry final : ι → Real}

private theorem step (h : Carries A gain passes keys weight x y) (some : keys ++ block ≠ []) (low : 0 ≤ α) (one : 1 ≤ gain)
    (high : α * gain ≤ more) (dot : Dot A.sum.bare A.leastWeight A.leastValue block entry x (α * y) y') (c0 : 0 ≤ carry)
    (hcap : carry * more ≤ cap) (old : ∀ k ∈ keys, final k = carry * (α * weight k)) (new : ∀ k ∈ block, final k = carry * entry k) :
    Gathers A.sum A.leastWeight A.leastValue cap final x (2 * keys.length + 1 + (block.length + 1)) passes carry (keys ++ block) y' :=
  have le : carry * α * gain ≤ cap := Semiring.mul_assoc carry α gain ▸ le_trans (mul_le_mul_left high c0) hcap
  .block block entry (h cap _ final (mul_nonneg c0 low) le fun k hk => by rw [old k hk, Semiring.mul_assoc]) low
    (le_trans (by simpa only [Semiring.mul_one] using mul_le_mul_left one (mul_nonneg c0 low)) le) some new dot

private theorem add (h : Carries A 1 passes keys weight x y) (some : block ≠ []) (low : 0 ≤ α) (high : α ≤ 1)
    (old : ∀ k ∈ keys, next k = α * weight k) (new : ∀ k ∈ block, next k = entry k)
    (dot : Dot A.sum.bare A.leastWeight A.leastValue block entry x (α * y) y') :
    Carries A 1 passes (keys ++ block) next x y' := fun _ _ _ c0 hcap weights =>
  (h.step (by simp [some]) low (le_refl _) (by rwa [Semiring.mul_one]) dot c0 hcap
    (fun k hk => by rw [weights k (by simp [hk]), old k hk]) fun k hk => by rw [weights k (by simp [hk]), new k hk]).fewer
      (by have := List.length_pos_iff.2 some; rw [List.length_append]; omega)

/-- One block, and then a product. -/
theorem single (dot : Dot A.sum.bare A.leastWeight A.leastValue keys entry x 0 y) (some : keys ≠ []) (exact : Bool) (low : 0 ≤ α)
    (high : α ≤ gain) : Carries A gain passes keys (fun k => α * entry k) x (A.sum.step exact (α * y)) := by
  intro cap carry final c0 hcap weights
  have le := le_trans (mul_le_mul_left high c0) hcap
  have first : Gathers A.sum A.leastWeight A.leastValue cap final x _ passes (carry * α) ([] ++ keys) y :=
    .block (steps := 0) (factor := 1) keys entry .empty (by grind only) (by rwa [Semiring.mul_one]) some
      (fun k hk => by rw [weights k hk, Semiring.mul_assoc]) (by rwa [Semiring.mul_zero])
  have := first.block [] x low le (by simp [some]) nofun (dot_nil _ _ _ _ _ exact _)
  rw [List.append_nil] at this
  exact this.fewer (by have := List.length_pos_iff.2 some; simp only [List.length_nil]; omega)

/-- Two sums, each times its factor, are added. -/
theorem join {other : ι → Real} {z gain' : Real} (h : Carries A gain passes left weight x y) (g : Carries A gain' passes right other x z)
    (exact : Bool) (hl : left ≠ []) (hr : right ≠ []) (first : 0 ≤ α ∧ 1 ≤ gain ∧ α * gain ≤ more)
    (second : 0 ≤ β ∧ 1 ≤ gain' ∧ β * gain' ≤ more) (old : ∀ k ∈ left, next k = α * weight k) (new : ∀ k ∈ right, next k = β * other k) :
    Carries A more passes (left ++ right) next x (A.sum.step exact (A.sum.step exact (α * y) + A.sum.step exact (β * z))) :=
  fun _ _ final c0 hcap weights => by
    have a := h.step (final := final) (by simp [hl]) first.1 first.2.1 first.2.2 (dot_nil _ _ _ x x exact _) c0 hcap
      (fun k hk => by rw [weights k (by simp [hk]), old k hk]) nofun
    have b := g.step (final := final) (by simp [hr]) second.1 second.2.1 second.2.2 (dot_nil _ _ _ x x exact _) c0 hcap
      (fun k hk => by rw [weights k (by simp [hk]), new k hk]) nofun
    rw [List.append_nil, List.length_nil] at a b
    have := List.length_pos_iff.2 hl; have := List.length_pos_iff.2 hr
    exact (Gathers.merge (steps := 2 * (left.length + right.length)) (a.fewer (by omega)) (b.fewer (by omega)) (by simp [hl])
      (by cases exact; exact A.sum.acc.rounds_fl _; exact .refl _ _)).fewer (by rw [List.length_append]; omega)

/-- The sum, times a last exact factor that the kernel need not apply. -/
theorem ends {weights : ι → Real} (h : Carries A gain A.sum.passes keys entry x y) (some : keys ≠ []) (low : 0 ≤ α) (one : 1 ≤ gain)
    (high : α * gain ≤ AttentionKernel.cap keys weights) : A.Ends keys weights (fun k => α * entry k) x (α * y) := by
  have := h.step (final := fun k => α * entry k) (carry := 1) (by simp [some]) low one high (dot_nil _ _ _ x x true _) (by grind only)
    (le_of_eq (Semiring.one_mul _)) (fun _ _ => (Semiring.one_mul _).symm) nofun
  rw [List.append_nil] at this
  exact ⟨keys, .refl _, this.fewer (by simp [gatherSteps])⟩

end Carries

/-- A sum that is stored in `partials`, if the kernel has such a format. -/
noncomputable def Summation.stored (s : Summation) (x : Real) : Real := s.partials.elim x (·.fl x)

theorem Carries.store {gain : Real} (h : ∀ passes, Carries A gain passes keys weight x y) (some : keys ≠ [])
    (once : 0 < A.sum.partialRoundings) : Carries A gain A.sum.passes keys weight x (A.sum.stored y) := by
  unfold Summation.stored Summation.passes
  cases partials : A.sum.partials with
  | none => exact h _
  | some r =>
    obtain ⟨n, count⟩ : ∃ n, A.sum.partialRoundings = n + 1 := ⟨_, (Nat.succ_pred_eq_of_pos once).symm⟩
    rw [count]; exact fun _ _ _ c0 hcap weights => .pass (h n _ _ _ c0 hcap weights) some partials (r.rounds_fl _)

/-- An approximation, with both sides multiplied by one factor. -/
theorem Approximates.multiplied {ρ a x : Real} (h : Approximates ρ a x y) (low : 0 ≤ α) : Approximates ρ (α * a) (α * x) (α * y) := by
  refine ⟨h.relative_nonneg, mul_nonneg low h.absolute_nonneg, ?_⟩
  rw [show α * y - α * x = α * (y - x) by grobner, abs_mul, abs_mul, abs_of_nonneg low]
  exact le_trans (mul_le_mul_left h.error low) (le_of_eq (by grobner))

private theorem Shrinks.keeps {s m' w r : Real} {n more : Nat} (f : Shrinks A.exponential m m' α) (rises : m ≤ m') (count : n < more)
    (h : (∃ e, Weight A.exponential A.lag s n m e ∧ Approximates A.polynomial 0 e w) ∧
      Approximates A.probabilities.u A.probabilities.η w r) :
    (∃ e, Weight A.exponential A.lag s more m' e ∧ Approximates A.polynomial 0 e (α * w)) ∧
      Approximates A.probabilities.u A.probabilities.η (α * w) (α * r) :=
  have shrunk {ρ a x y : Real} (h : Approximates ρ a x y) : Approximates ρ a (α * x) (α * y) := (h.multiplied f.nonneg).mono (le_refl _)
    (by simpa only [Semiring.one_mul] using mul_le_mul_right f.le_one h.absolute_nonneg)
  have ⟨⟨e, chain, own⟩, rounding⟩ := h
  ⟨⟨_, (chain.rescale rises f.gives).more count, CommSemiring.mul_comm α e ▸ shrunk own⟩, shrunk rounding⟩

namespace Tally
variable {passes : Nat → Prop}

theorem start : Tally A narrowed score value passes [] m 0 0 :=
  ⟨fun _ => 0, fun _ => 0, fun _ _ _ _ _ _ => .empty, fun _ _ _ _ _ _ _ _ => .empty, nofun⟩

/-- One more block of keys, with the weights `p`, which are `r` once rounded. -/
theorem block {block : List ι} {p r : ι → Real} {m' l' o' : Real} (h : Tally A narrowed score value passes keys m l o)
    (distinct : (keys ++ block).Nodup) (some : block ≠ []) (rises : m ≤ m') (below : ∀ k ∈ block, score k ≤ m' + A.lag)
    (f : Shrinks A.exponential m m' α) (exps : ∀ k ∈ block, ∃ e, A.exponential.Gives (score k - m') e ∧ Approximates A.polynomial 0 e (p k))
    (rounds : ∀ k ∈ block, A.probabilities.Rounds (p k) (r k))
    (total : Dot A.sum.bare A.leastWeight A.leastValue block (bif narrowed then r else p) (fun _ => 1) (α * l) l')
    (weighted : Dot A.sum.bare A.leastWeight A.leastValue block r value (α * o) o') :
    Tally A narrowed score value passes (keys ++ block) m' l' o' := by
  classical
  obtain ⟨weight, rounded, carriesL, carriesO, each⟩ := h
  have old (k) (hk : k ∈ keys) : k ∉ block := fun hb => (List.nodup_append.1 distinct).2.2 k hk k hb rfl
  refine ⟨fun k => if k ∈ block then p k else α * weight k, fun k => if k ∈ block then r k else α * rounded k,
    carriesL.add some f.nonneg f.le_one (fun k hk => by cases narrowed <;> exact if_neg (old k hk))
      (fun k hk => by cases narrowed <;> exact if_pos hk) total,
    fun n hn => (carriesO n hn).add some f.nonneg f.le_one (fun k hk => if_neg (old k hk)) (fun k hk => if_pos hk) weighted, fun k hk => ?_⟩
  rcases List.mem_append.1 hk with hk | hk
  · simp only [if_neg (old k hk)]
    exact f.keeps rises (by have := List.length_pos_iff.2 some; rw [List.length_append]; omega) (each k hk)
  · obtain ⟨e, gives, own⟩ := exps k hk
    simp only [if_pos hk]
    exact ⟨⟨e, .first (below k hk) gives, own⟩, .of_rounds (rounds k hk)⟩

/-- The weighted sum is stored. -/
theorem store (h : Tally A narrowed score value (fun _ => True) keys m l o) (some : keys ≠ []) (once : 0 < A.sum.partialRoundings) :
    Tally A narrowed score value (· = A.sum.passes) keys m l (A.sum.stored o) :=
  have ⟨weight, rounded, total, weighted, each⟩ := h
  ⟨weight, rounded, total, fun _ same => same ▸ .store (weighted · trivial) some once, each⟩

/-- Two splits are brought to the shift `top`, and added. -/
theorem join {m' l' o' top : Real} (h : Tally A narrowed score value passes left m l o)
    (g : Tally A narrowed score value passes right m' l' o') (distinct : (left ++ right).Nodup) (hl : left ≠ []) (hr : right ≠ [])
    (rises : m ≤ top) (rises' : m' ≤ top) (f : Shrinks A.exponential m top α) (f' : Shrinks A.exponential m' top β) :
    let fl : Real → Real := A.sum.acc.fl
    Tally A narrowed score value passes (left ++ right) top (fl (fl (α * l) + fl (β * l'))) (fl (fl (α * o) + fl (β * o'))) := by
  classical
  obtain ⟨weight, rounded, carriesL, carriesO, each⟩ := h
  obtain ⟨weight', rounded', carriesL', carriesO', each'⟩ := g
  have old (k) (hk : k ∈ left) : k ∉ right := fun hb => (List.nodup_append.1 distinct).2.2 k hk k hb rfl
  have := List.length_pos_iff.2 hl; have := List.length_pos_iff.2 hr
  have fits {m α} (f : Shrinks A.exponential m top α) : 0 ≤ α ∧ (1 : Real) ≤ 1 ∧ α * 1 ≤ 1 :=
    ⟨f.nonneg, le_refl _, (Semiring.mul_one α).symm ▸ f.le_one⟩
  refine ⟨fun k => if k ∈ right then β * weight' k else α * weight k, fun k => if k ∈ right then β * rounded' k else α * rounded k,
    carriesL.join carriesL' false hl hr (fits f) (fits f') (fun k hk => by cases narrowed <;> exact if_neg (old k hk))
      (fun k hk => by cases narrowed <;> exact if_pos hk),
    fun n hn => (carriesO n hn).join (carriesO' n hn) false hl hr (fits f) (fits f') (fun k hk => if_neg (old k hk))
      (fun k hk => if_pos hk),
    fun k hk => ?_⟩
  rcases List.mem_append.1 hk with hk | hk
  · simp only [if_neg (old k hk)]; exact f.keeps rises (by rw [List.length_append]; omega) (each k hk)
  · simp only [if_pos hk]; exact f'.keeps rises' (by rw [List.length_append]; omega) (each' k hk)

theorem ends (h : Tally A narrowed score value (· = A.sum.passes) keys m l o) (lag : 0 ≤ A.lag) (top : ∃ k ∈ keys, m ≤ score k) :
    ∃ weight rounded, A.Weighs keys score m weight rounded ∧ A.Totals keys weight rounded l ∧ A.Ends keys weight rounded value o := by
  obtain ⟨weight, rounded, total, weighted, each⟩ := h
  have cap : 1 ≤ AttentionKernel.cap keys weight := by clear each; grind only [AttentionKernel.cap, greater]
  have ends {w x y} (h : Carries A 1 A.sum.passes keys w x y) : A.Ends keys weight w x y :=
    ⟨keys, .refl _, (h _ 1 w (by grind only) (by rwa [Semiring.one_mul]) fun _ _ => (Semiring.one_mul _).symm).fewer
      (by simp [gatherSteps])⟩
  exact ⟨weight, rounded, ⟨lag, top, fun k hk => (each k hk).1, fun k hk => (each k hk).2.mono (le_refl _)
    (by simpa only [Semiring.one_mul] using mul_le_mul_right cap (le_of_lt A.probabilities.η_pos))⟩,
    by cases narrowed; exact .inl (ends total); exact .inr (ends total), ends (weighted _ rfl)⟩

/-- The last division. -/
theorem attends {quotient : Real} (h : Tally A narrowed score value (· = A.sum.passes) keys m l o) (top : ∃ k ∈ keys, m ≤ score k)
    (divides : Approximates A.divideRelative A.divideAbsolute (o / l) quotient) (zero : o = 0 → quotient = 0)
    (rounds : A.sum.acc.Rounds quotient y) (lag : 0 ≤ A.lag) (relative : 0 ≤ A.earlyRelative) (absolute : 0 ≤ A.earlyAbsolute) :
    Attends A keys score value y := by
  obtain ⟨weight, rounded, weighs, totals, ends⟩ := h.ends lag top
  exact ⟨m, weight, rounded, l, weighs, totals, rounded, o, quotient, fun _ _ => .refl relative
    (mul_nonneg (by grind only [AttentionKernel.cap, greater]) absolute) _, ends, divides, zero, rounds⟩

end Tally
end PyBounds
