"""The input-output HMM, and how inputs become regressors."""

from functools import partial

import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from scipy.stats import norm

import seqppl as sp
from seqppl.emissions import Autoregressive, Bernoulli, Gaussian, Poisson, Regression
from tests.enumeration import Paths, log
from tests.fit.cases import POINT_FITTERS, STICKY
from tests.marks import thorough

from_frame = partial(sp.Sequences.from_frame, observations="y", by="id")
ROWS = [[0.6, 0.3, 0.1], [0, 0.8, 0.2], [0.3, 0.3, 0.4]]


def driven(rng):
    return sp.IOHMM(
        3,
        Regression(
            Gaussian(scale=[1, 0.7, 1.3]), [2], intercept=[0, 1, 2], weight=[[1], [0], [-1]]
        ),
        transition_inputs=[0, 1],
        initial_inputs=[1],
        initial=[0.5, 0.2, 0.3],
        transition=ROWS,
        transition_weight=rng.normal(size=(3, 3, 2)),
        initial_weight=rng.normal(size=(3, 1)),
    )


def paths_of(model, y, x):
    emission = model.emission
    node = norm.logpdf(
        y[:, None], emission.intercept + x[:, 2:] @ emission.weight.T, emission.scale
    )
    edge = log(model.transition) + np.einsum("ijf,tf->tij", model.transition_weight, x[1:, :2])
    start = log_softmax(log(model.initial) + model.initial_weight[:, 0] * x[0, 1])
    return Paths.of(start, np.nan_to_num(node), log_softmax(edge, 2))


