import PyBounds.Bounds.Norm.BlockSum
import PyBounds.Bounds.Norm.Merge
import PyBounds.Foundation.Sqrt
/-! The mean and the squared deviations by Welford's method, with merges, in any order.

With `g` about `6 u` and `S = Σ |x|`, the mean is off by at most `g S`. The squared deviations are off by
`5 g / 2` times the lesser of `n σ S` and `n max |x| Σ |x - centre|`, and may exceed that by `3 n (g S)² / 2`.
So they fall short in proportion to the mean over the deviation, where `E[x²] - E[x]²` does in proportion to
its square. The second bound is the sharp one for a constant row with an outlier. -/
namespace PyBounds
open Std Lean.Grind
variable {K : Type} [OField K] {ι : Type} {ks ls : List ι} {x : ι → K} {u division floor mean squares : K}

/-- `g`: how far the mean of `count` elements may drift, for each unit of their total magnitude. -/
@[formula] def meanDrift (u division : K) (count : Nat) : K :=
  3 * blendCost u division / (2 * (1 - count * blendCost u division))

/-- How far the squared deviations may fall short. -/
@[formula] def welfordCross (drift mass deviation peak spread : K) (count : Nat) : K :=
  5 / 2 * drift * count * lesser (deviation * mass) (peak * spread)

namespace Welford
variable {g share left right s t C D : K}

/-- The total magnitude of a part, with each element raised by `floor`. -/
private def mass (floor : K) (x : ι → K) (ks : List ι) : K := sumOver ks fun k => |x k| + floor

private theorem mass_ge (floor : K) (x : ι → K) (ks : List ι) : ks.length * (|meanOver ks x| + floor) ≤ mass floor x ks := by
  have := length_mul_abs_mean_le ks x 0
  simp only [show ∀ a : K, a - 0 = a by grind] at this
  rw [mass, sumOver_add, sumOver_const]; grind

private theorem mass_nonneg (hfloor : 0 ≤ floor) (x : ι → K) (ks : List ι) : 0 ≤ mass floor x ks :=
  sumOver_nonneg fun k _ => by have := abs_nonneg (x k); grind

/-- Two bounds on `C`, the sum over all merges of weight times gap between the means times mass. -/
private structure Cross (floor : K) (x : ι → K) (ks : List ι) (C : K) : Prop where
  spread : ∀ peak z, (∀ k ∈ ks, |x k| + floor ≤ peak) → C ≤ peak * (ks.length * sumOver ks fun k => |x k - z|)
  square : ∀ p q, 2 * (p * q) * C ≤ p * p * deviations ks x + q * q * (ks.length * (mass floor x ks * mass floor x ks))

private theorem Cross.zero (hfloor : 0 ≤ floor) (h : ks ≠ []) : Cross floor x ks 0 := by
  refine ⟨fun peak z le => ?_, fun p q => ?_⟩
  · obtain ⟨k, hk⟩ := List.exists_mem_of_ne_nil _ h
    exact mul_nonneg (by have := le k hk; have := abs_nonneg (x k); clear le; grind)
      (mul_nonneg (natCast_nonneg _) (sumOver_nonneg fun _ _ => abs_nonneg _))
  · have := mul_nonneg (square_nonneg p) (squaresAbout_nonneg ks x (meanOver ks x))
    have := mul_nonneg (square_nonneg q) (mul_nonneg (natCast_nonneg ks.length) (square_nonneg (mass floor x ks)))
    unfold deviations; grind

private theorem mass_square {a b S T : K} (ha : 0 ≤ a) (hb : 1 ≤ b) (hshare : share * (a + b) = b) (hS : 0 ≤ S) (hT : 0 ≤ T) :
    a * (S * S) + b * (T * T) + a * share * ((S + T) * (S + T)) ≤ (a + b) * ((S + T) * (S + T)) := by
  have := weight_square ha hb hshare S T
  clear hshare; have := mul_nonneg (a := a + b) (by grind) (mul_nonneg hS hT); grind

