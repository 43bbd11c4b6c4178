"""Taggers on tiny and shifted inputs, against Newton's method on every path in float64."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpyro.distributions import Normal
from scipy.special import logsumexp, softmax

import seqppl as sp
from tests.marks import slow

fit_gradient = partial(sp.fit_gradient, progress=False)
UNIX_TIME = 1.7e9
RNG = np.random.default_rng(0)
Z = RNG.normal(size=(42, 3, 2))
LABELS = np.digitize(Z[..., 0] + 0.7 * RNG.normal(size=(42, 3)), [-0.5, 0.5])
PATHS = np.array(list(itertools.product(range(3), repeat=3)))
ENDS = ["initial", "final"]


def columns(first, second=Z[..., 1], bias=1.0):
    return np.stack([first, second, np.full_like(first, bias)], -1)


def labelled(x, form=np.array):
    return sp.Sequences(inputs=list(map(form, x)), labels=list(LABELS))


def as_dicts(x):
    return pd.DataFrame(x, columns=list("abc")).to_dict("records")


def optimum(x, l1=0.0, l2=0.0, ends=True):
    """The least objective of a CRF, and each sequence's marginals there."""
    states = np.eye(3)[PATHS]
    chain = [np.einsum("pti,ptj->pij", states[:, :-1], states[:, 1:]).reshape(-1, 9)]
    chain = np.hstack(chain + [states[:, 0], states[:, -1]] * ends)
    own = np.einsum("stf,ptk->spfk", x, states).reshape(len(x), len(PATHS), -1)
    counts = np.concatenate([own, np.broadcast_to(chain, (len(x), *chain.shape))], -1)
    truth = np.ravel_multi_index(tuple(LABELS.T), (3, 3, 3))
    counts = counts - counts[np.arange(len(x)), truth][:, None]
    size = counts.shape[-1]
    stacked = np.vstack([counts.reshape(-1, size) / 5, np.sqrt(l1 + l2 + 1e-8) * np.eye(size)])
    basis = np.linalg.inv(np.linalg.qr(stacked, "r"))
    counts, u = counts @ basis, np.zeros(size)

    def objective(u, width):
        w = basis @ u
        return logsumexp(counts @ u, 1).sum() + l1 * np.hypot(w, width).sum() + l2 * w @ w

    for width in np.logspace(1, -6, 8).repeat(15) if l1 else np.ones(30):
        probs, w = softmax(counts @ u, 1), basis @ u
        mean, rounded = np.einsum("sp,spn->sn", probs, counts), np.hypot(w, width)
        slope = mean.sum(0) + basis.T @ (l1 * w / rounded + 2 * l2 * w)
        spread = ((counts - mean[:, None]) * np.sqrt(probs)[..., None]).reshape(-1, size)
        bend = spread.T @ spread + basis.T * (l1 * width**2 / rounded**3 + 2 * l2) @ basis
        step = np.linalg.solve(bend + 1e-9 * np.eye(size), slope)
        u = min((u - step / 2**k for k in range(12)), key=partial(objective, width=width))
    return objective(u, 0), np.einsum("sp,ptk->stk", softmax(counts @ u, 1), states)


def assert_reaches(fit, data, expected):
    assert fit.status == "converged"
    assert fit.objective == pytest.approx(expected[0], abs=0.01)
    assert fit.model.log_likelihood(data) == pytest.approx(fit.log_likelihood, abs=2e-3)
    np.testing.assert_allclose(fit.infer(data).marginals(), expected[1], atol=0.01)


@pytest.mark.parametrize(
    ("unit", "offset"), [slow(1e-5, 0), slow(1, 1e5), (60, UNIX_TIME), (1e-8, -3)]
)
def test_without_a_penalty_the_units_do_not_matter(unit, offset):
    data = labelled(columns(unit * Z[..., 0] + offset))
    assert_reaches(fit_gradient(sp.CRF(), data, l2=0), data, optimum(columns(Z[..., 0])))


