"""An alarm's level from labelled runs, against a search of every level; and its other sources."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import norm

import seqppl as sp
from seqppl import emissions as em
from seqppl.decisions._watch import log_odds
from seqppl.losses import ChangeTime
from seqppl.models._stream import Stream, open_stream
from tests.enumeration import Paths, log
from tests.marks import thorough
from tests.posteriors import mixed, paths_of

START, MOVES = [1, 0], [[0.9, 0.1], [0, 1]]
STATES, LOSS = ["ok", "failed"], ChangeTime("failed", early=1, late=3)
MODEL = sp.HMM(STATES, em.Gaussian([0, 1], 1), initial=START, transition=MOVES)
LAGGED = em.Autoregressive(1, em.Gaussian(scale=1), True, intercept=[0, 1], weight=[[0.5, 1]] * 2)
DRIVEN = sp.HMM(STATES, LAGGED, initial=START, transition=MOVES)


def drifting_runs(count, seed):
    """Each run has an offset of its own, which the model lacks. Some never change."""
    rng = np.random.default_rng(seed)
    changed = [np.arange(rng.integers(8, 12)) >= rng.integers(2, 13) for _ in range(count)]
    readings = [x + rng.normal(0, 0.7) + rng.normal(0, 0.5, len(x)) for x in changed]
    return readings, [np.where(x, "failed", "ok").astype(object) for x in changed]


def shiryaev(readings):
    """The log odds of a change, by the textbook's recursion."""
    odds = [0.0]
    for y in readings[1:]:
        odds.append((odds[-1] + 0.1) / 0.9 * np.exp(y - 0.5))
    return log(odds)


def cost_at(level, readings, labels):
    return LOSS(np.append(shiryaev(readings) >= level, True).argmax(), labels)


def searched_level(runs, weights):
    """Halfway between the two records of the log odds that enclose the cheapest levels."""
    records = np.unique(np.concatenate([np.maximum.accumulate(shiryaev(y)) for y, _ in runs]))[1:]
    levels = (records[1:] + records[:-1]) / 2
    costs = np.array([weights @ [cost_at(level, *run) for run in runs] for level in levels])
    (best,) = levels[costs < costs.min() + 1e-9]
    return best


def test_the_level_is_the_cheapest_and_each_run_is_priced_without_itself():
    readings, labels = drifting_runs(7, 0)
    runs, weights = list(zip(readings, labels, strict=True)), np.sqrt([1, 2, 3, 5, 7, 11, 13])
    data = sp.Sequences(readings, labels=labels, weights=weights)
    alarm = sp.Alarm(MODEL, LOSS, runs=data)
    assert logit(alarm.level) == pytest.approx(searched_level(runs, weights), abs=1e-4)
    held_out = [
        cost_at(searched_level(runs[:i] + runs[i + 1 :], np.delete(weights, i)), *run)
        for i, run in enumerate(runs)
    ]
    assert alarm.expected_cost == pytest.approx(np.average(held_out, weights=weights))
    assert "the cheapest on 7 labelled runs" in repr(alarm)
    given = sp.Alarm(MODEL, LOSS, runs=sp.Sequences(readings, labels=labels), level=alarm.level)
    costs = [cost_at(logit(alarm.level), *run) for run in runs]
    assert given.expected_cost == pytest.approx(np.mean(costs))
    assert given.standard_error == pytest.approx(np.std(costs, ddof=1) / np.sqrt(7))
    assert np.average(costs, weights=weights) < alarm.expected_cost


def test_the_expected_cost_holds_on_new_runs_under_a_wrong_model():
    readings, labels = drifting_runs(300, 1)
    alarm = sp.Alarm(MODEL, LOSS, runs=sp.Sequences(readings, labels=labels))
    new = [cost_at(logit(alarm.level), *run) for run in zip(*drifting_runs(3000, 2), strict=True)]
    assert np.mean(new) == pytest.approx(alarm.expected_cost, abs=3 * alarm.standard_error)


