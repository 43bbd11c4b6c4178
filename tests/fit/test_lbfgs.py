"""The one L-BFGS, on functions whose minima are known."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der
from sklearn.linear_model import Lasso

from seqppl.fit._lbfgs import Curvature, Search, advance

SIZE = 6
advanced = jax.jit(advance)


def searches(value_and_grad, evaluations, l1=0.0):
    search = Search.starting_at(np.zeros(SIZE, np.float32), Curvature.unknown(SIZE))
    for _ in range(evaluations):
        value, grad = map(np.float32, value_and_grad(np.asarray(search.trial, float)))
        search, _ = advanced(search, value, grad, 4.0, np.full(SIZE, l1, np.float32))
        yield search


def test_rosenbrock_from_behind_a_wall_of_nan():
    def walled(u):
        return (np.nan, np.nan * u) if 0.4 < u[0] < 0.5 else (rosen(u), rosen_der(u))

    found = list(searches(walled, 80))
    assert not np.isfinite(walled(np.asarray(found[0].trial))[0])
    assert np.diff([x.value for x in found]).max() < 1e-5
    assert_allclose(found[-1].u, 1, atol=1e-4)


def test_l1_gives_the_lasso_with_its_exact_zeros():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, SIZE)) + rng.normal(size=(40, 1))
    y = x @ [2, -1, 0, 0, 0.5, 0] + rng.normal(size=40)

    def lasso(u):
        errors = x @ u - y
        return (errors**2).mean() / 2 + 0.2 * abs(u).sum(), errors @ x / 40 + 0.2 * np.sign(u)

    *_, last = searches(lasso, 30, l1=0.2)
    expected = Lasso(0.2, fit_intercept=False, tol=1e-10).fit(x, y).coef_
    assert (expected == 0).any()
    assert_array_equal(last.u == 0, expected == 0)
    assert_allclose(last.u, expected, atol=1e-4)


def test_the_two_loops_equal_the_dense_update_of_the_latest_ten_pairs():
    rng = np.random.default_rng(0)
    root, steps, grad = (rng.normal(size=x) for x in ((SIZE, SIZE), (13, SIZE), SIZE))
    changes = steps @ (root @ root.T + np.eye(SIZE))
    inverse = np.eye(SIZE) * (steps[-1] @ changes[-1]) / (changes[-1] @ changes[-1])
    for s, y in zip(steps[-10:], changes[-10:], strict=True):
        left = np.eye(SIZE) - np.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)

    @jax.jit
    def two_loops(pairs, grad):
        def remember(curvature, pair):
            return curvature.including(*pair, jnp.array(True)), None

        return jax.lax.scan(remember, Curvature.unknown(SIZE), pairs)[0].inverse_hessian_times(grad)

    assert_allclose(two_loops((steps, changes), grad), inverse @ grad, atol=1e-5)
