- id: pybounds-lint
  name: pybounds lint
  description: Checks that the proofs are fresh and that every registration keeps the rules. Runs no kernel.
  entry: pybounds lint
  # The project's own environment, because linting imports its kernels.
  language: system
  pass_filenames: false
  always_run: true
