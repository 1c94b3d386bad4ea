"""Former locations of some names."""

import sys
from types import ModuleType
from typing import Any

_MODULES = [m for name, m in sys.modules.items() if name.startswith(("pybounds.ops.", "pybounds.rules."))]


def _find(name: str) -> Any:
    if name == "CONVOLUTIONS":
        return (*_find("FORWARD"), *_find("TRANSPOSED"), *_find("GRAD_INPUT"), *_find("GRAD_WEIGHT"))
    for module in (*_MODULES, sys.modules["pybounds.graph.passes"]):
        found = vars(module).get("checked_integers" if name == "integers" else name)
        if found is not None and name[0] != "_" and not isinstance(found, ModuleType):
            return found
    raise AttributeError(name)


for _old in ("cross_entropy", "scaled", "convolution.functions", "operands", "summation", "contraction"):
    sys.modules[f"pybounds.ops.{_old}"] = ModuleType(_old)
for _name, _module in sys.modules.items():
    if _name.startswith("pybounds.ops.") and (not hasattr(_module, "__path__") or _name.count(".") == 2):
        vars(_module)["__getattr__"] = _find
