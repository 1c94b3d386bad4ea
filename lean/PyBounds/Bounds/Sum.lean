import PyBounds.Bounds.Accumulate.Error
/-! Sums of numbers, in any order and under any declared arithmetic. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- How many of the `xₖ` are not zero. -/
def sumCount (ks : List ι) (x : ι → K) : Nat := (nonzero (sumTerms ks x)).length

variable {s : Summation} {ks : List ι} {x z : ι → K} {computed exact : K}

theorem sumCount_cons (k : ι) (ks : List ι) (x : ι → K) :
    sumCount (k :: ks) x = sumCount ks x + if 0 < |x k| then 1 else 0 := by
  by_cases h : 0 < |x k| <;> simp [sumCount, nonzero, sumTerms, Term.plain, h]

theorem sumCount_le (h : ∀ k ∈ ks, x k = 0 → z k = 0) : sumCount ks z ≤ sumCount ks x := by
  induction ks with
  | nil => exact .refl
  | cons k ks ih =>
    rw [List.forall_mem_cons] at h
    have := ih h.2; have := h.1
    rw [sumCount_cons, sumCount_cons]; clear h ih; grind [abs]

/-- An error that each nonzero term has, and no zero has, adds up once for each nonzero term. -/
theorem sum_errors_sparse {f size : ι → K} {slope each : K} (h : ∀ k ∈ ks, |f k| ≤ slope * size k + each)
    (zero : ∀ k ∈ ks, x k = 0 → f k = 0) (nonneg : ∀ k ∈ ks, 0 ≤ slope * size k) :
    (sumOver ks fun k => |f k|) ≤ slope * sumOver ks size + sumCount ks x * each := by
  induction ks with
  | nil => simp [sumCount, nonzero, sumTerms]; grind
  | cons k ks ih =>
    rw [List.forall_mem_cons] at h zero nonneg
    have rest := ih h.2 zero.2 nonneg.2; have one := h.1; have := nonneg.1
    rw [sumCount_cons, sumOver_cons, sumOver_cons]; split
    · clear h zero ih nonneg; grind
    next small =>
      have none : x k = 0 := by clear h zero ih rest one nonneg; grind [abs]
      rw [zero.1 none, abs_zero]; clear h zero ih nonneg; grind

theorem Sums.error_sparse {y sum_relative sum_absolute magnitude : K} {n : Nat} (h : Sums s ks z y)
    (hn : sumCount ks z ≤ n) (hrelative : s.scalar.relative n ks.length ≤ sum_relative)
    (habsolute : s.scalar.absolute n ks.length ≤ sum_absolute) (hmagnitude : (sumOver ks fun k => |z k|) ≤ magnitude) :
    |y - sumOver ks z| ≤ sum_relative * magnitude + sum_absolute :=
  sum_sumTerms ks z ▸ Accumulates.error h hn (Nat.le_of_eq (length_sumTerms ..)) hrelative habsolute
    (sizes_sumTerms ks z ▸ hmagnitude)

