import PyBounds.Bounds.Attention.Scaled
/-! The row correction of attention's backward pass, `Σ gradⱼ outⱼ`, taken from the saved output.

Every column of the output has the same rounded weights. So their errors reach the correction through
`Σ p |grad · v|`, which is far smaller than the `Σ |grad| Σ p |v|` that a bound for each column would give. -/
namespace PyBounds
open Std Lean.Grind AttentionKernel
variable {ι κ : Type}

private theorem one_add_nonneg {a : Real} (h : 0 ≤ a) : 0 ≤ 1 + a := by grind only
private theorem add_nonneg' {a b : Real} (h : 0 ≤ a) (g : 0 ≤ b) : 0 ≤ a + b := by grind only
private theorem sub_mul' (a b c : Real) : (a - b) * c = a * c - b * c := by grobner
private theorem gap_pos {a : Real} (h : a < 1) : 0 < 1 - a := by grind only
private theorem lower {a b : Real} (h : |a - 1| ≤ b) : 1 - b ≤ a := by have := abs_le.1 h; grind only

theorem sumOver_swap (ks : List ι) (ds : List κ) (f : κ → ι → Real) :
    (sumOver ds fun d => sumOver ks (f d)) = sumOver ks fun k => sumOver ds fun d => f d k := by
  induction ds with
  | nil => simp only [sumOver_nil, sumOver_const, Semiring.mul_zero]
  | cons d ds ih => simp only [sumOver_cons, sumOver_add, ih]

private theorem linear_le {ds : List κ} {g e m v : κ → Real} {a b c M V G : Real}
    (each : ∀ d ∈ ds, |e d| ≤ a * m d + b * v d + c) (hM : (sumOver ds fun d => |g d| * m d) ≤ M)
    (hV : (sumOver ds fun d => |g d| * v d) ≤ V) (hG : (sumOver ds fun d => |g d|) ≤ G)
    (nonneg : 0 ≤ a ∧ 0 ≤ b ∧ 0 ≤ c) : |sumOver ds fun d => g d * e d| ≤ a * M + b * V + c * G := by
  refine le_trans (abs_sumOver_le (g := fun d => a * (|g d| * m d) + b * (|g d| * v d) + c * |g d|) fun d hd =>
    le_trans (abs_mul_le (le_refl _) (each d hd)) (le_of_eq (by grobner))) ?_
  rw [sumOver_add, sumOver_add, sumOver_mul_left, sumOver_mul_left, sumOver_mul_left]
  exact OrderedAdd.add_le_add (OrderedAdd.add_le_add (mul_le_mul_left hM nonneg.1) (mul_le_mul_left hV nonneg.2.1))
    (mul_le_mul_left hG nonneg.2.2)

private theorem column {factor weighted total shared own size off last absolute y : Real}
    (near : |factor * weighted - shared| ≤ own) (hsize : |shared| ≤ size) (bottom : |factor * total - 1| ≤ off)
    (apart : off < 1) (divides : Approximates last absolute (weighted / total) y) :
    |y - shared / (factor * total)| ≤ 1 / (1 - off) * ((1 + last) * own + last * size) + absolute := by
  have low := (abs_le.1 bottom).1
  have over {x b : Real} (h : |x| ≤ b) : |x / (factor * total)| ≤ 1 / (1 - off) * b := by
    have := centred_quotient (top := x) (y := 0) (bottom := factor * total) (error := b) (floor := 1 - off)
      (by rwa [show x - 0 * (factor * total) = x by grobner]) (by grind only) (by grind only)
    rwa [show x / (factor * total) - 0 = x / (factor * total) by grind only, show b / (1 - off) = 1 / (1 - off) * b by grind only] at this
  have one := over near; have two := over hsize
  rw [show (factor * weighted - shared) / (factor * total) = weighted / total - shared / (factor * total) by
    clear one two over near hsize; grind only] at one
  generalize 1 / (1 - off) = i, weighted / total = q, shared / (factor * total) = z at *
  have := divides.error_le (le_trans (abs_le_add q z) (OrderedAdd.add_le_add two one))
  have := abs_sub_le y q z
  clear over near hsize bottom low; grind only

