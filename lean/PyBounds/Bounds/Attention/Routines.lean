import PyBounds.Bounds.Accumulate.Block
import PyBounds.Bounds.Attention.Row
import PyBounds.Bounds.Attention.Splits
/-! Scores, exponentials and products that really round, and meet their models: in either base, and on a matrix unit. -/
namespace PyBounds
open Std Lean.Grind
variable {ι δ : Type} {r : Rounder} {unit scale cap : Real}

/-- A loop of fused multiply-adds meets any declaration of a sum. -/
theorem loopDot_meets (s : Summation) (leastA leastB : Real) : DotRoutine.Meets (ι := ι) (loopDot s.acc) s.bare leastA leastB :=
  dot_loopDot s.acc s.unit leastA leastB

/-- A list, cut into blocks of `size`. -/
def inBlocks (size : Nat) : List ι → List (List ι)
  | [] => []
  | k :: rest => match inBlocks size rest with
    | [] => [[k]]
    | block :: later => if block.length < size then (k :: block) :: later else [k] :: block :: later

private theorem inBlocks_spec {size : Nat} (pos : 0 < size) (ks : List ι) :
    (inBlocks size ks).flatten = ks ∧ ∀ block ∈ inBlocks size ks, block.length ≤ size := by
  fun_induction inBlocks size ks <;> simp_all <;> omega

/-- So does a matrix unit, bit for bit. -/
@[fact "EM-ATT"] theorem unitDot_meets (u : Block) (valid : u.Valid) (pos : 0 < u.unit.blockSize) (fa fb : Format) :
    DotRoutine.Meets (ι := ι) (fun ks => u.dot fa fb (inBlocks u.unit.blockSize ks)) u.summation fa.minNormal fb.minNormal :=
  fun ks a b bias => by
    have := u.dot_meets valid fa fb a b bias (inBlocks_spec pos ks).2
    rwa [(inBlocks_spec pos ks).1] at this

/-- Correctly rounded steps in `r` are accurate enough for `S`, and the scale and the soft cap do not underflow. -/
structure ScoreKernel.AdmitsRounding (S : ScoreKernel) (r : Rounder) (scale cap : Real) : Prop where
  u_eq : S.u = r.u
  inner_nonneg : 0 ≤ S.innerU
  absolute_ge : r.η ≤ S.absolute
  one : r.Keeps (1 : Real)
  one_normal : r.format.minNormal ≤ (1 : Real)
  scale_normal : r.format.minNormal ≤ |scale|
  cap_normal : 0 < cap → r.format.minNormal ≤ |cap|
  tanh : 0 < cap → r.u ≤ S.tanhRelative ∧ 0 ≤ S.tanhSlope ∧ r.η ≤ S.tanhAbsolute

private theorem in_proportion {ρ x y : Real} (h : Approximates ρ 0 x y) (c : Real) : Approximates ρ 0 (x * c) (y * c) := by
  refine ⟨h.1, h.2, ?_⟩
  rw [show y * c - x * c = (y - x) * c by grobner, abs_mul, abs_mul]
  exact le_trans (mul_le_mul_right h.error (abs_nonneg c)) (le_of_eq (by grobner))

private theorem normal_rounding {x : Real} (normal : r.format.minNormal ≤ |x|) : Approximates r.u 0 x (r.fl x) :=
  ⟨le_of_lt r.u_pos, le_refl _, (Semiring.add_zero (r.u * |x|)).symm ▸ (r.rounds_fl x).normal normal⟩

private theorem le_compound {a b : Real} (ha : 0 ≤ a) (hb : 0 ≤ b) : a ≤ compound a b :=
  le_trans (le_of_eq (compound_zero a).symm) (compound_mono ha (le_refl _) (le_refl _) hb)