private theorem Cross.append (hfloor : 0 ≤ floor) (hk : ks ≠ []) (hl : ls ≠ []) (low : 0 ≤ share)
    (hshare : share * (ks.length + ls.length) = ls.length) (c : Cross floor x ks C) (d : Cross floor x ls D) :
    Cross floor x (ks ++ ls)
      (C + D + ks.length * share * (|meanOver ls x - meanOver ks x| * (mass floor x ks + mass floor x ls))) := by
  have a0 := natCast_nonneg (K := K) ks.length; have b0 := natCast_nonneg (K := K) ls.length
  have w0 := mul_nonneg a0 low
  refine ⟨fun peak z le => ?_, fun p q => ?_⟩
  · have total : mass floor x (ks ++ ls) ≤ _ := sumOver_le_sumOver le
    rw [sumOver_const, mass, sumOver_append, ← mass, ← mass, List.length_append, Semiring.natCast_add] at total
    obtain ⟨k, mem⟩ := List.exists_mem_of_ne_nil _ hk
    have p0 : 0 ≤ peak := by have := le k (by simp [mem]); have := abs_nonneg (x k); clear le total hshare; grind
    rw [List.forall_mem_append] at le
    have := c.spread peak z le.1; have := d.spread peak z le.2
    have := mul_le_mul_left (length_mul_abs_mean_le ks x z) (mul_nonneg p0 b0)
    have := mul_le_mul_left (length_mul_abs_mean_le ls x z) (mul_nonneg p0 a0)
    have gap := abs_sub_le (meanOver ls x) z (meanOver ks x); rw [abs_sub_comm z] at gap
    have := mul_le_mul_left gap (mul_nonneg p0 (mul_nonneg a0 b0))
    have main := mul_le_mul_left (mul_le_mul_left total (abs_nonneg (meanOver ls x - meanOver ks x))) w0
    rw [sumOver_append, List.length_append, Semiring.natCast_add]
    clear le total gap; generalize (ks.length : K) = a, (ls.length : K) = b, |meanOver ls x - meanOver ks x| = δ at *
    rw [show a * share * (δ * ((a + b) * peak)) = peak * (a * b) * δ by grind] at main
    clear hshare; grind
  · have := c.square p q; have := d.square p q
    have := mul_le_mul_left (mass_square a0 (one_le_length hl) hshare (mass_nonneg hfloor x ks) (mass_nonneg hfloor x ls))
      (square_nonneg q)
    have := mul_nonneg w0 (square_nonneg (p * |meanOver ls x - meanOver ks x| - q * (mass floor x ks + mass floor x ls)))
    rw [deviations_append hk hshare, ← abs_of_nonneg (square_nonneg (meanOver ls x - meanOver ks x)), abs_mul,
      show mass floor x (ks ++ ls) = mass floor x ks + mass floor x ls from sumOver_append ..,
      List.length_append, Semiring.natCast_add]
    clear hshare; generalize (ks.length : K) = a, (ls.length : K) = b at *; grind

/-- What the induction keeps. -/
private structure Sound (g floor : K) (x : ι → K) (ks : List ι) (mean squares : K) : Prop where
  nonempty : ks ≠ []
  error : |mean - meanOver ks x| ≤ g * mass floor x ks
  one : ((ks.length : K) = 1 ∧ mean = meanOver ks x) ∨ (2 : K) ≤ ks.length
  squares : ∃ C, Cross floor x ks C ∧ 2 * deviations ks x - 5 * (g * C) ≤ 2 * squares ∧
    2 * squares ≤ 2 * deviations ks x + 5 * (g * C) + 3 * (g * g * (ks.length * (mass floor x ks * mass floor x ks)))

/-- The constants of a row of `N` elements. -/
private structure Setting (u division floor g N : K) : Prop where
  u_nonneg : 0 ≤ u
  division_nonneg : 0 ≤ division
  floor_nonneg : 0 ≤ floor
  g_nonneg : 0 ≤ g
  small : blendCost u division * (3 + 2 * N * g) ≤ 2 * g
  short : N * blendCost u division ≤ 1

variable {N : K}

private theorem blendCost_ge (hu : 0 ≤ u) (hd : 0 ≤ division) :
    3 * u ≤ blendCost u division ∧ compound division u ≤ blendCost u division := by
  have two : 2 * u ≤ growth u 2 := by have := square_nonneg u; grind [growth]
  have g0 := growth_nonneg hu 2
  have := mul_nonneg (compound_nonneg hd g0) hu; have := mul_le_mul_left two hd; have := mul_nonneg hd hu
  unfold blendCost shareCost compound at *; grind

