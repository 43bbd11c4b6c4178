"""One form for a model, a point fit and a Bayesian fit, which predictions and checks take."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from seqppl.data._sequences import Sequences
from seqppl.models._hmm import HMM
from seqppl.models._inference import chains_at_origins, chains_of
from seqppl.models._model import Model
from seqppl.models._starting import require_values
from seqppl.parameters._declaration import Values
from seqppl.parameters._origins import shifted_by_group
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import as_working_dtype, compiled_form, with_structure
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._groups import ByGroup
from seqppl.runtime._arguments import listing, warn
from seqppl.runtime._compiled import compiled


@dataclass(frozen=True)
class Fitted:
    """`model` lends the names. Each leaf of `draws`, if there are any, has a first axis of them.

    The draws are in the user's units, and are always measured from the origins that `model` has.
    After a pooled fit, `by_group` turns groups' names into their values, `[draws, groups, ...]`.
    A name outside `expected`, unless that is None, gets a warning. `absorbing` has the states that
    a point fit's data never leaves.
    """

    model: Any
    draws: Any = None
    progress: bool = True
    by_group: Callable[[tuple[Hashable, ...]], Values] | None = None
    expected: tuple[Hashable, ...] | None = None
    absorbing: tuple[int, ...] = ()

    @property
    def count(self) -> int:
        return 1 if self.draws is None else num_draws(self.draws)

    def stacked(self, progress: bool = True) -> "Fitted":
        """With a first axis on every leaf of `draws`. A single model becomes one draw."""
        count, model = self.count, with_structure(self.model)
        draws = jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), model)
        draws = draws if self.draws is None else with_values(draws, values_of(self.draws))
        return replace(self, draws=draws, progress=progress)

    def matched(self, data: Sequences) -> "Fitted":
        """With the channels, symbols and inputs of `data`, even if it was never fitted."""
        return replace(self, model=self.model.matched_to(data))

    def chains(self, data: Any, clamp: bool = False) -> PackedChains:
        if self.draws is None:
            return chains_of(self.model, data, clamp)
        data, draws = self.model.as_sequences(data), compiled_form(self.stacked().draws)
        if self.by_group is None:
            chains = chains_at_origins(self.model, data, clamp)
        else:
            data, names = data._by_group()
            if new := [x for x in names if self.expected and x not in self.expected]:
                warn(
                    f"The fit has no group {listing(new)}, whose parameters so come from the "
                    "population alone. To let a new group's data count, use fit.new_group(data)."
                )
            own = shifted_by_group(self.model, values_of(self.draws), self.by_group(names), 1)
            draws = with_values(
                draws, {path: ByGroup(as_working_dtype(x)) for path, x in own.items()}
            )
            chains = chains_at_origins(self.model, data, clamp)
            chains = replace(chains, tiles=(), groups=data.layout.lane_groups)
        return replace(chains, model=draws, draws=self.count, progress=self.progress)

    def of_one_group(self) -> "Fitted":
        if self.by_group is not None:
            raise ValueError(
                "This fit's parameters vary by group. Say whose readings these are, with "
                "fit.group(name) or fit.new_group()."
            )
        return self

    def each(self) -> Iterator[Any]:
        values = values_of(self.stacked().draws)
        for draw in range(self.count):
            yield with_values(self.model, {path: x[draw] for path, x in values.items()})


def num_draws(draws: Model) -> int:
    """Of a model whose parameters each have a first axis of draws."""
    return len(next(iter(values_of(draws).values()), [None]))


def is_generative(model: Any) -> bool:
    return isinstance(model, Model) and not model.conditional


def fitted(source: Any, draws: int | None, chains_only: bool = False) -> Fitted:
    """Of an HMM or, for a use that needs `chains_only`, of any model of the observations.

    `draws` thins those of a Bayesian fit.
    """
    if hasattr(source, "to_arviz"):
        found = source._fitted(draws)
    else:
        model = source if isinstance(source, Model) else getattr(source, "model", source)
        found = Fitted(model, absorbing=getattr(source, "_never_left", ()))
    name = type(found.model).__name__
    if hasattr(source, "_stream") and hasattr(source, "source"):
        raise TypeError(
            "This needs a model of the observations, and calibration repairs only the states' "
            "probabilities. Give it calibrated.source."
        )
    if not is_generative(found.model):
        raise TypeError(
            f"source must be a model or a fit of the observations, such as an HMM, got {name}."
        )
    if not chains_only and (found.model.writes_chain or not isinstance(found.model, HMM)):
        raise TypeError(
            f"This needs a model's emission and transitions, and {name} gives only a whole "
            "sequence's chain. Write them as the parts of an HMM, or use infer and decide."
        )
    require_values(found.model)
    if found.draws is None:
        return replace(found, model=found.model.with_origins(None))
    return found


@compiled
def transitions_by_draw(draws: HMM, inputs: Any = None) -> tuple[Array, Any, Array | None]:
    """The log-potentials of the start, the edge and the stop, each with a first axis of draws."""
    return jax.vmap(lambda model: model.transition_potentials(inputs))(draws)
