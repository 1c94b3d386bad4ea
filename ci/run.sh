#!/usr/bin/env bash
# Sets up a fresh machine, then lints, type-checks, verifies the proofs and runs the tests.
# Arguments go to pytest. Every check runs even if an earlier one fails.
set -euo pipefail
cd "$(dirname "$0")/.."
source ci/setup.sh

find_lean
# Installing mostly waits on the disk and the network, so the proofs build meanwhile. `verify` reports
# any failure of this build.
"$PYBOUNDS_LAKE" build --quiet >/dev/null 2>&1 &
build=$!
trap 'kill "$build" 2>/dev/null || true' EXIT
install_python_packages
provide_vulkan
wait "$build" || true
trap - EXIT
echo "Set up in $SECONDS s."

export PATH=$PWD/.venv/bin:$PATH
# A test that needs Lean fails here, rather than being skipped.
export PYBOUNDS_REQUIRE_LEAN=1
# Packages are installed uncompiled, so without a cache each process would compile torch again.
unset PYTHONDONTWRITEBYTECODE
# Test workers already take every core.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

failed=()
check() {
  local start=$SECONDS
  echo "==> $*"
  "$@" || failed+=("$*")
  echo "    $((SECONDS - start)) s"
}

# These often use one core, so they run beside the tests. Their output comes last.
log=$(mktemp)
trap 'rm -f "$log"' EXIT
(
  check ruff check
  check ruff format --check
  check mypy
  check pybounds verify
  [ ${#failed[@]} -eq 0 ] || { printf 'FAILED: %s\n' "${failed[@]}"; exit 1; }
) >"$log" 2>&1 &
static=$!

check pytest --numprocesses auto --durations 10 --quiet "$@"
# The stock kernels take other paths on a CPU with no AVX-512.
if [ $# -eq 0 ] && grep -qsw avx512f /proc/cpuinfo; then
  check env ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 \
    pytest --numprocesses auto --quiet -m stock tests/ops tests/gradients
fi

wait "$static" || failed+=("the lint, the type check or the proofs")
cat "$log"

if [ ${#failed[@]} -gt 0 ]; then
  printf 'FAILED: %s\n' "${failed[@]}" >&2
  exit 1
fi
echo "All checks passed in $SECONDS s."
