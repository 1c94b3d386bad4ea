"""`python -m pybounds`."""

from pybounds.cli import main

main(prog_name="pybounds")
