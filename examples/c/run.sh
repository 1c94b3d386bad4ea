#!/usr/bin/env bash
# Checks the C kernel. Arguments go to the compiler: `run.sh -DDROP_TAIL` plants a fault.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"${CC:-cc}" -O2 "$@" -o "$work/matmul" "$(dirname "$0")/matmul.c"
pybounds cases matmul a=12xK b=Kx12 --size K=1040 --tile K=32 --guarded --layout any \
    --profile cpu -o "$work/probes"
"$work/matmul" "$work/probes"
pybounds check "$work/probes"
