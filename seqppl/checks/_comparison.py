"""Models side by side: AIC, BIC and the likelihood of held-out data."""

from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from seqppl._arguments import warn
from seqppl._progress import tracked
from seqppl.checks._report import Report
from seqppl.data._sequences import Sequences, as_sequences
from seqppl.fit._em import fit_em
from seqppl.fit._point import Fit
from seqppl.models._hmm import HMM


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

    A list's rows are named by the number of states, if that tells them apart. `held_out` is other
    data, or the share of each sequence's end to keep out of the fits and score given what came
    before it. `options` go to `fitter`, which is `fit_em` or `fit_gradient`.

    >>> import seqppl as sp
    >>> models = [sp.HMM(k, sp.emissions.Poisson(), initial="stationary") for k in (1, 2, 3)]
    >>> compare(models, sp.datasets.earthquakes()["count"]).to_frame()["bic"].round(1).tolist()
    [788.5, 703.3, 701.0]
    """
    named, whole = _named(models), as_sequences(data)
    split = isinstance(held_out, Real)
    train, test = (_beginnings(whole, held_out), whole) if split else (whole, held_out)
    test = None if test is None else as_sequences(test)
    fits, rows, sizes = {}, [], set()
    for name, model in tracked(named.items(), "Models", options.get("progress", True)):
        # The symbols and levels of the ends are known, as they would be to a forecaster.
        fits[name] = fit = fitter(model._matched(whole), train, **options)
        if not isinstance(fit, Fit):
            raise TypeError(
                "compare takes fit_em or fit_gradient. For Bayesian fits, use az.compare."
            )
        row = {
            "parameters": fit._size,
            "log_likelihood": fit.log_likelihood,
            "aic": fit.aic,
            "bic": fit.bic,
        }
        if test is not None:
            row["held_out"] = fit.model.log_likelihood(test) - split * fit.log_likelihood
        rows.append(row | {"status": fit.status})
        sizes.add(len(fit.model._explained(train)))
    if len(sizes) > 1:
        warn(
            f"These models explain from {min(sizes):,} to {max(sizes):,} steps, so their "
            "likelihoods are not comparable. An autoregression takes its first steps as given: for "
            "the others, leave out as many."
        )
    counts = all(name == len(model._states) for name, model in named.items())
    frame = pd.DataFrame(
        rows, pd.Index(list(named), name="states" if counts else "model", tupleize_cols=False)
    )

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _adequacy

        scores = {"AIC": frame["aic"], "BIC": frame["bic"]}
        if test is not None:
            scores["-2 held-out log-likelihood"] = -2 * frame["held_out"]
        return _adequacy.criteria(
            ax, frame.index.name, list(named), {k: x.to_numpy() for k, x in scores.items()}
        )

    report = Comparison(frame, draw, digits="{:.2f}")
    report.fits = fits
    return report


def _named(models: Any) -> dict[Hashable, HMM]:
    listed = (
        list(models.values())
        if isinstance(models, Mapping)
        else []
        if isinstance(models, HMM)
        else list(models)
    )
    if not listed or not all(isinstance(model, HMM) for model in listed):
        raise TypeError("models must be a list or a dict of HMMs, IOHMMs or HSMMs.")
    if isinstance(models, Mapping):
        return dict(models)
    counts, descriptions = [len(x._states) for x in listed], [x._describe() for x in listed]
    numbered = [f"{i}: {text}" for i, text in enumerate(descriptions)]
    names = next(x for x in (counts, descriptions, numbered) if len(set(x)) == len(listed))
    return dict(zip(names, listed, strict=True))


def _beginnings(data: Sequences, share: Any) -> Sequences:
    if not 0 < share < 1:
        raise ValueError(f"held_out must be data, or a share between 0 and 1, got {share!r}.")
    layout = data._layout
    kept = np.ceil(layout.lengths * (1 - share)).astype(int)
    if (kept == layout.lengths).all():
        raise ValueError(f"The sequences are too short to hold out {share:g} of each.")
    return data._only(np.arange(len(data)), kept)