def test_labels_need_only_settle_the_change_and_rows_may_be_newest_first():
    readings, labels = drifting_runs(7, 0)
    expected = repr(sp.Alarm(MODEL, LOSS, runs=sp.Sequences(readings, labels=labels)))
    for own in labels:
        change = np.append(own == "failed", True).argmax()
        own[: change - 1], own[change + 1 :] = None, None
    days = [pd.date_range("2024-01-01", periods=len(y)) for y in readings]
    y, known = (
        [pd.Series(x, index)[::-1] for x, index in zip(parts, days, strict=True)]
        for parts in (readings, labels)
    )
    data = sp.Sequences(y, labels=known)
    assert repr(sp.Alarm(MODEL, LOSS, runs=data)) == expected
    recovering = sp.HMM(STATES, MODEL.emission, initial=START, transition=[[0.9, 0.1], [0.1, 0.9]])
    with pytest.raises(ValueError, match=r"sequence 0, step 0 .* may have reached 'failed'"):
        sp.Alarm(recovering, LOSS, runs=data)


@pytest.mark.thorough
def test_a_sparse_chain_says_which_state_is_never_left():
    moves = (np.eye(40) + np.eye(40, k=1)) / 2
    moves[-1, -1] = 1
    model = sp.HMM(40, em.Gaussian(np.arange(40), 1), initial=np.full(40, 0.025), transition=moves)
    runs = sp.Sequences([[37.0, 38, 39]] * 2, labels=[[None, 38, 39]] * 2)
    assert model.num_transitions() < 100
    assert sp.Alarm(model, ChangeTime(39, 1, 1), runs=runs).run(runs).actions == [2, 2]
    with pytest.raises(ValueError, match="may have reached 38"):
        sp.Alarm(
            model,
            ChangeTime(38, 1, 1),
            runs=sp.Sequences([[37.0] * 3] * 2, labels=[[None, 37, 38]] * 2),
        )


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (None, {}, "no labels"),
        ([["ok"] * 3] * 2, {}, "No run is labelled 'failed'"),
        ([["ok", None, "failed"]] * 2, {}, "step 1 is unknown"),
        ([["ok", "ok", "broken"]] * 2, {}, "'broken' .* is not one of"),
        ([["ok", "ok", "failed"]], {}, "at least 2 runs"),
        ([["ok", "ok", "failed"]] * 2, {"horizon": 3}, "runs replaces"),
    ],
)
def test_runs_that_cannot_set_a_level_are_refused(labels, options, message):
    runs = sp.Sequences([[0.0, 0.1, 2]] * len(labels or "ab"), labels=labels)
    with pytest.raises((TypeError, ValueError), match=message):
        sp.Alarm(MODEL, LOSS, runs=runs, **options)


def test_lags_and_inputs_stream_and_are_saved_midway(tmp_path):
    y, x = np.array([0.3, 0.9, np.nan, 1.2, 2.9, 3.8]), np.array([0.1, 0.4, -1, 0, 0.7, 0.2])
    means = (0.5 * np.append(np.nan, y[:-1]) + x)[:, None] + [0, 1]
    node = np.nan_to_num(norm.logpdf(y[:, None], means))
    alarm = sp.Alarm(DRIVEN, LOSS, level=0.6)
    assert alarm.expected_cost is None and repr(alarm) == "Alarm(level 0.6, given)"
    for t in range(6):
        if t == 4:
            sp.save(alarm, tmp_path / "alarm")
            alarm = sp.load(tmp_path / "alarm")
        alarm.update(y[t], [x[t]])
        past = Paths.of(log(START), node[: t + 1], log(MOVES))
        assert alarm.probability == pytest.approx(past.probs @ past.paths.any(1), abs=1e-6)
    assert alarm.run(sp.Sequences([y], [x[:, None]])).actions == [alarm.step] == [4]
    alarm.reset()
    alarm.update(50.0, [0]), alarm.update(None, [0])
    assert alarm.probability == pytest.approx(0.1)


