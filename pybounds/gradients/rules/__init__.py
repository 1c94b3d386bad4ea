"""The gradient of each primitive. Importing a module registers its rules, so every module is imported here."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
