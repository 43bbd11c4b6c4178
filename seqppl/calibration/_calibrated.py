"""`Calibrated`: a source with its repair, which `calibrate` returns."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.calibration._repair import Repair
from seqppl.calibration._sources import posterior_of
from seqppl.calibration._stream import calibrated_stream
from seqppl.data._sequences import Sequences
from seqppl.fit.results._fingerprint import Fingerprint, is_same_data
from seqppl.fit.results._summary import Summary
from seqppl.models._batch import labelled
from seqppl.models._provenance import was_fitted_to
from seqppl.models._stream import Stream
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._mixture import ChainMixture
from seqppl.posterior._posterior import Posterior

_UNTOUCHED = Repair("untouched")


@dataclass(frozen=True, eq=False, repr=False)
class Calibrated:
    """A fitted `source` and the `repair` that was chosen for it. Made by `calibrate`.

    It has `infer`, and so serves every loss and every check of a posterior. Where its source can
    stream, `Filter` and `Alarm` take it too.
    """

    source: Any
    _states: tuple[Hashable, ...]
    _repair: Repair = _UNTOUCHED
    _online: Repair = _UNTOUCHED
    _table: pd.DataFrame | None = None
    _method: str = ""
    _seen: Fingerprint | None = None
    notes: tuple[str, ...] = ()

    @property
    def states(self) -> list[Hashable]:
        return list(self._states)

    @property
    def repair(self) -> str:
        """Its name, as in the summary's table."""
        return self._repair.name

    @property
    def temperature(self) -> float:
        """What the source's scores are divided by: about how many times over they count."""
        return 1.0 if self._repair.temperature is None else self._repair.temperature.value

    def infer(self, data: Any, *, clamp: bool = False, **options: Any) -> Posterior:
        """The calibrated posterior. Other keywords, such as `draws`, go to the source's `infer`."""

        @cache
        def raw(clamped: bool) -> Posterior:
            return posterior_of(self.source, data, clamped, **options)

        def repaired(repair: Repair) -> PackedChains:
            if not clamp or repair.stacked is None:
                return repair.chains(raw(clamp)._mixture.chains)
            chains = repair.chains(raw(False)._mixture.chains)  # The regression reads no labels.
            return replace(chains, batch=labelled(chains.batch, self._states, chains.data))

        if self._repair.temperature is None:
            return raw(clamp)
        online = None if self._online is self._repair else partial(repaired, self._online)
        can_predict = self._online.stacked is None
        return _CalibratedPosterior(repaired(self._repair), raw(clamp), online, can_predict)

    def summary(self) -> Summary:
        """What was chosen and what that gained, with every candidate's cross-validated scores."""
        facts = {"source": _name_of(self.source), "repair": self._described(self._repair)}
        if (table := self._table) is None:
            return Summary(facts, {}, pd.DataFrame(), self.notes)
        if self._online.name != self._repair.name or self._repair.stacked is not None:
            facts["from the past alone"] = self._described(self._online)
        before, after = table.iloc[0], table.loc[self.repair]
        facts["held out"] = self._method
        facts["log score"] = f"{after.log_score:.4g} a step, from {before.log_score:.4g}"
        if "realised" in table:
            facts["realised cost"] = f"{after.realised:.5g}, from {before.realised:.5g}"
            facts["expected cost"] = f"{after.expected:.5g}, from {before.expected:.5g}"
        frame = table.assign(chosen=table.index == self.repair)
        shown = table.map("{:.4g}".format).assign(chosen=np.where(frame["chosen"], "*", ""))
        return Summary(facts, {"candidates": shown.rename_axis(None)}, frame, self.notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw each candidate's cross-validated cost, or its log score, and return the axes."""
        from seqppl.drawing import _repairs

        if self._table is None:
            raise ValueError(f"There is nothing to draw. {self.notes[0]}")
        return _repairs.candidates(ax, self._table, self.repair)

    def __repr__(self) -> str:
        return f"Calibrated({_name_of(self.source)}; {self._described(self._repair)})"

    def _was_fitted_to(self, data: Sequences) -> bool:
        chosen_on_it = self._seen is not None and is_same_data(self._seen, data)
        return chosen_on_it or was_fitted_to(self.source, data)

    def _stream(self, draws: int) -> Stream:
        return calibrated_stream(self.source, self._online, draws)

    @staticmethod
    def _described(repair: Repair) -> str:
        if repair.temperature is None or (repair.stacked and not repair.stacked.spans):
            return repair.name
        value = f"{repair.temperature.value:.3g}"
        if repair.stacked is None:
            return repair.name.replace("temperature", f"temperature {value}")
        return f"{repair.name}, on a temperature of {value}"


class _CalibratedPosterior(Posterior):
    """`online` gives the chains of a repair that reads only the past, if these look ahead.

    `can_predict` is false if that repair is a regression, whose transition into a step already
    depends on the step's reading.
    """

    def __init__(
        self,
        chains: PackedChains,
        source: Posterior,
        online: Callable[[], PackedChains] | None,
        can_predict: bool,
    ) -> None:
        approximate = source._approximate
        super().__init__(chains, source.state_names, source._mixture.reweight, approximate)
        self._source, self._online, self._can_predict = source, online, can_predict

    @property
    def uncalibrated(self) -> Posterior:
        return self._source

    def emission_scores(self) -> list[Float[np.ndarray, "T K"]]:
        """Those of the source."""
        return self._data._split(self._source._mixture.emission_scores())

    def _causal_mixture(self) -> ChainMixture:
        if self._online is None:
            return self._mixture
        return ChainMixture(self._online(), self._source._mixture.reweight)

    def _require_predictions(self) -> None:
        self._source._require_predictions()
        if not self._can_predict:
            raise ValueError(
                "This repair is a regression on each step's own reading, and so predicts no state "
                "from the steps before. Use the filtered probabilities, or the predictions of "
                "posterior.uncalibrated."
            )


def _name_of(source: Any) -> str:
    inner = getattr(source, "model", None) or getattr(source, "_model", source)
    if hasattr(inner, "describe") and hasattr(inner, "state_names"):
        return inner.describe()
    return type(getattr(source, "estimator", source)).__name__
