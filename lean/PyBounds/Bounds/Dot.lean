import PyBounds.Bounds.Accumulate.Error
/-! Sums of products.

`dot_any_order` bounds a kernel's error in any order and under any declared arithmetic. The other
rules feed its `input_error` and its `magnitude`: operands that are cut, flushed or already in error,
and the checker's own floating-point evaluation of the reference and of the magnitudes. -/
namespace PyBounds
variable {K : Type} [OField K] {ι : Type}

/-- How many of the terms of `bias + Σ aₖbₖ` are not zero. -/
def dotCount (ks : List ι) (a b : ι → K) (bias : K) : Nat := (nonzero (dotTerms 0 0 ks a b bias)).length

/-- `|bias| + Σ |aₖ||bₖ|`, with subnormal operands raised as a matrix unit sees them. -/
def dotMagnitude (leastA leastB : K) (ks : List ι) (a b : ι → K) (bias : K) : K :=
  |bias| + sumOver ks fun k => raised leastA (a k) * raised leastB (b k)

theorem dotCount_eq (leastA leastB : K) (ks : List ι) (a b : ι → K) (bias : K) :
    (nonzero (dotTerms leastA leastB ks a b bias)).length = dotCount ks a b bias := by
  simp only [dotCount, nonzero, dotTerms, ← List.countP_eq_length_filter, List.countP_cons, List.countP_map]; rfl

variable {s : Summation} {ks : List ι} {a b : ι → K} {leastA leastB bias computed exact : K}

/-- A dot product with a bias, summed in any order and any bracketing, with or without FMA or a matrix
unit. Only nonzero terms count. `a`, `b` and `bias` are the operands as the kernel holds them, and
`input_error` is how far their exact result lies from `exact`.

The last hypothesis is policy: an accumulator too narrow for its roundings is refused as vacuous. -/
@[rule "EM-DOT", assumes "The hardware adds as its profile and the declared arithmetic say."]
theorem dot_any_order {u eta cut unit_floor partial_u partial_eta wide_u wide_eta magnitude input_error : K}
    {terms steps roundings cuts passes promotions : Nat}
    (kernel : Dot s leastA leastB ks a b bias computed)
    (hu : s.acc.u ≤ u) (heta : s.acc.η ≤ eta) (hcut : s.cut ≤ cut) (hfloor : s.unitFloor ≤ unit_floor)
    (hpu : s.partialU ≤ partial_u) (hpeta : s.partialη ≤ partial_eta)
    (hwu : s.wideU ≤ wide_u) (hweta : s.wideη ≤ wide_eta)
    (hterms : dotCount ks a b bias ≤ terms) (hsteps : sumSteps 1 (dotCount ks a b bias) ≤ steps)
    (hroundings : s.roundings 1 (dotCount ks a b bias) ≤ roundings)
    (hcuts : s.cuts 1 (dotCount ks a b bias) ≤ cuts) (hpasses : s.passes ≤ passes)
    (hpromotions : s.widenings (ks.length + 1) (dotCount ks a b bias) ≤ promotions)
    (hmagnitude : dotMagnitude leastA leastB ks a b bias ≤ magnitude)
    (hinput : |bias + (sumOver ks fun k => a k * b k) - exact| ≤ input_error)
    (_not_vacuous : roundings * u + passes * partial_u < 1) :
    |computed - exact| ≤ sumRelative u cut partial_u wide_u roundings cuts passes promotions * magnitude +
      sumAbsolute (sumRelative u cut partial_u wide_u roundings cuts passes promotions)
        eta cut unit_floor partial_eta wide_eta steps terms passes + input_error := by
  obtain ⟨order, perm, reaches⟩ := kernel
  rw [length_dotTerms] at reaches
  have error := reaches.error_le (s.acc.covers_η _) (s.counts_one _)
    (Nat.le_of_eq (perm.length_eq.trans (dotCount_eq ..))) hu heta hcut hfloor hpu hpeta hwu hweta hterms hsteps
    hroundings hcuts hpasses hpromotions (magnitude := magnitude)
    (sumOver_perm perm Term.size ▸ Std.le_trans (sizes_nonzero_le _) (by rwa [sizes_dotTerms]))
  rw [sumOver_perm perm, sum_nonzero, sum_dotTerms] at error
  exact Std.le_trans (abs_sub_le ..) (Lean.Grind.OrderedAdd.add_le_add error hinput)

/-- How far errors in the operands move a dot product. `a'`, `b'` and `bias'` are the kernel's
operands, and `reference` is the checker's value for the result on `a`, `b` and `bias`. -/
@[rule "EM-DOT"] theorem dot_input_error {a' b' : ι → K} {bias' reference from_a from_b bias_error reference_error : K}
    (ha : (sumOver ks fun k => |a' k - a k| * |b' k|) ≤ from_a)
    (hb : (sumOver ks fun k => |a k| * |b' k - b k|) ≤ from_b) (hbias : |bias' - bias| ≤ bias_error)
    (hreference : |reference - (bias + sumOver ks fun k => a k * b k)| ≤ reference_error) :
    |bias' + (sumOver ks fun k => a' k * b' k) - reference| ≤ from_a + from_b + bias_error + reference_error := by
  have := abs_le.1 <| abs_sumOver_le (ks := ks) (f := fun k => a' k * b' k - a k * b k)
    (g := fun k => |a' k - a k| * |b' k| + |a k| * |b' k - b k|) fun k _ => by
      rw [← abs_mul, ← abs_mul, show a' k * b' k - a k * b k = (a' k - a k) * b' k + a k * (b' k - b k) by grind]
      exact abs_add ..
  rw [sumOver_sub, sumOver_add] at this
  rw [abs_le] at *; grind

/-- The checker sums magnitudes in floating point too. This bounds the true sum by the computed one. -/
@[rule "EM-DOT"] theorem magnitude_upper {relative absolute total : K}
    (replay : Dot s 0 0 ks (fun k => |a k|) (fun k => |b k|) |bias| computed)
    (hrelative : s.relative (ks.length + 1) ≤ relative) (habsolute : s.absolute (ks.length + 1) ≤ absolute)
    (htotal : computed ≤ total) (small : relative < 1) :
    |bias| + (sumOver ks fun k => |a k| * |b k|) ≤ total * (1 / (1 - relative)) + absolute / (1 - relative) := by
  have twice (x : K) : |(|x|)| = |x| := abs_of_nonneg (abs_nonneg x)
  have := abs_le.1 (replay.error_bias (magnitude := |bias| + sumOver ks fun k => |a k| * |b k|) .refl hrelative
    habsolute (by simp only [raised_zero, twice]; exact Std.le_refl _))
  rw [show total * (1 / (1 - relative)) + absolute / (1 - relative) = (total + absolute) / (1 - relative) by grind,
    le_div_iff (by grind)]
  grind

end PyBounds
