"""The ops. Importing a module registers its functions and primitives, so every module is imported here."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
