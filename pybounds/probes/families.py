"""Each op's probes and domain, by its name."""

import pybounds.ops  # noqa: F401
from pybounds.graph.probing import Probe as Probe
from pybounds.graph.probing import Site as Site
from pybounds.graph.registry import PRIMITIVES

FAMILIES = {name: [each.probes] for name, each in PRIMITIVES.items() if each.probes}
DOMAINS = {name: each.domain for name, each in PRIMITIVES.items() if each.domain}
