import Lake
open Lake DSL

package pybounds where
  srcDir := "lean"
  -- `lake env lean` finds modules only in the build folder, even when they came from a cache.
  restoreAllArtifacts := true
  leanOptions := #[⟨`autoImplicit, false⟩, ⟨`warningAsError, true⟩]

@[default_target] lean_lib PyBounds