/-- A sum of terms `z` that stand for `x`, each with a relative and an absolute error unless it is zero. -/
theorem Sums.error_carried {live size : ι → K} {slope each relative absolute magnitude : K} {n : Nat}
    (h : Sums s ks z computed)
    (terms : ∀ k ∈ ks, |x k| ≤ size k ∧ |z k - x k| ≤ slope * size k + each ∧ (live k = 0 → z k = 0 ∧ x k = 0))
    (hn : sumCount ks live ≤ n) (hrelative : s.scalar.relative n ks.length ≤ relative)
    (habsolute : s.scalar.absolute n ks.length ≤ absolute) (hmagnitude : sumOver ks size ≤ magnitude)
    (slope0 : 0 ≤ slope) (each0 : 0 ≤ each) :
    |computed - sumOver ks x| ≤ compound slope relative * magnitude + (1 + relative) * (n * each) + absolute := by
  have errors := sum_errors_sparse (x := live) (fun k hk => (terms k hk).2.1)
    (fun k hk zero => by have := (terms k hk).2.2 zero; clear terms; grind)
    (fun k hk => mul_nonneg slope0 (Std.le_trans (abs_nonneg _) (terms k hk).1))
  have drift := abs_sumOver_le (ks := ks) (f := fun k => z k - x k) fun _ _ => Std.le_refl _
  have sizes := sumOver_le_sumOver (ks := ks) (f := fun k => |z k|) (g := fun k => size k + |z k - x k|)
    fun k hk => by have := abs_le_add (z k) (x k); have := (terms k hk).1; clear terms; grind
  have count := Nat.le_trans (sumCount_le fun k hk zero => ((terms k hk).2.2 zero).1) hn
  rw [sumOver_sub] at drift; rw [sumOver_add] at sizes; clear terms
  have := mul_le_mul_left hmagnitude slope0; have := mul_le_mul_right (natCast_le (K := K) hn) each0
  have := h.error_sparse count hrelative habsolute (magnitude := magnitude + (slope * magnitude + n * each)) (by grind)
  have := abs_sub_le computed (sumOver ks z) (sumOver ks x)
  unfold compound; grind

theorem Summation.Cuts.scalar {m : Nat} {addends : List K} {weight y : K} (h : s.scalar.Cuts m addends weight y) :
    y = sumOver addends id := by
  have := abs_le.1 h.error; simp only [Summation.cut, Option.elim] at this; grind

theorem Summation.Step.scalar {m : Nat} {addends : List K} {weight y : K} (h : s.scalar.Step m addends weight y) :
    s.acc.Rounds (sumOver addends id) y := by
  cases h with
  | block cuts rounds => exact cuts.scalar ▸ rounds
  | plain rounds cuts => simpa [cuts.scalar, Lean.Grind.Semiring.add_zero] using rounds

theorem Rounder.covers_underflow (r : Rounder) (ks : List ι) (x : ι → K) :
    r.Covers (r.underflow ks x) ((sumTerms ks x).map Term.value) := by
  unfold underflow; split
  next h => exact ⟨Std.le_refl _, .inr ⟨h.1, List.forall_mem_map.2 (List.forall_mem_map.2 fun k hk => (h.2 k hk).onGrid)⟩⟩
  next => exact r.covers_η _

theorem Summation.counts_conversions (s : Summation) (ks : List ι) (x : ι → K) :
    s.scalar.Counts (s.acc.conversions ks x) (sumTerms ks x) := fun zero =>
  List.forall_mem_map.2 fun k hk y step => by
    have rounds := step.scalar
    simp only [sumOver_cons, sumOver_nil, id, Lean.Grind.Semiring.add_zero] at rounds
    unfold Rounder.conversions at zero; split at zero
    next keeps => exact rounds.exact (keeps k hk)
    next => contradiction

