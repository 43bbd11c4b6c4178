"""Which of a mixture's components each sequence follows."""

from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array
from seqppl.models._batch import Batch
from seqppl.models._fitted import fitted
from seqppl.models._independent import independent
from seqppl.models._states import component_spans
from seqppl.models.mixtures._starts import possible_components
from seqppl.posterior import _queries
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import as_html, counted

Shares = Float[np.ndarray, "S C"]


def membership(source: Any, data: Any, *, clamp: bool = False, draws: int = 500) -> "Membership":
    """The probability that each sequence of `data` follows each component of a `MixtureOf`.

    `source` is the mixture or a fit of it, and `data` may be new. Labels count only with
    `clamp=True`. A Bayesian fit is averaged over `draws` of its draws.

    >>> import seqppl as sp
    >>> plain = [sp.HMM(1, sp.emissions.Poisson(x), initial=[1], transition=[[1]]) for x in (2, 5)]
    >>> model = sp.MixtureOf(plain, ["quiet", "busy"], membership=[0.8, 0.2])
    >>> membership(model, [[1, 3], [6, 4, 5]]).to_frame().round(2)
       sequence component  p_quiet  p_busy  prior_quiet  prior_busy
    0         0     quiet     0.98    0.02          0.8         0.2
    1         1      busy     0.03    0.97          0.8         0.2
    """
    found = fitted(source, draws, chains_only=True)
    if not found.model.component_parts():
        raise TypeError(f"source must be a MixtureOf or its fit, got {type(found.model).__name__}.")
    data = found.model.as_sequences(data)
    for sequence in np.flatnonzero(data.lengths == 0)[:1]:
        raise ValueError(f"Sequence {sequence} has no steps, and so no membership.")
    model = (found := found.matched(data)).model
    possible = possible_components(model, data)
    by_step = ChainMixture(found.chains(data, clamp)).average(_by_component)
    prior, posterior = by_step[data.layout.starts].astype(float).swapaxes(0, 1)
    return Membership(data, tuple(model.components), prior, posterior, possible)


def _by_component(model: Any, batch: Batch) -> tuple[Float[Array, "T 2 C B"], Array]:
    """The prior, which holds only at a sequence's first step, and the posterior."""
    posterior, scales = _queries.marginals(model, batch)
    chain = model.potentials(batch)
    start = chain.start[None, :, None] if chain.start.ndim == 1 else chain.start
    prior = jnp.broadcast_to(chain.sum_substates(jnp.exp(start)), posterior.shape)
    both = jnp.stack([prior, posterior], 1)
    return jnp.stack([both[:, :, span].sum(2) for span in component_spans(model)], 2), scales


class Membership:
    """Each sequence's probabilities of following each component. Made by `membership`.

    `probabilities` is `[sequences, components]`, given all that was seen, and `prior` is the same
    from the inputs alone. `posterior` has one step for each sequence, whose states are the
    components, so `decide` takes it. Its labels are the components that the data's labels name.
    """

    def __init__(
        self,
        data: Sequences,
        components: tuple[Hashable, ...],
        prior: Shares,
        probabilities: Shares,
        possible: np.ndarray | None,
    ) -> None:
        self.components = list(components)
        self.prior, self.probabilities = (
            x / x.sum(1, keepdims=True) for x in (prior, probabilities)
        )
        labels = None
        if possible is not None:
            codes = np.where(possible.sum(1) == 1, possible.argmax(1), -1)
            labels = np.fromiter([*components, None], object)[codes]
        self._data = Sequences(labels=[[None]])._with(
            layout=Layout(np.ones(len(data), int)),
            _labels=labels,
            _ids=data._ids,
            _weights=data._weights,
            _groups=data._groups,
        )
        with np.errstate(divide="ignore"):
            self.posterior = independent(self._data, np.log(self.probabilities), components)

    @property
    def likeliest(self) -> np.ndarray:
        """The name of each sequence's most probable component."""
        return name_array(tuple(self.components))[self.probabilities.argmax(1)]

    def to_frame(self) -> pd.DataFrame:
        """One row per sequence: ids, the likeliest `component`, `p_<name>` and `prior_<name>`."""
        columns: dict[Hashable, Any] = {"component": self.likeliest}
        for prefix, shares in {"p": self.probabilities, "prior": self.prior}.items():
            columns |= {f"{prefix}_{x}": shares[:, c] for c, x in enumerate(self.components)}
        return self._data._sequence_frame(columns)

    def plot(self, ax: Any = None) -> Any:
        """Draw every sequence's probabilities, cluster by cluster. Returns the Matplotlib axes."""
        from seqppl.drawing import _clusters

        return _clusters.membership(ax, self.probabilities, self.components)

    def __repr__(self) -> str:
        size = counted(len(self.prior), "sequence")
        return f"Membership of {size}\n{self._summary().to_string(float_format='{:.3f}'.format)}"

    def _repr_html_(self) -> str:
        return as_html(self._summary().to_html(float_format="{:.3f}".format))

    def _summary(self) -> pd.DataFrame:
        """Each cluster's size, and its sequences' mean probability of each component."""
        chosen = self.probabilities.argmax(1)[:, None] == np.arange(len(self.components))
        sizes = chosen.sum(0)
        means = chosen.T @ self.probabilities / np.where(sizes > 0, sizes, np.nan)[:, None]
        columns = {f"mean p_{x}": means[:, c] for c, x in enumerate(self.components)}
        return pd.DataFrame({"likeliest for": sizes} | columns, self.components)
