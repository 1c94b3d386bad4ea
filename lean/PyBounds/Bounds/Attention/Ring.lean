import PyBounds.Bounds.Attention.RingTotal
/-! Ring attention is a kernel that divides at the end, times the total of its weights.

That kernel rescales by the splits' maxima, and each of its factors errs as the real factor does. What is left of the difference
between the two is the error of the splits' own log-sum-exps, and that of each factor's argument. It counts as normalising early. -/
namespace PyBounds
open Std Lean.Grind
variable {ι : Type} {A : AttentionKernel} {score value : ι → Real} {n : Nat} {size low high first X Y a b c d : Real}
  {t : Splits (List ι)} {dot : DotRoutine ι}

/-- `a` and `b` are not negative, and within a factor `exp X` of each other. -/
private structure Near (X a b : Real) : Prop where
  nonneg : 0 ≤ a
  nonneg' : 0 ≤ b
  le : a ≤ b * exp X
  ge : b ≤ a * exp X

private theorem Near.mono (h : Near X a b) (le : X ≤ Y) : Near Y a b :=
  ⟨h.1, h.2, le_trans h.le (mul_le_mul_left (exp_le_exp le) h.2), le_trans h.ge (mul_le_mul_left (exp_le_exp le) h.1)⟩

private theorem Near.add (h : Near X a b) (g : Near X c d) : Near X (a + c) (b + d) := by
  obtain ⟨_, _, _, _⟩ := h; obtain ⟨_, _, _, _⟩ := g; constructor <;> grind_linarith

private theorem Near.mul (h : Near X a b) (g : Near Y c d) : Near (X + Y) (a * c) (b * d) :=
  ⟨mul_nonneg h.1 g.1, mul_nonneg h.2 g.2, le_trans (mul_le_mul h.le g.le h.1 g.1) (le_of_eq (by rw [exp_add]; grobner)),
    le_trans (mul_le_mul h.ge g.ge h.2 g.2) (le_of_eq (by rw [exp_add]; grobner))⟩

private theorem Near.of_exponent (nonneg : 0 ≤ a) (h : |d| ≤ X) : Near X (a * exp d) a := by
  refine ⟨mul_nonneg nonneg (exp_nonneg _), nonneg, mul_le_mul_left (exp_le_exp (abs_le.1 h).2) nonneg, ?_⟩
  have := mul_le_mul_left (one_le_exp (x := d + X) (by have := (abs_le.1 h).1; grind_linarith)) nonneg
  rwa [Semiring.mul_one, exp_add, ← Semiring.mul_assoc] at this

