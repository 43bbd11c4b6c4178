"""The examples of `docs/extending.md`, run as they stand, against plain NumPy and SciPy."""

import re
from contextlib import chdir
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import seqppl as sp

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text("utf-8")
FITTERS = {
    "em": lambda *given: sp.fit_em(*given, restarts=2),
    "gradient": lambda *given: sp.fit_gradient(*given, restarts=2),
    "nuts": lambda *given: sp.fit_nuts(*given, chains=2, warmup=150, draws=250),
    "svi": lambda *given: sp.fit_svi(*given, steps=1000, draws=200),
}


@cache
def page():
    """Every name that the page's examples leave behind."""
    names = {"__name__": __name__}
    with TemporaryDirectory() as folder, chdir(folder):
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)), names)
    return SimpleNamespace(**names)


def forward_backward(initial, transitions, densities):
    """The log-likelihood and the marginals. `transitions[t]` leads into step t."""
    transitions = np.broadcast_to(transitions, (len(densities), len(initial), len(initial)))
    alpha, beta, total = densities.copy(), np.ones_like(densities), 0
    for t in range(len(densities)):
        alpha[t] *= alpha[t - 1] @ transitions[t] if t else initial
        total += np.log(alpha[t].sum())
        alpha[t] /= alpha[t].sum()
    for t in range(len(densities) - 1, 0, -1):
        beta[t - 1] = transitions[t] @ (densities[t] * beta[t])
        beta[t - 1] /= beta[t - 1].sum()
    return total, alpha * beta / (alpha * beta).sum(1, keepdims=True)


def weather(values):
    values = {path.split(".")[-1]: np.asarray(x, float) for path, x in values.items()}
    y = page().rain.observations[0][:, None]
    season = np.cos(2 * np.pi * np.arange(len(y)) / 365)[:, None]
    stay = special.expit(values["level"] + values["swing"] * season)[..., None]
    amount = stats.norm(values["loc"], values["scale"])
    densities = np.where(y > 0, amount.pdf(y), amount.cdf(0))
    return forward_backward(values["initial"], np.where(np.eye(2), stay, 1 - stay), densities)


def ladder(base, ratio, move):
    transition = [[1 - move, move, 0], [move, 1 - 2 * move, move], [0, move, 1 - move]]
    densities = stats.poisson.pmf(page().counts[:, None], base * ratio ** np.arange(3))
    return forward_backward(np.full(3, 1 / 3), np.array(transition, float), densities)


def draws_of(fit, count):
    """Evenly spaced, as `infer(draws=count)` takes them. A point fit is one draw."""
    if isinstance(fit, sp.Fit):
        return [fit.model.parameters()]
    flat = {path: x.reshape(-1, *x.shape[2:]) for path, x in fit.samples.items()}
    total = len(next(iter(flat.values())))
    return [{path: x[i * total // count] for path, x in flat.items()} for i in range(count)]


def assert_decides_after_loading(fit, data, classes, reference, path):
    sp.save(fit, path)
    loaded = sp.load(path, classes=classes)
    posterior = loaded.infer(data, **{} if isinstance(fit, sp.Fit) else {"draws": 8})
    marginals = np.mean([reference(values)[1] for values in draws_of(fit, 8)], 0)
    decision = sp.decide(posterior, sp.losses.Hamming())
    assert_allclose(posterior.marginals()[0], marginals, atol=2e-4)
    assert_allclose(decision.expected_cost, (1 - marginals.max(1)).sum(), rtol=1e-3)


def test_the_page_uses_no_private_name():
    assert not re.findall(r"[. ]_[a-z]\w*", "".join(PAGE.split("```")[1::2]))


@pytest.mark.optimised
@pytest.mark.parametrize("fitter", FITTERS)
def test_own_transitions_and_emission_are_fitted_decided_on_and_saved(fitter, tmp_path):
    own = page()
    fit = own.fit if fitter == "em" else FITTERS[fitter](own.weather, own.rain)
    truth, draws = own.truth.parameters(), draws_of(fit, 100)
    for path in truth.keys() - {"initial"}:
        assert_allclose(np.mean([values[path] for values in draws], 0), truth[path], atol=0.5)
    if isinstance(fit, sp.Fit):
        assert fit.log_likelihood == pytest.approx(weather(draws[0])[0], abs=0.01)
        assert fit.log_likelihood == pytest.approx(own.fit.log_likelihood, abs=0.02)
        assert fit.log_likelihood > weather(truth)[0]
    classes = [own.Seasonal, own.Rainfall]
    assert_decides_after_loading(fit, own.rain, classes, weather, tmp_path / "fit")


@cache
def best_ladder():
    bounds = [(5, 30), (1.01, 3), (0.001, 0.49)]
    return optimize.minimize(lambda x: -ladder(*x)[0], [12, 1.4, 0.1], bounds=bounds)


@pytest.mark.parametrize("fitter", FITTERS)
def test_an_own_model_is_fitted_decided_on_and_saved(fitter, tmp_path):
    own, best = page(), best_ladder()
    fit = FITTERS[fitter](own.Ladder(states=["low", "middle", "high"]), own.counts)
    found = np.array([[x["base"], x["ratio"], x["move"]] for x in draws_of(fit, 100)])
    if isinstance(fit, sp.Fit):
        assert fit.log_likelihood == pytest.approx(-best.fun, abs=0.01)
        assert_allclose(found[0], best.x, rtol=0.02)
    else:
        assert (np.abs(np.median(found, 0) - best.x) < found.std(0)).all()
        assert (found.std(0) < [2, 0.2, 0.06]).all()
    assert_decides_after_loading(
        fit, own.counts, [own.Ladder], lambda values: ladder(**values), tmp_path / "fit"
    )


def test_a_numpyro_programs_draws_give_the_decision_of_least_expected_cost():
    own, marginals = page(), []
    draws = {name: np.asarray(x, float) for name, x in own.mcmc.get_samples().items()}
    for calm, excess, stay in zip(draws["calm"], draws["excess"], draws["stay"], strict=True):
        densities = stats.poisson.pmf(own.counts[:, None], [calm, calm + excess])
        transition = np.where(np.eye(2), stay, 1 - stay)
        marginals.append(forward_backward([0.5, 0.5], transition, densities)[1])
    active = np.mean(marginals, 0)[:, 1]
    assert_array_equal(own.plan.actions[0], np.where(5 * active > 1, "prepare", "relax"))
    assert_allclose(own.plan.expected_cost, np.minimum(5 * active, 1).sum(), rtol=1e-4)
    # Zucchini, MacDonald and Langrock (2016) give the rates 15.47 and 26.13.
    assert_allclose([draws["calm"].mean(), draws["excess"].mean()], [15.47, 10.66], atol=0.7)


def test_an_encoder_under_a_crf_learns_what_no_linear_score_can():
    own = page()
    tagged = np.mean(np.array(own.tags.actions) == own.labels[48:])
    by_product = np.mean((own.inputs[48:].prod(-1) > 0) == own.labels[48:])
    assert tagged > by_product + 0.03 > 0.8
