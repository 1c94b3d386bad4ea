import Lake
open Lake DSL

package fast_exp where
  srcDir := "lean"
  -- The export finds modules only in the build folder, even when they came from a cache.
  restoreAllArtifacts := true

-- `pybounds link`, `export` and `verify` each point this at the installed library.
require pybounds from ".lake/pybounds"

@[default_target] lean_lib FastExp
