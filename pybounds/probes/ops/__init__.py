"""Each op's own probes. Importing a module registers its families, so every module is imported here."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
