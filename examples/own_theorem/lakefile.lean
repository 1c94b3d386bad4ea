import Lake
open Lake DSL

package fast_exp where
  srcDir := "lean"

-- `pybounds link`, `export` and `verify` each point this at the installed library.
require pybounds from ".lake/pybounds"

@[default_target] lean_lib FastExp