/-- Such a score meets the model. -/
@[witness ScoreKernel.Gives] theorem foldedScore_gives {S : ScoreKernel} {dot : DotRoutine δ} {lag : Real} {keys : List ι} {k : ι}
    (R : S.AdmitsRounding r scale cap) (meets : dot.Meets S.sum S.least S.least) (base : unit = 1 ∨ unit = log 2) (lag_nonneg : 0 ≤ lag)
    (dims : List δ) (X : AttentionInputs ι δ) (hk : k ∈ keys) :
    S.Gives lag scale cap keys dims X k (foldedScore r dot unit scale cap dims X k * unit) := by
  have u0 := le_of_lt (r.u_pos (K := Real)); have η0 := le_of_lt (r.η_pos (K := Real))
  have ⟨pos, le_one⟩ : 0 < unit ∧ unit ≤ 1 := by
    rcases base with rfl | rfl; exact ⟨by grind_linarith, le_refl _⟩; exact ⟨log_two_pos, log_two_le_one⟩
  have large : 1 ≤ 1 / unit := (le_div_iff pos).2 (by rwa [Semiring.one_mul])
  have held := (r.rounds_fl _).above 1 R.one large
  have change := in_proportion (normal_rounding (le_trans R.one_normal (le_trans large (abs_le.1 (le_refl _)).2))) unit
  rw [show 1 / unit * unit = 1 by rw [Field.div_eq_mul_inv, Semiring.one_mul, Field.inv_mul_cancel (Preorder.ne_of_gt pos)]] at change
  simp only [foldedScore]; generalize r.fl (1 / unit) = per at held change
  have step (x : Real) : Approximates r.u r.η (x * unit) (r.fl x * unit) := by
    rw [CommSemiring.mul_comm x, CommSemiring.mul_comm (r.fl x)]
    exact ((Approximates.of_rounds (r.rounds_fl x)).multiplied (le_of_lt pos)).mono (le_refl _)
      (by simpa only [Semiring.one_mul] using mul_le_mul_right le_one η0)
  have g0 := growth_nonneg u0 4
  have wide {ρ x y : Real} {n : Nat} {inner} (h : Approximates ρ r.η x y) (le : ρ ≤ growth r.u n) (few : n ≤ 4) (h0 : 0 ≤ inner) :
      Approximates (scaling S.u inner) S.absolute x y :=
    h.mono (R.u_eq ▸ le_trans le (le_trans (growth_mono u0 (le_refl _) few) (le_compound g0 h0))) R.absolute_ge
  have stored {x y : Real} (h : Approximates (scaling S.u S.innerU) S.absolute x y) := h.mono (le_compound h.1 R.inner_nonneg) (le_refl _)
  have once (x : Real) := wide (.of_rounds (r.rounds_fl x)) (le_growth u0 0) (by omega) R.inner_nonneg
  have folded {c : Real} (normal : r.format.minNormal ≤ |c|) (x : Real) :
      Approximates (scaling S.u S.innerU) S.absolute (c * x) (r.fl (r.fl (c * per) * x) * unit) := by
    have first := in_proportion change (c * x)
    have second := in_proportion (normal_rounding (r := r) (x := c * per) (le_trans normal (by
      rw [abs_mul]; simpa only [Semiring.mul_one] using mul_le_mul_left (le_trans held (abs_le.1 (le_refl _)).2) (abs_nonneg c))))
        (x * unit)
    rw [Semiring.one_mul, show per * unit * (c * x) = c * per * (x * unit) by grobner] at first
    rw [← Semiring.mul_assoc (r.fl _)] at second
    exact wide (n := 3) (((first.trans second).trans (step _)).mono (le_refl _) (le_of_eq (by grobner)))
      (le_of_eq (by simp only [growth_succ, growth_zero, compound]; grobner)) (by omega) R.inner_nonneg
  have mask : Approximates (scaling S.u 0) S.absolute (X.mask k) (r.fl (per * X.mask k) * unit) := by
    have first := in_proportion change (X.mask k)
    rw [Semiring.one_mul, show per * unit * X.mask k = per * X.mask k * unit by grobner] at first
    exact wide (n := 2) ((first.trans (step _)).mono (le_refl _) (le_of_eq (by grobner)))
      (le_of_eq (by simp only [growth_succ, growth_zero, compound]; grobner)) (by omega) (le_refl _)
  have sum (x y : Real) := Semiring.right_distrib x y unit ▸ wide (step (x + y)) (le_growth u0 0) (by omega) R.inner_nonneg
  have product {y : Real} (h : Approximates (scaling S.u S.innerU) S.absolute (scale * dot (X.live dims) X.query (X.key k) 0) y) :
      ScaledDot S.sum S.least S.u S.innerU S.absolute scale (X.live dims) X.query (X.key k) y :=
    have same (x : Real) : Approximates (scaling S.u S.innerU) S.absolute (1 * x) x := by rw [Semiring.one_mul]; exact .refl h.1 h.2 x
    have most : |scale| ≤ greater 1 |scale| := (by intro x; grind only [greater] : ∀ x : Real, x ≤ greater 1 x) _
    ⟨1, 1, scale, _, _, _, by simp only [Semiring.one_mul], most, by rwa [Semiring.one_mul], by rwa [Semiring.one_mul],
      fun _ _ => ⟨same _, same _⟩, meets .., stored h⟩
  refine .of_forms hk ?_ lag_nonneg (R.u_eq ▸ u0) (le_trans η0 R.absolute_ge)
  split
  next none => exact ⟨_, _, _, product (folded R.scale_normal _), (if_pos none).mpr rfl, mask, sum ..⟩
  next some =>
    have ⟨relative, slope, absolute⟩ := R.tanh (Std.not_le.1 some)
    have call (x : Real) := (Approximates.of_rounds (r.rounds_fl (tanh x))).mono
      (le_trans relative (le_trans (le_of_eq (Semiring.add_zero _).symm)
        (OrderedAdd.add_le_add (le_refl _) (mul_nonneg slope (abs_nonneg x))))) absolute
    exact ⟨_, _, _, product (once _), (if_neg some).mpr ⟨_, _, once _, ⟨le_trans u0 relative, slope, le_trans η0 absolute, (call _).error⟩,
      stored (folded (R.cap_normal (Std.not_le.1 some)) _)⟩, mask, sum ..⟩

