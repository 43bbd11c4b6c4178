"""Models side by side: AIC, BIC and the likelihood of held-out data."""

from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from seqppl.checks._common_steps import as_all_read, common_steps
from seqppl.checks._report import Report
from seqppl.data._sequences import Sequences
from seqppl.fit.em._fit_em import fit_em
from seqppl.fit.results._fit import Fit
from seqppl.models._fitted import is_generative
from seqppl.models._hmm import HMM
from seqppl.models._model import Model
from seqppl.runtime._arguments import listing
from seqppl.runtime._progress import tracked


class Comparison(Report):
    """A `Report` that also holds each model's fit, in `fits`, by the name of its row."""

    fits: dict[Hashable, Fit]


def compare(
    models: Any,
    data: Any,
    *,
    held_out: Any = None,
    fitter: Callable[..., Any] = fit_em,
    **options: Any,
) -> Comparison:
    """Fit each of `models`, a list or a dict, to `data`, and tabulate how well it does.

    A list's rows are named by the number of states, or of a mixture's components, if that tells
    them apart. `held_out` is other data, or the share of each sequence's end to keep out of the
    fits and score given what came before it.

    `options` go to `fitter`, which is `fit_em` or `fit_gradient`. For a model's own, give a pair,
    as in `(model, {"tied": ties})`. All the models are fitted to and scored on their
    `common_steps`.

    >>> import seqppl as sp
    >>> models = [sp.HMM(k, sp.emissions.Poisson(), initial="stationary") for k in (1, 2, 3)]
    >>> compare(models, sp.datasets.earthquakes()["count"]).to_frame()["bic"].round(1).tolist()
    [788.5, 703.3, 701.0]
    """
    named, own_options = _named(models)
    whole = as_all_read(named, data)
    split = isinstance(held_out, Real)
    _require_alike_ends(named, split)
    trains = common_steps(named, whole)
    tests = None if held_out is None else trains if split else common_steps(named, held_out)
    if split:
        trains = {name: _beginnings(own, held_out) for name, own in trains.items()}
    fits, rows = {}, []
    for name, model in tracked(named.items(), "Models", options.get("progress", True)):
        # The symbols and levels of the ends are known, as they would be to a forecaster.
        fits[name] = fit = fitter(
            model.matched_to(whole), trains[name], **options | own_options[name]
        )
        if not isinstance(fit, Fit):
            raise TypeError(
                "compare takes fit_em or fit_gradient. For Bayesian fits, fit each model to its "
                "data from checks.common_steps, and use az.compare."
            )
        if fit._trained_for:
            raise ValueError(
                "compare ranks models by their likelihood, and these are trained for "
                f"{fit._trained_for}. Fit each, and give its posterior on held-out data to judge."
            )
        row = {
            "parameters": fit._size,
            "log_likelihood": fit.log_likelihood,
            "aic": fit.aic,
            "bic": fit.bic,
        }
        if tests is not None:
            row["held_out"] = fit.model.log_likelihood(tests[name]) - split * fit.log_likelihood
        rows.append(row | {"status": fit.status})
    unit, sizes = _sizes(list(named.values()))
    frame = pd.DataFrame(
        rows,
        pd.Index(list(named), name=unit if list(named) == sizes else "model", tupleize_cols=False),
    )

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _adequacy

        scores = {"AIC": frame["aic"], "BIC": frame["bic"]}
        if tests is not None:
            scores["-2 held-out log-likelihood"] = -2 * frame["held_out"]
        return _adequacy.criteria(
            ax, frame.index.name, list(named), {k: x.to_numpy() for k, x in scores.items()}
        )

    report = Comparison(frame, draw, digits="{:.2f}")
    report.fits = fits
    return report


def _named(models: Any) -> tuple[dict[Hashable, Model], dict[Hashable, dict[str, Any]]]:
    """By name, each model and its own options."""
    given = models.values() if isinstance(models, Mapping) else models
    pairs: list[Any] = [
        x if isinstance(x, tuple) and len(x) == 2 and isinstance(x[1], Mapping) else (x, {})
        for x in ([] if isinstance(models, Model) else given)
    ]
    listed, options = [model for model, _ in pairs], [dict(own) for _, own in pairs]
    if not listed or not all(map(is_generative, listed)):
        raise TypeError(
            "models must be a list or a dict of HMMs, or of other models of the observations."
        )
    counts, descriptions = _sizes(listed)[1], [x.describe() for x in listed]
    numbered = [f"{i}: {text}" for i, text in enumerate(descriptions)]
    names = next(x for x in (counts, descriptions, numbered) if len(set(x)) == len(listed))
    keys = list(models if isinstance(models, Mapping) else names)
    return dict(zip(keys, listed, strict=True)), dict(zip(keys, options, strict=True))


def _sizes(models: list[Model]) -> tuple[str, list[int]]:
    """What to count, and how many each model has."""
    components = [len(x.component_parts()) for x in models]
    if all(components) and len(set(components)) == len(models):
        return "components", components
    return "states", [len(x.state_names) for x in models]


def _require_alike_ends(models: dict[Hashable, Model], split: bool) -> None:
    """A model with `final` also gives the probability that each sequence ends where it does."""
    ending = [name for name, model in models.items() if isinstance(model, HMM) and model.can_end]
    if 0 < len(ending) < len(models):
        raise ValueError(
            f"Only {listing(ending)} of the models score the sequences' lengths too, so the "
            "likelihoods are not comparable. Give final to all the models or to none."
        )
    if ending and split:
        raise ValueError(
            "A model with final would learn that sequences end where they were cut. "
            "Give held_out other sequences instead of a share."
        )
    if split and any(model.has_exact_times for model in models.values()):
        raise ValueError(
            "An entry that is timed exactly, such as a death, ends its sequence, so the fits would "
            "see almost none. Give held_out other sequences instead of a share."
        )


def _beginnings(data: Sequences, share: Any) -> Sequences:
    if not 0 < share < 1:
        raise ValueError(f"held_out must be data, or a share between 0 and 1, got {share!r}.")
    layout = data.layout
    kept = np.ceil(layout.lengths * (1 - share)).astype(int)
    if (kept == layout.lengths).all():
        raise ValueError(f"The sequences are too short to hold out {share:g} of each.")
    return data._only(np.arange(len(data)), kept)
