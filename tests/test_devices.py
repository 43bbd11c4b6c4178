"""The forms that a GPU runs, here on whatever device there is."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl.emissions import Gaussian
from seqppl.fit.task._task import Task
from seqppl.runtime._devices import on_cpu, suited_device
from tests.enumeration import log, plain_forward_backward


@pytest.mark.parametrize(("states", "stay"), [(2, 0.9), (2, 1), (8, 0.9)])
@pytest.mark.slow
def test_blocks_of_time_run_at_once_give_the_exact_posterior(gpu_forms, states, stay):
    """A chain that always stays never forgets its start."""
    node = 0.1 * np.random.default_rng(0).normal(size=(1100, states))
    start, edge = np.zeros(states), log(stay * np.eye(states) + (1 - stay) / states)
    chain = sp.Chain(start, node, edge)
    log_z, marginals = plain_forward_backward(start, node, edge)
    assert_allclose(chain.log_normalizer(), log_z, rtol=1e-5)
    assert_allclose(chain.marginals(), marginals, atol=1e-4)


@pytest.mark.slow
def test_a_gpus_forms_and_the_parallel_scans_give_the_cpus_results(request):
    moves = 0.95 * np.eye(3) + 0.05 / 3
    model = sp.HMM(3, Gaussian([0, 1, 3], 1), initial=[1, 0, 0], transition=moves)
    drawn = model.simulate([5000, 700, 1, 900])

    def results(scan):
        with sp.execution(scan=scan):
            data = sp.Sequences(drawn.observations)
            posterior, fit = model.infer(data), sp.fit_em(model, data, max_iter=3, tol=0)
            decision = sp.decide(posterior, sp.losses.ChangeTime(2, early=1, late=5))
            words = [y.round().astype(str) for y in drawn.observations]
            tagged = sp.Sequences(inputs=words, labels=drawn.labels)
            tagger = sp.fit_gradient(sp.CRF(), tagged, tol=0, max_iter=3)
            return posterior.best_path()[0], decision, fit.model, tagger.objective

    path, decision, fitted, objective = results("sequential")
    request.getfixturevalue("gpu_forms")
    for other in map(results, ("auto", "parallel")):
        assert_array_equal(path, other[0])
        assert_array_equal(decision.actions, other[1].actions)
        assert_allclose(decision.expected_cost, other[1].expected_cost, rtol=1e-4)
        assert_allclose(fitted.transition, other[2].transition, rtol=1e-4)
        assert_allclose(fitted.emission.scale, other[2].emission.scale, rtol=1e-4)
        assert objective == pytest.approx(other[3], rel=1e-4)


def test_only_small_fits_leave_the_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for scores, parameters, moved in [(300, 9, True), (10**6, 9, False), (300, 10**5, False)]:
        with suited_device(scores, parameters):
            assert on_cpu() == moved


@pytest.mark.parametrize(
    "model",
    [
        sp.HMM(8, sp.emissions.MultivariateGaussian(), initial="stationary"),
        sp.IOHMM(2, sp.emissions.Autoregressive(1)),
        sp.CRF(transition_inputs=True),
    ],
    ids=["HMM", "IOHMM", "CRF"],
)
def test_a_gpu_gets_full_precision_and_no_call_to_the_host(gpu_forms, model):
    """By default a GPU rounds the factors of a product to TF32."""
    rng = np.random.default_rng(0)
    data = sp.Sequences(*rng.normal(size=(2, 1100, 2)), rng.integers(2, size=1100))
    problem = Task(model, data, None, None, 0).first
    slope = jax.jit(jax.grad(lambda u: problem.misfit(problem.at(u), problem.batch)))
    code = slope.lower(np.zeros(problem.space.size, np.float32)).as_text()
    products = [line for line in code.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert "callback" not in code