/-- `Σ gradⱼ outⱼ` for the output as the kernel holds it, before it is stored. -/
@[rule "EM-ATT"] theorem attention_correction {A : AttentionKernel} {ks : List ι} {columns : List κ}
    {score kernel_score : ι → Real} {value : κ → ι → Real} {grad out : κ → Real} {keys : Nat}
    {exact score_error score_slope reach cutoff drift loss probability_u probability_eta sum_relative sum_loss least_weight
      least_value early_relative early_absolute divide_relative divide_absolute u eta net magnitude value_sum grad_sum size
      value_error : Real}
    (kernel : AttendsRow A ks columns kernel_score value out) (hkeys : ks.length ≤ keys)
    (hscore : ∀ k ∈ ks, |kernel_score k - score k| - score_slope * surprise ks score k ≤ score_error)
    (hreach : ∀ k ∈ ks, surprise ks score k ≤ reach)
    (hdrift : A.drift keys score_error score_slope reach cutoff ≤ drift) (hloss : A.loss keys cutoff ≤ loss)
    (hsum_relative : A.sum.gatherRelative (gatherSteps keys) A.sum.passes ≤ sum_relative)
    (hsum_loss : A.sum.gatherLoss (gatherSteps keys) A.sum.passes ≤ sum_loss)
    (hpu : A.probabilities.u ≤ probability_u) (hpeta : A.probabilities.η ≤ probability_eta)
    (hweight : least_weight = A.leastWeight) (hvalue : least_value = A.leastValue)
    (hearly : A.earlyRelative ≤ early_relative) (hearly' : A.earlyAbsolute ≤ early_absolute)
    (hdivide : A.divideRelative ≤ divide_relative) (hdivide' : A.divideAbsolute ≤ divide_absolute)
    (hu : A.sum.acc.u ≤ u) (heta : A.sum.acc.η ≤ eta)
    (hnet : (sumOver ks fun k => softmax ks score k * |sumOver columns fun d => grad d * value d k|) ≤ net)
    (hmagnitude : (sumOver columns fun d => |grad d| * sumOver ks fun k => softmax ks score k * |value d k|) ≤ magnitude)
    (hvalues : (sumOver columns fun d => |grad d| * sumOver ks fun k => |value d k|) ≤ value_sum)
    (hgrad : (sumOver columns fun d => |grad d|) ≤ grad_sum) (hsize : |exact| ≤ size)
    (hinput : |(attention ks score fun k => sumOver columns fun d => grad d * value d k) - exact| ≤ value_error)
    (herror : 0 ≤ score_error) (hslope : 0 ≤ score_slope) (hcutoff : 0 ≤ cutoff) (hW : 0 ≤ least_weight)
    (hX : 0 ≤ least_value) (small : drift ≤ 1 / 2) :
    let gain := attentionGain (driftRelative drift) loss keys
    let rounded := compound (driftRelative drift) probability_u
    let rounded_loss := carriedLoss loss probability_u probability_eta gain
    let entered := compound rounded early_relative
    let entered_loss := carriedLoss rounded_loss early_relative early_absolute gain
    let last := compound divide_relative u
    let off := totalDrift drift loss probability_u probability_eta keys +
      totalRounding drift loss probability_u probability_eta sum_relative sum_loss least_weight least_value keys
    let per_magnitude := 1 / (1 - off) *
      ((1 + last) * (sum_relative * (1 + entered) + early_relative * (1 + rounded)) + last * (1 + rounded))
    let per_value := 1 / (1 - off) * ((1 + last) * (sum_relative * (entered_loss + gain * least_weight) +
      (early_relative * rounded_loss + gain * early_absolute)) + last * rounded_loss)
    let per_column := 1 / (1 - off) * (1 + last) *
      gatherError sum_relative sum_loss least_weight least_value gain entered entered_loss 0 0 keys +
      (divide_absolute + u * divide_absolute + eta)
    off < 1 → 0 ≤ per_magnitude → 0 ≤ per_value → 0 ≤ per_column →
    |(sumOver columns fun d => grad d * out d) - exact| ≤
      per_magnitude * magnitude + per_value * value_sum + per_column * grad_sum +
        (rounded * net + rounded_loss * value_sum + value_error + size * off) / (1 - off) := by
  subst hweight hvalue
  intro gain E T entered entered_loss last off a b c apart a0 b0 c0
  obtain ⟨shift, weight, rounded, total, weighs, totals, finishes⟩ := kernel
  have S := weighs.scaled hkeys hpu hpeta fun k hk =>
    weighs.approximates hkeys hscore hreach herror hslope hcutoff hdrift hloss small hk
  generalize exp (shift - logSumExp ks score) = factor at S
  obtain ⟨_, -, drifted, added⟩ := S.denominator hsum_relative hsum_loss hW hX totals
  have bottom : |factor * total - 1| ≤ off := abs_sub_chain added drifted
  have near (k hk) : Approximates E T _ _ := (S.weights k hk).trans (S.rounding k hk)
  obtain ⟨j, hj⟩ := S.some
  obtain ⟨E0, T0, -⟩ := near j hj
  have own := linear_le (g := grad) (a := a) (b := b) (c := c)
    (e := fun d => out d - (sumOver ks fun k => factor * rounded k * value d k) / (factor * total)) (fun d hd => by
      obtain ⟨entry, weighted, quotient, early, ends, divides, -, rounds⟩ := finishes d hd
      have early (k hk) : Approximates early_relative (gain * early_absolute) _ _ :=
        (rescaled (early k hk) S.pos (two_le_cap ..) S.cap_le hearly').mono hearly (le_refl _)
      obtain ⟨τ0, γ0, -⟩ := early j hj
      have gathered := S.sum_error hsum_relative hsum_loss hW hX ends (fun k hk => (near k hk).trans (early k hk))
        (le_refl _) (le_refl _)
      have moved := weighted_error (z := value d) (ρ := early_relative * (1 + E)) (α := early_relative * T + gain * early_absolute)
        (d := fun k => factor * entry k - factor * rounded k) (p := softmax ks score)
        (fun k hk => le_trans ((early k hk).error_le (S.near near hk).2) (le_of_eq (by grobner)))
        (mul_nonneg τ0 (one_add_nonneg E0)) (add_nonneg' (mul_nonneg τ0 T0) γ0) (le_refl _) (le_refl _)
      simp only [sub_mul', sumOver_sub] at moved
      refine le_trans (column (abs_sub_chain gathered moved) (weighted_error (d := fun k => factor * rounded k)
        (fun k hk => (S.near near hk).2) (one_add_nonneg E0) T0 (le_refl _) (le_refl _)) bottom apart
        ((divides.mono hdivide hdivide').trans ((Approximates.of_rounds rounds).mono hu heta))) (le_of_eq ?_)
      simp only [a, b, c, entered, entered_loss, last, gatherError, carriedLoss, gain]
      generalize 1 / (1 - off) = i, compound E early_relative = n, compound divide_relative u = l,
        attentionGain (driftRelative drift) loss keys = g
      grobner) hmagnitude hvalues hgrad ⟨a0, b0, c0⟩
  have sums : (sumOver ks fun k => |sumOver columns fun d => grad d * value d k|) ≤ value_sum := by
    refine le_trans (sumOver_le_sumOver fun k _ => abs_sumOver_le fun d _ => le_of_eq (abs_mul ..)) ?_
    rw [← sumOver_swap]; simpa only [sumOver_mul_left] using hvalues
  have shared := weighted_error (fun k hk => (S.near near hk).1) E0 T0 hnet sums
  simp only [sub_mul', sumOver_sub] at shared
  have quotient := centred_quotient (bottom := factor * total) (y := exact) (floor := 1 - off)
    (abs_sub_chain (abs_sub_chain shared hinput) (by
      rw [abs_sub_comm] at bottom
      exact (by intros; grobner : ∀ x t : Real, x * (1 - t) = x - x * t) exact _ ▸ abs_mul_le hsize bottom))
    (lower bottom) (gap_pos apart)
  refine le_trans (abs_sub_le ..) (OrderedAdd.add_le_add (le_trans (le_of_eq (congrArg abs ?_)) own)
    (le_trans quotient (le_of_eq (congrArg (· / _) (by grobner)))))
  simp only [← sumOver_mul_left, Field.div_eq_mul_inv]
  rw [← sumOver_swap, ← sumOver_mul_right, ← sumOver_sub]
  refine sumOver_congr fun d _ => ?_
  rw [sumOver_congr (g := fun k => grad d * (factor * rounded k * value d k)) fun _ _ => by grobner, sumOver_mul_left]
  generalize (factor * total)⁻¹ = i; grobner

/-- The correction as the kernel adds it up, from an output that was rounded when it was saved. -/
@[rule "EM-ATT"] theorem attention_correction_sum {s : Summation} {r : Rounder} {columns : List κ} {grad out saved : κ → Real}
    {terms : Nat} {computed exact carried u eta magnitude grad_sum sum_relative sum_absolute : Real}
    (stored : ∀ d ∈ columns, r.Rounds (out d) (saved d)) (kernel : Dot s 0 0 columns grad saved 0 computed)
    (hcarried : |(sumOver columns fun d => grad d * out d) - exact| ≤ carried) (hu : r.u ≤ u) (heta : r.η ≤ eta)
    (hmagnitude : (sumOver columns fun d => |grad d| * |out d|) ≤ magnitude)
    (hgrad : (sumOver columns fun d => |grad d|) ≤ grad_sum) (hterms : columns.length ≤ terms)
    (hrelative : s.relative terms ≤ sum_relative) (habsolute : s.absolute terms ≤ sum_absolute) :
    |computed - exact| ≤ carried + (u * magnitude + eta * grad_sum) +
      (sum_relative * ((1 + u) * magnitude + eta * grad_sum) + sum_absolute) := by
  have u0 := le_trans (le_of_lt r.u_pos) hu
  have eta0 := le_trans (le_of_lt r.η_pos) heta
  have each (d hd) := (stored d hd).error_le hu heta (le_refl _)
  have moved := weighted_error (z := grad) (p := fun d => |out d|) each u0 eta0
    (by simpa only [CommSemiring.mul_comm] using hmagnitude) hgrad
  have sizes := weighted_error (keys := columns) (z := fun d => |grad d|) (d := fun d => |saved d|) (p := fun d => |out d|)
    (M := magnitude) (V := grad_sum) (fun d hd => by
      have := each d hd; have := abs_le_add (saved d) (out d); rw [abs_of_nonneg (abs_nonneg _)]; clear each; grind only)
    (one_add_nonneg u0) eta0 (by simpa only [abs_of_nonneg (abs_nonneg _), CommSemiring.mul_comm] using hmagnitude)
    (by simpa only [abs_of_nonneg (abs_nonneg _)] using hgrad)
  have added := kernel.error (magnitude := (1 + u) * magnitude + eta * grad_sum) hterms hrelative habsolute
    (le_trans (le_of_eq (sumOver_congr fun _ _ => by rw [raised_zero, raised_zero, CommSemiring.mul_comm])) (abs_le.1 sizes).2)
  rw [sumOver_congr (g := fun d => grad d * saved d - grad d * out d) fun _ _ => by grobner, sumOver_sub] at moved
  exact abs_sub_chain added (abs_sub_chain moved hcarried)

end PyBounds