/-- A real factor, from `lse` to `merged`, stands for one from `shift` to `top` that errs as it does. -/
private theorem ring_factor (R : A.AdmitsRounding) (T : RingTame A.sum.acc n size low high first)
    (normal : A.sum.acc.format.minNormal ≤ exp (-(high - low) - 1)) {lse merged shift top : Real} (deep : low ≤ lse) (rises : lse ≤ merged)
    (below : merged ≤ high) (raised : shift ≤ top) : ∃ g, 0 ≤ g ∧ g ≤ 1 + A.sum.acc.u ∧ A.exponential.Gives (shift - top) g ∧
      ∀ {X a b}, Near X (a * exp (shift - lse)) b →
        Near (X + (A.sum.acc.u * (merged - lse) + A.sum.acc.η)) (g * a * exp (top - merged)) (roundedExp A.sum.acc (lse - merged) * b) := by
  have u0 := le_of_lt (A.sum.acc.u_pos (K := Real))
  have argument := A.sum.acc.fl_error (x := lse - merged) (m := merged - lse) (by grind_linarith) (by grind_linarith)
  have α0 := roundedExp_nonneg A.sum.acc (lse - merged)
  unfold roundedExp at *; generalize A.sum.acc.fl (lse - merged) = d at *
  have call := (A.sum.acc.rounds_fl (exp d)).normal ((abs_exp d).symm ▸ le_trans normal (exp_le_exp (y := d) (by
    have := mul_le_mul_left (a := merged - lse) (b := high - low) (by grind_linarith) u0; have := T.gentle; have := T.eta_le; have := T.u_le
    grind_linarith)))
  generalize A.sum.acc.fl (exp d) = α at *
  have near := Approximates.multiplied ⟨u0, le_refl 0, (Semiring.add_zero (A.sum.acc.u * |exp d|)).symm ▸ call⟩
    (exp_nonneg (shift - top - d))
  rw [← exp_add, show shift - top - d + d = shift - top by grobner, Semiring.mul_zero] at near
  refine ⟨_, mul_nonneg (exp_nonneg _) α0, ?_, Exponential.gives_of_exp (.refl ..)
    (R.evaluates (near.mono (le_refl _) (le_of_lt A.sum.acc.η_pos))),
    fun {X a b} h => ?_⟩
  · have one := exp_le_one (x := shift - top) (by grind_linarith)
    have := (abs_le.1 (near.error_le (abs_exp _ ▸ one))).2; clear argument call; grind_linarith
  have := h.mul (Near.of_exponent (d := lse - merged - d) (X := A.sum.acc.u * (merged - lse) + A.sum.acc.η) α0
    (by rw [abs_le]; clear call; grind_linarith))
  have same : exp (shift - lse) * exp (lse - merged - d) = exp (shift - top - d) * exp (top - merged) := by
    rw [← exp_add, ← exp_add]; exact congrArg exp (by grobner)
  rwa [CommSemiring.mul_comm b,
    show a * exp (shift - lse) * (α * exp (lse - merged - d)) = exp (shift - top - d) * α * a * exp (top - merged) by
      clear argument call near this h; grobner] at this

/-- The kernel that divides holds `shift` and `total` for `keys`, where the real one holds `lse` and `out`, and its factors add up
to `sum`. `X` is how far apart the two are. -/
private structure Mirrors (A : AttentionKernel) (score value : ι → Real) (keys : List ι) (X lse out sum shift total : Real)
    (weight rounded entry : ι → Real) : Prop where
  top : ∃ k ∈ keys, shift ≤ score k
  weights : ∀ k ∈ keys, Weight A.exponential A.lag (score k) keys.length shift (weight k) ∧
    Approximates A.probabilities.u ((1 + A.sum.acc.u : Real) ^ keys.length * A.probabilities.η) (weight k) (rounded k) ∧
    Near X (rounded k * exp (shift - lse)) (entry k)
  totals : Carries A ((1 + A.sum.acc.u : Real) ^ keys.length) A.sum.passes keys weight (fun _ => 1) total
  weighted : Carries A 1 A.sum.passes keys entry value out
  sums : Near X (total * exp (shift - lse)) sum
  total_le : total ≤ 5 / 4 * sumOver keys weight

private theorem one_le_step (r : Rounder) : (1 : Real) ≤ 1 + r.u := by have := r.u_pos (K := Real); grind_linarith

