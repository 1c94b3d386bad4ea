/-! Lets a rule take its many numbers as the fields of a structure. -/
namespace PyBounds

/-- A rule's argument of this type stands for one variable for each field of `α`, under the field's name. The exporter unfolds
the definitions that take it, so a formula may use them. -/
abbrev Variables (α : Type) : Type := α

end PyBounds