private theorem Sound.slack (c : Setting u division floor g N) (h : Sound g floor x ks mean squares) (fits : ks.length + 1 ≤ N) :
    Slack (blendCost u division) g ks.length (mass floor x ks) (mean - meanOver ks x) (|mean| + floor) :=
  Welford.slack (by have := (blendCost_ge c.u_nonneg c.division_nonneg).1; have := c.u_nonneg; grind)
    c.g_nonneg c.floor_nonneg c.small fits (mass_ge ..) h.error h.one

private theorem Sound.single (c : Setting u division floor g N) (k : ι) : Sound g floor x [k] (x k) 0 := by
  have m := mul_nonneg c.g_nonneg (mass_nonneg c.floor_nonneg x [k])
  refine ⟨by simp, ?_, .inl ⟨Semiring.natCast_one, (meanOver_single ..).symm⟩, 0, .zero c.floor_nonneg (by simp), ?_⟩
  · rw [meanOver_single]; grind [abs]
  · have := mul_nonneg m m; rw [deviations_single, List.length_singleton]; grind

private theorem share_range {a b : K} (ha : 1 ≤ a) (hb : 1 ≤ b) :
    b / (a + b) * (a + b) = b ∧ 0 ≤ b / (a + b) ∧ b / (a + b) ≤ 1 :=
  ⟨by have : a + b ≠ 0 := by grind
      grind, div_nonneg (by grind) (by grind), (div_le_iff (by grind)).2 (by grind)⟩

/-- Two parts are joined, with an increment of `weight * (right - left) * gap`. -/
private theorem Sound.join {gap : K} (c : Setting u division floor g N) (l : Sound g floor x ks left s)
    (r : Sound g floor x ls right t) (fits : ks.length + ls.length ≤ N)
    (range : share * (ks.length + ls.length) = ls.length ∧ 0 ≤ share ∧ share ≤ 1)
    (blend : Blends u division floor share left right mean) (sign : 0 ≤ (right - left) * gap)
    (near : 2 * |gap - (meanOver ls x - meanOver ks x)| ≤ 3 * (g * (mass floor x ks + mass floor x ls))) :
    Sound g floor x (ks ++ ls) mean (s + t + ks.length * share * ((right - left) * gap)) := by
  obtain ⟨hshare, low, high⟩ := range
  have a1 := one_le_length (K := K) l.nonempty; have b1 := one_le_length (K := K) r.nonempty
  have total : mass floor x (ks ++ ls) = mass floor x ks + mass floor x ls := sumOver_append ..
  refine ⟨by simp [l.nonempty], ?_, .inr (by rw [List.length_append, Semiring.natCast_add]; clear hshare near sign; grind), ?_⟩
  · have hl := (l.slack c (by clear hshare near sign; grind)).absorbs b1 hshare low high
    have hr := (r.slack c (by clear hshare near sign; grind)).absorbs (other := 1 - share) a1
      (by clear near sign hl; grind) (by clear hshare near sign hl; grind) (by clear hshare near sign hl; grind)
    have hb := blend.error c.floor_nonneg low high
    rw [total, meanOver_append l.nonempty hshare, abs_le]
    have := abs_le.1 (le_refl |(left - meanOver ks x) * (1 - share)|)
    have := abs_le.1 (le_refl |(right - meanOver ls x) * (1 - (1 - share))|)
    rw [abs_le] at hb; clear hshare near sign total; grind
  obtain ⟨C, hC, l1, l2⟩ := l.squares; obtain ⟨D, hD, r1, r2⟩ := r.squares
  refine ⟨_, hC.append c.floor_nonneg l.nonempty r.nonempty low hshare hD, ?_⟩
  have step := increment (p := right - left) (by
    have := abs_le.1 l.error; have := abs_le.1 r.error; rw [abs_le]; clear hshare near sign total l1 l2 r1 r2; grind) near sign
  have w0 := mul_nonneg (natCast_nonneg ks.length) low
  have down := mul_le_mul_left step.1 w0; have up := mul_le_mul_left step.2 w0
  have more := mul_le_mul_left (mass_square (natCast_nonneg ks.length) b1 hshare (mass_nonneg c.floor_nonneg x ks)
    (mass_nonneg c.floor_nonneg x ls)) (square_nonneg g)
  rw [total, deviations_append l.nonempty hshare, List.length_append, Semiring.natCast_add]
  clear hshare near sign total step fits w0; generalize (ks.length : K) = a, (ls.length : K) = b at *
  exact ⟨by clear up more l2 r2; grind, by clear down l1 r1; grind⟩

