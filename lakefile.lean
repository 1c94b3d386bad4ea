import Lake
open Lake DSL

package pybounds where
  srcDir := "lean"
  leanOptions := #[⟨`autoImplicit, false⟩, ⟨`warningAsError, true⟩]

@[default_target] lean_lib PyBounds
