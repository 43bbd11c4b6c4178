"""The objectives of `fit_gradient` beside the likelihood, against every path written out."""

import warnings
from functools import cache

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpyro.distributions import Normal, constraints
from scipy.optimize import approx_fprime
from scipy.special import softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

import seqppl as sp
from seqppl import losses
from seqppl.emissions import Gaussian
from seqppl.fit._objective import likelihood_term
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.gradient._criteria import criteria
from seqppl.fit.task._data_parts import OneBatch
from seqppl.fit.task._problem import start_of
from seqppl.fit.task._task import Task
from seqppl.parameters._paths import values_of, with_values
from seqppl.posterior import _queries
from tests.enumeration import Paths, log
from tests.marks import slow, thorough

RNG = np.random.default_rng(0)
MOVES = np.array([[0.7, 0.3, 0], [0.2, 0.5, 0.3], [0.3, 0.1, 0.6]])
MODEL = sp.HMM(3, Gaussian([-1, 0, 1], 1), initial=[0.6, 0.4, 0], transition=MOVES)
SERIES = [np.array([-1, 0.3, np.nan, 0.8, -0.4]), np.array([0.5, 1.5, -0.2]), np.array([0.1])]
LABELS = [np.array([0, 1, 2, -1, 0]), np.array([1, 1, 2]), np.array([0])]
WEIGHTS = [1, 2.5, 0.5]
KNOWN = [np.where(y < 0, np.nan, y) for y in LABELS]
SMALL = sp.Sequences(SERIES, labels=KNOWN, weights=WEIGHTS)
COSTS = np.array([[0, 5, 2], [1, 0, 3], [2, 1, 0.5], [0.6, 0.6, 0.6]])
BY_STEP = [COSTS * RNG.uniform(0.5, 2, (len(y), 4, 3)) for y in LABELS]
PAIRS = RNG.random((3,) * 4)


@jax.jit
@jax.value_and_grad
def _misfit(values, problem):
    return problem.misfit(with_values(problem.model, values), problem.batch)


def misfit(model, data, objective):
    """The objective at the model's values, in the user's units, and its gradient by path."""
    task = Task(model, data, None, None, 0)
    last = criteria(task, objective)[-1]
    task.keep_sequences_whole(last.step_costs)
    problem = task.first._replace(criterion=last.misfit)
    found = _misfit(values_of(problem.model), problem)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(found))
    return jax.tree.map(lambda x: last.unit * np.asarray(x), found)


def softened(chances, table, truth):
    """The cost of taking each action as often as its expected regret to the power of -4."""
    regrets = (table - table.min(0)) @ chances
    return softmax(-4 * np.log(regrets + 1e-30)) @ table[:, truth]


def conditional(paths, y, _):
    return -np.log(paths.probs[((paths.paths == y) | (y < 0)).all(1)].sum())


def marginal(paths, y, _):
    return -sum(np.log(p[k]) for p, k in zip(paths.marginals(), y, strict=True) if k >= 0)


def per_step(tables):
    def cost(paths, y, i):
        each = zip(
            paths.marginals(),
            np.broadcast_to(tables[i], (len(y), *tables[i].shape[-2:])),
            y,
            strict=True,
        )
        return sum(softened(*x) for x in each if x[2] >= 0)

    return cost


def change_time(paths, y, _):
    """Being early or late costs nothing at the step that has no label."""
    times = np.arange(len(y) + 1)
    first = np.column_stack([paths.paths == 2, np.ones(len(paths.paths))]).argmax(1)
    gap = np.subtract.outer(times, times)
    regrets = np.maximum(3 * gap, -gap) @ np.bincount(first, paths.probs, len(times))
    truth, known = np.append(y == 2, True).argmax(), y >= 0
    realised = [known[a:truth].sum() + 3 * known[truth:a].sum() for a in times]
    return softmax(-4 * np.log(regrets + 1e-30)) @ realised