private theorem Sound.merge (c : Setting u division floor g N) (l : Sound g floor x ks left s) (r : Sound g floor x ls right t)
    (fits : ks.length + ls.length ≤ N) (blend : Blends u division floor (ls.length / (ks.length + ls.length)) left right mean) :
    Sound g floor x (ks ++ ls) mean
      (s + t + ks.length * (ls.length / (ks.length + ls.length)) * ((right - left) * (right - left))) :=
  l.join c r fits (share_range (one_le_length l.nonempty) (one_le_length r.nonempty)) blend (square_nonneg _) (by
    have := abs_le.1 l.error; have := abs_le.1 r.error; clear blend; grind [abs])

private theorem Sound.update (c : Setting u division floor g N) (l : Sound g floor x ks left s) (k : ι) (fits : ks.length + 1 ≤ N)
    (blend : Blends u division floor (1 / (ks.length + 1)) left (x k) mean) (sign : 0 ≤ (x k - left) * (x k - mean)) :
    Sound g floor x (ks ++ [k]) mean (s + (x k - left) * (x k - mean)) := by
  have a1 := one_le_length (K := K) l.nonempty
  have one : (([k].length : Nat) : K) = 1 := Semiring.natCast_one
  have r := Sound.single (x := x) c k
  have range := share_range a1 (le_refl 1)
  generalize 1 / ((ks.length : K) + 1) = share at *
  have w0 : 0 < ks.length * share := mul_pos (by grind) (by have := range.1; have := range.2.1; grind)
  have weight : 1 - share = ks.length * share := by have := range.1; grind
  have slack := (l.slack c fits).update (w := ks.length * share) (one ▸ r.slack c (by rw [one]; clear weight range; grind))
    (by have := range.1; grind) (le_of_lt w0)
  have hb := blend.error c.floor_nonneg range.2.1 range.2.2
  obtain ⟨gap, hgap⟩ : ∃ gap, x k - mean = ks.length * share * gap :=
    ⟨(x k - mean) / (ks.length * share), by have := Preorder.ne_of_gt w0; clear slack hb sign range weight; grind⟩
  have := l.join (gap := gap) c r (by rwa [one]) (by rwa [one]) blend
    (Classical.byContradiction fun h => by
      have := mul_pos w0 (b := -((x k - left) * gap)) (by clear slack hb sign range weight hgap; grind)
      rw [hgap] at sign; clear slack hb range weight hgap h; grind)
    (Classical.byContradiction fun h => by
      have split := abs_add (ks.length * share * (meanOver ks x - left)) (left * (1 - share) + x k * share - mean)
      rw [show ks.length * share * (meanOver ks x - left) + (left * (1 - share) + x k * share - mean)
          = ks.length * share * (gap - (meanOver [k] x - meanOver ks x)) by
            rw [meanOver_single]; clear slack hb sign range h split; grind,
        abs_mul (_ * _), abs_mul (_ * _), abs_of_nonneg (le_of_lt w0), abs_sub_comm _ left, abs_sub_comm _ mean] at split
      have := mul_pos w0 (b := 2 * |gap - (meanOver [k] x - meanOver ks x)| - 3 * (g * (mass floor x ks + mass floor x [k])))
        (by clear slack hb sign range weight hgap split; grind)
      clear sign range weight hgap h one; grind)
  rwa [show s + 0 + ks.length * share * ((x k - left) * gap) = s + (x k - left) * (x k - mean) by
    rw [hgap]; clear slack hb sign range weight hgap this; grind] at this

private theorem block_mean {n S X total γ κ ρ : K} (two : 2 ≤ n) (S0 : 0 ≤ S) (hX : |X| + n * floor ≤ S) (sum : |total - X| ≤ γ * S)
    (hγ : 2 * γ ≤ n * ρ) (short : n * ρ ≤ 1) (hκ : κ ≤ ρ) (hg : 3 * ρ ≤ 2 * g) (divide : Perturbs κ floor (total / n) mean) :
    |mean - X / n| ≤ g * S := Classical.byContradiction fun h => by
  have n0 : 0 < n := by grind
  have ρ0 := le_trans divide.relative_nonneg hκ
  have scale (a : K) : n * |a| = |n * a| := by rw [abs_mul, abs_of_nonneg (le_of_lt n0)]
  have cancel (a : K) : n * (a / n) = a := by have := Preorder.ne_of_gt n0; clear scale h; grind
  have first : n * |total / n - X / n| = |total - X| := by rw [scale]; congr 1; have := cancel total; have := cancel X; grind
  have second : n * |total / n| = |total| := by rw [scale, cancel]
  clear scale cancel; generalize total / n = p, X / n = μ at *
  have := mul_le_mul_left (abs_sub_le mean p μ) (le_of_lt n0)
  have := mul_le_mul_left divide.error (le_of_lt n0)
  have := mul_le_mul_right hγ S0; have := mul_le_mul_right short S0
  have := mul_le_mul_left (a := n * |p| + n * floor) (b := 3 * S / 2) (by have := abs_le_add total X; grind) divide.relative_nonneg
  have := mul_le_mul_right hκ S0; have := mul_le_mul_right two (mul_nonneg ρ0 S0)
  have := mul_le_mul_right hg (mul_nonneg (le_of_lt n0) S0); have := mul_nonneg ρ0 S0
  have := mul_pos n0 (b := |mean - μ| - g * S) (by grind)
  rw [← first] at sum; clear first second h hX hγ short hκ hg; grind