/-- A kernel whose `exp`, or whose `exp2` if `unit` is `log 2`, is correctly rounded. -/
noncomputable def FlashChoices.rounded (r : Rounder) (unit lag : Real) (narrowed : Bool) (dot : DotRoutine ι) : FlashChoices ι :=
  { unit, lag, rescaling t := r.fl (exp (r.fl t * unit)), weight t := r.fl (exp (r.fl t * unit)), narrowed, dot }

/-- Its routines are accurate enough. -/
@[fact "EM-ATT"] theorem FlashChoices.rounded_meet {A : AttentionKernel} {lag : Real} {dot : DotRoutine ι} (R : A.AdmitsRounding)
    (base : unit = 1 ∨ unit = log 2) (lag_nonneg : 0 ≤ lag) (lag_le : lag * unit ≤ A.lag) (narrowed : Bool)
    (meets : dot.Meets A.sum.bare A.leastWeight A.leastValue) : (FlashChoices.rounded A.sum.acc unit lag narrowed dot).Meet A := by
  have pos : 0 < unit := by rcases base with rfl | rfl; grind_linarith; exact log_two_pos
  have gives (t : Real) : A.exponential.Gives (t * unit) (A.sum.acc.fl (exp (A.sum.acc.fl t * unit))) := by
    rcases base with rfl | rfl
    · simp only [Semiring.mul_one]; exact R.gives t
    have undo := Field.inv_mul_cancel (Preorder.ne_of_gt pos)
    refine ⟨_, (log 2)⁻¹, A.sum.acc.fl t, .refl .., ?_, ?_, R.evaluates (.of_rounds (A.sum.acc.rounds_fl _))⟩
    · rw [undo, AddCommGroup.sub_self, abs_zero]; exact le_of_lt A.exponential.acc.u_pos
    · rw [Semiring.mul_assoc, CommSemiring.mul_comm (log 2), undo, Semiring.mul_one, R.acc]; exact A.sum.acc.rounds_fl t
  refine ⟨pos, lag_nonneg, lag_le, fun t h => ⟨gives t, (A.sum.acc.rounds_fl _).nonneg (exp_nonneg _),
    (A.sum.acc.rounds_fl _).below 1 R.one (exp_le_one ?_)⟩, fun t => ⟨_, gives t, .refl R.polynomial (le_refl _) _⟩, meets⟩
  simpa only [Semiring.zero_mul] using mul_le_mul_right ((A.sum.acc.rounds_fl t).below 0 A.sum.acc.keeps_zero h) (le_of_lt pos)

end PyBounds
