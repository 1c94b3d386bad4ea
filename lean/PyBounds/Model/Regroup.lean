import PyBounds.Model.Expansion
/-! What a kernel may compute for a polynomial whose sums and products it reassociates and distributes.

`Computes` takes the roundings of an arrangement as given. Here they are counted, so that a bound needs only
what no arrangement changes: how many monomials there are, and their degree. A monomial that is zero changes
nothing, and is left out. -/
namespace PyBounds
variable {K : Type} [OField K]

/-- What an arrangement does. All but `monomials` are the most that any one monomial meets. -/
structure Work (K : Type) where
  monomials : Nat
  additions : Nat
  multiplications : Nat
  /-- The compound relative error of any other steps, such as roundings to a narrower format. -/
  conversions : K

/-- Some arrangement of `p` gives `y`. A result is rounded with the relative error `u`, and a matrix unit may
cut each operand of an addition by `cut`. -/
inductive Arranges (floor u cut : K) : Work K → Expansion K → K → Prop
  | input (x : K) : Arranges floor u cut ⟨1, 0, 0, 0⟩ (.of x) x
  | add {v w p q x y x' y' z} : Arranges floor u cut v p x → Arranges floor u cut w q y →
      Perturbs cut floor x x' → Perturbs cut floor y y' → Perturbs u floor (x' + y') z →
      Arranges floor u cut ⟨v.monomials + w.monomials, max v.additions w.additions + 1,
        max v.multiplications w.multiplications, greater v.conversions w.conversions⟩ (p + q) z
  | multiply {v w p q x y z} : Arranges floor u cut v p x → Arranges floor u cut w q y → Perturbs u floor (x * y) z →
      Arranges floor u cut ⟨v.monomials * w.monomials, v.additions + w.additions,
        v.multiplications + w.multiplications + 1, compound v.conversions w.conversions⟩ (p * q) z
  | convert {w p x y σ} : Arranges floor u cut w p x → Perturbs σ floor x y →
      Arranges floor u cut { w with conversions := compound w.conversions σ } p y

/-- A kernel may deliver `y` for `p`, which has at most `terms` monomials. None has more than `degree` factors,
or meets more than `depth` additions. A minus sign goes with one of a monomial's factors. -/
@[model] def Regroups (floor u cut conversions : K) (terms degree depth : Nat) (p : Expansion K) (y : K) : Prop :=
  ∃ w q, Arranges floor u cut w q y ∧ q.Within p ∧
    w.monomials ≤ terms ∧ w.multiplications < degree ∧ w.additions ≤ depth ∧ w.conversions ≤ conversions

/-- Each of `products` may round its two operands and its result to a narrower format, whose unit roundoff is
`v`, and a monomial may pass through that `passes` times more. Each of `decays` may be split between two calls
of `exp`, which err by `call`. -/
@[formula] def regroupConversions (v call : K) (products passes decays : Nat) : K :=
  compound (growth v (3 * products + passes)) (growth call (2 * decays))

/-- A step that loses nothing of a result that has under `width` bits, on a grid no finer than `least`. -/
def Lossless (width : Nat) (least x y : K) : Prop :=
  ∀ e, least ≤ pow2 e → OnGrid e x → |x| < 2 ^ width * pow2 e → y = x

/-- Some arrangement of `p`, by such steps, gives `y`. Each monomial's factors are multiples of powers of two, of
one at most, whose product is at least `2 ^ e`. No arrangement changes that. -/
@[model] inductive RegroupsOnGrid (width : Nat) (least : K) : Int → Expansion K → K → Prop
  | input {e x} : OnGrid e x → e ≤ 0 → RegroupsOnGrid width least e (.of x) x
  | add {e f p q x y z} : RegroupsOnGrid width least e p x → RegroupsOnGrid width least f q y →
      Lossless width least (x + y) z → RegroupsOnGrid width least (min e f) (p + q) z
  | multiply {e f p q x y z} : RegroupsOnGrid width least e p x → RegroupsOnGrid width least f q y →
      Lossless width least (x * y) z → RegroupsOnGrid width least (e + f) (p * q) z
  | convert {e p x y} : RegroupsOnGrid width least e p x → Lossless width least x y → RegroupsOnGrid width least e p y

end PyBounds
