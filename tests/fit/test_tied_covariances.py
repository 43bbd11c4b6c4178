"""Ties on single entries of covariances, against closed forms and numerical derivatives."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.emissions import MultivariateGaussian
from seqppl.parameters._blocks import Covariances
from seqppl.parameters._tied_covariances import with_tied_entries
from tests.marks import thorough

PATH = "emission.covariance"
LABELS = np.arange(120) // 60
Y = np.random.default_rng(0).normal(size=(120, 2)) @ [[1, 1.5], [0, 0.5]] + 4 * LABELS[:, None]
DATA, MODEL = sp.Sequences([Y], labels=[LABELS]), sp.HMM(2, MultivariateGaussian())
EQUAL_VARIANCES = {PATH: [np.eye(2), 2 * np.eye(2)]}


def best_with_equal_variances():
    each = np.array([np.cov(Y[LABELS == k].T, bias=True) for k in (0, 1)])
    return (each + each[:, ::-1, ::-1]) / 2


@pytest.mark.parametrize("fitter", [sp.fit_gradient, thorough(sp.fit_em)])
def test_equal_variances_with_free_correlations(fitter):
    fit = fitter(MODEL, DATA, tied=EQUAL_VARIANCES)
    assert_allclose(fit.model.emission.covariance, best_with_equal_variances(), atol=0.01)
    assert fit._size == 1 + 2 + 4 + 4


@pytest.mark.thorough
def test_the_standard_error_of_a_shared_variance():
    errors = sp.fit_gradient(MODEL, DATA, tied=EQUAL_VARIANCES).intervals()["standard_error"]
    exact = np.sqrt((best_with_equal_variances()[0, 0] ** 2).sum() / 60)
    assert_allclose([errors[f"{PATH}[0, {d}, {d}]"] for d in (0, 1)], exact, 0.01)


@pytest.mark.thorough
def test_the_coordinates_are_one_to_one_with_the_right_jacobian():
    """A band in one state, which shares a variance and a covariance with another."""
    labels = np.zeros((3, 3, 3), int)
    labels[0], labels[1, 0, 0], labels[1, [0, 2], [2, 0]] = [[1, 2, 0], [2, 1, 2], [0, 2, 0]], 1, 2
    unit, free = np.arange(1.0, 10).reshape(3, 3), np.ones((3, 3, 3), bool)
    with jax.enable_x64():
        plain = Covariances(unit[..., None] * np.eye(3), free, None, 1e-6 * unit, unit, None)
        block = with_tied_entries(plain, labels)

        @jax.jit
        def probe(u):
            slopes = jax.jacfwd(lambda x: block.constrain(x).ravel()[block.index])(u)
            value = block.constrain(u)
            return value, block.unconstrain(value), slopes, block.log_density(u)

        gaps = []
        for u in np.random.default_rng(0).normal(size=(5, 14)):
            value, back, slopes, density = probe(u)
            assert np.linalg.eigvalsh(value).min() > 0
            assert all(np.ptp(value[labels == tie]) == 0 for tie in (1, 2))
            assert_allclose(back, u, atol=1e-6)
            gaps.append(np.linalg.slogdet(slopes)[1] - density)
        assert np.ptp(gaps) < 1e-6
        assert np.linalg.eigvalsh(probe(np.where(np.arange(14) % 2, 5.0, 0))[0]).min() > 0


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*(R-hat|effective sample)")
def test_draws_keep_the_ties_through_a_file(tmp_path):
    fit = sp.fit_svi(MODEL, DATA, tied=EQUAL_VARIANCES, steps=400, draws=100)
    sp.save(fit, tmp_path / "fit.seqppl")
    draws = sp.load(tmp_path / "fit.seqppl").samples[PATH][0]
    assert (draws[..., 0, 0] == draws[..., 1, 1]).all()
    assert_allclose(draws.mean(0), best_with_equal_variances(), rtol=0.2)


def test_what_single_entries_cannot_do():
    with pytest.raises(ValueError, match=r"0, 0\] is a variance and .*0, 1\] is a covariance"):
        sp.fit_em(MODEL, DATA, tied={PATH: [np.ones((2, 2)), np.zeros((2, 2))]})
    with pytest.raises(ValueError, match="can be tied only to its own free entries"):
        tied = {f"{name}.{PATH}": EQUAL_VARIANCES[PATH] for name in "AB"}
        given = MultivariateGaussian(np.eye(2), np.eye(2))
        chain = sp.HMM(2, given, initial=[1, 0], transition=np.eye(2))
        sp.MixtureOf(chain, 2, membership=[0.5, 0.5]).unconstrained(tied=tied)
    with pytest.raises(ValueError, match="has tied entries, and cannot be drawn from"):
        sp.sample_prior(MODEL, DATA, tied=EQUAL_VARIANCES)
