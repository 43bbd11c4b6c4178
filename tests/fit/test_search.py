"""The search for the best optimum: abandoned starts, and split-and-merge moves."""

from itertools import islice

import jax
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints

import seqppl as sp
from seqppl.emissions import Gaussian
from seqppl.fit._rival import Rival
from seqppl.fit.bayes._task import BayesianTask
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.task._task import Task
from seqppl.models._moves import moved_models
from tests.fit.cases import COUNTS, POINT_FITTERS
from tests.fit.test_resume import assert_same, keyboard, watched  # noqa: F401
from tests.marks import thorough

# k-means halves the wide stretch, and lumps the three narrow ones together.
MEANS, SCALES = np.array([0, 1, 2, 40]), np.array([0.1, 0.1, 0.1, 6])
PATH = np.repeat([1, 0, 2, 3, 0, 2, 1, 3], [12, 8, 10, 30, 12, 8, 10, 30])
NOISE = np.random.default_rng(0).normal(size=len(PATH))
TRACK = MEANS[PATH] + SCALES[PATH] * NOISE
MODEL = sp.HMM(4, Gaussian())
TRUE_MEANS = [TRACK[PATH == k].mean() for k in range(4)]


class Level(sp.emissions.Emission):
    loc: jax.Array = sp.parameter(constraints.real, "state")
    scale: jax.Array = sp.parameter(constraints.positive, "state", floor=1e-3)

    def log_prob(self, y, inputs):
        return norm.logpdf(y, self.loc, self.scale)

    def sample(self, key, state, inputs):
        return self.loc[state] + self.scale[state] * jax.random.normal(key, (1,))

    def init(self, start):
        y, shares = start.observations[:, 0], start.weights / start.weights.sum(0)
        return {"loc": y @ shares, "scale": np.sqrt(y**2 @ shares - (y @ shares) ** 2)}


def means(fit):
    return np.sort(next(iter(fit.model.emission.parameters().values())).ravel())


