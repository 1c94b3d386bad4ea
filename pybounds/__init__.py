"""Check kernels against error bounds proved in Lean, not guessed tolerances."""

import importlib
from typing import TYPE_CHECKING, Any

# The public names load when the first is used, so that importing pybounds, or asking for help, is quick.
if TYPE_CHECKING:
    from pybounds._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name == "__all__" or not name.startswith("_"):
            public = {
                key: value
                for key, value in vars(importlib.import_module("pybounds._api")).items()
                if key[0].isalpha()
            }
            globals().update(public, __all__=sorted(public))
        if name not in globals():
            raise AttributeError(f"module 'pybounds' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