def pairwise(paths, y, _):
    def costs(truth):
        actions, known = paths.paths, truth >= 0
        switched, changed = np.diff(actions) != 0, np.diff(truth) != 0
        edges = 2 * (switched & ~changed) + 3 * (changed & ~switched)
        edges = edges + PAIRS[actions[:, :-1], actions[:, 1:], truth[:-1], truth[1:]]
        return (actions != truth)[:, known].sum(1) + edges[:, known[:-1] & known[1:]].sum(1)

    prices = np.append([2, 3, 1], PAIRS - PAIRS.min((0, 1)))
    expected = paths.probs @ np.array([costs(truth) for truth in paths.paths])
    return softmax(-16 * expected / prices[prices > 0].mean()) @ costs(y)


def entries(paths, y, _):
    """With no tolerance, each step chooses between silence and an alarm."""
    chances = paths.probs @ (np.diff(paths.paths == 1, prepend=False) & (paths.paths == 1))
    happened = np.diff(y == 1, prepend=False) & (y == 1)
    each = zip(chances[y >= 0], happened[y >= 0].astype(int), strict=True)
    return sum(softened([1 - p, p], np.array([[0, 4], [1, 0]]), k) for p, k in each)


@pytest.mark.parametrize(
    ("objective", "oracle"),
    [
        ("marginal", marginal),
        (losses.CostMatrix(BY_STEP), per_step(BY_STEP)),
        slow("conditional", conditional),
        slow(losses.ChangeTime(2, early=1, late=3), change_time),
        slow(losses.Events(1, miss=4, false_alarm=1), entries),
        slow(losses.Pairwise(2, 3, 1, costs=PAIRS), pairwise),
        thorough(losses.Hamming(), per_step([1 - np.eye(3)] * 3)),
        thorough(losses.CostMatrix(COSTS), per_step([COSTS] * 3)),
    ],
    ids=lambda x: getattr(x, "__name__", x if isinstance(x, str) else type(x).__name__),
)
def test_values_and_gradients_are_those_of_all_paths(objective, oracle):
    possible = MOVES > 0

    def total(vector):
        moves = np.zeros((3, 3))
        moves[possible] = vector[3:]
        nodes = (np.nan_to_num(norm.logpdf(x[:, None], vector[:3])) for x in SERIES)
        every = (Paths.of(log(MODEL.initial), node, log(moves)) for node in nodes)
        return sum(WEIGHTS[i] * oracle(paths, LABELS[i], i) for i, paths in enumerate(every))

    at = np.append([-1, 0, 1], MOVES[possible])
    value, slopes = misfit(MODEL, SMALL, objective)
    assert value == pytest.approx(total(at), rel=1e-4)
    slopes = np.append(slopes["emission.mean"], slopes["transition"][possible])
    np.testing.assert_allclose(slopes, approx_fprime(at, total, 1e-7), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    "loss",
    [
        losses.CostMatrix(BY_STEP),
        thorough(losses.Hamming()),
        thorough(losses.ChangeTime(2, early=1, late=3)),
        thorough(losses.ChangeTime(1, early=[np.arange(1.0, len(y) + 1) for y in LABELS], late=3)),
        thorough(losses.Events(1, miss=4, false_alarm=1, tolerance=2, timing=0.5)),
        thorough(losses.Events(0, miss=4, false_alarm=1, tolerance=1, timing=0.5)),
        thorough(losses.Pairwise(2, 3, 1)),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_very_sure_model_pays_what_its_decision_does(loss):
    """Its log-odds are in the thousands, and it is often wrong."""
    sure = MODEL.with_parameters({"emission.scale": np.full(3, 0.01)})
    series = [np.array([-1, -1, 0, 1, -1.0]), np.array([0, 1, 1.0]), np.array([0.0])]
    labels = [np.array([0, 1, 1, 1, 2]), *LABELS[1:]]
    data = sp.Sequences(series, labels=labels, weights=WEIGHTS)
    actions = sp.decide(sure.infer(data), loss).actions
    paid = [loss._for_sequence(i)(actions[i], y, range(3)) for i, y in enumerate(labels)]
    assert misfit(sure, data, loss)[0] == pytest.approx(np.dot(WEIGHTS, paid), rel=1e-3)
    assert misfit(sure, data, "marginal")[0] > 5000


class Levels(sp.Model):
    mean: float = sp.parameter(constraints.real, "state")

    def chain(self, observations, inputs):
        node = jax.scipy.stats.norm.logpdf(observations[:, None], self.mean + inputs)
        return sp.Chain(np.zeros(3), node, log(MOVES))


def models():
    ring = 0.6 * np.eye(40) + 0.4 * np.roll(np.eye(40), 1, 1)
    band = sp.HMM(40, Gaussian(np.arange(40) / 2 - 1, 1), initial=[0.025] * 40, transition=ring)
    visits = sp.emissions.Poisson([1, 2, 1])
    given = {"initial": [0.5, 0.3, 0.2], "transition": (1 - np.eye(3)) / 2}
    scores = {"weight": {0: {0: 1, 2: -1}}, "transition": MOVES}
    weight = np.arange(9.0).reshape(3, 3, 1) % 4 / 4
    return {
        "HSMM": lambda: sp.HSMM(3, MODEL.emission, visits, longest=3, **given),
        "IOHMM": lambda: sp.IOHMM(3, MODEL.emission, transition_weight=weight, **given),
        "own": lambda: Levels(states=3, mean=[-1, 0, 1]),
        "sparse": lambda: band,
        "CRF": lambda: sp.CRF(3, **scores),
        "MEMM": lambda: sp.MEMM(3, **scores),
    }


@pytest.mark.thorough
@pytest.mark.parametrize("name", models())
def test_every_kind_of_chain_gives_the_probabilities_of_its_posterior(name):
    model, inputs = models()[name](), [np.cos(np.arange(len(y)))[:, None] for y in LABELS]
    data = sp.Sequences(SERIES, inputs, labels=KNOWN)
    posterior = model.infer(data)
    own = [p[y >= 0, y[y >= 0]] for p, y in zip(posterior.marginals(), LABELS, strict=True)]
    expected = -np.log(np.hstack(own)).sum()
    assert misfit(model, data, "marginal")[0] == pytest.approx(expected, rel=1e-4)
    expected = 0
    onsets = np.stack([np.arange(len(posterior.states)) == 1] * 3)
    entered = posterior._mixture.average(_queries.recent_entries, *onsets, steps=1, width=1)
    for chances, y in zip(data.layout.split(entered[:, 0]), LABELS, strict=True):
        happened = (np.diff(y == 1, prepend=False) & (y == 1)).astype(int)
        steps = zip(chances[y >= 0].astype(float), happened[y >= 0], strict=True)
        expected += sum(softened([1 - q, q], np.array([[0, 4], [1, 0]]), k) for q, k in steps)
    found = misfit(model, data, losses.Events(1, miss=4, false_alarm=1))[0]
    assert found == pytest.approx(expected, rel=1e-3)


# Fits. Their readings are noisy in long waves, which an HMM takes for fresh evidence.

BLANK, LOSS = sp.HMM(["on", "off"], Gaussian()), losses.CostMatrix([[0, 1], [5, 0]])


def readings(count, seed, length=128):
    rng = np.random.default_rng(seed)
    off = (rng.random((count, length)) < 0.1).cumsum(1) % 2
    waves = 3 * np.sin(np.arange(length) / 9 + 7 * rng.random((count, 1)))
    series = np.stack([waves - off, waves], -1) + 0.3 * rng.normal(size=(count, length, 2))
    return list(series), list(np.array(["on", "off"])[off])


DATA, TEST = (sp.Sequences(x, labels=y) for x, y in (readings(4, 0), readings(4, 1)))


@cache
def trained(**options):
    return sp.fit_gradient(BLANK, DATA, objective=LOSS, tol=1e-4, **options)


def softened_total(fit):
    each = zip(np.vstack(fit.infer(DATA).marginals()), np.hstack(DATA.labels), strict=True)
    return sum(softened(p, np.array([[0, 1], [5, 0]]), int(y == "off")) for p, y in each)


def realised(fit):
    actions = sp.decide(fit.infer(TEST), LOSS).actions
    return sum(LOSS(a, y, BLANK.states) for a, y in zip(actions, TEST.labels, strict=True))


@pytest.mark.slow
def test_training_for_the_loss_mends_a_wrong_model_and_the_fit_says_so(tmp_path):
    fit, ordinary = trained(), sp.fit_gradient(BLANK, DATA)
    assert realised(fit) < realised(ordinary) / 4
    assert fit.model.states == ["on", "off"]
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(DATA))
    assert fit.log_likelihood < ordinary.log_likelihood
    assert (
        fit.objective == fit.history[-1] == pytest.approx(softened_total(fit), rel=1e-3, abs=1e-3)
    )
    sp.save(fit, tmp_path / "fit")
    for each in fit, sp.load(tmp_path / "fit"), fit.reorder(["off", "on"]):
        assert np.isnan([each.aic, each.bic]).all()
        assert f"the smoothed cost of {LOSS!r}" in repr(each.summary())
        with pytest.raises(ValueError, match="trained for the smoothed cost"):
            each.intervals(data=DATA)
    assert_it_is_not_taken_for_a_model_of_the_observations(fit)


def assert_it_is_not_taken_for_a_model_of_the_observations(fit):
    with pytest.raises(ValueError, match="ranks models by their likelihood"):
        sp.checks.compare([BLANK], DATA, fitter=lambda *_: fit)
    for use in (
        lambda: sp.Alarm(fit, sp.losses.ChangeTime("off", early=1, late=2)),
        lambda: sp.forecast(fit, DATA, 1),
        lambda: sp.impute(fit, DATA),
    ):
        # As an error, the warning also spares the work that would follow it.
        with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="trained"):
            use()


