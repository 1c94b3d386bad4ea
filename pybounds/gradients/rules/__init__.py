"""The gradient of each primitive. Every module here is imported, which registers its rules."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
