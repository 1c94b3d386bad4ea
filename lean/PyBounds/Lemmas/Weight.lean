import PyBounds.Lemmas.Function
import PyBounds.Model.Weight
/-! A correctly rounded exponential meets the models of a key's weight. -/
namespace PyBounds
variable {E : Exponential} {t d y : Real}

/-- A call of `exp` on the rounded difference meets the model. -/
@[witness Exponential.Gives] theorem Exponential.gives_of_exp (rounded : E.acc.Rounds t d)
    (call : Evaluates exp E.relative E.slope E.absolute d y) : E.Gives t y := by
  have pos := log_two_pos
  refine ⟨d, 1 / log 2, _, rounded, ?_, .refl _ _, ?_⟩
  · rw [show 1 / log 2 * log 2 - 1 = 0 by grind, abs_zero]; exact Std.le_of_lt E.acc.u_pos
  · rwa [show d * (1 / log 2) * log 2 = d by grind]

/-- A kernel with a correctly rounded `exp` meets the model, here with one rescaling. -/
@[witness Weight] theorem Weight.of_rounds {r : Rounder} {fl : Real → Real} (h : ∀ x, r.Rounds x (fl x))
    {score shift higher : Real} (first : score ≤ shift) (second : shift ≤ higher) :
    Weight ⟨r, r.u, 0, r.η⟩ 0 score 1 higher (fl (exp (fl (score - shift))) * fl (exp (fl (shift - higher)))) :=
  have gives (t) : Exponential.Gives ⟨r, r.u, 0, r.η⟩ t (fl (exp (fl t))) :=
    Exponential.gives_of_exp (h t) (.of_rounds h exp _)
  .rescale (.first (by grind) (gives _)) second (gives _)

end PyBounds