@pytest.mark.slow
def test_the_currency_of_the_costs_changes_no_fit():
    dearer = losses.CostMatrix([[0, 1024], [5 * 1024, 0]])
    fit = sp.fit_gradient(BLANK, DATA, objective=dearer, tol=1e-4)
    np.testing.assert_allclose(fit.history, 1024 * trained().history)


@pytest.mark.slow
@pytest.mark.parametrize("stage", [1, 2, thorough(3)])
def test_an_interrupted_stage_goes_on_from_its_checkpoint(stage, tmp_path):
    loop, loops = Checkpointer.loop, []

    def interrupted(self, advance, state, limit, *rest):
        loops.append(stage)
        if len(loops) != stage:
            return loop(self, advance, state, limit, *rest)
        loop(self, advance, state, 3, *rest)
        raise KeyboardInterrupt

    path, whole = tmp_path / "checkpoint", trained()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpointer, "loop", interrupted)
        with pytest.raises(KeyboardInterrupt):
            trained(checkpoint=path)
        np.testing.assert_array_equal(trained(checkpoint=path).history, whole.history)
        assert len(loops) == 4  # Only the stage that was interrupted runs twice.
    with warnings.catch_warnings(action="ignore"):  # Of a fit that may not have converged.
        stopped = sp.resume(stop=True)
    assert stopped.objective == pytest.approx(softened_total(stopped), rel=1e-3, abs=1e-3)
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        sp.fit_gradient(BLANK, DATA, objective=losses.Hamming(), tol=1e-4, checkpoint=path)


