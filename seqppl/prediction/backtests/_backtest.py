"""`backtest`: walk forward through the data, fitting to the past and forecasting what follows."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data._frames import tidy
from seqppl.data._labels import without_labels
from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import column_names, read_once
from seqppl.fit.em._fit_em import fit_em
from seqppl.models._fitted import Fitted, fitted
from seqppl.models._hmm import HMM
from seqppl.models._inference import require_no_lags
from seqppl.models._model import Model
from seqppl.posterior._posterior import state_columns
from seqppl.prediction._values import checked_levels
from seqppl.prediction.backtests._costs import StateCosts, outcome_columns, require_step_loss
from seqppl.prediction.backtests._origins import forecasts_between
from seqppl.prediction.backtests._refits import Refitter
from seqppl.prediction.backtests._result import Backtest
from seqppl.prediction.backtests._scores import scored
from seqppl.prediction.backtests._windows import Clock, features_in, rows_between, stretches
from seqppl.runtime._arguments import counted, warn, whole_number, within_memory
from seqppl.runtime._progress import tracked

_MOST_WARNINGS = 3


def backtest(
    model: Any,
    data: Any,
    *,
    start: Any = None,
    every: int | None = 1,
    window: int | None = None,
    horizon: int = 1,
    fitter: Callable[..., Any] | None = fit_em,
    options: Mapping[str, Any] | None = None,
    warm: bool = True,
    use_labels: bool = True,
    loss: Any = None,
    coverage: Sequence[float] = (0.5, 0.9),
    samples: int = 500,
    draws: int = 200,
    seed: int = 0,
    progress: bool = True,
) -> Backtest:
    """Forecast each step from `start` on, from fits to what came before it, and score the results.

    `start` is one of the data's times, by default the middle one. The model is fitted again
    `every` so many times, or only once with None, to all the past or to its last `window` times.
    Each forecast reaches `horizon` steps, and takes their inputs as known.

    `fitter` gets the keywords in `options`. With None, the model's values stay as they are. A point
    fit starts from the one before if `warm`. With `use_labels=False`, labels only judge decisions.

    `loss` is a `CostMatrix` or `Hamming()`, which is judged against the labels, or a dict from each
    action to a function that gives its cost for an array of outcomes. `coverage` lists the central
    intervals. `samples`, `draws` and `seed` are as in `forecast`.

    >>> import seqppl as sp
    >>> data = sp.Sequences.from_frame(sp.datasets.earthquakes(), observations="count", time="year")
    >>> result = backtest(sp.HMM(2, sp.emissions.Poisson()), data, start=1970, every=10)
    >>> list(result.fits), result.summary().loc[(1, "count_crps")].round(1).tolist()
    ([1970, 1980, 1990, 2000], [3.0, 4.0, 0.2, 37.0])
    """
    _require_model(model, fitter is not None)
    data = model.as_sequences(data)
    if not data.cells().size:
        raise ValueError("There is nothing to backtest: the data has no steps.")
    if data._interpolated:
        raise ValueError(
            "Inputs that were interpolated hold later values, which a backtest must not see. Fill "
            'them with fill_inputs="previous".'
        )
    if loss is not None:
        require_step_loss(loss, data)
    clock, seed = Clock(data), whole_number("seed", seed, 0)
    first, last = clock.tick_of(start), len(clock.times)
    every = last if every is None else whole_number("every", every)
    window = last if window is None else whole_number("window", window)
    horizon = min(whole_number("horizon", horizon), int(data.lengths.max()))
    samples, draws = whole_number("samples", samples), whole_number("draws", draws)
    shares = sorted(set(checked_levels(coverage, "An interval's coverage").tolist()))
    within_memory("This backtest", 64 * horizon * int((clock.ticks >= first).sum()))
    refitter = fitter and Refitter(model, fitter, options or {}, warm)
    fitted_to = data if use_labels else without_labels(data)

    fits, forecasts, filtered, notes = {}, [], [], Counter[str]()
    known = costs = None
    for tick in tracked(range(first, last, every), "Backtesting", progress):
        bounds = opening, begin, _ = tuple(
            map(clock.rows_from, (tick - window, tick, tick + every))
        )
        rows = rows_between(opening, begin)
        past = partial(stretches, fitted_to, opening[begin > opening], begin[begin > opening])
        with _noted(notes, f"the fit to the data before {clock.times[tick]}"):
            found = _fit(model, refitter, seen := past(), partial(past, known), draws)
            known = features_in(data, rows)
            made = forecasts_between(found, data, seen, bounds, known, horizon, samples, seed)
            emission, states = found.model.emission, found.model.state_names
            values = np.asarray(read_once(emission, seen).values, float)
            rng = np.random.default_rng([seed, tick])
            scores = scored(made, column_names(emission, data), values, shares, rng)
            predicted, now = made.predictive.ahead.shares[1], made.rows[made.steps == 1]
            decided = decided_now = {}
            if isinstance(loss, Mapping):
                decided = outcome_columns(loss, made, values)
            elif loss is not None:
                costs = costs or StateCosts(loss, data, states)
                decided = costs.columns(made.rows, predicted, rows)
                decided_now = costs.columns(now, made.filtered, rows)
        keys = {"ahead": made.steps, "fit": np.full(len(made.rows), tick)}
        exact = {"exact": made.predictive.exact}
        table = tidy(keys, *state_columns(states, predicted), scores, decided, exact)
        forecasts.append(table.set_axis(made.rows))
        table = tidy(
            {"fit": np.full(len(now), tick)}, *state_columns(states, made.filtered), decided_now
        )
        filtered.append(table.set_axis(now))
        if refitter:
            fits[clock.times[tick : tick + 1].tolist()[0]] = refitter.last._without_data()
    for note, count in notes.most_common(_MOST_WARNINGS):
        warn(f"In {count:,} of {counted(len(forecasts), 'window')}: {note}")
    table = pd.concat(forecasts).sort_values("ahead", kind="stable").sort_index(kind="stable")
    return Backtest(data, clock, states, table, pd.concat(filtered).sort_index(), fits, shares)


def _require_model(model: Any, refits: bool) -> None:
    name = type(model).__name__
    if not isinstance(model, Model):
        raise TypeError(
            f"A backtest takes a model that is still to be fitted, got {name}. A fit may have seen "
            "the future. To judge one on later data, give fit.model, with fitter=None."
        )
    if model.conditional or model.writes_chain or not isinstance(model, HMM):
        raise TypeError(
            f"A backtest forecasts by a model's emission and transitions, and {name} has no such "
            "parts. Write them as those of an HMM."
        )
    if model.can_end:
        raise ValueError(
            "A model with `final` cannot be backtested: it would take each sequence to end where "
            "its window does."
        )
    if model.has_exact_times:
        raise ValueError(
            "A model with exactly timed states cannot be backtested: a forecast takes its row's "
            "time as known, and that time gives the event away. Leave out exact=."
        )
    if model.reads_time:
        require_no_lags(model, "A backtest")
    whole = all(x is not None for x in model.parameters().values())
    by_column = model.emission.independent_parts()[0][0] is not model.emission
    if refits and whole and model.emission.channel_names and not by_column:
        warn(
            "This model seems to come from a fit. If that saw the steps to be forecast, its values "
            "and knots leak them. Give the model as it was before it was fitted."
        )


def _fit(model: Any, refitter: Any, past: Sequences, as_before: Callable, draws: int) -> Fitted:
    """With the origins that suit the past, so that no later step has a say even in rounding."""
    found = fitted(refitter.fit(past, as_before) if refitter else model, draws)
    if found.draws is None:
        found = found.matched(past)
        found = replace(found, model=found.model.with_origins(past)).stacked()
    return replace(found, progress=False)


@contextmanager
def _noted(notes: Counter[str], place: str) -> Iterator[None]:
    """Counts the warnings, which many windows would repeat, and says where an error arose."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        except ValueError as error:
            error.add_note(
                f"This arose in the backtest, with {place}. If that window is too short to hold "
                "every symbol or level, start later or list them in the model."
            )
            raise
    notes.update(dict.fromkeys((str(x.message) for x in caught), 1))
