"""Moved to `pybounds.running.layouts`."""

from pybounds.running.layouts import Placement as Placement
from pybounds.running.layouts import placement as placement
from pybounds.running.layouts import poison as poison
