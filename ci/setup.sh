# shellcheck shell=bash
# Sourced by run.sh: provides Python with the test dependencies, and the pinned Lean.

fail() { echo "error: $*" >&2; exit 2; }

lean_version=$(sed 's/.*:v//' lean-toolchain)

has_pinned_lean() { "$1" --version 2>/dev/null | grep -qF "(Lean version $lean_version)"; }

# Sets PYBOUNDS_LAKE to a lake of the pinned version, installing one under .toolchain if need be.
find_lean() {
  local candidate manager
  for candidate in "${PYBOUNDS_LAKE:-}" "$(command -v lake || true)" "$PWD/.toolchain/bin/lake"; do
    if [ -n "$candidate" ] && has_pinned_lean "$candidate"; then
      export PYBOUNDS_LAKE=$candidate
      return
    fi
  done
  for manager in micromamba mamba conda; do
    if command -v "$manager" >/dev/null; then
      rm -rf .toolchain
      "$manager" create --yes --quiet --prefix "$PWD/.toolchain" --override-channels --channel conda-forge \
        "lean4=$lean_version" || fail "$manager could not install lean4 $lean_version from conda-forge."
      export PYBOUNDS_LAKE=$PWD/.toolchain/bin/lake
      return
    fi
  done
  fail "Lean $lean_version is needed. Install elan (https://lean-lang.org/install), which provides lake," \
    "or one of micromamba, mamba and conda, with which this script installs Lean itself."
}

# Makes .venv, unless it exists, and installs the project there with all that the tests need.
install_python_packages() {
  local python=${PYTHON:-python3}
  if [ ! -x .venv/bin/pip ]; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
      fail "Python 3.11 or later is needed. Install it, and name it in PYTHON if it is not python3."
    "$python" -m venv .venv || fail "$python cannot make a virtual environment. On Debian, install python3-venv."
  fi
  .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[test,dojo]'
}

has_vulkan() {
  .venv/bin/python -c 'import sys, wgpu
sys.exit(not any(each.info["backend_type"] in ("Vulkan", "Metal") for each in wgpu.gpu.enumerate_adapters_sync()))' 2>/dev/null
}

# The WGSL examples need a device. Mesa's lavapipe is a Vulkan driver that runs on the CPU.
provide_vulkan() {
  local root=()
  has_vulkan && return
  [ "$(id -u)" = 0 ] || root=(sudo)
  if command -v apt-get >/dev/null; then
    "${root[@]}" apt-get update -qq || true
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --yes --no-install-recommends mesa-vulkan-drivers libvulkan1 >/dev/null || true
  fi
  has_vulkan || fail "The WGSL examples need a Vulkan driver. Install Mesa's lavapipe (mesa-vulkan-drivers on Debian)."
}
