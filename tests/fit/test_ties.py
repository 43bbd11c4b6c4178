"""Tied entries, against SciPy's optimum of a likelihood that is written out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import optimize, sparse, special, stats

import seqppl as sp
from seqppl import emissions as em
from seqppl.fit.bayes._task import BayesianTask
from tests.fit.cases import COUNTS
from tests.marks import thorough

SYMMETRIC = np.array([[0, 1, 2], [1, 0, 3], [2, 3, 0]])
MOVES = np.array([[0.8, 0.15, 0.05], [0.1, 0.75, 0.15], [0.1, 0.1, 0.8]])
EVEN = np.full(3, 1 / 3)
RNG = np.random.default_rng(0)
PATH = [0]
for _ in range(199):
    PATH.append(RNG.choice(3, p=MOVES[PATH[-1]]))
Y = RNG.normal(np.array([0.0, 3, 7])[PATH], np.array([0.7, 1, 1.5])[PATH])
GAUSSIAN = sp.HMM(3, em.Gaussian([0, 3, 7], [1, 1.2, 1]), initial=EVEN, transition=MOVES)
TIED = {"transition": SYMMETRIC, "emission.scale": [4, 4, 0]}


def forward(initial, moves, densities):
    belief, total = initial, 0.0
    for row in densities:
        belief = belief * row
        total += np.log(belief.sum())
        belief = belief / belief.sum() @ moves
    return total


def maximum(log_likelihood, start):
    best = optimize.minimize(lambda x: -log_likelihood(x), start, method="BFGS", tol=1e-5)
    return -best.fun, best.x


def symmetric_log_likelihood(x):
    """Of three means, two standard deviations and three probabilities."""
    moves = np.append(0, x[5:])[SYMMETRIC]
    densities = stats.norm.pdf(Y[:, None], x[:3], x[[3, 3, 4]])
    return forward(EVEN, moves + np.diag(1 - moves.sum(1)), densities)


@pytest.fixture(scope="module")
def reference():
    def natural(x):
        return np.append(x[:3], np.exp(x[3:]))

    start = [0, 3, 7, 0, 0, -2.5, -2.5, -2.5]
    level, x = maximum(lambda x: symmetric_log_likelihood(natural(x)), start)
    return level, natural(x)


@pytest.fixture(scope="module")
def fit():
    return sp.fit_em(GAUSSIAN, Y, fixed=["initial"], tied=TIED)


def assert_at(fit, level, x):
    assert fit.log_likelihood == pytest.approx(level, abs=2e-3)
    moves, scale = fit.model.transition, fit.model.emission.scale
    np.testing.assert_array_equal(moves, moves.T)
    np.testing.assert_allclose(moves.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(moves[np.triu_indices(3, 1)], x[5:], atol=2e-3)
    np.testing.assert_allclose(scale, x[[3, 3, 4]], atol=5e-3)
    assert scale[0] == scale[1]
    assert fit.aic == pytest.approx(2 * 8 - 2 * level, abs=0.01)


def test_em_rises_to_the_constrained_maximum(fit, reference):
    assert_at(fit, *reference)
    assert (np.diff(fit.history) < 1e-4).all()
    assert "4 shared values in emission.scale, transition" in repr(fit.summary())


@pytest.mark.parametrize("fitter", [thorough(sp.fit_gradient)])
def test_the_gradient_reaches_the_same(fitter, reference):
    assert_at(fitter(GAUSSIAN, Y, fixed=["initial"], tied=TIED), *reference)


def test_errors_are_those_of_the_shared_values_after_saving_and_reordering(
    fit, reference, tmp_path
):
    x, steps = reference[1], 1e-4 * np.eye(8)
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(s * t * symmetric_log_likelihood(x + s * a + t * b) for s, t in signs) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(-np.array(hessian) / 4e-8).diagonal())
    sp.save(fit.reorder([2, 0, 1]), tmp_path / "fit.seqppl")
    table = sp.load(tmp_path / "fit.seqppl").intervals(data=Y)
    one = table.loc[["emission.scale[0]", "transition[0, 1]", "transition[1, 2]"]]
    other = table.loc[["emission.scale[1]", "transition[1, 0]", "transition[2, 1]"]]
    np.testing.assert_array_equal(one, other)
    np.testing.assert_allclose(one["standard_error"], errors[[3, 5, 7]], rtol=0.02)


@pytest.mark.parametrize(
    ("labels", "size"),
    [
        (SYMMETRIC, 3),
        thorough(np.eye(3), 4),
        thorough([[0, 1, 1], [0, 0, 0], [2, 0, 2]], 4),
        thorough([[1, 2, 3], [3, 1, 2], [2, 3, 1]], 2),
        thorough([[4, 1, 2], [1, 5, 2], [3, 3, 5]], 2),
    ],
)
def test_the_sampler_s_density_is_the_jacobian_of_a_flat_prior(labels, size, x64):
    fixed, labels = ["initial", "emission.mean", "emission.scale"], np.array(labels)
    task = BayesianTask(GAUSSIAN, Y, fixed, None, None, 0, tied={"transition": labels})
    space = task.first_target.problem.space

    @jax.jit
    @jax.vmap
    def probe(u):
        values, slopes = space.constrain(u), jax.jacobian(space.constrain)(u)["transition"]
        volume = jnp.linalg.slogdet(slopes.reshape(9, -1).T @ slopes.reshape(9, -1))[1] / 2
        return values["transition"], space.unconstrain(values), space.log_density(u) - volume

    points = np.random.default_rng(0).normal(0, 2, (6, size))
    moves, back, gaps = probe(points)
    np.testing.assert_allclose(moves.sum(-1), 1, atol=1e-12)
    np.testing.assert_allclose(back, points, atol=1e-7)
    assert all(np.ptp(moves[:, labels == k], axis=1).max() == 0 for k in labels[labels > 0])
    if (labels != np.eye(3)).any():  # There the remainder is shared too, and counts once.
        assert np.ptp(gaps) < 1e-7


def test_prior_draws_of_tied_rows():
    prior = sp.sample_prior(GAUSSIAN, Y, tied=TIED, draws=4000).samples
    moves, scale = prior["transition"][0], prior["emission.scale"][0]
    np.testing.assert_array_equal(moves, moves.mT)
    np.testing.assert_array_equal(scale[:, 0], scale[:, 1])
    cube = np.random.default_rng(0).random((40_000, 3))
    inside = cube[(cube + np.roll(cube, 1, 1) < 1).all(1)]
    assert stats.ks_2samp(moves[:, 1, 2], inside[:, 0]).pvalue > 0.01


@pytest.mark.parametrize("fitter", [thorough(sp.fit_nuts), thorough(sp.fit_svi)])
def test_the_posterior_counts_a_shared_prior_once(fitter):
    """With every step labelled, it is a beta distribution."""
    labels = np.repeat([0, 1, 0, 1], [5, 3, 6, 2])
    model = sp.HMM(2, em.Poisson([2, 9]), initial=[0.5, 0.5])
    priors = {"transition": dist.Dirichlet(np.array([[6.0, 3], [3, 6]]))}
    options = {"chains": 2, "warmup": 200, "draws": 1000} if fitter is sp.fit_nuts else {}
    draws = fitter(
        model,
        sp.Sequences([2 + 7 * labels], labels=[labels]),
        fixed=["initial", "emission.rate"],
        tied={"transition": 1 - np.eye(2)},
        priors=priors,
        **options,
    ).samples["transition"]
    np.testing.assert_array_equal(draws[..., 0, 1], draws[..., 1, 0])
    exact = stats.beta(3 + 3, 6 + 12)
    assert draws[..., 0, 1].mean() == pytest.approx(exact.mean(), abs=0.015)
    assert draws[..., 0, 1].std() == pytest.approx(exact.std(), rel=0.12)


@pytest.mark.parametrize(
    ("fitter", "offset", "path"),
    [
        (sp.fit_gradient, 1e4, "weight"),
        thorough(sp.fit_em, 1e4, "weight"),
        thorough(sp.fit_gradient, 0, "intercept"),
    ],
)
def test_tied_regression_is_least_squares(fitter, offset, path):
    rng, labels = np.random.default_rng(1), np.repeat([0, 1], 40)
    x = rng.normal(size=(80, 2)) @ [[1, 0.6], [0, 3]] + [offset + 1, 2]
    y = 4 * labels + (x[:, 0] - offset) + x[:, 1] * labels + rng.normal(0, 0.5, 80) + 100 * offset
    own = np.eye(2)[labels]
    if path == "weight":  # The first input's slope, which state 1 also has for the second.
        tied, design = [[1, 0], [1, 1]], [*own.T, x[:, 0] + x[:, 1] * labels, x[:, 1] * own[:, 0]]
    else:
        tied, design = [1, 1], [own.sum(1), *(own[:, :, None] * x[:, None]).reshape(80, 4).T]
    design = np.transpose(design)
    sd = np.std(y - design @ np.linalg.lstsq(design, y)[0])
    model = sp.HMM(2, em.Regression(), initial=[1, 0], transition=np.full((2, 2), 0.5))
    data = sp.Sequences([y], [x], labels=[labels])
    ties = {f"emission.{path}": tied, "emission.scale": [2, 2]}
    found = fitter(model, data, fixed=["transition"], tied=ties)
    expected = -40 * np.log(2 * np.pi * np.e * sd**2) + 79 * np.log(0.5)
    assert found.log_likelihood == pytest.approx(expected, abs=0.01)
    assert found.aic + 2 * found.log_likelihood == pytest.approx(2 * (design.shape[1] + 1))
    assert np.ptp(found.model.parameters()[f"emission.{path}"][np.array(tied) > 0]) == 0


@pytest.mark.thorough
def test_a_tie_across_columns_with_different_origins():
    y = 1e6 + np.random.default_rng(0).normal([0, 6], 1, (60, 2))
    model = sp.HMM(1, em.PerColumn({"a": em.Gaussian(scale=1), "b": em.Gaussian(scale=1)}))
    found = sp.fit_em(
        model,
        sp.Sequences.from_frame(pd.DataFrame(y, columns=["a", "b"]), observations=["a", "b"]),
        fixed=["emission.a.scale", "emission.b.scale"],
        tied={"emission.a.mean": [1], "emission.b.mean": [1]},
    ).model.parameters()
    assert found["emission.a.mean"] == found["emission.b.mean"] == pytest.approx(y.mean(), abs=0.01)


@pytest.mark.thorough
def test_whole_covariances_are_pooled():
    y, labels = (
        np.random.default_rng(0).normal(size=(90, 2)) @ [[1, 1], [0, 2]],
        np.arange(90) // 30,
    )
    data = sp.Sequences([y], labels=[labels])
    found = sp.fit_em(
        sp.HMM(3, em.MultivariateGaussian()), data, tied={"emission.covariance": [1, 0, 1]}
    )
    each = [np.cov(y[labels == k].T, bias=True) for k in range(3)]
    shared = (each[0] + each[2]) / 2
    np.testing.assert_allclose(
        found.model.emission.covariance, [shared, each[1], shared], atol=5e-3
    )
    assert "20 free parameters" in repr(found.summary())
    errors = found.intervals()["standard_error"]
    assert errors["emission.covariance[0, 0, 1]"] == errors["emission.covariance[2, 1, 0]"] > 0


@pytest.mark.thorough
def test_a_crf_s_shared_weight_is_penalised_once():
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, (30, 2))
    labels = (x.sum(1) + rng.normal(size=30) > 2).astype(int)
    tied = {"weight": [1, 2, 1, 2], "transition": [[0, 3], [3, 0]]}
    found = sp.fit_gradient(
        sp.CRF(2), sp.Sequences(None, [x], labels=[labels]), tied=tied, tol=1e-9
    )

    def objective(v):
        node, edge = x.sum(1)[:, None] * v[:2], v[[[2, 3], [3, 4]]]
        score = node[range(30), labels].sum() + edge[labels[:-1], labels[1:]].sum()
        logs = v[5:7] + node[0]
        for row in node[1:]:
            logs = special.logsumexp(logs[:, None] + edge, 0) + row
        return (
            score + v[5 + labels[0]] + v[7 + labels[-1]] - special.logsumexp(logs + v[7:]) - v @ v
        )

    assert found.objective == pytest.approx(-maximum(objective, np.zeros(9))[0], abs=1e-3)


@pytest.mark.thorough
def test_a_constant_input_adds_no_parameter_under_ties():
    x = np.column_stack([np.ones(200), np.cos(np.arange(200))])
    data, counts = sp.Sequences([Y], [x], labels=[PATH]), []
    for tied in ({"emission.weight": [[1, 2], [1, 2], [0, 0]]}, {"emission.intercept": [1, 1, 1]}):
        with pytest.warns(UserWarning, match="constant"):
            found = sp.fit_em(sp.HMM(3, em.Regression()), data, tied=tied)
        counts.append(round(found.aic / 2 + found.log_likelihood) - 2 - 6 - 3)
    assert counts == [3 + 2, 3 + 3]


@pytest.mark.thorough
def test_states_are_sorted_as_far_as_the_ties_allow():
    model = sp.HMM(3, em.Gaussian())
    for seed in range(2):
        found = sp.fit_em(model, Y, tied={"emission.scale": [1, 0, 1]}, seed=seed).model.emission
        np.testing.assert_allclose(found.mean, [0, 7, 3], atol=0.5)
        assert found.scale[0] == found.scale[2]
    alike = sp.fit_em(model, Y, tied={"emission.scale": [1, 1, 1]}).model.emission
    np.testing.assert_allclose(alike.mean, [0, 3, 7], atol=0.5)


@pytest.mark.thorough
def test_every_group_keeps_the_ties():
    data = sp.Sequences(list(Y.reshape(4, 50)), groups=list("abcd"))
    found = sp.fit_svi(GAUSSIAN, data, tied=TIED, pooled=list(TIED), draws=50)
    for samples in (found.group("b").samples, found.new_group().samples):
        moves, scale = samples["transition"][0], samples["emission.scale"][0]
        np.testing.assert_array_equal(moves, moves.mT)
        np.testing.assert_allclose(moves.sum(-1), 1, atol=1e-5)
        np.testing.assert_array_equal(scale[:, 0], scale[:, 1])
        assert (moves != found.samples["transition"][0]).mean() > 0.9
    assert "transition" in found.to_arviz(None, predictive=0)["log_prior"]


@pytest.mark.thorough
def test_few_transitions_and_chunks():
    """A ring with one chance of moving on, which labelled steps show by counting."""
    path = np.cumsum(np.random.default_rng(0).random(400) < 0.3) % 64
    ring = np.roll(np.eye(64), 1, 1)
    data, emission = sp.Sequences([path * 1.0], labels=[path]), em.Gaussian(np.arange(64), 1)
    fixed = ["initial", "emission.mean", "emission.scale"]
    for form, source in [(np.asarray, data), (sparse.csr_array, sp.Chunks([data]))]:
        allowed = form(ring + np.eye(64) > 0)
        model = sp.HMM(64, emission, initial=np.full(64, 1 / 64), allowed=allowed)
        found = sp.fit_em(model, source, fixed=fixed, tied={"transition": form(ring)})
        assert found.model.transition[63, 0] == pytest.approx((np.diff(path) != 0).mean(), abs=1e-3)
        assert "1 free parameter)" in repr(found.summary())


def test_a_vector_of_one_s_own():
    fixed = {"emission.mean": [True, False, False], "emission.scale": [True, False, False]}
    tied = {"transition": np.eye(3), "emission.scale": [2, 0, 2], "emission.mean": [0, 3, 3]}
    vector, constrained = GAUSSIAN.unconstrained(fixed, tied)
    assert vector.shape == (1 + 1 + 2 + 4,)
    np.testing.assert_allclose(constrained(vector).emission.mean, [0, 5, 5])
    moved = constrained(vector + 1)
    assert moved.emission.scale[2] == 1
    assert np.ptp(moved.transition.diagonal()) == 0


def test_a_checkpoint_knows_its_ties(fit, tmp_path):
    options = {"fixed": ["initial"], "checkpoint": tmp_path / "progress"}
    sp.fit_em(GAUSSIAN, Y, tied=TIED, **options)
    with pytest.raises(ValueError, match=r"checkpoint|another"):
        sp.fit_em(GAUSSIAN, Y, tied=TIED | {"emission.scale": [0, 4, 4]}, **options)


@pytest.mark.parametrize(
    ("tied", "message"),
    [
        (
            {"emission.mean": [1, 0], "emission.scale": [0, 1]},
            r"mean\[a\] is a real.*scale\[b\] is a pos",
        ),
        ({"transition": [[0, 1], [1, 0]]}, r"transition\[b, a\] cannot be tied"),
        ({"transition": [1, 1]}, r"must have shape \(2, 2\), got \(2,\)"),
        ({"emission.scale": [1, -1]}, r"tied\['emission.scale'\]\[1\] is -1"),
        ({"emission.scale": [1, 1.5]}, "is 1.5"),
        ({"emission.sd": [1, 1]}, "tied names 'emission.sd'"),
        (
            {"emission.mean": [1, 1]},
            r"mean\[b\] is tied to emission.mean\[a\], which is fixed at 15",
        ),
        (
            {"initial": [1, 2], "transition": [[0, 0], [0, 1]]},
            r"transition\[b\].*cannot all sum to 1",
        ),
    ],
)
def test_bad_ties_are_named(tied, message):
    model = sp.HMM(["a", "b"], em.Gaussian([15, 25]), allowed=[[1, 1], [0, 1]])
    with pytest.raises(ValueError, match=message):
        sp.fit_em(model, COUNTS, fixed={"emission.mean": [True, False]}, tied=tied)


def test_a_value_that_the_states_share_takes_its_integers_once():
    def lagged(weight):
        emission = em.Autoregressive(
            len(weight), em.Gaussian([0, 1], 1), form="hamilton", weight=weight
        )
        return sp.HMM(2, emission, initial=[1, 0], transition=np.eye(2))

    others = ["emission.mean", "emission.scale"]
    vector, constrained = lagged([0.1, 0.2, 0.3]).unconstrained(
        others, {"emission.weight": [1, 0, 1]}
    )
    assert len(vector) == 2
    np.testing.assert_allclose(constrained(vector).emission.weight, 0.2, 1e-6)
    with pytest.raises(ValueError, match=r"Give it the whole shape, \(2, 2\)"):
        lagged([0.1, 0.2]).unconstrained(others, {"emission.weight": [1, 1]})


@pytest.mark.thorough
def test_compare_takes_the_ties_of_one_model(reference):
    models = {"free": GAUSSIAN, "tied": (GAUSSIAN, {"tied": TIED})}
    table = sp.checks.compare(models, Y, fixed="initial").to_frame()
    assert table["parameters"].tolist() == [12, 8]
    np.testing.assert_allclose(table.loc["tied", "log_likelihood"], reference[0], atol=0.02)


def test_ties_that_a_declaration_rules_out():
    y = Y.reshape(-1, 2)
    with pytest.raises(ValueError, match="one value in this model already"):
        sp.fit_em(sp.HMM(2, em.Gaussian(tied="scale")), y, tied={"emission.scale": np.eye(2)})
    with pytest.raises(TypeError, match="tied must map paths"):
        sp.fit_em(GAUSSIAN, Y, tied=["emission.scale"])