private theorem Sound.block {total : K} (c : Setting u division floor g N) (two : 2 ≤ ks.length) (fits : ks.length ≤ N)
    (sum : |total - sumOver ks x| ≤ growth u ks.length * mass floor x ks)
    (divide : Perturbs (compound division u) floor (total / ks.length) mean) :
    Sound g floor x ks mean (squaresAbout ks x mean) := by
  have ne : ks ≠ [] := by rintro rfl; simp at two
  have two : (2 : K) ≤ ks.length := by have := natCast_le (K := K) two; grind
  have n0 := natCast_nonneg (K := K) ks.length
  obtain ⟨three, hκ⟩ := blendCost_ge c.u_nonneg c.division_nonneg
  have ρ0 : 0 ≤ blendCost u division := by have := c.u_nonneg; grind
  have short := le_trans (mul_le_mul_right fits ρ0) c.short
  have S0 := mass_nonneg c.floor_nonneg x ks
  have nu := mul_le_mul_left three n0
  have error : |mean - meanOver ks x| ≤ g * mass floor x ks := block_mean (γ := growth u ks.length) two S0
    (by have := abs_sumOver_le (ks := ks) (f := x) fun _ _ => le_refl _; rw [mass, sumOver_add, sumOver_const]; clear sum; grind)
    sum
    (by clear sum
        have h := growth_le_gamma c.u_nonneg ks.length (by grind)
        rw [gamma, le_div_iff (by grind)] at h
        have := mul_le_mul_left (a := 3 * (ks.length * u)) (b := 1) (by grind) (growth_nonneg c.u_nonneg ks.length)
        grind)
    short hκ (by have := c.small; have := mul_nonneg ρ0 (mul_nonneg (le_trans n0 fits) c.g_nonneg); clear sum; grind) divide
  refine ⟨ne, error, .inr two, 0, .zero c.floor_nonneg ne, ?_⟩
  have := mul_le_mul_left (square_le_square error) n0; have := mul_nonneg n0 (square_nonneg (mean - meanOver ks x))
  rw [squaresAbout_eq]; clear sum error short nu; grind

private theorem Sound.reorder (h : Sound g floor x ls mean squares) (perm : ls.Perm ks) : Sound g floor x ks mean squares := by
  obtain ⟨ne, error, one, C, ⟨spread, square⟩, bounds⟩ := h
  simp only [mass, meanOver_perm perm, deviations_perm perm, sumOver_perm perm, perm.length_eq, perm.mem_iff] at *
  exact ⟨fun e => ne (e ▸ perm).eq_nil, error, one, C, ⟨spread, square⟩, bounds⟩

private theorem sound (c : Setting u division floor g N) (h : Welford u division floor 0 x ks mean squares) (fits : ks.length ≤ N) :
    Sound g floor x ks mean squares := by
  induction h with
  | single k => exact .single c k
  | block two within added divide =>
    have sum := added.block_error within c.floor_nonneg (le_refl _)
    rw [show ∀ a : K, compound a 0 = a by intro; grind only [compound]] at sum
    exact .block c two fits sum divide
  | update k _ blend sign ih =>
    rw [List.length_append, Semiring.natCast_add, List.length_singleton, Semiring.natCast_one] at fits
    exact (ih (by clear ih sign; grind)).update c k fits blend sign
  | @merge ks ls _ _ _ _ _ _ _ blend l r =>
    rw [List.length_append, Semiring.natCast_add] at fits
    have := natCast_nonneg (K := K) ks.length; have := natCast_nonneg (K := K) ls.length
    exact (l (by clear l r blend; grind)).merge c (r (by clear l r blend; grind)) fits blend
  | reorder _ perm ih => exact (ih (perm.length_eq ▸ fits)).reorder perm

