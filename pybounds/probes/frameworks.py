"""Moved to `pybounds.running.frameworks`."""

from pybounds.running.frameworks import Absent as Absent
from pybounds.running.frameworks import Framework as Framework
