"""One handler per API. Each translates between the wire and the owner of the rule.

Importing a module registers its handlers, and so advertises their APIs.
"""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