private theorem setting {count : Nat} (hu : 0 ≤ u) (hd : 0 ≤ division) (hfloor : 0 ≤ floor)
    (short : count * blendCost u division < 1) : Setting u division floor (meanDrift u division count) count := by
  have := (blendCost_ge hu hd).1
  refine ⟨hu, hd, hfloor, div_nonneg (by grind) (by grind), le_of_eq ?_, le_of_lt short⟩
  have : 1 - count * blendCost u division ≠ 0 := by grind
  unfold meanDrift; generalize (count : K) = n at *; grind

end Welford

variable {count : Nat} {total deviation peak spread centre : K}

private theorem Welford.mass_le (hcount : count = ks.length) (htotal : (sumOver ks fun k => |x k|) ≤ total) :
    Welford.mass floor x ks ≤ total + count * floor := by
  rw [Welford.mass, sumOver_add, sumOver_const, hcount]; grind

theorem Welford.zero {passing : K} (h : Welford u division floor passing x ks mean squares) (zero : ∀ k ∈ ks, x k = 0) : mean = 0 := by
  have blend {share mean : K} (h : Blends u division floor share 0 0 mean) : mean = 0 := by
    cases h with
    | shift first last => exact last.zero (by have := first.zero; grind)
    | weigh p q last => exact last.zero (by have := p.zero; have := q.zero; grind)
  induction h with
  | single k => exact zero k (by simp)
  | block _ _ added divide => exact divide.zero (by rw [added.of_zeros zero, Field.div_eq_mul_inv, Semiring.zero_mul])
  | update k _ h _ ih => rw [List.forall_mem_append] at zero; exact blend (by rwa [ih zero.1, zero.2 k (by simp)] at h)
  | merge _ _ h l r => rw [List.forall_mem_append] at zero; exact blend (by rwa [l zero.1, r zero.2] at h)
  | reorder _ perm ih => exact ih fun k hk => zero k (perm.mem_iff.1 hk)

/-- The mean, by Welford's method. -/
@[rule "EM-NORM"] theorem welford_mean (kernel : Welford u division floor 0 x ks mean squares) (hcount : count = ks.length)
    (htotal : (sumOver ks fun k => |x k|) ≤ total) (hu : 0 ≤ u) (hd : 0 ≤ division) (hfloor : 0 ≤ floor)
    (short : count * blendCost u division < 1) :
    |mean - meanOver ks x| ≤ if total ≤ 0 then 0 else meanDrift u division count * (total + count * floor) := by
  split
  · have zero (k) (hk : k ∈ ks) : x k = 0 := by
      have := le_sumOver (ks := ks) (fun k _ => abs_nonneg (x k)) hk; clear short; grind [abs]
    rw [kernel.zero zero, meanOver, sumOver_congr zero, sumOver_const]; clear zero short; grind [abs]
  have c := Welford.setting hu hd hfloor short
  exact le_trans (Welford.sound c kernel (hcount ▸ le_refl _)).error (mul_le_mul_left (Welford.mass_le hcount htotal) c.g_nonneg)

private theorem Welford.cross_le {C : K} (h : Welford.Cross floor x ks C) (hcount : count = ks.length) (hfloor : 0 < floor)
    (ne : ks ≠ []) (htotal : (sumOver ks fun k => |x k|) ≤ total) (hdeviation : deviations ks x ≤ count * (deviation * deviation))
    (positive : 0 < deviation) (hpeak : ∀ k ∈ ks, |x k| ≤ peak) (hspread : (sumOver ks fun k => |x k - centre|) ≤ spread) :
    C ≤ count * lesser (deviation * (total + count * floor)) ((peak + floor) * spread) := by
  have n0 := natCast_nonneg (K := K) count
  unfold lesser; split
  · have hS := Welford.mass_le (floor := floor) hcount htotal
    have S0 : 0 < total + count * floor := by
      have := mul_le_mul_right (hcount ▸ one_le_length (K := K) ne) (le_of_lt hfloor)
      have := sumOver_nonneg (ks := ks) fun k _ => abs_nonneg (x k); clear hpeak hdeviation hS; grind
    generalize total + count * floor = S at *
    have key := h.square S deviation; rw [← hcount] at key
    have m0 := Welford.mass_nonneg (le_of_lt hfloor) x ks
    have := mul_le_mul_left hdeviation (square_nonneg S)
    have := mul_le_mul_left (mul_le_mul_left (mul_le_mul hS hS m0 m0) n0) (square_nonneg deviation)
    refine Classical.byContradiction fun no => ?_
    have := mul_pos (mul_pos S0 positive) (b := C - count * (deviation * S)) (by clear hpeak hdeviation key; grind)
    clear hpeak hdeviation no; grind
  · obtain ⟨k, hk⟩ := List.exists_mem_of_ne_nil _ ne
    have := h.spread (peak + floor) centre fun k hk => by have := hpeak k hk; clear hpeak; grind
    rw [← hcount] at this
    have := mul_le_mul_left (mul_le_mul_left hspread n0) (c := peak + floor)
      (by have := hpeak k hk; have := abs_nonneg (x k); clear hpeak; grind)
    clear hpeak; grind

