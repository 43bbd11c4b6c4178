"""`Original`: a model as the user gave it, where a fit works on a compact form of it."""

from typing import NamedTuple

from numpyro.distributions import Distribution

from seqppl.models._model import Model
from seqppl.parameters._declaration import SUCCESSOR, Values
from seqppl.parameters._fixed import Masks
from seqppl.transitions._successors import narrowed


class Original(NamedTuple):
    """`fixed` and `priors` have the shapes of `model`. `compact` is None if the fit does too."""

    model: Model
    fixed: Masks
    priors: dict[str, Distribution]
    compact: Model | None

    def expanded(self, model: Model) -> Model:
        """A model of the fit's, with its parameters in the user's shapes."""
        return model if self.compact is None else model.expanded(self.model)

    def narrowed(self, values: Values) -> Values:
        """Values or masks in the user's shapes, in those of the fit."""
        if self.compact is None:
            return values
        declared, table = self.compact.declarations(), self.compact.successors  # type: ignore[attr-defined]
        return {
            path: narrowed(x, table) if SUCCESSOR in declared[path].axes else x
            for path, x in values.items()
        }


def compact_form(model: Model, priors: Values) -> Model | None:
    """There is none if the user's `priors` have one on the transitions, which is of the whole."""
    declared = model.declarations() if priors else {}
    if any(declared[path].potential == "edge" for path in priors):
        return None
    return None if (compact := model.compacted()) is model else compact