def study(steps=150, sequences=30, seed=0):
    """Heat, far from 0 and on a large scale, starts activity. The site decides the first state."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": np.repeat(np.arange(sequences), steps)})
    frame["heat"] = 2000 + 100 * rng.standard_normal(len(frame))
    frame["day"] = rng.choice(["mon", "sat", "sun"], len(frame))
    frame["site"] = np.where(frame["id"] % 2, "wood", "field")
    x = np.column_stack(
        [
            (frame["heat"] - 2000) / 100,
            frame["day"] == "sat",
            frame["day"] == "sun",
            frame["id"] % 2,
        ]
    )
    weight = np.zeros((2, 2, 3))
    weight[0, 1], weight[1, 0] = [1.2, 1, 0], [-0.8, 0, 1]
    model = sp.IOHMM(
        2,
        Gaussian([0, 3], 1),
        transition_inputs=[0, 1, 2],
        initial_inputs=[3],
        initial=[0.8, 0.2],
        transition=STICKY,
        transition_weight=weight,
        initial_weight=[[0], [2.5]],
    )
    drawn = model.simulate(inputs=np.split(x, sequences), seed=seed)
    return frame.assign(y=np.concatenate(drawn.observations)), model.log_likelihood(
        sp.Sequences(drawn.observations, drawn.inputs)
    )


def test_simulated_paths_have_the_models_distribution():
    rng = np.random.default_rng(1)
    model, x = driven(rng), rng.normal(size=(3, 3))
    paths_of(model, np.full(3, np.nan), x).assert_sampled(model.simulate(inputs=[x] * 4000).labels)


def test_an_input_drives_the_move_into_its_own_step():
    moves = {"initial": [1, 0], "transition": [[1 - 1e-6, 1e-6], [0, 1]]}
    model = sp.IOHMM(2, Gaussian([0, 0], 1), transition_weight=[[[0], [40]], [[0], [0]]], **moves)
    spike, switch = np.array([0.0, 0, 1, 0]), [0, 0, 1, 1]
    posterior, stream = model.infer(sp.Sequences([np.zeros(4)], [spike])), sp.Filter(model)
    assert model.simulate(inputs=spike).labels[0].tolist() == switch
    assert (posterior.sample(50)[0] == switch).all()
    assert [round(stream.update(0, x)[1]) for x in spike] == switch
    for seen in (1, 2):
        ahead = sp.forecast(
            model, sp.Sequences([np.zeros(seen)], [spike[:seen]]), inputs=spike[seen:]
        )
        assert_allclose(ahead.posterior.marginals()[0][:, 1], switch[seen:], atol=1e-4)


def test_a_fit_credits_a_switch_to_the_input_of_its_own_step():
    """The spike switches three times in four, and a step without it one time in twelve."""
    paths = [[0, 0, 1, 1]] * 3 + [[0, 0, 0, 0], [0, 1, 1, 1]] + [[0, 0]] * 6
    spikes = [np.array([0.0, 0, 1, 0])[: len(path)] for path in paths]
    data = sp.Sequences([3 * np.array(path) + 1 for path in paths], spikes, paths)
    model = sp.fit_em(sp.IOHMM(2, Poisson(), allowed="left_to_right"), data).model
    assert model.transition_weight[0, 1, 0] == pytest.approx(np.log(3 * 11), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("fitter", POINT_FITTERS)
def test_a_fit_recovers_the_effects_of_raw_and_categorical_columns(fitter):
    frame, true = study()
    data = from_frame(frame, inputs=["heat", "day", "site"])
    model = sp.IOHMM(2, Gaussian(), transition_inputs=["heat", "day"], initial_inputs="site")
    fit = fitter(model, data, restarts=2)
    assert true < fit.log_likelihood < true + 15
    assert fit.model.transition_inputs == ["heat", "day:sat", "day:sun"]
    assert fit.model.centre["heat"] == pytest.approx(frame["heat"].mean())
    weight = fit.model.transition_weight * [100, 1, 1]
    assert_allclose(weight, [[[0, 0, 0], [1.2, 1, 0]], [[-0.8, 0, 1], [0, 0, 0]]], atol=0.35)
    assert fit.model.initial_weight[0, 0] == 0 and fit.model.initial_weight[1, 0] > 1
    assert fit.aic == pytest.approx(2 * 14 - 2 * fit.log_likelihood)
    assert "day:sun" in repr(fit.summary())

    # New data may have its columns in another order, and lack some levels.
    part = frame[(frame["day"] == "sun") & (frame["id"] == 0)]
    shuffled, ordered = (
        from_frame(part, inputs=x) for x in (["site", "day", "heat"], ["heat", "day", "site"])
    )
    named = [{"heat": x, "day:sat": 0, "day:sun": 1, "site:wood": 0} for x in part["heat"]]
    expected = fit.model.log_likelihood(sp.Sequences([part["y"]], [named]))
    assert fit.model.log_likelihood(shuffled) == fit.model.log_likelihood(ordered) == expected
    with pytest.raises(ValueError, match=r"'day:tue' at sequence 0, step 0 .* has not seen"):
        fit.infer(from_frame(part.assign(day="tue"), inputs=["heat", "day", "site"]))
    with pytest.raises(ValueError, match="no input 'heat'"):
        fit.infer(from_frame(part, inputs=["day", "site"]))


@pytest.mark.slow
def test_with_every_state_labelled_the_moves_are_a_logistic_regression(x64):
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    data = driven(rng).simulate(inputs=x)
    path = data.labels[0]
    for fitter in POINT_FITTERS:
        fit = fitter(sp.IOHMM(3, Gaussian(), allowed=np.array(ROWS) > 0), data, tol=1e-9)
        for state in (0, 2):
            rows = np.flatnonzero(path[:-1] == state) + 1
            heavy = np.full(len(rows), 1e9)  # So that the penalty counts for nothing.
            peer = LogisticRegression(tol=1e-8).fit(x[rows], path[rows], heavy).coef_
            assert_allclose(fit.model.transition_weight[state], peer - peer[state], atol=0.01)
        assert not fit.model.transition_weight[1, 0].any() and fit.model.transition[1, 0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "fitter",
    [sp.fit_em, thorough(sp.fit_gradient), thorough(partial(sp.fit_gradient, batch_size=10))],
)
@pytest.mark.optimised
def test_a_network_learns_what_a_line_cannot(fitter):
    x = np.random.default_rng(0).normal(size=(40, 150, 1))
    weight = [[[0], [3]], [[3], [0]]]
    true = sp.IOHMM(
        2,
        Gaussian([0, 4], 1),
        initial=[0.5, 0.5],
        transition=[[0.99, 0.01], [0.01, 0.99]],
        transition_weight=weight,
    )
    drawn = true.simulate(inputs=list(np.abs(x)))
    data, best = (
        sp.Sequences(drawn.observations, list(50 * x)),
        true.log_likelihood(sp.Sequences(drawn.observations, drawn.inputs)),
    )
    network = eqx.nn.MLP(1, 4, 8, 1, jax.nn.tanh, key=jax.random.key(0))
    fit = fitter(sp.IOHMM(2, Gaussian([0, 4], 1), network=network), data, tol=1e-5)
    assert sp.fit_em(sp.IOHMM(2, Gaussian([0, 4], 1)), data).log_likelihood < best - 500
    assert fit.log_likelihood > best - 60
    curve = (
        sp.checks.transitions(fit, data, 0, errors=None)
        .to_frame()
        .query("`from` == 0 and to == 1")["probability"]
    )
    assert min(curve.iloc[[5, -5]]) > 0.7 > 0.1 > curve.iloc[30]


@pytest.mark.slow
def test_penalties_shrink_the_weights_and_l1_zeroes_the_idle_one():
    frame, _ = study()
    frame = frame.assign(
        heat=frame["heat"] / 100, noise=np.random.default_rng(5).normal(size=len(frame))
    )
    data, model = from_frame(frame, inputs=["heat", "noise"]), sp.IOHMM(2, Gaussian([0, 3], 1))
    free, sparse, small = (
        sp.fit_gradient(model, data, **x).model.transition_weight[0, 1]
        for x in ({}, {"l1": 40}, {"l2": 200})
    )
    assert sparse[1] == 0 != free[1] and 0 < small[0] < sparse[0] < free[0]
    adam = sp.fit_gradient(model, data, optimizer=optax.adam(0.05))
    assert_allclose(adam.model.transition_weight[0, 1], free, atol=0.02)


def test_inputs_that_say_the_same_are_named():
    frame = study(20, 2)[0].assign(one=1.0)
    model = sp.IOHMM(2, Gaussian())
    with pytest.warns(UserWarning, match="'one' are constant or follow"):
        sp.default_priors(model, from_frame(frame, inputs=["heat", "one"]))
    with pytest.warns(UserWarning, match="'heat', 'kelvin' are constant or follow"):
        sp.default_priors(
            sp.HMM(2, Regression()),
            from_frame(frame.assign(kelvin=frame["heat"] + 273), inputs=["heat", "day", "kelvin"]),
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sp.fit_em(sp.IOHMM(2, Gaussian()), [[1.0, 2.0]]), "needs inputs"),
        (
            lambda: sp.fit_em(sp.IOHMM(2, Gaussian()), sp.Sequences([[1.0, 2.0]], [[0.0, np.nan]])),
            "missing.* step 1",
        ),
        (lambda: sp.IOHMM(2, Gaussian()).infer([[1.0]]), "Fit it first"),
        (lambda: sp.IOHMM(2, Gaussian(), transition_weight=[1, 2]), r"shape \(2, 2, inputs\)"),
        (lambda: sp.IOHMM(2, Gaussian(), initial_weight=[[1], [2]]), "needs initial_inputs"),
        (lambda: sp.IOHMM(2, Gaussian(), transition_inputs=["a", "a"]), "twice"),
        (lambda: driven(np.random.default_rng(0)).simulate(5), "reads inputs"),
        (lambda: driven(np.random.default_rng(0)).simulate(inputs=np.ones((4, 2))), "no input '2'"),
        (lambda: sp.HMM(2, Regression(weight=[1, 2])), "axis of inputs"),
        (lambda: Regression(Poisson([1, 2])), "predicts 'rate'"),
        (lambda: Regression(Bernoulli), "must be a family"),
        (lambda: Autoregressive(1, Poisson()), "as inputs"),
        (
            lambda: sp.fit_em(sp.HMM(2, Autoregressive(3)), [[1.0, 2, 3], [4.0]]),
            "follows 3 complete",
        ),
        (
            lambda: sp.Alarm(driven(np.random.default_rng(0)), sp.losses.ChangeTime(1, 1, 1)),
            "Filter",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
