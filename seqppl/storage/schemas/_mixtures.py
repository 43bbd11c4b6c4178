"""The schemas of a mixture of models, which holds its components as the models that they are."""

from typing import Any

from seqppl.models.mixtures import _names
from seqppl.models.mixtures._components import named_components
from seqppl.storage._schema import Schema, require
from seqppl.storage.schemas._emissions import EMISSION
from seqppl.storage.schemas._models import INITIAL
from seqppl.storage.schemas._parameters import MODEL


def _check_mixture(model: Any) -> None:
    if model.state_names is None:  # The form that compiled code sees has no names.
        return
    count = len(named_components(list(model._components), model._names))
    require(model.initial_part._num_states == count, "The membership is of other components")
    model.initial_part.with_shapes(count)
    require(sum(model._sizes()) == len(model.state_names), "The states are not the components'")
    _names.checked(model, model.state_names)


SCHEMAS = [
    Schema(
        "MixtureOf",
        "models.mixtures._mixture_of",
        "components=_components names=_names membership=initial_part",
        extends=MODEL,
        unsaved="_pattern",
        make=lambda keys: {"_pattern": None},
        check_unstacked=_check_mixture,
    ),
    Schema(
        "ComponentEmissions", "models.mixtures._emission", "parts states sizes", extends=EMISSION
    ),
    Schema("MembershipLogit", "transitions._membership", extends=INITIAL),
]
