"""`BayesianFit`: draws of the parameters, and everything that follows from them."""

import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.data._sequences import Sequences
from seqppl.data._values import to_codes
from seqppl.fit.bayes import _arviz, _diagnostics
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.bayes._new_groups import resampled
from seqppl.fit.bayes._priors import prior_draws
from seqppl.fit.bayes._replicates import simulated_data
from seqppl.fit.bayes._reported import derived, reported, steady_states
from seqppl.fit.bayes._smooths import posterior_smooths
from seqppl.fit.bayes._task import BayesianTask
from seqppl.fit.results._ensemble import Ensemble, derived_frame
from seqppl.fit.results._entries import GROUP
from seqppl.fit.results._fingerprint import Fingerprint, fitted_data, is_same_data, size_of
from seqppl.fit.results._relabelling import Relabelling
from seqppl.fit.results._smooths import shown_smooths
from seqppl.fit.results._summary import Summary
from seqppl.fit.results._table import paper_table
from seqppl.models._fitted import Fitted
from seqppl.models._inference import with_times
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, generator, listing, warn, whole_number
from seqppl.runtime._progress import tracked

PRIOR = "the prior"


class BayesianFit:
    """The result of `fit_nuts`, `fit_svi` or `sample_prior`.

    The states mean the same in every draw. `history` holds the negative ELBO at each step of SVI.
    """

    def __init__(
        self,
        draws: Draws,
        data: Sequences | Fingerprint | None,
        method: str,
        stats: Values,
        notes: list[str],
        history: Float[np.ndarray, " steps"] | None = None,
    ) -> None:
        """Only NUTS has `stats`, `[chain, draw]`."""
        self._draws, self._model, self._data = draws, draws.model, data
        self._method, self._stats, self._notes, self.history = method, stats, notes, history

    @property
    def samples(self) -> dict[str, np.ndarray]:
        """Each parameter's draws by path, `[chain, draw, ...]`.

        A pooled parameter also has `"spread.<path>"`, and `"group.<path>"` for each of `groups`.
        Auxiliary parameters are followed by what is derived from them.
        """
        return {path: x.copy() for path, x in self._draws.samples.items()} | derived(self._draws)

    @property
    def groups(self) -> list[Hashable]:
        """The groups that have parameters of their own."""
        return list(self._draws.groups)

    @property
    def smooths(self) -> pd.DataFrame:
        """The median `lambda` of each penalised term in each transition or state. A random effect
        also has the median and the 90% interval of its standard deviation."""
        return posterior_smooths(self._draws)

    def infer(
        self,
        data: Any,
        *,
        clamp: bool = False,
        reweight: bool = False,
        draws: int | None = None,
        at: Any = None,
    ) -> Posterior:
        """The posterior over the states of `data`, averaged over the draws.

        The draws weigh equally, which is right for the data that was fitted. For new data,
        `reweight=True` lets each sequence weigh them by its likelihood. `draws` uses only that
        many, evenly spaced, which is faster. After a pooled fit each sequence takes its group's
        values. A group that the fit has not seen draws them from the population, and is new data.
        In continuous time, `at` adds further times, as it does for a model.
        """
        if reweight and clamp and self._model.conditional:
            raise ValueError("A CRF or MEMM cannot reweigh its draws by labels. Fit to them too.")
        chains = self._draws.fitted(draws, reweight).chains(
            with_times(self._model, data, at), clamp
        )
        # Inputs alone say nothing of a conditional model's parameters.
        return Posterior(chains, self._model.state_names, reweight and not self._model.conditional)

    def emission_scores(
        self, data: Any, *, draws: int | None = None
    ) -> list[Float[np.ndarray, "T K"]]:
        """The log of each step's density in each state, averaged over the draws, or so many."""
        return self.infer(data, draws=draws).emission_scores()

    def simulate(self, data: Any = None, *, draws: int = 100, seed: int = 0) -> list[Sequences]:
        """New data sets with their states as labels, each from its own draw of the parameters.

        They have the lengths, inputs and groups of `data`, by default the data that was fitted.
        A fit that was saved without its data must be given some.
        """
        own = data is None
        data = self._fitted_data(None, "simulate") if own else self._model.as_sequences(data)
        own = own or (isinstance(self._data, Fingerprint) and self._data.matches(data))
        found = self._draws.fitted(draws, new_groups=True)
        return simulated_data(found, data, draws, generator(seed), own)

    def derive(self, function: Callable[[Any], Any], *, draws: int | None = 1000) -> pd.DataFrame:
        """The mean, sd and 90% interval of `function(model)`, over the draws' models.

        It may return a number, an array, a dict or a Series. A pooled fit gives it the shared
        values; for one group's, use `fit.group(name).derive`.
        """
        models = tracked([*self._fitted(draws).each()], "Deriving", self._draws.progress)
        frame = derived_frame(function, models)
        values = frame.to_numpy(float)
        if bad := np.count_nonzero(~np.isfinite(values).all(1)):
            raise ValueError(f"The function is not finite in {bad} of {len(values)} draws.")
        return _diagnostics.table(values[None], chained=False).set_axis(frame.columns)

    def table(self, level: float = 0.9) -> pd.DataFrame:
        """For a paper: the mean, sd and interval of each entry that was estimated, named in words.

        A pooled fit gives the shared values.
        """
        flat, count = self._draws.flat(), self._draws.count
        values = np.hstack(
            [flat[p].reshape(count, -1) for p in self._model.parameters()], dtype=float
        )
        sd, lower, upper, _ = Ensemble(self._fitted(None)).intervals(values, level)
        table = pd.DataFrame({"mean": values.mean(0), "sd": sd, "lower": lower, "upper": upper})
        return paper_table(self._model, table, np.ptp(values, axis=0) > 0)

    def group(self, name: Hashable) -> "BayesianFit":
        """One group of a pooled fit, as the fit of a plain model."""
        if name not in self._pooled().groups:
            raise ValueError(
                f"There is no group {name!r}. The groups are {listing(self.groups)}, and new_group "
                "gives another."
            )
        g, flat, whole = self.groups.index(name), self._draws.flat(), self._data
        own = {p.removeprefix(GROUP): x[:, g] for p, x in flat.items() if p.startswith(GROUP)}
        data: Sequences | Fingerprint
        if isinstance(whole, Fingerprint):
            data = whole.groups[g]
        else:
            assert whole is not None and whole._groups is not None
            data = whole._only(np.flatnonzero(to_codes(whole._groups)[0] == g))
        draws = self._draws.with_flat(self._draws.of_one_group(flat, own))
        return BayesianFit(draws, data, self._method, self._stats, self._notes)

    def new_group(self, data: Any = None, *, seed: int = 0) -> "BayesianFit":
        """A group that a pooled fit has not seen, as the fit of a plain model.

        Its values come from the population of groups and, with `data`, are resampled by their
        likelihood of it. That suits a little data: with much, fit again.
        """
        rng = generator(seed)
        if data is None:
            draws = self._pooled().new_group(rng)
            return BayesianFit(draws, None, self._method, self._stats, self._notes)
        data = self._model.as_sequences(data)
        if data._groups is not None and len(names := data._by_group()[1]) > 1:
            raise ValueError(f"Give new_group the data of one group, got {listing(names)}.")
        draws, notes = resampled(self._pooled(), data, rng)
        for note in notes:
            warn(note)
        return BayesianFit(draws, data, f"{self._method}, resampled", {}, self._notes + notes)

    def summary(self) -> Summary:
        """How the fit went, and each parameter's mean, 90% interval and diagnostics."""
        table = self._table
        shown = table[~table.index.str.startswith(GROUP)]
        if len(shown) > 2000:  # Only the ends are printed, and formatting is slow.
            shown = pd.concat([shown[:1000], shown[-1000:]])
        tables = {"": shown.apply(_formatted, axis=1)}
        tables |= shown_smooths(self.smooths) if self._draws.spec.terms else {}
        return Summary(self._facts(), tables, table, self._notes)

    def to_arviz(
        self, log_likelihood: str | None = "auto", *, predictive: Any = "auto", data: Any = None
    ) -> Any:
        """The draws for ArviZ, with the sampler's statistics, the data, the prior and simulations.

        - `posterior` and `prior` have dimensions such as `state`, `next_state`, `channel`,
          `symbol`, `input` and `group_id`. The last follows those that all pooled parameters share,
          and later ones get a prefix, as in `[state, group_id, group.next_state]`, which
          `az.summary` needs. Names that are not all numbers or all times become text, and a `/`
          becomes `_`.
        - `sample_stats` has `diverging`, `energy`, `tree_depth`, `reached_max_tree_depth` and more.
        - `log_prior` is for `az.psense_summary`. A pooled fit has it for the shared values and the
          spreads, and one group's fit has none.
        - `observed_data` holds `observation`, or a tagger's `label`, with symbols as positions.
        - `posterior_predictive` and `prior_predictive` hold new paths and observations, as for
          `az.loo_pit`. An autoregression builds on the data's own lags.
        - `log_likelihood` is multiplied by each sequence's weight. A sequence of weight 0 is in no
          group.

        `log_likelihood` chooses what `az.loo` leaves out: "leave_one_out" is each observed step
        given all others, "one_step_ahead" each given its past, and "sequence" each sequence.
        "auto" is the first that the model offers: an autoregression, or a model with its own
        `chain`, has the last two, and a CRF or MEMM the last. None stores nothing, and saves draws
        times steps numbers.

        `predictive` is the number of each chain's draws to simulate data from: by default all, if
        the log-likelihood is by step of one channel, and otherwise as many as fit in four million
        numbers. 0 leaves out the simulations and the prior. A model that cannot simulate has none.

        A fit that was saved without its `data` must be given the same again, and so must a fit of
        `Chunks`. `to_arviz(None, predictive=0)` needs none.
        """
        lacking = data is None and not isinstance(self._data, Sequences)
        if not lacking or log_likelihood is not None or predictive not in (0, None):
            data = self._fitted_data(data, "to_arviz")
        of_prior = self._method == PRIOR
        return _arviz.to_arviz(self._draws, data, self._stats, of_prior, log_likelihood, predictive)

    def reorder(self, order: Any) -> "BayesianFit":
        """The same fit with its states listed in `order`. Each keeps its name and parameters."""
        permutable = self._draws.spec.permutable
        return self._relabelled(Relabelling.by_order(self._model, order, permutable))

    def rename(self, names: Any) -> "BayesianFit":
        """The same fit with other names for its states: a list, or a dict from old to new."""
        return self._relabelled(Relabelling.by_names(self._model, names))

    def __repr__(self) -> str:
        if not self._stats:
            return f"BayesianFit({self._method}, {self._size()})"
        worst = self._table["r_hat"].max()
        r_hat = "" if np.isnan(worst) else f", R-hat at most {worst:.3f}"
        return f"BayesianFit({self._size()}{r_hat})"

    @cached_property
    def _table(self) -> pd.DataFrame:
        values, names = reported(self._draws)
        return _diagnostics.table(values, bool(self._stats)).set_axis(names)

    def _facts(self) -> dict[str, str]:
        fit = f"{self._method}, {self._size()}"
        if self._stats:
            fit += f", {counted(int(self._stats['diverging'].sum()), 'divergence')}"
        size = "none" if self._data is None else size_of(self._data)
        facts = {"model": self._model.describe(), "data": size, "fit": fit}
        if sorted_by := self._draws.spec.sorted_by:
            facts["states"] = sorted_by
        if (occupancy := self._draws.occupancy) is not None:
            facts["states used"] = (
                f"{steady_states(occupancy).sum()} of {occupancy.shape[-1]} in nearly every draw, "
                "which alone are listed; see checks.states_used"
            )
        if self.groups:
            pooled = ", ".join(self._draws.spec.pooled)
            facts["pooled"] = f"{pooled}, over {len(self.groups)} groups; to_frame() has each"
        return facts

    def _size(self) -> str:
        chains, draws = self._draws.shape
        return f"{counted(chains, 'chain')} of " * bool(self._stats) + counted(draws, "draw")

    def _fitted(self, draws: int | None) -> Fitted:
        return self._draws.fitted(draws)

    def _fitted_data(self, given: Any, method: str) -> Sequences:
        given = None if given is None else self._model.as_sequences(given)
        if self._data is not None:
            return fitted_data(
                self._data, given, self._model.state_names, method, bool(self.groups)
            )
        if given is None:
            raise ValueError(
                "This fit holds no data, for it is of a new group or of Chunks. Give some, as "
                f"{method}(data=...)."
            )
        return given

    def _relabelled(self, change: Relabelling) -> "BayesianFit":
        notes = change.notes(self._notes, self._draws.first(), self._draws.groups)
        draws, data = self._draws.relabelled(change), change.data(self._data)
        return BayesianFit(draws, data, self._method, self._stats, notes, self.history)

    def _was_fitted_to(self, data: Sequences) -> bool:
        return self._data is not None and is_same_data(self._data, data)

    def _without_data(self) -> "BayesianFit":
        """One group's fit has no use for the names of the others, so they go too."""
        data, draws, notes = self._data, self._draws, self._notes
        if isinstance(data, Sequences):
            data = Fingerprint.of(data, self._model.state_names, bool(draws.groups))
        if not draws.groups:
            for name in draws.spec.groups:  # A note may be of an entry such as group.x[name, 0].
                entry = rf"(\b{re.escape(GROUP)}[^[]*\[){re.escape(str(name))}(?=, |\])"
                notes = [re.sub(entry, r"\1a group", note) for note in notes]
            numbered = tuple(range(len(draws.spec.groups)))
            draws = replace(draws, spec=replace(draws.spec, groups=numbered))
        return BayesianFit(draws, data, self._method, self._stats, notes, self.history)

    def _pooled(self) -> Draws:
        if not self.groups:
            raise ValueError("No parameter varies by group. Give the fitter pooled=[paths].")
        return self._draws