section Squares
variable {x : ι → Real} {u division floor mean squares total deviation peak spread centre : Real}
  (kernel : Welford u division floor 0 x ks mean squares) (hcount : count = ks.length)
  (htotal : (sumOver ks fun k => |x k|) ≤ total) (hdeviation : sqrt (deviations ks x / ks.length) ≤ deviation)
  (hpeak : ∀ k ∈ ks, |x k| ≤ peak) (hspread : (sumOver ks fun k => |x k - centre|) ≤ spread)
  (hu : 0 ≤ u) (hd : 0 ≤ division) (hfloor : 0 < floor) (positive : 0 < deviation) (short : count * blendCost u division < 1)
include kernel hcount htotal hdeviation hpeak hspread hu hd hfloor positive short

private theorem Welford.squares_near :
    let g := meanDrift u division count; let S := total + count * floor
    deviations ks x - squares ≤ welfordCross g S deviation (peak + floor) spread count ∧
    squares - deviations ks x ≤ welfordCross g S deviation (peak + floor) spread count + 3 / 2 * count * (g * S) ^ 2 := by
  have c := Welford.setting hu hd (le_of_lt hfloor) short
  obtain ⟨ne, _, _, C, cross, low, high⟩ := Welford.sound c kernel (hcount ▸ le_refl _)
  have n0 := natCast_nonneg (K := Real) ks.length
  have square := mul_le_mul_left (mul_le_mul hdeviation hdeviation (sqrt_nonneg _) (sqrt_nonneg _)) n0
  rw [sqrt_mul_self (x := deviations ks x / ks.length) (div_nonneg (squaresAbout_nonneg ..) n0), show ks.length * (deviations ks x / ks.length) = deviations ks x by
    have : (ks.length : Real) ≠ 0 := by have := one_le_length (K := Real) ne; clear low high square hpeak; grind
    clear low high square hpeak hdeviation; grind, ← hcount] at square
  have := mul_le_mul_left (Welford.cross_le cross hcount hfloor ne htotal square positive hpeak hspread) c.g_nonneg
  have hS := mul_le_mul_left (Welford.mass_le (floor := floor) hcount htotal) c.g_nonneg
  have m0 := mul_nonneg c.g_nonneg (Welford.mass_nonneg (le_of_lt hfloor) x ks)
  have := mul_le_mul_left (mul_le_mul hS hS m0 m0) n0
  subst hcount; simp only [welfordCross]; clear square hpeak hdeviation short hS m0
  generalize (ks.length : Real) = n at *; grind

/-- How far Welford's squared deviations may fall short. `centre` is any number. -/
@[rule "EM-NORM"] theorem welford_below : deviations ks x - squares ≤
    welfordCross (meanDrift u division count) (total + count * floor) deviation (peak + floor) spread count :=
  (Welford.squares_near kernel hcount htotal hdeviation hpeak hspread hu hd hfloor positive short).1

/-- How far they may overshoot. -/
@[rule "EM-NORM"] theorem welford_above : squares - deviations ks x ≤
    welfordCross (meanDrift u division count) (total + count * floor) deviation (peak + floor) spread count +
      3 / 2 * count * (meanDrift u division count * (total + count * floor)) ^ 2 :=
  (Welford.squares_near kernel hcount htotal hdeviation hpeak hspread hu hd hfloor positive short).2

end Squares
end PyBounds
