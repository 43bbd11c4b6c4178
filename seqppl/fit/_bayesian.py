"""`BayesianFit`: draws of the parameters, and everything that follows from them."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from seqppl._arguments import counted, one_of, whole_number
from seqppl.data._sequences import Sequences
from seqppl.fit import _diagnostics, _pointwise
from seqppl.fit._summary import Summary, axes_of, describe, entries
from seqppl.models._fitted import Fitted
from seqppl.models._model import Model
from seqppl.models._parameters import Values, bare, with_values
from seqppl.posterior._chains import Chains
from seqppl.posterior._posterior import Posterior


class BayesianFit:
    """The result of `fit_nuts`. The states mean the same in every draw."""

    def __init__(
        self,
        model: Model,
        data: Sequences,
        samples: Values,
        stats: Values,
        notes: list[str],
        progress: bool,
    ) -> None:
        """`model` is any one draw, and lends its names. Arrays are `[chain, draw, ...]`."""
        self._model, self._data, self._samples, self._stats = model, data, samples, stats
        self._progress = progress
        chains, draws = stats["diverging"].shape
        flat = np.concatenate([x.reshape(chains, draws, -1) for x in samples.values()], axis=2)
        self._table = _diagnostics.table(flat)
        self._table.index = entries(model, {path: x[0, 0] for path, x in samples.items()}).index
        self._notes = notes + self._sampling_notes()

    @property
    def samples(self) -> dict[str, np.ndarray]:
        """Each parameter's draws by path, `[chain, draw, ...]`."""
        return {path: x.copy() for path, x in self._samples.items()}

    def infer(
        self, data: Any, *, clamp: bool = False, reweight: bool = False, draws: int | None = None
    ) -> Posterior:
        """The posterior over the states of `data`, averaged over the draws.

        The draws weigh equally, which is right for the data that was fitted. For new data,
        `reweight=True` lets each sequence weigh them by its likelihood. `draws` uses only that
        many, evenly spaced, which is faster.
        """
        if reweight and clamp and self._model._conditional:
            raise ValueError("A CRF or MEMM cannot reweigh its draws by labels. Fit to them too.")
        chains = self._chains(data, clamp, draws)
        # Inputs alone say nothing of a conditional model's parameters.
        return Posterior(chains, self._model._states, reweight and not self._model._conditional)

    def summary(self) -> Summary:
        """How the sampling went, and each parameter's mean, 90% interval and diagnostics."""
        chains, draws = self._stats["diverging"].shape
        divergences = counted(int(self._stats["diverging"].sum()), "divergence")
        fit = f"NUTS, {counted(chains, 'chain')} of {counted(draws, 'draw')}, {divergences}"
        facts = describe(self._model, self._data) | {"fit": fit}
        return Summary(facts, {"": self._table.apply(_formatted, axis=1)}, self._table, self._notes)

    def to_arviz(self, log_likelihood: str | None = "auto") -> Any:
        """The draws for ArviZ, with named dimensions, the sampler's statistics and the data.

        `log_likelihood` chooses what `az.loo` leaves out: "leave_one_out" is each observed step
        given all others, "one_step_ahead" each given its past, and "sequence" each sequence.
        "auto" is the first or, for a CRF or MEMM, the last, which is all that they offer.
        None stores nothing, and saves draws times steps numbers.
        """
        import arviz

        model, seen = self._model, self._model._explained(self._data)
        forms = _pointwise.FORMS[-1:] if model._conditional else _pointwise.FORMS
        one_of("log_likelihood", log_likelihood, (*forms, "auto", None))
        log_likelihood = forms[0] if log_likelihood == "auto" else log_likelihood
        dims = {path: list(axes_of(model, path, x.ndim - 2)) for path, x in self._samples.items()}
        coords: dict[str, Any] = {axis: list(names) for axis, names in model._axis_names().items()}
        observed = model._outcomes(self._data)[seen]
        outcome = "label" if model._conditional else "observation"
        wide = observed.shape[1] > 1
        coords["step"], dims[outcome] = seen, ["step", "channel"][: 1 + wide]
        groups: dict[str, Any] = {
            "posterior": self.samples,
            "sample_stats": self._stats,
            "observed_data": {outcome: observed if wide else observed[:, 0]},
        }
        if log_likelihood is not None:
            values = _pointwise.pointwise(self._chains(self._data, True), log_likelihood, seen)
            point = "sequence" if log_likelihood == "sequence" else "step"
            # A variable shares its dimensions by name, and may not be named after one of them.
            name = "observation" if point == "step" and not wide else f"by_{point}"
            dims[name] = [point]
            groups["log_likelihood"] = {name: values.reshape(*self._stats["diverging"].shape, -1)}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, coords=coords, dims=dims)
        return arviz.from_dict(groups, coords=coords, dims=dims)

    def __repr__(self) -> str:
        chains, draws = self._stats["diverging"].shape
        worst = self._table["r_hat"].max()
        r_hat = "" if np.isnan(worst) else f", R-hat at most {worst:.3f}"
        return f"BayesianFit({counted(chains, 'chain')} of {counted(draws, 'draw')}{r_hat})"

    def _chains(self, data: Any, clamp: bool, draws: int | None = None) -> Chains:
        return self._fitted(draws).chains(data, clamp)

    def _fitted(self, draws: int | None) -> Fitted:
        total = self._stats["diverging"].size
        count = total if draws is None else min(whole_number("draws", draws), total)
        picked = np.arange(count) * total // count
        values = {p: x.reshape(total, *x.shape[2:])[picked] for p, x in self._samples.items()}
        # A parameter that the model leaves unused has no draws, but needs their axis too.
        alike = jax.tree.map(lambda x: np.broadcast_to(x, (count, *x.shape)), bare(self._model))
        return Fitted(self._model, with_values(alike, values), self._progress)

    def _sampling_notes(self) -> list[str]:
        notes, table, diverging = [], self._table, self._stats["diverging"]
        if diverging.any():
            notes.append(
                f"{diverging.sum()} of {diverging.size} draws diverged, so the posterior may be "
                "biased. Raise target_accept, or use tighter priors or fewer states."
            )
        if diverging.shape[1] < 4:
            notes.append("The chains are too short to be checked. Take more draws.")
        elif table["r_hat"].max() > 1.05:
            notes.append(
                f"The chains disagree: R-hat is {table['r_hat'].max():.2f} for "
                f"{table['r_hat'].idxmax()}. Take more draws; if that does not help, the "
                "posterior has several modes, and priors or fewer states can choose among them."
            )
        elif table["ess"].min() < 100:
            notes.append(
                f"The draws of {table['ess'].idxmin()} are worth only {table['ess'].min():.0f} "
                "independent ones. Take more draws."
            )
        return notes


def _formatted(row: pd.Series) -> pd.Series:
    """To the third digit of the sd."""
    places = int(np.clip(2 - np.floor(np.log10(row["sd"])), 0, 12)) if row["sd"] > 0 else 4
    layouts = dict.fromkeys(row.index, f".{places}f") | {"ess": ".0f", "r_hat": ".3f"}
    return pd.Series({k: "" if np.isnan(x) else format(x, layouts[k]) for k, x in row.items()})