@pytest.mark.parametrize(
    ("fitter", "model", "data"),
    [
        *((fitter, MODEL, TRACK) for fitter in POINT_FITTERS),
        thorough(sp.fit_em, sp.HMM(4, Level()), TRACK),
        thorough(sp.fit_em, MODEL, sp.Chunks([TRACK[:60], TRACK[60:]])),
    ],
    ids=["em", "gradient", "own emission", "chunks"],
)
def test_moves_free_a_start_that_is_stuck(fitter, model, data):
    stuck, freed = (fitter(model, data, restarts=1, moves=x) for x in (None, 6))
    assert "start" not in str(stuck.summary()).splitlines()[2]
    assert freed.log_likelihood > stuck.log_likelihood + 30
    assert_allclose(means(freed), TRUE_MEANS, atol=0.02)
    assert "0 of 1 start found this optimum, and 6 moves led to it" in str(freed.summary())
    assert freed.model.log_likelihood(data) == pytest.approx(freed.log_likelihood, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_finds_the_true_states(seed):
    fit = sp.fit_em(MODEL, TRACK, seed=seed)
    assert_allclose(means(fit), TRUE_MEANS, atol=0.02)
    assert fit.status == "converged"


@pytest.mark.thorough
def test_the_samplers_start_at_the_true_states():
    for target in BayesianTask(MODEL, TRACK, None, None, None, 0).targets(2, 5, False):
        assert_allclose(np.sort(target.problem.model.emission.mean.ravel()), TRUE_MEANS, atol=0.02)


def test_starts_that_agree_need_no_move():
    fit = sp.fit_em(sp.HMM(2, sp.emissions.Poisson()), COUNTS)
    assert "10 of 10 starts found this optimum\n" in str(fit.summary())


@pytest.mark.parametrize("fitter", POINT_FITTERS)
def test_hopeless_starts_are_abandoned_unless_moves_is_0(fitter, monkeypatch):
    def runs(moves):
        with monkeypatch.context() as patch:
            made, finish = [], Checkpointer.finish
            patch.setattr(Checkpointer, "finish", lambda x, run: (made.append(run), finish(x, run)))
            fitter(MODEL, TRACK, restarts=6, moves=moves)
        return [(str(run["status"]), len(run["history"])) for run in made[:6]]

    (plain, whole), (raced, cut) = (zip(*runs(moves), strict=True) for moves in (0, 1))
    assert set(plain) == {"converged"}
    assert "abandoned" in raced
    assert sum(cut) < sum(whole)


def test_a_run_goes_on_while_it_may_still_win():
    rival, steps = Rival(100.0, 30, 0.01), np.arange(12)
    assert rival.is_out_of_reach(110 + 0.5**steps)
    assert not rival.is_out_of_reach(110 + 0.5 ** steps[:4])  # It is too early to say.
    assert not rival.is_out_of_reach(90 + 0.5**steps)
    assert not rival.is_out_of_reach(120.0 - steps)
    assert not rival.is_out_of_reach(110 - 1e-4 * 2.0**steps)  # It is leaving a saddle.


def test_moves_keep_what_is_given_or_forbidden():
    allowed = ~np.eye(4, k=3, dtype=bool)
    model = sp.HMM(4, Gaussian(scale=SCALES), allowed=allowed, initial=[0.25] * 4)
    fitted, data = sp.fit_em(MODEL, TRACK, restarts=1).model, sp.Sequences(TRACK)
    adapted = model.adapted_to(data)
    base = adapted.with_parameters(
        {
            "emission.mean": fitted.emission.mean,
            "transition": allowed / allowed.sum(1, keepdims=True),
        }
    )
    starts = [*islice(moved_models(adapted, base, data, np.random.default_rng(0)), 5)]
    assert len(starts) == 5
    for start in starts:
        assert_array_equal(start.emission.scale, adapted.emission.scale)
        assert_array_equal(start.transition > 0, allowed)


@pytest.mark.thorough
def test_a_fit_with_moves_keeps_its_constraints_and_labels():
    labels = [[3 if t == 40 else 0 if t == 15 else None for t in range(len(PATH))]]
    model = sp.HMM(4, Gaussian(scale=[1, 1, 1, 6]), allowed=~np.eye(4, k=3, dtype=bool))
    asked = {
        "fixed": {"emission.scale": np.arange(4) == 3},
        "tied": {"emission.scale": [1, 1, 1, 0]},
    }
    fit = sp.fit_em(model, sp.Sequences([TRACK], labels=labels), restarts=1, moves=8, **asked)
    scale = fit.model.emission.scale.ravel()
    assert scale[0] == scale[1] == scale[2] < 0.15
    assert (scale[3], fit.model.transition[0, 3]) == (6, 0)
    assert_allclose(fit.model.emission.mean[[0, 3]], [TRUE_MEANS[0], TRUE_MEANS[3]], atol=0.02)


def test_a_move_never_gains_by_a_state_on_repeated_values(monkeypatch):
    """Such a state has the higher likelihood, and too many steps to count as a stray point."""
    repeats = np.where(np.arange(len(PATH)) < 12, 0.5, TRACK)
    collapsed = sp.HMM(4, Gaussian([0.5, 1, 35, 45], [0.02, 1, 4, 4]))
    with pytest.warns(UserWarning, match="at its floor"):
        spike = sp.fit_em(collapsed, repeats)
    monkeypatch.setattr("seqppl.fit.search._search.moved_models", lambda *_: [spike.model])
    fit = sp.fit_em(MODEL, repeats, restarts=1, moves=1)
    assert fit.log_likelihood < spike.log_likelihood
    assert fit.model.emission.scale.min() > 0.05


@pytest.mark.parametrize("fitter", POINT_FITTERS)
def test_a_search_goes_on_from_a_move(fitter, monkeypatch, tmp_path):
    def fit(**more):
        return fitter(MODEL, TRACK, restarts=1, moves=4, **more)

    with watched(monkeypatch) as whole:
        expected = fit()
    stop_at = [i for i, done in enumerate(whole) if not done][2] + 1
    with watched(monkeypatch, stop_at), pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path / "progress")
    with watched(monkeypatch) as rest:
        assert_same(fit(checkpoint=tmp_path / "progress"), expected)
    assert rest == whole[stop_at:]
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        fitter(MODEL, TRACK, restarts=1, moves=5, checkpoint=tmp_path / "progress")


@pytest.mark.parametrize(
    "emission",
    [sp.emissions.Autoregressive(1), thorough(sp.emissions.Mixture(Gaussian(), 2))],
    ids=["regression", "mixture"],
)
def test_moves_suit_emissions_whose_needs_depend_on_their_values(emission):
    task = Task(sp.HMM(4, emission), TRACK, None, None, 0)
    first = task.named(task.first.model)
    moved = next(moved_models(task.model, first, task.data, task.rng))
    assert moved.log_likelihood(TRACK) > first.log_likelihood(TRACK)


def test_moves_are_checked():
    with pytest.raises(ValueError, match="moves"):
        sp.fit_em(MODEL, TRACK, moves=-1)
    with pytest.raises(ValueError, match="takes no moves"):
        sp.fit_em(sp.HMM(4, Gaussian(), transition=sp.transitions.StickyHDP()), TRACK, moves=2)
