"""Replicated data: new sequences like the given ones, each under its own draw."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
from jaxtyping import Shaped

from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array, to_codes
from seqppl.emissions._encoding import decode
from seqppl.emissions._lanes import require_finite
from seqppl.fit.bayes._draws import Draws
from seqppl.models._fitted import Fitted
from seqppl.models._model import Model
from seqppl.models._needed_inputs import require_inputs
from seqppl.models._replication import can_simulate, simulated_like
from seqppl.models._rows import outcomes
from seqppl.models._simulation import emptied, replicates
from seqppl.parameters._paths import with_values
from seqppl.runtime._arguments import whole_number
from seqppl.runtime._progress import tracked


def can_replicate(model: Model) -> bool:
    """Row for row. With exact times, new data has rows of its own."""
    return (_is_compiled(model) or can_simulate(model)) and not model.has_exact_times


def simulated_data(
    found: Fitted, data: Sequences, count: int, rng: np.random.Generator, fitted: bool
) -> list[Sequences]:
    """`count` data sets, with their states as labels. `fitted` says that `data` was fitted."""
    model, emission = found.model, found.model.node_emission()
    if _is_compiled(model) and (model.has_exact_times or (emission and emission.silent_states())):
        return _each_anew(found, data, whole_number("draws", count), rng)
    if not _is_compiled(model):
        return list(_one_by_one(found, data, whole_number("draws", count), rng))
    # The fitted data may lend a Multinomial its totals, but not an autoregression its lags.
    if emission is not None and (not fitted or emission.num_lags()):
        data = emptied(model, data)
    require_inputs(model, data, emitting=True)
    paths, rows = replicates(found.chains(data), count, rng)
    labels = name_array(model.state_names)[paths]
    if emission is None:
        return [data._with(_labels=path) for path in labels]
    cells = decode(emission, require_finite(rows))
    named = data._with(_channels=emission.channel_names)
    return [named._with(_observations=x, _labels=z) for x, z in zip(cells, labels, strict=True)]


def simulated_outcomes(
    draws: Draws, data: Sequences, rng: np.random.Generator
) -> Shaped[np.ndarray, "draw N D"]:
    """Under each draw, new values of all that the model gives the likelihood of."""
    if _is_compiled(draws.model):
        return replicates(draws.fitted().chains(data), draws.count, rng)[1]
    each = _one_by_one(draws.fitted(), data, draws.count, rng)
    return np.stack([outcomes(draws.model, x) for x in each])


def _is_compiled(model: Model) -> bool:
    """Whether the engine can simulate it: a path of its chain, and then any emission."""
    return model.conditional or model.node_emission() is not None


def _each_anew(
    found: Fitted, data: Sequences, count: int, rng: np.random.Generator
) -> list[Sequences]:
    """By `HMM.simulate`, which adds rows at exact times, and marks the silent states."""
    if found.by_group is not None:
        raise ValueError(
            "With exact times or silent states, simulate one group of a pooled fit at a time, from "
            "fit.group(name)."
        )
    models = tracked([*islice(cycle(found.each()), count)], "Simulating", found.progress)
    return [model.simulate(inputs=data, seed=int(rng.integers(2**31))) for model in models]


def _one_by_one(
    found: Fitted, data: Sequences, count: int, rng: np.random.Generator
) -> Iterator[Sequences]:
    """By the model's own `simulate`. After a pooled fit, each group has its own values."""
    picked = tracked([*islice(cycle(enumerate(found.each())), count)], "Simulating", found.progress)
    if found.by_group is None:
        yield from (simulated_like(model, data, rng) for _, model in picked)
        return
    names = data._by_group()[1]
    codes, values = to_codes(data._groups)[0], found.by_group(names)  # type: ignore[arg-type]
    parts = [data._only(np.flatnonzero(codes == g)) for g in range(len(names))]
    rows = np.argsort(np.argsort(codes[data.layout.sequence], kind="stable"))
    for i, model in picked:
        own = ({path: x[i, g, ...] for path, x in values.items()} for g in range(len(names)))
        each = [
            simulated_like(with_values(model, x), part, rng)
            for x, part in zip(own, parts, strict=True)
        ]
        observations, labels = [x.cells() for x in each], [x._labels for x in each]
        yield data._with(
            _observations=np.concatenate(observations)[rows],
            _labels=None if labels[0] is None else np.concatenate(labels)[rows],  # type: ignore[arg-type]
            _channels=each[0]._channels,
        )
