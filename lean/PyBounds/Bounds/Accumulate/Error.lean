import PyBounds.Bounds.Accumulate.Tree
/-! The error of a sum in the form that other proofs use.

`Sums.error` and `Dot.error` give `relative * magnitude + absolute`, where `s.relative n ≤ relative`
and `s.absolute n ≤ absolute`. The rules `summation_relative` and `summation_absolute` tell the
checker those two numbers, so a bound that contains a sum needs no other variable of its arithmetic. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type} {s : Summation} {terms : List (Term K)} {y : K}

theorem sum_nonzero (terms : List (Term K)) : sumOver (nonzero terms) Term.value = sumOver terms Term.value :=
  sumOver_filter _ fun t _ => by grind [abs]

theorem sizes_nonzero_le (terms : List (Term K)) : sumOver (nonzero terms) Term.size ≤ sumOver terms Term.size :=
  sumOver_filter_le _ fun t _ => t.size_nonneg

theorem nonzero_subset (terms : List (Term K)) : nonzero terms ⊆ terms := List.filter_sublist.subset

theorem length_nonzero_le (terms : List (Term K)) : (nonzero terms).length ≤ terms.length :=
  List.length_filter_le ..

theorem Rounder.covers_η (r : Rounder) (xs : List K) : r.Covers r.η xs :=
  ⟨Std.le_of_lt r.η_pos, .inl (Std.le_refl _)⟩

theorem Summation.counts_one (s : Summation) (terms : List (Term K)) : s.Counts 1 terms := nofun

/-- `Reaches.error`, with an upper bound in place of each constant and count. -/
theorem Summation.Reaches.error_le {length first : Nat} {part : List (Term K)} {η : K}
    (h : s.Reaches length part y) (covers : s.acc.Covers η (part.map Term.value)) (counts : s.Counts first part)
    {u eta cut unit_floor partial_u partial_eta wide_u wide_eta magnitude : K}
    {n terms steps roundings cuts passes promotions : Nat} (hn : part.length ≤ n)
    (hu : s.acc.u ≤ u) (heta : η ≤ eta) (hcut : s.cut ≤ cut) (hfloor : s.unitFloor ≤ unit_floor)
    (hpu : s.partialU ≤ partial_u) (hpeta : s.partialη ≤ partial_eta)
    (hwu : s.wideU ≤ wide_u) (hweta : s.wideη ≤ wide_eta) (hterms : n ≤ terms) (hsteps : sumSteps first n ≤ steps)
    (hroundings : s.roundings first n ≤ roundings) (hcuts : s.cuts first n ≤ cuts) (hpasses : s.passes ≤ passes)
    (hpromotions : s.widenings length n ≤ promotions) (hmagnitude : sumOver part Term.size ≤ magnitude) :
    |y - sumOver part Term.value| ≤ sumRelative u cut partial_u wide_u roundings cuts passes promotions * magnitude +
      sumAbsolute (sumRelative u cut partial_u wide_u roundings cuts passes promotions)
        eta cut unit_floor partial_eta wide_eta steps terms passes := by
  have u0 := Std.le_of_lt (s.acc.u_pos (K := K))
  have relative := sumRelative_mono u0 s.cut_nonneg s.partialU_nonneg s.wideU_nonneg hu hcut hpu hwu
    (Nat.le_trans (s.roundings_mono first hn) hroundings) (Nat.le_trans (s.cuts_mono first hn) hcuts) hpasses
    (Nat.le_trans (s.widenings_mono (Nat.le_refl length) hn) hpromotions)
  have nonneg := sumRelative_nonneg u0 s.cut_nonneg s.partialU_nonneg s.wideU_nonneg
    (s.roundings first part.length) (s.cuts first part.length) s.passes (s.widenings length part.length)
  exact Std.le_trans (h.error covers counts) (Lean.Grind.OrderedAdd.add_le_add
    (mul_le_mul relative hmagnitude nonneg (sizes_nonneg part))
    (sumAbsolute_mono nonneg covers.1 s.cut_nonneg s.unitFloor_nonneg s.partialη_nonneg s.wideη_nonneg relative
      heta hcut hfloor hpeta hweta (Nat.le_trans (sumSteps_mono first hn) hsteps) (Nat.le_trans hn hterms) hpasses))

