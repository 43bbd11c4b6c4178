"""`Posterior`: what `infer` returns, for every model and fitter."""

import copy
from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.data._ids import position_of, title_of
from seqppl.data._segments import Onsets, Segments
from seqppl.data._values import name_array, state_code, to_numbers
from seqppl.parameters._given import distinct_names
from seqppl.posterior import _patterns
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._given_chains import packed_chains
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import (
    counted,
    generator,
    listing,
    one_of,
    whole_number,
    within_memory,
)


class Posterior:
    """The distribution of each sequence's path of states, given the data. Made by `infer`.

    Each query returns a list with one entry per sequence, in the order given. Paths hold the names
    in `states`, which also names the columns of the marginals. Nothing is computed until asked for.
    """

    def __init__(
        self,
        chains: PackedChains,
        states: tuple[Hashable, ...],
        reweight: bool = False,
        approximate: bool = False,
    ) -> None:
        self._mixture = ChainMixture(chains, reweight)
        self._data, self.layout = chains.data, chains.layout
        self.state_names, self._approximate = states, approximate

    @classmethod
    def from_chains(cls, chains: Any, states: Any = None, *, data: Any = None) -> Self:
        """From a list with a `Chain` for each sequence, or from one. A `LabelPath` serves too.

        A `Chain` with a leading axis, as `jax.vmap` builds, holds equally weighted draws. If that
        axis runs over sequences, give `chain.unstack()`. `states` names the states. `data` lends
        its ids, times and labels to frames, plots and checks; the chains run in its order of time.

        >>> import seqppl as sp
        >>> start, edge = np.log([0.5, 0.5]), np.log([[0.9, 0.1], [0.1, 0.9]])
        >>> nodes = np.log([[0.9, 0.1], [0.4, 0.6]]), np.log([[0.2, 0.8]])
        >>> posterior = Posterior.from_chains([sp.Chain(start, x, edge) for x in nodes], ["a", "b"])
        >>> [path.tolist() for path in posterior.best_path()]
        [['a', 'a'], ['b']]
        """
        packed = packed_chains(chains, data)
        names = distinct_names("states", range(packed.states) if states is None else states)
        if len(names) != packed.states:
            raise ValueError(
                f"The chains have {counted(packed.states, 'state')}, "
                f"but states has {counted(len(names), 'name')}."
            )
        return cls(packed, names)

    @property
    def states(self) -> list[Hashable]:
        return list(self.state_names)

    @property
    def exact(self) -> bool:
        """Whether `best_path`, `top_k` and `entropy` are exact.

        Over parameter draws they are not, nor from a recurrent window or an HSMM's forecast.
        """
        return self._mixture.exact_paths and not self._approximate

    @property
    def uncalibrated(self) -> "Posterior":
        """The posterior of the source that `calibrate` repaired. Any other is its own."""
        return self

    def marginals(self) -> list[Float[np.ndarray, "T K"]]:
        """P(state k at step t), given the whole sequence."""
        return self._data._split(self._mixture.marginals())

    def filtered(self) -> list[Float[np.ndarray, "T K"]]:
        """P(state k at step t), given the sequence up to t."""
        return self._data._split(self._probabilities("filtered"))

    def predicted(self) -> list[Float[np.ndarray, "T K"]]:
        """P(state k at step t), given the sequence before t: the forecast one step ahead."""
        return self._data._split(self._probabilities("predicted"))

    def emission_scores(self) -> list[Float[np.ndarray, "T K"]]:
        """log p(observation at t | state k, inputs, earlier observations), and 0 if it is missing.

        For a tagger or a chain of your own they are the node's scores. Over parameter draws they
        are the log of the mean density. Labels never count.
        """
        return self._data._split(self._mixture.emission_scores())

    def best_path(self) -> list[np.ndarray]:
        """The most probable path. Over parameter draws, the most probable of some candidates."""
        return self._data._split(self._named(self._mixture.best_path()))

    def top_k(self, k: int) -> list[tuple[np.ndarray, Float[np.ndarray, " k"]]]:
        """The k best paths `[k, T]` and their log-probabilities; fewer if fewer are possible."""
        k = whole_number("k", k)
        layout, states = self.layout, len(self.state_names) * self._mixture.chains.substates
        kept = layout.cells * (states + 32 * (not self.exact)) + 4 * len(self)
        within_memory(f"top_k({k})", k * (kept + 2 * layout.width * self._mixture.num_transitions))
        longest = min(int(layout.lengths.max(initial=0)), k.bit_length())
        paths, log_probs = self._mixture.top_k(min(k, states**longest))  # There are no more.
        return [
            (self._named(part.T[scores > -np.inf]), scores[scores > -np.inf])
            for part, scores in zip(self._data._split(paths), log_probs, strict=True)
        ]

    def sample(self, n: int, seed: int = 0) -> list[np.ndarray]:
        """n independent paths, `[n, T]`."""
        n = whole_number("n", n)
        named = self._named(np.zeros(0, np.int32)).itemsize // 4
        choices = 16 * (len(self) if self._mixture.reweight else 1)
        within_memory(f"sample({n})", n * (self.layout.size * max(named, 1) + choices))
        paths = self._mixture.sample(n, generator(seed))
        return [part.T for part in self._data._split(self._named(paths))]

    def entropy(self) -> list[float]:
        """The entropy of the path, in nats. Over parameter draws, an estimate from samples."""
        return self._mixture.entropy().tolist()

    def change_time(self, state: Hashable) -> list[Float[np.ndarray, " T+1"]]:
        """P(step t is the first in `state`). The last entry is the probability of never.

        In continuous time it is the first row at which the chain is in `state`.
        """
        return _patterns.change_times(
            self._mixture, state_code(state, self.state_names), self._data
        )

    def segment_count(self, state: Hashable | None = None) -> list[Float[np.ndarray, " T+1"]]:
        """P(the path has n segments), for n from 0 to T. A segment is a run of one state.

        With `state`, only its runs count. A tag such as `B-PER` or `I-PER` stands for its type, and
        the segments are then that type's entities.
        """
        codes = np.arange(len(self.state_names), dtype=np.int32)
        if state is None:
            return _patterns.segment_counts(self._mixture, codes, Onsets(*[codes >= 0] * 3))
        onsets = Onsets.of(self.state_names, state_code(state, self.state_names))
        return _patterns.segment_counts(self._mixture, np.zeros_like(codes), onsets)

    def span_probability(
        self,
        state: Any,
        start: int,
        stop: int,
        *,
        sequence: Any = 0,
        id: Any = None,
        segment: bool = False,
    ) -> float:
        """P(steps `start` to `stop - 1` of one sequence are all in `state`).

        `state` may be a list with one state for each step. With `segment=True` the run, or the
        entity that these tags mark, must also begin and end there. A single tag then stands for an
        entity of its type, however it is tagged. `sequence` and `id` pick the sequence, as in
        `plot`.
        """
        rows = self._rows_of(sequence := position_of(self._data, sequence, id))
        start, stop = whole_number("start", start, 0), whole_number("stop", stop)
        if not start < stop <= rows.stop - rows.start:
            raise ValueError(
                f"A span needs start < stop <= {rows.stop - rows.start}, got {start} and {stop}."
            )
        pattern = list(state) if isinstance(state, list | np.ndarray) else [state]
        if len(pattern) not in (1, stop - start):
            raise ValueError(f"There are {len(pattern)} states for {stop - start} steps.")
        codes = [state_code(x, self.state_names) for x in pattern]
        steps = self._data._as_listed(self.layout.step)[rows][start:stop]
        length, names = rows.stop - rows.start, self.state_names
        start, stop = steps.min(), steps.max() + 1
        single = not isinstance(state, list | np.ndarray)
        if segment and single and Segments.of(names, codes).tags is not None:
            masks = _patterns.entity_masks(Onsets.of(names, codes[0]), length, start, stop)
        else:
            masks = np.ones((length, 1, len(names)), bool)
            masks[steps, 0] = np.equal.outer(codes, np.arange(len(names)))
            if segment:
                first, last = np.broadcast_to(codes, steps.shape)[[steps.argmin(), steps.argmax()]]
                masks[max(start - 1, 0) : start] = ~Segments.of(names, [first]).joins[:, first]
                masks[stop : stop + 1] = ~Segments.of(names, [last]).joins[last]
        allowed = np.ones((self.layout.size, *masks.shape[1:]), bool)
        allowed[rows] = masks
        return min(float(_patterns.stays_within(self._mixture, allowed)[sequence].sum()), 1.0)

    def to_frame(self, probabilities: str = "smoothed") -> pd.DataFrame:
        """One row per step: the ids, the time, and a column `p_<state>` for each state.

        `probabilities` are "smoothed", which are the marginals, "filtered" or "predicted".
        """
        one_of("probabilities", probabilities, ("smoothed", "filtered", "predicted"))
        if probabilities == "smoothed":
            return self._data._step_frame(*self._probability_columns())
        return self._data._step_frame(
            *state_columns(self.states, self._probabilities(probabilities))
        )

    def plot(self, sequence: Any = 0, ax: Any = None, *, id: Any = None) -> Any:
        """Draw one sequence's marginals, stacked, and return the Matplotlib axes.

        A whole number for `sequence` is a position, and anything else is an id. `id` is always one.
        """
        sequence = position_of(self._data, sequence, id)
        ax = self._draw_marginals(ax, self._rows_of(sequence))
        self._name_sequence(ax, sequence)
        return ax

    def plot_states(self, sequence: Any = 0, *, id: Any = None) -> np.ndarray:
        """Draw one sequence's data on its best path, above the marginals. Returns the axes.

        `sequence` and `id` pick the sequence, as in `plot`.
        """
        from seqppl.drawing import _regimes

        rows = self._rows_of(sequence := position_of(self._data, sequence, id))
        times, path = self._times(rows), self._mixture.best_path()[rows]
        axes = _regimes.panels(
            times, self._time_name(), self._channels(rows), [1.6], self._angles()
        )
        for ax in axes[:-1]:
            _regimes.shade(ax, times, path, len(self.state_names))
        self._draw_marginals(axes[-1], rows)
        self._name_sequence(axes[0], sequence)
        return axes

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        draws = "" if self._mixture.exact else f", over {counted(self._mixture.draws, 'draw')}"
        size = f"{counted(len(self), 'sequence')}, {counted(self.layout.size, 'step')}"
        return f"Posterior({size}, states {listing(self.state_names)}{draws})"

    @property
    def _is_timed(self) -> bool:
        """Whether it is of a model in continuous time."""
        return self._mixture.chains.timed is not None

    def _in_time(self) -> Self:
        """The same posterior, whose results are in order of time, however the rows were listed."""
        if self._data._listed is None:
            return self
        twin = copy.copy(self)
        twin._data = self._data._with(_listed=None)
        return twin

    def _named(self, codes: Int[np.ndarray, "*shape"]) -> np.ndarray:
        if all(type(state) is int and state == k for k, state in enumerate(self.state_names)):
            return codes
        return name_array(self.state_names)[codes]

    def _probabilities(self, kind: str) -> Float[np.ndarray, "N K"]:
        if kind == "predicted":
            self._require_predictions()
        return self._causal_mixture().filtered(predicted=kind == "predicted")

    def _causal_mixture(self) -> ChainMixture:
        """Chains in which no step's potentials depend on a later observation."""
        return self._mixture

    def _require_predictions(self) -> None:
        if getattr(self._mixture.chains.model, "conditional", False):
            raise ValueError(
                "A CRF or MEMM scores each state by its step's own inputs, and so predicts none "
                "from the steps before. Use the filtered probabilities."
            )

    def _probability_columns(self) -> list[dict[Hashable, Any]]:
        return state_columns(self.states, self._mixture.marginals())

    def _rows_of(self, sequence: int) -> slice:
        if not self.layout.lengths[sequence]:
            raise ValueError(f"Sequence {sequence} has no steps.")
        return slice(self.layout.starts[sequence], self.layout.ends[sequence])

    def _draw_marginals(self, ax: Any, rows: slice) -> Any:
        from seqppl.drawing import _regimes

        ax = _regimes.probabilities(
            ax, self._times(rows), self._mixture.marginals()[rows], self.states, self._is_timed
        )
        ax.set_xlabel(_regimes.literal(self._time_name()))
        return ax

    def _name_sequence(self, ax: Any, sequence: int) -> None:
        from seqppl.drawing._regimes import literal

        ax.set_title(literal(title_of(self._data, sequence)), loc="right")

    def _channels(self, rows: slice) -> dict[Hashable, np.ndarray]:
        """The observations to draw: numbers, or else text that is blank where missing."""
        channels: dict[Hashable, np.ndarray] = {}
        if self._data._observations is None:
            return channels
        marked = np.isin(np.arange(self.layout.size)[rows], self._mixture.chains.marks())
        for name, cells in zip(self._data.channel_names(), self._data.cells()[rows].T, strict=True):
            try:
                channels[name] = np.where(marked, np.nan, to_numbers(cells, str, ""))
            except ValueError:
                channels[name] = np.where(pd.isna(cells), "", cells).astype(str)
        return channels

    def _angles(self) -> list[Hashable]:
        """The names of the channels that hold angles."""
        return [self._data.channel_names()[d] for d in self._mixture.chains.angles()]

    def _time_name(self) -> str:
        return "step" if self._data._times is None else str(self._data._times.name)

    def _times(self, rows: slice) -> np.ndarray:
        """Times that Matplotlib can place; the step numbers where the data's own will not do."""
        if self._data._times is not None:
            times = self._data._times.iloc[rows]
            if isinstance(times.dtype, pd.PeriodDtype):
                times = times.dt.to_timestamp()
            if times.dtype.kind == "M":
                return times.dt.tz_localize(None).to_numpy()
            if times.dtype.kind in "iuf" and times.is_monotonic_increasing:
                return times.to_numpy(float)
        return self.layout.step[rows]


def state_columns(
    states: Iterable[Hashable], shares: Float[np.ndarray, "N K"]
) -> list[dict[Hashable, Any]]:
    return [{f"p_{state}": shares[:, k]} for k, state in enumerate(states)]