/-- `sum_any_order` without its policy. -/
theorem Sums.error_le {u eta partial_u partial_eta wide_u wide_eta magnitude : K}
    {terms steps roundings passes promotions : Nat} (kernel : Sums s ks x computed)
    (hu : s.acc.u ≤ u) (heta : s.acc.underflow ks x ≤ eta)
    (hpu : s.partialU ≤ partial_u) (hpeta : s.partialη ≤ partial_eta)
    (hwu : s.wideU ≤ wide_u) (hweta : s.wideη ≤ wide_eta) (hterms : sumCount ks x ≤ terms)
    (hsteps : sumSteps (s.acc.conversions ks x) (sumCount ks x) ≤ steps)
    (hroundings : s.roundings (s.acc.conversions ks x) (sumCount ks x) ≤ roundings) (hpasses : s.passes ≤ passes)
    (hpromotions : s.widenings ks.length (sumCount ks x) ≤ promotions)
    (hmagnitude : (sumOver ks fun k => |x k|) ≤ magnitude) :
    |computed - sumOver ks x| ≤ sumRelative u 0 partial_u wide_u roundings 0 passes promotions * magnitude +
      sumAbsolute (sumRelative u 0 partial_u wide_u roundings 0 passes promotions)
        eta 0 0 partial_eta wide_eta steps terms passes := by
  obtain ⟨order, perm, reaches⟩ := kernel
  have sub : order ⊆ sumTerms ks x := fun _ h => nonzero_subset _ (perm.subset h)
  have none (n : Nat) : growth (0 : K) n = 0 := by induction n <;> grind [growth_zero, growth_succ, compound]
  rw [length_sumTerms] at reaches
  have error := reaches.error_le ((s.acc.covers_underflow ks x).subset (List.map_subset _ sub))
    ((s.counts_conversions ks x).subset sub) (Nat.le_of_eq perm.length_eq) hu heta (Std.le_refl 0) (Std.le_refl 0)
    hpu hpeta hwu hweta hterms hsteps hroundings .refl hpasses hpromotions (magnitude := magnitude)
    (sumOver_perm perm Term.size ▸ Std.le_trans (sizes_nonzero_le _) (by rwa [sizes_sumTerms]))
  rw [sumOver_perm perm, sum_nonzero, sum_sumTerms] at error
  simpa only [sumRelative, none] using error

/-- A sum in any order and any bracketing. Only nonzero terms count, and a term that the accumulator
holds as it is meets one rounding fewer. `input_error` is how far the exact sum of the kernel's own
terms lies from `exact`.

The last hypothesis is policy: an accumulator too narrow for its roundings is refused as vacuous. -/
@[rule "EM-RED", assumes "The hardware adds as its profile and the declared arithmetic say."]
theorem sum_any_order {u eta partial_u partial_eta wide_u wide_eta magnitude input_error : K}
    {terms steps roundings passes promotions : Nat} (kernel : Sums s ks x computed)
    (hu : s.acc.u ≤ u) (heta : s.acc.underflow ks x ≤ eta)
    (hpu : s.partialU ≤ partial_u) (hpeta : s.partialη ≤ partial_eta)
    (hwu : s.wideU ≤ wide_u) (hweta : s.wideη ≤ wide_eta) (hterms : sumCount ks x ≤ terms)
    (hsteps : sumSteps (s.acc.conversions ks x) (sumCount ks x) ≤ steps)
    (hroundings : s.roundings (s.acc.conversions ks x) (sumCount ks x) ≤ roundings) (hpasses : s.passes ≤ passes)
    (hpromotions : s.widenings ks.length (sumCount ks x) ≤ promotions)
    (hmagnitude : (sumOver ks fun k => |x k|) ≤ magnitude) (hinput : |sumOver ks x - exact| ≤ input_error)
    (_not_vacuous : roundings * u + passes * partial_u < 1) :
    |computed - exact| ≤ sumRelative u 0 partial_u wide_u roundings 0 passes promotions * magnitude +
      sumAbsolute (sumRelative u 0 partial_u wide_u roundings 0 passes promotions)
        eta 0 0 partial_eta wide_eta steps terms passes + input_error :=
  Std.le_trans (abs_sub_le ..) (Lean.Grind.OrderedAdd.add_le_add
    (kernel.error_le hu heta hpu hpeta hwu hweta hterms hsteps hroundings hpasses hpromotions hmagnitude) hinput)

/-- How far errors in the terms move a sum. `x'` are the kernel's terms, and `reference` is the
checker's value for the sum of `x`. -/
@[rule "EM-RED"] theorem sum_input_error {x' : ι → K} {reference from_x reference_error : K}
    (hx : (sumOver ks fun k => |x' k - x k|) ≤ from_x) (hreference : |reference - sumOver ks x| ≤ reference_error) :
    |sumOver ks x' - reference| ≤ from_x + reference_error := by
  have := abs_sumOver_le (ks := ks) (f := fun k => x' k - x k) fun _ _ => Std.le_refl _
  rw [sumOver_sub] at this
  rw [abs_le] at *; grind

end PyBounds