def test_the_readings_reweigh_the_draws_of_whole_runs():
    models = [MODEL, MODEL.with_parameters({"emission.mean": [0.8, 3]})]
    runs = [[0.2, 1.1, 0.7, 2.5], [1.0, -0.4]]
    found = log_odds(mixed(models, sp.Sequences(runs))._mixture.chains, 1)
    pasts = [y[: t + 1] for y in runs for t in range(len(y))]
    oracles = [Paths.mixture([paths_of(model, y) for model in models], True) for y in pasts]
    assert_allclose(expit(found), [x.probs @ x.paths.any(1) for x in oracles], atol=1e-6)


@pytest.mark.optimised
@pytest.mark.parametrize("kind", [thorough("lags"), thorough("final")])
def test_simulation_prices_lags_and_inputs(kind):
    rng, horizon, count = np.random.default_rng(0), 30, 3000
    x = rng.normal(size=(horizon, 1))
    if kind == "lags":
        model = DRIVEN
        runs = model.simulate(inputs=[x] * count, seed=1)
    else:
        emission = em.Regression(em.Gaussian(scale=1), intercept=[0, 1], weight=[[1], [2]])
        moves = [[0.85, 0.1], [0, 0.9]]
        model = sp.HMM(STATES, emission, initial=START, transition=moves, final=True)
        plain = sp.HMM(STATES, MODEL.emission, initial=START, transition=moves, final=True)
        paths = [path[:horizon] for path in plain.simulate(sequences=count, seed=1).labels]
        inputs = [x[: len(path)] for path in paths]
        noise = [rng.normal(size=len(path)) for path in paths]
        readings = [
            np.where(path == "ok", own[:, 0], 1 + 2 * own[:, 0]) + error
            for path, own, error in zip(paths, inputs, noise, strict=True)
        ]
        runs = sp.Sequences(readings, inputs, paths)
    alarm = sp.Alarm(model, LOSS, inputs=[x])
    realised = sp.Alarm(model, LOSS, runs=runs, level=alarm.level)
    error = np.hypot(realised.standard_error, alarm.standard_error)
    assert alarm.expected_cost == pytest.approx(realised.expected_cost, abs=4 * error)


@dataclass(frozen=True)
class Rescaled(Stream):
    """The same law as the stream that it wraps, in potentials that are not probabilities."""

    inner: Stream
    generator = property(lambda self: self.inner.generator)
    shape = (2, 1)
    GAUGE = np.array([0.7, -0.4])

    def _stream(self, draws):
        return self

    def read(self, reading, inputs=None):
        step, inner = self.inner.read(reading, inputs)
        gauge = self.GAUGE[:, None]
        moved = {"start": step.start + gauge, "edge": step.edge + gauge + 2}
        return step._replace(**moved, node=step.node - gauge), replace(self, inner=inner)

    def restarted(self):
        return replace(self, inner=self.inner.restarted())

    def chains(self, data):
        start, edge = log(START) + self.GAUGE, log(MOVES) + self.GAUGE + 2
        chains = [sp.Chain(start, x - self.GAUGE, edge) for x in MODEL.emission_scores(data)]
        return sp.Posterior.from_chains(chains, data=data)._mixture.chains


@pytest.mark.thorough
@pytest.mark.optimised
def test_a_source_may_supply_its_own_stream():
    sources = MODEL, Rescaled(open_stream(MODEL, 1))
    alarms = [sp.Alarm(source, LOSS, horizon=12, level=0.8) for source in sources]
    filters = [sp.Filter(source, lag=1) for source in sources]
    assert alarms[1].expected_cost == pytest.approx(alarms[0].expected_cost, rel=1e-4)
    for reading in (0.2, 1.4, None, 2.0):
        assert_allclose(*(x.update(reading) for x in filters), atol=1e-6)
        assert alarms[0].update(reading) == alarms[1].update(reading)
        assert alarms[0].probability == pytest.approx(alarms[1].probability)
    assert_allclose(*(x.lagged for x in filters), atol=1e-6)