@pytest.mark.thorough
def test_without_memory_the_conditional_fit_is_logistic_regression():
    half = {"initial": [0.5, 0.5], "transition": np.full((2, 2), 0.5)}
    model = sp.HMM(BLANK.states, Gaussian(scale=1), **half)
    fixed = ["initial", "transition", "emission.scale"]
    fit = sp.fit_gradient(model, DATA, objective="conditional", fixed=fixed, tol=1e-8)
    rows = np.vstack(DATA.observations)
    peer = LogisticRegression(C=1e9, tol=1e-8).fit(rows, np.hstack(DATA.labels) == "off")
    np.testing.assert_allclose(
        np.vstack(fit.infer(DATA).marginals()), peer.predict_proba(rows), atol=2e-3
    )


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:The fit reached max_iter")
@pytest.mark.parametrize("way", ["chunks", "minibatches", "adam"])
def test_other_ways_reach_the_same_optimum(way):
    """One sequence has no labels, and the prior makes the optimum a single point."""
    series, labels = readings(4, 0)
    labels[3] = np.full(128, None)
    data = sp.Sequences(series, labels=labels)
    parts = [sp.Sequences(series[:3], labels=labels[:3]), sp.Sequences(series[3:])]
    shared = {"objective": "marginal", "priors": {"emission.mean": Normal(0, 1)}, "restarts": 1}
    model = sp.HMM(BLANK.states, Gaussian(scale=1))
    shared["fixed"] = ["emission.scale"]
    best = sp.fit_gradient(model, data, **shared)
    options = {"minibatches": {"batch_size": 2}, "adam": {"optimizer": optax.adam(0.03)}}
    given = sp.Chunks(parts) if way == "chunks" else data
    other = sp.fit_gradient(model, given, **shared, **options.get(way, {}))
    assert other.objective == pytest.approx(best.objective, rel=0.02)