def sample_prior(
    model: Model,
    data: Any,
    *,
    fixed: Any = None,
    tied: Any = None,
    priors: Any = None,
    pooled: Any = None,
    draws: int = 1000,
    seed: int = 0,
    progress: bool = True,
) -> BayesianFit:
    """Draws from the priors that `fit_nuts` would use, to summarise, simulate from and check.

    The data gives only its shape, its inputs and the scales of the default priors.

    >>> import seqppl as sp
    >>> prior = sample_prior(sp.HMM(2, sp.emissions.Poisson()), [[3, 5, 9, 12]])
    >>> prior, prior.simulate(draws=1)
    (BayesianFit(the prior, 1,000 draws), [Sequences(1 sequence, 4 steps, 1 channel, 4 steps labelled)])
    """  # noqa: E501
    task = BayesianTask(model, data, fixed, priors, pooled, seed, tied=tied)
    found = prior_draws(task.spec, whole_number("draws", draws), task.rng, progress)
    return BayesianFit(found, None if task.chunked else task.data, PRIOR, {}, [])


def _formatted(row: pd.Series) -> pd.Series:
    """To the third digit of the sd."""
    places = int(np.clip(2 - np.floor(np.log10(row["sd"])), 0, 12)) if row["sd"] > 0 else 4
    layouts = dict.fromkeys(row.index, f".{places}f") | {"ess": ".0f", "r_hat": ".3f"}
    return pd.Series({k: "" if np.isnan(x) else format(x, layouts[k]) for k, x in row.items()})
