"""How a mutant replaces the function or property that states a rule."""

import sys
from functools import reduce
from typing import NamedTuple
from unittest.mock import patch


class Instead(NamedTuple):
    """`mutant` runs in place of `rule`. It is given the real rule, and then the arguments."""

    rule: object
    mutant: object

    def apply(self, stack):
        real = getattr(self.rule, "fget", self.rule)

        def mutated(*arguments, **keywords):
            return self.mutant(real, *arguments, **keywords)

        replacement = mutated if real is self.rule else property(mutated)
        *classes, name = real.__qualname__.split(".")
        owners = [reduce(getattr, classes, sys.modules[real.__module__])]
        if not classes:  # Other modules may have imported the function by name.
            ours = (each for key, each in sys.modules.items() if key.startswith("floodmark."))
            owners = [each for each in ours if vars(each).get(name) is real]
        for owner in owners:
            stack.enter_context(patch.object(owner, name, replacement))


def always(rule, answer=None):
    """A mutant in which the rule does nothing, and always gives this answer."""
    return Instead(rule, lambda *arguments, **keywords: answer)