variable {n length : Nat} {relative absolute magnitude : K}

theorem Summation.Reaches.error_within {part : List (Term K)} {total : Nat} (h : s.Reaches total part y)
    (hn : part.length ≤ n) (hlength : total ≤ length) (hrelative : s.relative n length ≤ relative)
    (habsolute : s.absolute n length ≤ absolute) (hmagnitude : sumOver part Term.size ≤ magnitude) :
    |y - sumOver part Term.value| ≤ relative * magnitude + absolute := by
  have le {x : K} : x ≤ x := Std.le_refl x
  exact Std.le_trans (h.error_le (s.acc.covers_η _) (s.counts_one _) hn le le le le le le le le .refl .refl .refl
    .refl .refl (s.widenings_mono hlength .refl) hmagnitude) (Lean.Grind.OrderedAdd.add_le_add
      (mul_le_mul_right hrelative (Std.le_trans (sizes_nonneg part) hmagnitude)) habsolute)

/-- The error of any sum with at most `n` nonzero terms among `length`. -/
theorem Accumulates.error (h : Accumulates s terms y) (hn : (nonzero terms).length ≤ n)
    (hlength : terms.length ≤ length) (hrelative : s.relative n length ≤ relative)
    (habsolute : s.absolute n length ≤ absolute) (hmagnitude : sumOver terms Term.size ≤ magnitude) :
    |y - sumOver terms Term.value| ≤ relative * magnitude + absolute := by
  obtain ⟨order, perm, reaches⟩ := h
  rw [← sum_nonzero, ← sumOver_perm perm]
  exact reaches.error_within (perm.length_eq ▸ hn) hlength hrelative habsolute
    (sumOver_perm perm Term.size ▸ Std.le_trans (sizes_nonzero_le terms) hmagnitude)

variable {ks : List ι} {x a b : ι → K} {leastA leastB bias : K}

theorem sum_sumTerms (ks : List ι) (x : ι → K) : sumOver (sumTerms ks x) Term.value = sumOver ks x :=
  sumOver_map ..

theorem sizes_sumTerms (ks : List ι) (x : ι → K) :
    sumOver (sumTerms ks x) Term.size = sumOver ks fun k => |x k| := sumOver_map ..

theorem length_sumTerms (ks : List ι) (x : ι → K) : (sumTerms ks x).length = ks.length := List.length_map ..

theorem sum_dotTerms (leastA leastB : K) (ks : List ι) (a b : ι → K) (bias : K) :
    sumOver (dotTerms leastA leastB ks a b bias) Term.value = bias + sumOver ks fun k => a k * b k :=
  congrArg (bias + ·) (sumOver_map ..)

theorem sizes_dotTerms (leastA leastB : K) (ks : List ι) (a b : ι → K) (bias : K) :
    sumOver (dotTerms leastA leastB ks a b bias) Term.size =
      |bias| + sumOver ks fun k => raised leastA (a k) * raised leastB (b k) :=
  congrArg (|bias| + ·) (sumOver_map ..)

theorem length_dotTerms (leastA leastB : K) (ks : List ι) (a b : ι → K) (bias : K) :
    (dotTerms leastA leastB ks a b bias).length = ks.length + 1 := by simp [dotTerms]

theorem length_nonzero_dotTerms (leastA leastB : K) (ks : List ι) (a b : ι → K) :
    (nonzero (dotTerms leastA leastB ks a b 0)).length ≤ ks.length := by
  rw [nonzero, dotTerms, List.filter_cons_of_neg (by simp [Term.plain, abs_zero, Std.lt_irrefl])]
  exact Nat.le_trans (List.length_filter_le ..) (by simp)

theorem raised_zero (x : K) : raised 0 x = |x| := by grind [raised, greater, abs]

