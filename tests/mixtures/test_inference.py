"""A mixture's likelihood, posterior and predictions, against its components' and all paths."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax

import seqppl as sp
from seqppl.emissions import (
    Autoregressive,
    Categorical,
    Censored,
    Gaussian,
    Observed,
    Poisson,
    Silent,
)
from seqppl.transitions import Continuous
from tests.enumeration import Paths, log
from tests.marks import thorough
from tests.mixtures.cases import (
    COUNTS,
    DATA,
    MOVES,
    SHARES,
    STEADY,
    X,
    Y,
    log_joint,
    log_prior,
    mixed,
)

MODEL = mixed(COUNTS, STEADY)
CHAIN = {"initial": [0.5, 0.5], "transition": MOVES}
DRIVEN = sp.IOHMM(
    2,
    Gaussian([1, 4], 2),
    transition_weight=[[[0, 0], [1, 0]], [[0, 1], [0, 0]]],
    initial_inputs=[0],
    initial_weight=[[0], [1]],
    **CHAIN,
)
TIMED = sp.HSMM(2, Poisson([2, 4]), Poisson([1, 2]), longest=5, initial=[0.5, 0.5])
LAGGED = sp.HMM(
    2, Autoregressive(1, Gaussian(scale=[1, 2]), intercept=[1, 2], weight=[[0.2], [0.5]]), **CHAIN
)
HAMILTON = sp.HMM(2, Autoregressive(1, Gaussian([1, 4], 2), form="hamilton", weight=[0.5]), **CHAIN)


def paths_of(y, x):
    node = np.column_stack([stats.poisson.logpmf(y[:, None], [1, 5]), stats.norm.logpdf(y, 3, 2)])
    start = log([0.4, 0.6, 1]) + log_prior(x)[[0, 0, 1]]
    return Paths.of(start, np.nan_to_num(node), log(block_diag(MOVES, 1)))


def test_posterior_matches_every_path():
    each, posterior = list(map(paths_of, Y, X)), MODEL.infer(DATA)
    assert MODEL.states == ["A.low", "A.high", "B.0"]
    assert_allclose(MODEL.log_likelihood(DATA), sum(x.log_z for x in each), rtol=1e-5)
    found = zip(each, posterior.marginals(), posterior.best_path(), strict=True)
    for paths, marginals, best in found:
        assert_allclose(marginals, paths.marginals(), atol=1e-5)
        assert best.tolist() == [MODEL.states[k] for k in paths.best()]


def test_membership_and_a_decision_on_it():
    frame = pd.concat(
        pd.DataFrame({"who": f"p{i}", "t": range(len(y)), "y": y, 0: x[:, 0], 1: x[:, 1]})[::-1]
        for i, (y, x) in enumerate(zip(Y, X, strict=True))
    )
    data = sp.Sequences.from_frame(frame, observations="y", inputs=[0, 1], by="who", time="t")
    found, expected = sp.membership(MODEL, data), softmax(log_joint([COUNTS, STEADY]), 1)
    table = found.to_frame()
    assert table["who"].tolist() == ["p0", "p1", "p2", "p3"]
    assert_allclose(table[["p_A", "p_B"]], expected, atol=1e-5)
    assert_allclose(table[["prior_A", "prior_B"]], np.exp(list(map(log_prior, X))), atol=1e-6)
    assert table["component"].tolist() == ["AB"[c] for c in expected.argmax(1)]
    costs = {"call": {"A": 0, "B": 1}, "wait": {"A": 4, "B": 0}}
    actions = np.ravel(sp.decide(found.posterior, sp.losses.CostMatrix(costs)).actions)
    assert actions.tolist() == np.where(expected[:, 0] > 0.2, "call", "wait").tolist()
    assert len(set(actions)) == 2
    assert found.plot().get_legend().get_title().get_text() == "component"


def test_a_label_names_a_state_or_a_component():
    labels = [[None, "A", None, None, None], [None, None, "B"], [None], ["A.high", *[None] * 3]]
    joint, last = log_joint([COUNTS, STEADY]), paths_of(Y[3], X[3])
    expected = joint[0, 0] + joint[1, 1] + logsumexp(joint[2])
    expected += logsumexp(last.scores[last.paths[:, 0] == 1])
    assert_allclose(MODEL.log_likelihood(sp.Sequences(Y, X, labels)), expected, rtol=1e-5)
    labels[0][3] = "B.0"
    with pytest.raises(ValueError, match="sequence 0, step 3 is of another component"):
        sp.membership(MODEL, sp.Sequences(Y, X, labels))


@pytest.mark.parametrize(
    "components",
    [
        pytest.param((DRIVEN, TIMED), id="inputs and durations"),
        thorough((COUNTS, DRIVEN), id="inputs in one"),
        thorough((LAGGED, HAMILTON), id="memory"),
    ],
)
def test_components_of_any_kind(components):
    expected = logsumexp(log_joint(components), 1).sum()
    assert_allclose(mixed(*components).log_likelihood(DATA), expected, rtol=1e-5)


def test_all_components_score_the_same_steps():
    """An autoregression cannot score a first step, or one after a gap, so neither may the other."""
    scored = [np.where(np.isnan(np.append(np.nan, y[:-1])), np.nan, y) for y in Y]
    joint = [log_joint([COUNTS, COUNTS], scored)[:, 0], log_joint([LAGGED, LAGGED])[:, 1]]
    model, expected = mixed(COUNTS, LAGGED), logsumexp(joint, 0)
    assert_allclose(model.log_likelihood(DATA), expected.sum(), rtol=1e-5)
    assert_allclose(jax.jit(model.log_prob)(Y[0], X[0]), expected[0], rtol=1e-5)


def test_filter_forecast_and_impute():
    stream, paths = sp.Filter(MODEL), paths_of(Y[0], X[0])
    now = [stream.update(y, x) for y, x in zip(Y[0], X[0], strict=True)][-1]
    assert_allclose(now, paths.marginals()[-1], atol=1e-5)
    ahead = paths.marginals()[-1] @ block_diag(MOVES, 1) @ [1, 5, 3]
    assert_allclose(sp.forecast(MODEL, DATA, 1).mean()[0], [ahead], rtol=1e-5)
    filled = sp.impute(MODEL, DATA).observations[0][2]
    assert_allclose(filled, paths.marginals()[2] @ [1, 5, 3], rtol=1e-5)


def test_simulation_keeps_to_one_component():
    data = MODEL.simulate(inputs=[[[0, 1], [0, -9], [0, -9]]] * 2000)
    labels, y = np.array(data.labels), np.array(data.observations)
    steady = labels == "B.0"
    assert (steady == steady[:, :1]).all()
    assert_allclose(steady.mean(), np.exp(log_prior(np.ones((1, 2))))[1], atol=0.03)
    assert_allclose([y[labels == x].mean() for x in MODEL.states], [1, 5, 3], atol=0.3)


@pytest.mark.thorough
def test_as_a_jax_function():
    def log_prob(share):
        model = sp.MixtureOf([COUNTS, STEADY], membership=[share, 1 - share])
        return model.log_prob(Y[1])

    a, b = (np.exp(x.log_likelihood([Y[1]])) for x in (COUNTS, STEADY))
    shares = np.array([0.2, 0.7])
    slope = (a - b) / (shares * a + (1 - shares) * b)
    assert_allclose(jax.jit(jax.vmap(jax.grad(log_prob)))(shares), slope, rtol=1e-4)
    assert_allclose(jax.jit(jax.hessian(log_prob))(0.2), -(slope[0] ** 2), rtol=1e-3)


@pytest.mark.thorough
def test_lengths_by_chance_and_far_readings():
    ending = [sp.HMM(1, Poisson(1), initial=[1], transition=[[x]], final=True) for x in (0.5, 0.9)]
    lengths = sp.MixtureOf(ending, membership=[0.5, 0.5]).simulate(sequences=4000).lengths
    assert_allclose(lengths.mean(), (2 + 10) / 2, atol=0.5)
    far = [STEADY.with_parameters({"emission.mean": 1e9 + x}) for x in (0, 5)]
    model, y = sp.MixtureOf(far, membership=[0.5, 0.5]), np.array([1, np.nan, 2.5])
    joint = np.log(0.5) + stats.norm.logpdf(y[::2, None], [0, 5], 2).sum(0)
    assert_allclose(model.log_likelihood([1e9 + y]), logsumexp(joint), rtol=1e-5)
    filled = sp.impute(model, [1e9 + y]).observations[0][1]
    assert_allclose(filled - 1e9, 5 * softmax(joint)[1], atol=1e-4)


def illness(rate, **options):
    part = Continuous([[0, rate, 0.1], [0.2, 0, rate], [0, 0, 0]], **options)
    return sp.HMM(["well", "ill", "dead"], Observed(), initial=[1, 0, 0], transition=part)


@pytest.mark.thorough
def test_continuous_time():
    components = [illness(rate, exact=["dead"]) for rate in (0.1, 1)]
    model = sp.MixtureOf(components, membership=[0.3, 0.7])
    drawn = model.simulate(times=np.arange(6.0), sequences=5)
    assert any(x[-1] == "dead" and x.size < 6 for x in drawn.observations)
    data = drawn._with(_labels=None)
    each = [[x.log_likelihood(data._only(np.array([i]))) for x in components] for i in range(5)]
    expected = logsumexp(each, 1, [0.3, 0.7]).sum()
    assert_allclose(model.log_likelihood(data), expected, rtol=1e-5)
    total = [sp.dynamics(x).total_stay(10, start="well").to_frame() for x in components]
    found = sp.dynamics(model).total_stay(10, start="B.well").to_frame()
    assert_allclose(np.ravel(found)[3:], np.ravel(total[1]), rtol=1e-4)
    assert_allclose(sp.forecast(model, data, after=[2]).posterior.marginals()[0].sum(), 1, 1e-5)


@pytest.mark.thorough
def test_silent_states_and_censored_readings():
    ending = {"initial": [1, 0], "transition": [[0.7, 0.3], [0, 1]]}
    marked = [sp.HMM(2, Silent(Gaussian([x], 1), {1: 999}), **ending) for x in (0, 9)]
    drawn = sp.MixtureOf(marked, membership=SHARES).simulate(5, 40)
    labels, y = np.ravel(drawn.labels), np.ravel(drawn.observations)
    assert_allclose(
        [y[labels == x].mean() for x in ("A.0", "A.1", "B.0", "B.1")], [0, 999, 9, 999], atol=0.5
    )
    capped = [
        sp.HMM(1, Censored(Gaussian(x, 1), upper=1), initial=[1], transition=[[1]]) for x in (0, 2)
    ]
    model, means = sp.MixtureOf(capped, membership=SHARES), np.array([0, 2])
    shares = softmax(np.log(SHARES) + stats.norm.logsf(1, means))
    beyond = stats.truncnorm.mean(1 - means, np.inf, means)
    filled = sp.impute(model, [[1.0]], censored=True).observations[0]
    assert_allclose(filled, [shares @ beyond], rtol=0.03)


def test_parameters_and_names():
    changed = MODEL.with_parameters({"A.emission.rate": [2, 3], "membership": [0.1, 0.9]})
    assert changed.components["A"].emission.rate.tolist() == [2, 3]
    assert changed.membership.tolist() == [0.1, 0.9]
    moved = MODEL.rename({"B.0": "B.flat"}).reorder(["A.high", "A.low", "B.flat"])
    assert [x.states for x in moved.components.values()] == [["high", "low"], ["flat"]]
    assert_allclose(moved.log_likelihood(DATA), MODEL.log_likelihood(DATA), rtol=1e-6)


def letters(symbols):
    return sp.HMM(
        1, Categorical([[0.5, 0.5]], symbols=list(symbols)), initial=[1], transition=[[1]]
    )


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("how many components", lambda: sp.MixtureOf(COUNTS)),
        ("takes no tagger", lambda: sp.MixtureOf(sp.CRF(2), 2)),
        ("beside the others", lambda: sp.MixtureOf(MODEL, 2)),
        ("2 models for 3 components", lambda: sp.MixtureOf([COUNTS, STEADY], 3)),
        ("text with no '.'", lambda: sp.MixtureOf(COUNTS, ["a.b", "c"])),
        ("'B' of the components are in continuous", lambda: sp.MixtureOf([COUNTS, illness(1)])),
        ("timed exactly", lambda: sp.MixtureOf([illness(1), illness(1, exact=["dead"])])),
        ("Give final to all", lambda: sp.MixtureOf([COUNTS, sp.HMM(1, Poisson(), final=True)])),
        ("membership must sum to 1", lambda: sp.MixtureOf(COUNTS, 2, membership=[1, 1])),
        (
            "same symbols",
            lambda: sp.MixtureOf([letters("ab"), letters("ba")], membership=SHARES).infer([["a"]]),
        ),
        ("keep their places", lambda: MODEL.reorder(["B.0", "A.low", "A.high"])),
        ("'A' is a component", lambda: MODEL.rename({"A": "first"})),
        ("must be a MixtureOf", lambda: sp.membership(COUNTS, DATA)),
    ],
)
def test_refusals(message, call):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.thorough
def test_an_alarm_simulates_until_the_component_with_its_state_has_changed():
    def machine(mean, failing):
        moves = [[1 - failing, failing], [0, 1]]
        return sp.HMM(["ok", "failed"], Gaussian(mean, 1), initial=[1, 0], transition=moves)

    old, loss = machine([0, 2], 0.2), partial(sp.losses.ChangeTime, early=1, late=4)
    alone = sp.Alarm(old, loss("failed"))
    model = sp.MixtureOf({"old": old, "new": machine([20, 22], 0.001)}, membership=[0.5, 0.5])
    alarm = sp.Alarm(model, loss("old.failed"), level=alone.level)
    assert alarm.horizon == alone.horizon
    # The first reading shows the component, and the new machines never ring.
    assert_allclose(alarm.expected_cost, alone.expected_cost / 2, 0.1)
