"""`Fit`: the best of several runs of EM or of an optimiser."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.data._sequences import Sequences
from seqppl.fit.results._curvature import FitArguments
from seqppl.fit.results._ensemble import checked_level
from seqppl.fit.results._entries import entries
from seqppl.fit.results._errors import errors_of
from seqppl.fit.results._fingerprint import Fingerprint, is_same_data
from seqppl.fit.results._relabelling import Relabelling
from seqppl.fit.results._smooths import Found, lambdas_of, shown_smooths, smooths_table
from seqppl.fit.results._summary import Summary, parameter_tables, reported_parameters
from seqppl.fit.results._table import paper_table
from seqppl.models._inference import with_times
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, listing


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """The result of `fit_em` or `fit_gradient`.

    `objective` is what was minimised: the negative log-likelihood, plus any penalties and less any
    log prior. `history` holds its value after each iteration. `status` is "converged", "max_iter",
    "stalled", "diverged", "interrupted" or, of lambdas, "unsettled". `aic` and `bic` count the free
    parameters, with the effective number for smooths and random effects, and the observed steps.

    After `fit_gradient` with another `objective`, that takes the place of the negative
    log-likelihood in `objective` and `history`. `log_likelihood` keeps its meaning, but is no
    maximum. So `aic` and `bic` are NaN, and `intervals` is refused.
    """

    model: Any
    log_likelihood: float
    objective: float
    history: Float[np.ndarray, " iterations"]
    status: str
    aic: float
    bic: float
    _facts: dict[str, str] = field(default_factory=dict)
    _notes: tuple[str, ...] = ()
    _size: float = 0
    _arguments: FitArguments | None = None
    _permutable: bool = True
    _smooths: Found | None = None
    _never_left: tuple[int, ...] = ()
    """The states that the data never leaves, whose exits are at their floors or impossible."""

    @property
    def smooths(self) -> pd.DataFrame:
        """The `lambda` of each penalised term in each transition or state, its effective degrees
        of freedom `edf` and, for a random effect, its standard deviation `sd`."""
        return smooths_table(self.model, self._smooths or {})

    @property
    def lambdas(self) -> dict[str, dict[str, np.ndarray]]:
        """The lambdas by path and term, as a fitter's `lambdas=` takes them."""
        return lambdas_of(self._smooths or {})

    def infer(self, data: Any, *, clamp: bool = False, at: Any = None) -> Posterior:
        """The fitted model's posterior over the states of `data`, and `at` any further times."""
        return self.model.infer(with_times(self.model, data, at), clamp=clamp)

    def emission_scores(self, data: Any) -> list[Float[np.ndarray, "T K"]]:
        """The fitted model's log-density of each step's observation in each state."""
        return self.model.emission_scores(data)

    def summary(self) -> Summary:
        """How the fit went, and the parameters."""
        model = self.model
        declared, values = reported_parameters(model)
        tables = parameter_tables(model, declared, values) | model.summary_tables()
        tables |= shown_smooths(self.smooths) if self._smooths else {}
        frame = entries(model, values, declared=declared).to_frame("value")
        facts = dict(self._facts)
        if staying := [model.state_names[k] for k in self._never_left]:
            facts["absorbing"] = f"{listing(staying)}, which the data never leaves"
        return Summary(facts, tables, frame, self._notes)

    def intervals(
        self, level: float = 0.95, *, errors: Any = "hessian", data: Any = None
    ) -> pd.DataFrame:
        """Each entry's standard error and interval. Where there is none, `note` says why.

        `errors` is "hessian" for the curvature at the optimum, "sandwich" for errors that hold
        even if the model is wrong within each sequence, or the result of `bootstrap`. The first two
        give Wald intervals, which are symmetric in the log of a positive value and in the logit of
        a probability. For those, a fit that was saved without its `data` must be given it again.
        """
        level = checked_level(level)
        return errors_of(self, errors, data, "intervals").intervals(level)

    def covariance(self, *, errors: Any = "hessian", data: Any = None) -> pd.DataFrame:
        """The covariance of the estimated entries, in their own units. See `intervals`."""
        return errors_of(self, errors, data, "covariance").covariance()

    def table(
        self, level: float = 0.95, *, errors: Any = "hessian", data: Any = None
    ) -> pd.DataFrame:
        """`intervals` for a paper: named in words, and only of the entries that were estimated."""
        found = errors_of(self, errors, data, "table")
        return paper_table(self.model, found.intervals(level), found.estimated())

    def derive(
        self,
        function: Callable[[Any], Any],
        *,
        level: float = 0.95,
        errors: Any = "hessian",
        draws: int = 1000,
        seed: int = 0,
        data: Any = None,
    ) -> pd.DataFrame:
        """The estimate, standard error and interval of `function(model)`.

        It may be any Python function that returns a number, an array, a dict or a Series. It is
        called on `draws` models from the normal approximation in the unconstrained space, or on a
        bootstrap's, so an interval keeps to the quantity's range. See `intervals` for the rest.

        >>> import seqppl as sp
        >>> fit = sp.fit_em(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
        >>> ratio = fit.derive(lambda model: model.emission.rate[1] / model.emission.rate[0])
        >>> ratio[["estimate", "lower", "upper"]].round(1).values.tolist()
        [[1.7, 1.5, 1.9]]
        """
        ensemble = errors_of(self, errors, data, "derive").ensemble(draws, seed)
        return ensemble.derive(function, self.model, level)

    def reorder(self, order: Any) -> "Fit":
        """The same fit with its states listed in `order`. Each keeps its name and parameters."""
        return self._relabelled(Relabelling.by_order(self.model, order, self._permutable))

    def rename(self, names: Any) -> "Fit":
        """The same fit with other names for its states: a list, or a dict from old to new."""
        return self._relabelled(Relabelling.by_names(self.model, names))

    def __repr__(self) -> str:
        return (
            f"Fit(status={self.status!r}, log_likelihood={self.log_likelihood:.3f}, "
            f"{counted(len(self.history), 'iteration')})"
        )

    def _relabelled(self, change: Relabelling) -> "Fit":
        facts, arguments = dict(self._facts), self._arguments
        if sorted_by := change.sorted_by(facts.get("states")):
            facts["states"] = sorted_by
        if arguments is not None:
            data, order = change.data(arguments.data), change.fitted_order(arguments.order)
            arguments = arguments._replace(data=data, order=order)
        model, notes = change.model(self.model), change.notes(self._notes, {})
        smooths = self._smooths and {term: change.values(x) for term, x in self._smooths.items()}
        kept = replace(self, _facts=facts, _arguments=arguments, _smooths=smooths)
        staying = np.flatnonzero(np.isin(change.order, self._never_left)).tolist()
        return replace(kept, model=model, _notes=tuple(notes), _never_left=tuple(staying))

    @property
    def _trained_for(self) -> str:
        """The objective in words, or nothing if that was the likelihood."""
        return self._facts.get("trained for", "")

    def _was_fitted_to(self, data: Sequences) -> bool:
        return self._arguments is not None and is_same_data(self._arguments.data, data)

    def _without_data(self) -> "Fit":
        if self._arguments is None or isinstance(data := self._arguments.data, Fingerprint):
            return self
        known = Fingerprint.of(data, self.model.state_names)
        return replace(self, _arguments=self._arguments._replace(data=known))
