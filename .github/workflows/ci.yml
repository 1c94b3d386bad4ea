name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      # Installs elan, and the Lean that lean-toolchain names. The script does the building.
      - uses: leanprover/lean-action@v1
        with:
          auto-config: false
      - run: ci/run.sh