@pytest.mark.filterwarnings("ignore:The inputs .* vary too little")
@pytest.mark.parametrize(
    ("x", "l2"),
    [
        (columns(1e-5 * Z[..., 0]), 1e-9),
        (columns(Z[..., 0] + 1e5), 1e-9),
        (columns(Z[..., 0] + UNIX_TIME), 1),
        (columns(Z[..., 0] + 1e5, 60 * Z[..., 1] + UNIX_TIME), 1),
    ],
    ids=["tiny", "shifted", "smothered", "offset by another input"],
)
@pytest.mark.slow
def test_a_penalty_is_on_the_users_units_and_its_optimum_is_reached(x, l2):
    fit = fit_gradient(sp.CRF(), labelled(x), l2=l2)
    assert_reaches(fit, labelled(x), optimum(x, l2=l2))
    weights = [getattr(fit.model, path) for path in ("weight", "transition", *ENDS)]
    penalty = l2 * sum(np.square(w).sum() for w in weights)
    assert fit.objective == pytest.approx(penalty - fit.log_likelihood, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("offset", "bias", "l1"), [(500, 0, 0.005), (25, 1, 0.1)])
def test_so_is_the_optimum_under_l1(offset, bias, l1):
    x = columns(Z[..., 0] + offset, bias=bias)
    assert_reaches(fit_gradient(sp.CRF(), labelled(x), l1=l1, l2=0), labelled(x), optimum(x, l1))


def test_the_estimator_offsets_a_value_in_a_dict_with_its_bias():
    data = labelled(columns(60 * Z[..., 0] + UNIX_TIME), as_dicts)
    crf = sp.estimators.CRF(c2=0, all_possible_transitions=True, progress=False).fit(data)
    assert_reaches(crf.fit_, data, optimum(columns(Z[..., 0]), ends=False))
    assert not crf.fit_.model.initial.any()


def test_given_weights_score_unix_time():
    weight = np.array([[1.0, 0, -1], [0, 0, 0], [0, 0, 0]])
    offset = weight - UNIX_TIME * weight[[1, 1, 0]]
    found = sp.MEMM(3, weight=offset).infer(list(columns(Z[..., 0] + UNIX_TIME))).marginals()
    np.testing.assert_allclose(found, softmax(Z[..., :1] * weight[0], -1), atol=1e-5)


@pytest.mark.slow
def test_an_memm_whose_inputs_drive_the_moves_does_not_depend_on_units():
    model = sp.MEMM(transition_inputs=[0])
    near, far = (labelled(columns(x)) for x in (Z[..., 0], 60 * Z[..., 0] + UNIX_TIME))
    expected = fit_gradient(model, near, l2=0)
    marginals = expected.infer(near).marginals()
    assert_reaches(fit_gradient(model, far, l2=0), far, (expected.objective, marginals))


@pytest.mark.slow
def test_draws_are_in_the_users_units_and_do_not_depend_on_them():
    near, far = (labelled(columns(x)) for x in (Z[..., 0], 60 * Z[..., 0] + UNIX_TIME))
    one, other = (
        sp.fit_svi(sp.CRF(), x, steps=1500, draws=50, progress=False) for x in (near, far)
    )
    weights = [fit.samples["weight"][0, :, :3] for fit in (one, other)]
    np.testing.assert_allclose(weights[0], 60 * weights[1], atol=0.01)
    np.testing.assert_allclose(one.infer(near).marginals(), other.infer(far).marginals(), atol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'a' vary too little to earn a weight"),
        ({"l2": 0, "fixed": ["initial"]}, "'a' lie far from 0"),
        ({"l2": 0, "priors": {"transition": Normal()}}, "'a' lie far from 0"),
    ],
)
def test_an_input_that_the_model_cannot_use_gets_a_warning(options, message):
    with pytest.raises(UserWarning, match=message):  # The tests turn warnings into errors.
        fit_gradient(sp.CRF(), labelled(columns(Z[..., 0] + 1e5, bias=0), as_dicts), **options)