private theorem ring_mirrors (R : A.AdmitsRounding) (T : RingTame A.sum.acc n size low high first)
    (normal : A.sum.acc.format.minNormal ≤ exp (-(high - low) - 1)) (meets : dot.Meets A.sum.bare A.leastWeight A.leastValue)
    (P : RingPart A.sum.acc score n low high t) (distinct : t.all.flatten.Nodup) :
    ∃ shift total weight rounded entry, Mirrors A score value t.all.flatten
      (A.sum.acc.u * (size + (high - low) + (ringLse A score t - low)) + (t.all.flatten.length + 1) * A.sum.acc.η)
      (ringLse A score t) (ringAttention A score value dot t) (ringTotal A score t) shift total weight rounded entry := by
  classical
  have u0 := le_of_lt (A.sum.acc.u_pos (K := Real)); have η0 := le_of_lt (A.sum.acc.η_pos (K := Real))
  have grows := one_le_pow (one_le_step A.sum.acc)
  induction t with
  | one keys =>
    have full := P.some keys (by simp [Splits.all]); have count := P.count; have deep := ((ring_lse T P).within T P).2.1
    have error := (ring_split T P).2
    simp only [Splits.all, List.flatten_singleton] at count ⊢
    obtain ⟨j, hj, top⟩ := largest_mem score full
    obtain ⟨l1, l2⟩ := plainTotal_within (score := score) T.one T.short count full
    have totals := Carries.single (A := A) (passes := A.sum.passes) (α := 1)
      (dot_loopDot A.sum.acc A.sum.unit _ _ keys (plainWeight A score keys) (fun _ => 1) 0) full true (by grind_linarith)
        (grows keys.length)
    simp only [Summation.step, if_true, Semiring.one_mul] at totals
    rw [ringAttention, ringTotal]; rw [← plainTotal] at totals
    generalize plainTotal A score keys = l, ringLse A score (.one keys) = lse at *
    have inverse : 0 ≤ 1 / l ∧ 1 / l ≤ 1 ∧ l * (1 / l) = 1 := ⟨div_nonneg (by grind_linarith) (by grind_linarith),
      (div_le_iff (by grind_linarith)).2 (by grind_linarith),
        by rw [Field.div_eq_mul_inv, Semiring.one_mul, Field.mul_inv_cancel (Preorder.ne_of_gt (by grind_linarith))]⟩
    have near {a : Real} (nonneg : 0 ≤ a) := (Near.of_exponent nonneg error).mono
      (Y := A.sum.acc.u * (size + (high - low) + (lse - low)) + (keys.length + 1) * A.sum.acc.η) (by
        have := mul_le_mul_left deep u0; have := mul_le_mul_right (natCast_le (K := Real) (List.length_pos_iff.2 full)) η0
        clear error inverse l2 grows; grind_linarith)
    rw [show largest keys score + log l - lse = log l + (largest keys score - lse) by grobner, exp_add, exp_log (by grind_linarith)] at near
    refine ⟨_, l, plainWeight A score keys, fun k => A.probabilities.fl (plainWeight A score keys k), _, ⟨j, hj, le_of_eq top⟩,
      fun k hk => ⟨.first ?_ (R.gives _), (Approximates.of_rounds (A.probabilities.rounds_fl _)).mono (le_refl _) ?_, ?_⟩, totals,
      by rw [Field.div_eq_mul_inv, CommSemiring.mul_comm, ← Semiring.one_mul l⁻¹, ← Field.div_eq_mul_inv]
         exact .store (fun _ => .single (meets ..) full false inverse.1 inverse.2.1) full R.partials,
      by simpa only [Semiring.one_mul] using near (a := 1) (by grind_linarith), l2⟩
    · have := le_largest (score := score) hk; have := R.lag; clear near grows error; grind_linarith
    · simpa only [Semiring.one_mul] using mul_le_mul_right (grows _) (le_of_lt A.probabilities.η_pos)
    · have := near (mul_nonneg inverse.1 ((A.probabilities.rounds_fl (plainWeight A score keys k)).nonneg (roundedExp_nonneg ..)))
      rwa [show ∀ x e : Real, 1 / l * x * (l * e) = l * (1 / l) * (x * e) by intros; generalize 1 / l = i; grobner, inverse.2.2,
        Semiring.one_mul] at this
  | join left right ihl ihr =>
    rw [Splits.keys_join] at distinct ⊢
    obtain ⟨before, after, apart⟩ := List.nodup_append.1 distinct
    obtain ⟨m, total, weight, rounded, entry, L⟩ := ihl P.parts.1 before
    obtain ⟨m', total', weight', rounded', entry', L'⟩ := ihr P.parts.2 after
    clear ihl ihr
    have old (k) (hk : k ∈ left.all.flatten) : k ∉ right.all.flatten := fun hb => apart k hk k hb rfl
    have step := ring_merge T P; have below := ((ring_lse T P).within T P).2.2
    have rises : m ≤ greater m m' ∧ m' ≤ greater m m' := by clear old apart grows; grind only [greater]
    obtain ⟨g, g0, g1, gives, moves⟩ := ring_factor R T normal ((ring_lse T P.parts.1).within T P.parts.1).2.1 step.left_le below rises.1
    obtain ⟨g', g0', g1', gives', moves'⟩ := ring_factor R T normal ((ring_lse T P.parts.2).within T P.parts.2).2.1 step.right_le below
      rises.2
    have hl := P.parts.1.length_pos; have hr := P.parts.2.length_pos
    have fewer : left.all.flatten.length + 1 ≤ (left.all.flatten ++ right.all.flatten).length := by rw [List.length_append]; omega
    have fewer' : right.all.flatten.length + 1 ≤ (left.all.flatten ++ right.all.flatten).length := by rw [List.length_append]; omega
    have gain {g : Real} {i j : Nat} (le : g ≤ 1 + A.sum.acc.u) (fewer : i + 1 ≤ j) :
        g * (1 + A.sum.acc.u : Real) ^ i ≤ (1 + A.sum.acc.u : Real) ^ j :=
      le_trans (mul_le_mul_right le (le_trans (by grind_linarith) (grows i)))
        (by rw [CommSemiring.mul_comm, ← Semiring.pow_succ]; exact pow_le_pow (one_le_step _) fewer)
    have wider (lse merged : Real) {i j : Nat} (fewer : i + 1 ≤ j) :
        A.sum.acc.u * (size + (high - low) + (lse - low)) + (i + 1) * A.sum.acc.η + (A.sum.acc.u * (merged - lse) + A.sum.acc.η) ≤
          A.sum.acc.u * (size + (high - low) + (merged - low)) + (j + 1) * A.sum.acc.η :=
      le_trans (le_of_eq (by rw [Semiring.natCast_add, Semiring.natCast_one]; grobner))
        (OrderedAdd.add_le_add (le_refl _) (mul_le_mul_right (OrderedAdd.add_le_add (natCast_le fewer) (le_refl 1)) η0))
    have factor {lse merged : Real} (le : lse ≤ merged) : 0 ≤ roundedExp A.sum.acc (lse - merged) ∧ (1 : Real) ≤ 1 ∧
        roundedExp A.sum.acc (lse - merged) * 1 ≤ 1 := ⟨roundedExp_nonneg .., le_refl _,
      by rw [Semiring.mul_one]; exact roundedExp_le_one T.one (by clear old apart moves moves' gain wider grows; grind_linarith)⟩
    have narrow := le_of_lt (A.probabilities.η_pos (K := Real))
    refine ⟨greater m m', g * total + g' * total', fun k => if k ∈ right.all.flatten then g' * weight' k else g * weight k,
      fun k => if k ∈ right.all.flatten then g' * rounded' k else g * rounded k,
      fun k => if k ∈ right.all.flatten then roundedExp A.sum.acc (ringLse A score right - ringLse A score (.join left right)) * entry' k
        else roundedExp A.sum.acc (ringLse A score left - ringLse A score (.join left right)) * entry k, ?_, fun k hk => ?_,
      L.totals.join L'.totals true (List.ne_nil_of_length_pos hl) (List.ne_nil_of_length_pos hr) ⟨g0, grows _, gain g1 fewer⟩
        ⟨g0', grows _, gain g1' fewer'⟩ (fun k hk => if_neg (old k hk)) fun k hk => if_pos hk,
      L.weighted.join L'.weighted false (List.ne_nil_of_length_pos hl) (List.ne_nil_of_length_pos hr) (factor step.left_le)
        (factor step.right_le) (fun k hk => if_neg (old k hk)) fun k hk => if_pos hk, ?_, ?_⟩
    · unfold greater; split
      · exact L'.top.imp fun _ h => ⟨List.mem_append_right _ h.1, h.2⟩
      · exact L.top.imp fun _ h => ⟨List.mem_append_left _ h.1, h.2⟩
    · rcases List.mem_append.1 hk with hk | hk
      · obtain ⟨chain, rounding, near⟩ := L.weights k hk
        simp only [if_neg (old k hk)]
        exact ⟨CommSemiring.mul_comm (weight k) g ▸ (chain.rescale rises.1 gives).more fewer, (rounding.multiplied g0).mono (le_refl _)
          (Semiring.mul_assoc g .. ▸ mul_le_mul_right (gain g1 fewer) narrow), (moves near).mono (wider _ _ fewer)⟩
      · obtain ⟨chain, rounding, near⟩ := L'.weights k hk
        simp only [if_pos hk]
        exact ⟨CommSemiring.mul_comm (weight' k) g' ▸ (chain.rescale rises.2 gives').more fewer', (rounding.multiplied g0').mono (le_refl _)
          (Semiring.mul_assoc g' .. ▸ mul_le_mul_right (gain g1' fewer') narrow), (moves' near).mono (wider _ _ fewer')⟩
    · rw [Semiring.right_distrib (g * total)]
      exact ((moves L.sums).mono (wider _ _ fewer)).add ((moves' L'.sums).mono (wider _ _ fewer'))
    · rw [sumOver_append, sumOver_congr fun k hk => if_neg (old k hk), sumOver_congr (ks := right.all.flatten) fun k hk => if_pos hk,
        sumOver_mul_left, sumOver_mul_left]
      exact le_trans (OrderedAdd.add_le_add (mul_le_mul_left L.total_le g0) (mul_le_mul_left L'.total_le g0')) (le_of_eq (by grobner))

private theorem Near.quotient {rounded entry total sum E drift : Real} (h : Near X (rounded * E) entry) (g : Near X (total * E) sum)
    (E0 : 0 < E) (pos : 0 < sum) (enough : X + X ≤ drift) (small : drift < 1) (nonneg : 0 ≤ drift) :
    Approximates (driftRelative drift) 0 rounded (total / sum * entry) := by
  have scale := div_pos (a := 1) (by grind_linarith) (mul_pos E0 pos)
  have both := ((h.mul ⟨g.2, g.1, g.ge, g.le⟩).mono enough).mul (Near.of_exponent (d := 0) (le_of_lt scale) (le_of_eq abs_zero))
  have := Preorder.ne_of_gt E0; have := Preorder.ne_of_gt pos
  rw [exp_zero, Semiring.add_zero, show rounded * E * sum * (1 / (E * sum) * 1) = rounded by clear scale enough both h g; grind only,
    show entry * (total * E) * (1 / (E * sum)) = total / sum * entry by clear scale enough both h g; grind only] at both
  generalize total / sum * entry = y at both ⊢
  refine Approximates.mono (ρ := exp drift - 1) ⟨le_trans nonneg (le_exp_sub_one _), le_refl _, ?_⟩ (exp_sub_one_le small) (le_refl _)
  obtain ⟨r0, y0, le, ge⟩ := both
  have grown := le_trans nonneg (le_exp_sub_one drift)
  rw [abs_of_nonneg r0, abs_le]; clear scale enough h g
  rcases le_total (a := y) (b := rounded) with below | above
  · have := mul_le_mul_left below grown; have := mul_nonneg grown r0; grind_linarith
  · have := mul_nonneg grown r0; grind_linarith

/-- Ring attention's output, divided by the total of its weights, is that of a kernel which normalises early. -/
theorem attends_ringAttention {drift : Real} (R : A.AdmitsRounding) (T : RingTame A.sum.acc n size low high first)
    (normal : A.sum.acc.format.minNormal ≤ exp (-(high - low) - 1)) (meets : dot.Meets A.sum.bare A.leastWeight A.leastValue)
    (P : RingPart A.sum.acc score n low high t) (distinct : t.all.flatten.Nodup)
    (enough : 2 * (A.sum.acc.u * (size + 2 * (high - low)) + (n + 1) * A.sum.acc.η) ≤ drift) (small : drift < 1)
    (early : driftRelative drift ≤ A.earlyRelative) :
    Attends A t.all.flatten score value (ringAttention A score value dot t / ringTotal A score t) := by
  obtain ⟨shift, total, weight, rounded, entry, L⟩ := ring_mirrors (value := value) R T normal meets P distinct
  have full := List.ne_nil_of_length_pos P.length_pos
  have u0 := le_of_lt (A.sum.acc.u_pos (K := Real)); have η0 := le_of_lt (A.sum.acc.η_pos (K := Real))
  have near := abs_le.1 (ringTotal_near T P)
  have ⟨_, deep, below⟩ := (ring_lse T P).within T P
  have ⟨room, _, _, _, _, few⟩ := T.steps P.count
  have count := mul_le_mul_right (natCast_le (K := Real) P.count) η0; have := mul_nonneg (natCast_nonneg (K := Real) n) η0
  have := mul_le_mul_left below u0; have := mul_le_mul_left deep u0
  generalize ringTotal A score t = sum, ringAttention A score value dot t = out, ringLse A score t = lse, t.all.flatten = keys at *
  have pos : 0 < sum := by grind_linarith
  have total0 : 0 < total := Classical.byContradiction fun other => by
    have := mul_le_mul_right (mul_le_mul_right (Std.not_lt.1 other) (exp_nonneg (shift - lse))) (exp_nonneg _) |> le_trans L.sums.ge
    rw [Semiring.zero_mul, Semiring.zero_mul] at this; exact lt_irrefl (lt_of_lt_of_le pos this)
  have cap : 2 ≤ AttentionKernel.cap keys weight ∧ total ≤ 5 / 8 * AttentionKernel.cap keys weight := by
    have := L.total_le; unfold AttentionKernel.cap greater; clear enough count few; grind_linarith
  have gain : (1 + A.sum.acc.u : Real) ^ keys.length ≤ AttentionKernel.cap keys weight := by
    have := le_trans (growth_le_gamma u0 keys.length (by grind_linarith)) ((div_le_iff (b := 1) (by grind_linarith)).2 (by grind_linarith))
    unfold growth at this; generalize (1 + A.sum.acc.u : Real) ^ keys.length = g at *; grind_linarith
  have totals := L.totals.ends (α := 1) (weights := weight) full (by grind_linarith) (one_le_pow (one_le_step _) _)
    (by rwa [Semiring.one_mul])
  simp only [Semiring.one_mul] at totals
  have weighted := L.weighted.ends (weights := weight) full (le_of_lt (div_pos total0 pos)) (le_refl _) (by
    rw [Semiring.mul_one, div_le_iff pos]
    have := mul_le_mul_left near.1 (c := AttentionKernel.cap keys weight) (by grind_linarith); clear gain enough; grind_linarith)
  refine ⟨shift, weight, rounded, total, ⟨R.lag, L.top, fun k hk => ⟨_, (L.weights k hk).1, .refl R.polynomial (le_refl _) _⟩,
    fun k hk => (L.weights k hk).2.1.mono (le_refl _) (mul_le_mul_right gain (le_of_lt A.probabilities.η_pos))⟩, .inl totals, _, _, _,
    fun k hk => ((L.weights k hk).2.2.quotient L.sums (exp_pos _) pos ?_ small ?_).mono early
      (mul_nonneg (le_trans (by grind_linarith) cap.1) R.earlyAbsolute), weighted, .refl R.divideRelative R.divideAbsolute _,
    fun zero => by rw [zero, Field.div_eq_mul_inv, Semiring.zero_mul], ?_⟩
  · clear gain cap; grind_linarith
  · clear gain cap; grind_linarith
  rw [show total / sum * out / total = out / sum by
    rw [show total / sum * out / total = total * total⁻¹ * (out / sum) by simp only [Field.div_eq_mul_inv]; grobner,
      Field.mul_inv_cancel (Preorder.ne_of_gt total0), Semiring.one_mul]]
  exact .refl ..

end PyBounds