/-- The error of a sum of at most `n` numbers. -/
theorem Sums.error (h : Sums s ks x y) (hn : ks.length ≤ n) (hrelative : s.scalar.relative n ≤ relative)
    (habsolute : s.scalar.absolute n ≤ absolute) (hmagnitude : (sumOver ks fun k => |x k|) ≤ magnitude) :
    |y - sumOver ks x| ≤ relative * magnitude + absolute := by
  have count := length_sumTerms ks x
  exact sum_sumTerms ks x ▸ Accumulates.error h (Nat.le_trans (length_nonzero_le _) (by omega)) (by omega)
    hrelative habsolute (sizes_sumTerms ks x ▸ hmagnitude)

/-- The error of a sum of at most `n` products. -/
theorem Dot.error (h : Dot s leastA leastB ks a b 0 y) (hn : ks.length ≤ n) (hrelative : s.relative n ≤ relative)
    (habsolute : s.absolute n ≤ absolute)
    (hmagnitude : (sumOver ks fun k => raised leastA (a k) * raised leastB (b k)) ≤ magnitude) :
    |y - sumOver ks fun k => a k * b k| ≤ relative * magnitude + absolute := by
  have := Accumulates.error h (magnitude := magnitude) (Nat.le_trans (length_nonzero_dotTerms ..) hn)
    (by rw [length_dotTerms]; omega) hrelative habsolute (by rw [sizes_dotTerms, abs_zero]; grind)
  rwa [sum_dotTerms, Lean.Grind.AddCommMonoid.zero_add] at this

/-- The error of at most `n` terms, of which one is a bias and the rest are products. -/
theorem Dot.error_bias (h : Dot s leastA leastB ks a b bias y) (hn : ks.length + 1 ≤ n)
    (hrelative : s.relative n ≤ relative) (habsolute : s.absolute n ≤ absolute)
    (hmagnitude : |bias| + (sumOver ks fun k => raised leastA (a k) * raised leastB (b k)) ≤ magnitude) :
    |y - (bias + sumOver ks fun k => a k * b k)| ≤ relative * magnitude + absolute := by
  have count := length_dotTerms leastA leastB ks a b bias
  exact sum_dotTerms leastA leastB ks a b bias ▸ Accumulates.error h
    (Nat.le_trans (length_nonzero_le _) (by omega)) (by omega) hrelative habsolute (by rwa [sizes_dotTerms])

/-- The relative error of a sum of `n` nonzero terms among `length`, in the declared arithmetic. -/
@[rule "EM-RED"] theorem summation_relative (s : Summation) (n length : Nat)
    {u cut partial_u wide_u : K} {roundings cuts passes promotions : Nat}
    (hu : s.acc.u ≤ u) (hcut : s.cut ≤ cut) (hpu : s.partialU ≤ partial_u) (hwu : s.wideU ≤ wide_u)
    (hroundings : s.roundings 1 n ≤ roundings) (hcuts : s.cuts 1 n ≤ cuts) (hpasses : s.passes ≤ passes)
    (hpromotions : s.widenings length n ≤ promotions) :
    s.relative n length ≤ sumRelative u cut partial_u wide_u roundings cuts passes promotions :=
  sumRelative_mono (Std.le_of_lt s.acc.u_pos) s.cut_nonneg s.partialU_nonneg s.wideU_nonneg hu hcut hpu hwu
    hroundings hcuts hpasses hpromotions

/-- What underflow adds to the error of that sum. -/
@[rule "EM-RED"] theorem summation_absolute (s : Summation) (n length : Nat)
    {relative eta cut unit_floor partial_eta wide_eta : K} {steps terms passes : Nat}
    (hrelative : s.relative n length ≤ relative) (heta : s.acc.η ≤ eta) (hcut : s.cut ≤ cut)
    (hfloor : s.unitFloor ≤ unit_floor) (hpeta : s.partialη ≤ partial_eta) (hweta : s.wideη ≤ wide_eta)
    (hsteps : sumSteps 1 n ≤ steps) (hterms : n ≤ terms) (hpasses : s.passes ≤ passes) :
    s.absolute n length ≤ sumAbsolute relative eta cut unit_floor partial_eta wide_eta steps terms passes :=
  sumAbsolute_mono (s.relative_nonneg n length) (Std.le_of_lt s.acc.η_pos) s.cut_nonneg s.unitFloor_nonneg
    s.partialη_nonneg s.wideη_nonneg hrelative heta hcut hfloor hpeta hweta hsteps hterms hpasses

end PyBounds