@pytest.mark.thorough
@pytest.mark.optimised
@pytest.mark.parametrize("count", [1, 2048])
def test_data_that_a_likelihood_would_fold_or_tile_keeps_its_costs(count):
    series, labels = readings(count, 2, 2**18 // count)
    costs = [RNG.uniform(0.5, 2, (len(y), 1, 1)) * [[0, 1], [5, 0]] for y in labels]
    data = sp.Sequences(series, labels=labels)
    task = Task(BLANK, data, None, None, 0)
    last = criteria(task, losses.CostMatrix(costs))[-1]
    task.keep_sequences_whole(last.step_costs)
    problem = task.first._replace(criterion=last.misfit)
    found = likelihood_term(task.parts or OneBatch(problem.batch), problem, start_of(problem))[0]
    chances = np.vstack(task.named(problem.model).infer(data).marginals()).astype(float)
    risks = np.einsum("tak,tk->ta", np.vstack(costs), chances)
    paid = np.vstack(costs)[np.arange(2**18), :, (np.hstack(labels) == "off").astype(int)]
    expected = (softmax(-4 * np.log(risks + 1e-30), 1) * paid).sum()
    assert found * task.size * last.unit == pytest.approx(expected, rel=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [sp.CRF, sp.MEMM])
def test_a_tagger_trains_for_a_loss_under_its_penalties(kind):
    data = sp.Sequences(inputs=[x + 3 for x in DATA.observations], labels=DATA.labels)
    fit = sp.fit_gradient(kind(), data, objective=losses.Hamming(), l1=0.1, l2=0.2, tol=1e-4)
    weights = np.hstack([np.ravel(x) for x in fit.model.parameters().values()])
    penalty = 0.1 * np.abs(weights).sum() + 0.2 * weights @ weights
    cost = misfit(fit.model, data, losses.Hamming())[0]
    assert fit.objective == pytest.approx(cost + penalty, rel=0.01)


def test_costs_by_row_follow_rows_that_are_listed_newest_first():
    frame = pd.DataFrame({"y": SERIES[1], "state": LABELS[1]}, pd.date_range("2024", periods=3))
    found = []
    for order in slice(None), slice(None, None, -1):
        data = sp.Sequences.from_frame(frame[order], observations="y", labels="state")
        loss = losses.CostMatrix(BY_STEP[1][order])
        found.append(criteria(Task(MODEL, data, None, None, 0), loss)[-1].step_costs)
    np.testing.assert_allclose(*found, rtol=1e-6)


def test_what_cannot_be_trained_for_is_refused_by_name():
    one_state = sp.Sequences(SERIES, labels=[np.zeros(len(y), int) for y in LABELS])
    for objective, data, message in [
        ("joint", SMALL, "must be \"likelihood\", .* got 'joint'"),
        ("marginal", SERIES, "has no labels"),
        ("conditional", one_state, "labels of only one state"),
        (losses.WholeSequence(), SMALL, 'WholeSequence has no smoothed form.*"conditional"'),
        (losses.FScore(1), SMALL, 'FScore has no smoothed form.*"marginal"'),
        (losses.ChangeTime(1, costs=np.subtract), SMALL, "a table of costs"),
        (losses.CostMatrix(np.ones((3, 3))), SMALL, "all actions cost the same"),
        (losses.CostMatrix(BY_STEP), sp.Chunks([SMALL]), "vary by step"),
    ]:
        with pytest.raises(ValueError, match=message):
            sp.fit_gradient(MODEL, data, objective=objective)
    with pytest.raises(TypeError, match=r"such as Hamming\(\)"):
        sp.fit_gradient(MODEL, SMALL, objective=losses.Hamming)
