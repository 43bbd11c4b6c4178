"""What holds for every model, on a small one of each kind with zeros or forbidden moves."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import log_softmax

import seqppl as sp
from seqppl.data._packing import Layout
from seqppl.emissions import Autoregressive, Gaussian, Poisson, Regression
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import compiled_form
from tests.enumeration import Paths, log
from tests.marks import slow, thorough

STATES = [":", "é", "10"]
normal = np.random.default_rng(0).normal
Y = [np.array(y, float) for y in ([0, 2, np.nan, 3, 1], [], [2], [np.nan, 4, 1], [3, 0, 1, 2])]
X = [normal(size=(len(y), 3)) for y in Y]
LABELS = [[None, 1, None, None, 2], [], [None], [None, 1, None], [0, 1, 1, 2]]
EVERY, FILLED = [0, 1, 2, 3, 4], [0, 2, 3, 4]
START, MOVES = np.array([0.6, 0.4, 0]), np.array([[0.6, 0.4, 0], [0, 0.7, 0.3], [0.2, 0.3, 0.5]])
CHAIN = {"initial": START, "transition": MOVES}
NORMAL = {"emission.mean": [0.3, 1.5, 2.6], "emission.scale": [1, 0.7, 1.3]}
LINE = {"emission.intercept": [0.3, 1.5, 2.6], "emission.weight": [[0.5], [0], [-0.4]]}
LINE |= {"emission.scale": NORMAL["emission.scale"]}
SCORES = {"initial": normal(size=3), "final": normal(size=3), "weight": normal(size=(3, 3))}
SCORES |= {"transition": normal(size=(3, 3))}


def data_of(chosen=EVERY, steps=None):
    y, x, labels = ([part[i][:steps] for i in chosen] for part in (Y, X, LABELS))
    names = [[None if k is None else STATES[k] for k in path] for path in labels]
    return sp.Sequences(y, x, names)


# Each kind of model from its parameters `p`, and every path's score from the same, by SciPy.


def hmm(states, p, allowed):
    emission = Poisson(p["emission.rate"])
    return sp.HMM(states, emission, **chain_of(p), final=p.get("final"), allowed=allowed)


def hmm_paths(p, y, x, ends):
    node = np.where(np.isnan(y[:, None]), 0, stats.poisson.logpmf(y[:, None], p["emission.rate"]))
    stop = log(p["final"]) if ends and "final" in p else None
    return Paths.of(log(p["initial"]), node, log(p["transition"]), stop)


def iohmm(states, p, allowed):
    emission = Regression(Gaussian(scale=p["emission.scale"]), [2], **line_of(p))
    weights = {path: p[path] for path in ("transition_weight", "initial_weight")}
    inputs = {"transition_inputs": [0, 1], "initial_inputs": [1]}
    return sp.IOHMM(states, emission, **inputs, **chain_of(p), **weights)


def iohmm_paths(p, y, x, ends):
    start = log_softmax(log(p["initial"]) + p["initial_weight"][:, 0] * x[0, 1])
    edge = log(p["transition"]) + np.einsum("ijf,tf->tij", p["transition_weight"], x[1:, :2])
    return Paths.of(start, regressed(p, y, x[:, 2]), log_softmax(edge, 2))


def autoregression(states, p, allowed):
    emission = Autoregressive(1, Gaussian(scale=p["emission.scale"]), **line_of(p))
    return sp.HMM(states, emission, **chain_of(p))


def autoregression_paths(p, y, x, ends):
    return Paths.of(log(p["initial"]), regressed(p, y, np.r_[np.nan, y[:-1]]), log(p["transition"]))


def hsmm(states, p, allowed):
    emission = Gaussian(p["emission.mean"], p["emission.scale"])
    return sp.HSMM(states, emission, Poisson(p["duration.rate"]), longest=6, **chain_of(p))


def hsmm_paths(p, y, x, ends):
    node = np.nan_to_num(stats.norm.logpdf(y[:, None], p["emission.mean"], p["emission.scale"]))
    plain = Paths.of(log(p["initial"]), node, np.zeros((3, 3)))
    extra = np.arange(len(y))[:, None]
    lasts = stats.poisson.logpmf(extra, p["duration.rate"])
    outlasts = stats.poisson.logsf(extra - 1, p["duration.rate"])

    def score(path):
        runs = [(len(list(steps)) - 1, state) for state, steps in itertools.groupby(path)]
        left = [lasts[a] + log(p["transition"][a[1], b[1]]) for a, b in itertools.pairwise(runs)]
        return sum(left) + outlasts[runs[-1]]

    return Paths(plain.paths, plain.scores + list(map(score, plain.paths)), 3)


def tagger(kind, states, p, allowed):
    given = {path: p[path] for path in SCORES} | {"weight": p["weight"].T}
    if "transition_weight" not in p:
        return kind(states, allowed=allowed, **given)
    model = kind(states, allowed=allowed, transition_inputs=[1, 2], **given).adapted_to(data_of())
    return with_values(model, {"transition_weight": stored(p)["transition_weight"]})


def crf_paths(p, y, x, ends):
    edge = p["transition"] + log(MOVES > 0)
    if "transition_weight" in p:
        edge = edge + np.einsum("ijf,tf->tij", p["transition_weight"], x[1:, 1:])
    scored = Paths.of(p["initial"], x @ p["weight"].T, edge, ends * p["final"])
    return Paths(scored.paths, scored.log_probs, 3)


def memm_paths(p, y, x, ends):
    node = x @ p["weight"].T
    node[-1] += ends * p["final"]
    edge = log_softmax(p["transition"] + log(MOVES > 0) + node[1:, None], 2)
    return Paths.of(log_softmax(p["initial"] + node[0]), 0 * node, edge)


def chain_of(p):
    return {path: p[path] for path in CHAIN}


def line_of(p):
    return {name: p[f"emission.{name}"] for name in ("intercept", "weight")}


def regressed(p, y, x):
    mean = p["emission.intercept"] + x[:, None] * p["emission.weight"][:, 0]
    return np.nan_to_num(stats.norm.logpdf(y[:, None], mean, p["emission.scale"]))


def stored(p):
    """A tagger keeps its weights in a row, feature by feature."""
    flat = ("weight", "transition_weight") if "weight" in p else ()
    return {k: np.moveaxis(x, -1, 0).ravel() if k in flat else x for k, x in p.items()}


class Case(NamedTuple):
    build: Callable
    enumerate: Callable
    given: dict

    @property
    def values(self):
        return {path: np.array(x, float) for path, x in self.given.items()}

    def model(self, order=(0, 1, 2)):
        order, both = list(order), np.ix_(order, order)
        values = {k: x[both if "transition" in k else order] for k, x in self.values.items()}
        return self.build([STATES[k] for k in order], values, (MOVES > 0)[both])

    def paths(self, i, steps=None, clamp=False, values=None):
        """Of sequence i or, with no word of its end, of its first `steps`."""
        found = self.enumerate(values or self.values, Y[i][:steps], X[i][:steps], steps is None)
        labels = np.array(LABELS[i][:steps], float)
        agree = ((found.paths == labels) | np.isnan(labels) | (not clamp)).all(1)
        return Paths(found.paths, found.scores + log(agree), 3)

    def log_likelihood(self, values=None):
        return sum(self.paths(i, clamp=True, values=values).log_z for i in FILLED)


ENDING = {"transition": MOVES * [[1], [0.8], [0.5]], "final": [0, 0.2, 0.5]}
DRIVEN = {"transition_weight": normal(size=(3, 3, 2))}
JUMPS = {"transition": [[0, 1, 0], [0.3, 0, 0.7], [0.5, 0.5, 0]], "duration.rate": [0.5, 2, 1.2]}
CASES = {
    "HMM": Case(hmm, hmm_paths, CHAIN | {"emission.rate": [0.7, 1.6, 3.1]}),
    "HMM with final": Case(hmm, hmm_paths, CHAIN | ENDING | {"emission.rate": [0.7, 1.6, 3.1]}),
    "IOHMM": Case(
        iohmm, iohmm_paths, CHAIN | LINE | DRIVEN | {"initial_weight": normal(size=(3, 1))}
    ),
    "HSMM": Case(hsmm, hsmm_paths, CHAIN | NORMAL | JUMPS),
    "autoregression": Case(autoregression, autoregression_paths, CHAIN | LINE),
    "CRF": Case(partial(tagger, sp.CRF), crf_paths, SCORES),
    "CRF with inputs on the moves": Case(partial(tagger, sp.CRF), crf_paths, SCORES | DRIVEN),
    "MEMM": Case(partial(tagger, sp.MEMM), memm_paths, SCORES),
}


VARIANTS = "HMM", "autoregression", "CRF with inputs on the moves"  # Each is much like another.


@pytest.fixture(params=[thorough(name) if name in VARIANTS else name for name in CASES])
def case(request):
    return CASES[request.param]


def coded(paths):
    return np.vectorize(STATES.index, otypes=[int])(paths)


def results(model, data):
    """For each sequence, with the states as in `STATES`."""
    posterior, columns = model.infer(data), list(map(model.states.index, STATES))
    found = {
        "marginals": [x[:, columns] for x in posterior.marginals()],
        "filtered": [x[:, columns] for x in posterior.filtered()],
        "best_path": list(map(coded, posterior.best_path())),
    }
    return [dict(zip(found, own, strict=True)) for own in zip(*found.values(), strict=True)]


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        for query, value in theirs.items():
            assert np.shape(ours[query]) == np.shape(value), query
            assert_allclose(ours[query], value, atol=2e-5, equal_nan=False, err_msg=query)


_gradient = jax.jit(jax.grad(lambda model, batch: model.batch_log_prob(batch)))


def gradient(model, data):
    return values_of(_gradient(compiled_form(model), model.batches(data, True)[0]))


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_results_equal_enumeration(case):
    model, expected = case.model(), []
    for i, y in enumerate(Y):
        if not len(y):
            nothing = np.zeros((0, 3))
            expected.append({"marginals": nothing, "filtered": nothing, "best_path": []})
            continue
        paths = case.paths(i)
        expected.append(
            {
                "marginals": paths.marginals(),
                "filtered": [case.paths(i, t + 1).marginals()[t] for t in range(len(y))],
                "best_path": paths.best(),
            }
        )
    assert_same(found := results(model, data_of()), expected)
    assert_array_equal(found[0]["marginals"] == 0, expected[0]["marginals"] == 0)
    assert model.log_likelihood(data_of()) == pytest.approx(case.log_likelihood(), rel=1e-5)


@pytest.mark.parametrize("name", [x if x in ("HSMM", "MEMM") else slow(x) for x in CASES])
def test_the_best_paths_and_the_entropy_equal_enumeration(name):
    """Substates and moves by step have code of their own, so those always run."""
    posterior = CASES[name].model().infer(data_of())
    best, entropy = posterior.top_k(3), posterior.entropy()
    for i in FILLED:
        paths = CASES[name].paths(i)
        order = np.argsort(-paths.scores)[: min(3, np.count_nonzero(paths.probs))]
        assert_array_equal(coded(best[i][0]), paths.paths[order])
        assert_allclose(best[i][1], paths.log_probs[order], atol=2e-5)
        assert entropy[i] == pytest.approx(paths.entropy(), abs=2e-5)
    assert (best[1][0].shape, best[1][1].tolist(), entropy[1]) == ((1, 0), [0], 0)


def test_labels_pin_the_marginals_the_samples_and_the_decisions(case):
    posterior = case.model().infer(data_of(), clamp=True)
    marginals, samples = posterior.marginals(), posterior.sample(2000)
    for i in FILLED:
        paths = case.paths(i, clamp=True)
        assert_allclose(marginals[i], paths.marginals(), atol=2e-5)
        paths.assert_sampled(coded(samples[i]))
    assert marginals[3][1].tolist() == [0, pytest.approx(1), 0]
    assert sp.decide(posterior, sp.losses.Hamming()).actions[3][1] == "é"


def test_a_later_step_leaves_the_filter_as_it_was(case):
    model = case.model()
    whole = model.infer(data_of()).filtered()
    for steps in (1, 2, 4):
        for early, later in zip(model.infer(data_of(steps=steps)).filtered(), whole, strict=True):
            assert_allclose(early, later[:steps], atol=1e-6)


@pytest.mark.parametrize("rubbish", [0, 7])
def test_padding_changes_nothing(case, rubbish, monkeypatch):
    model, pack = case.model(), Layout.pack
    clean = [*results(model, data_of()), gradient(model, data_of())]

    def littered(layout, rows, padding, lead=False):
        return pack(layout, rows, rubbish if rows.dtype.kind == "f" else padding, lead)

    monkeypatch.setattr(Layout, "pack", littered)
    assert_same([*results(model, data_of()), gradient(model, data_of())], clean)
    assert model.log_likelihood(data_of()) == pytest.approx(case.log_likelihood(), rel=1e-5)


def test_the_order_and_the_company_of_sequences_change_nothing(case):
    model = case.model()
    together = results(model, data_of())
    for chosen in (EVERY[::-1], [1, 3, 0, 4, 2], [0], [1], [2], [3, 3]):
        assert_same(results(model, data_of(chosen)), [together[i] for i in chosen])
    total = model.log_likelihood(data_of())
    assert model.log_likelihood(data_of(EVERY[::-1])) == pytest.approx(total)
    apart = model.log_likelihood(data_of([0, 1])) + model.log_likelihood(data_of([2, 3, 4]))
    assert apart == pytest.approx(total)
    assert_same([gradient(model, data_of(EVERY[::-1]))], [gradient(model, data_of())])


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 0, 1)])
def test_permuting_the_states_permutes_the_results(case, order):
    model, permuted = case.model(), case.model(order)
    assert permuted.states == [STATES[k] for k in order]
    assert_same(results(permuted, data_of()), results(model, data_of()))
    assert permuted.log_likelihood(data_of()) == pytest.approx(model.log_likelihood(data_of()))


def test_gradients_are_finite_with_zeros_and_equal_differences(case):
    assert_slopes(gradient(case.model(), data_of()), case)


def assert_slopes(found, case):
    values = case.values
    assert found.keys() == values.keys()
    for path, value in values.items():
        assert np.isfinite(found[path]).all(), path
        move = np.random.default_rng(1).normal(size=value.shape) * (value != 0)
        up, down = (case.log_likelihood(values | {path: value + h * move}) for h in (1e-6, -1e-6))
        slope = np.sum(found[path] * stored(values | {path: move})[path])
        assert slope == pytest.approx((up - down) / 2e-6, rel=1e-3, abs=1e-4), path


def padded(i, size=6):
    """Sequence i as arrays, with rubbish past its length."""
    labels = np.array([-1 if k is None else k for k in LABELS[i]], int)
    extra = (0, size - len(labels))
    y, x = np.pad(Y[i], extra, constant_values=-0.5), np.full((size, 3), np.nan)
    x[: len(labels)] = X[i]
    return y, x, np.pad(labels, extra, constant_values=99), len(labels)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, 0, 0))
def _as_function(model, y, x, labels, length):
    log_prob = jax.value_and_grad(lambda model: model.log_prob(y, x, labels, length=length))
    return *log_prob(model), model.chain(y, x, length=length)


FUNCTIONS = ["IOHMM", slow("HSMM"), slow("CRF")]
FUNCTIONS += [thorough(x) for x in CASES if x not in ("IOHMM", "HSMM", "CRF")]


@pytest.mark.parametrize("case", FUNCTIONS, indirect=True)
def test_traced_models_and_padded_arrays_equal_enumeration(case):
    arrays = [np.array(x) for x in zip(*map(padded, EVERY), strict=True)]
    log_probs, slopes, chains = _as_function(case.model(), *arrays)
    expected = [case.paths(i, clamp=True).log_z if i in FILLED else 0 for i in EVERY]
    assert_allclose(log_probs, expected, atol=2e-5)
    assert_slopes({path: x.sum(0) for path, x in values_of(slopes).items()}, case)
    chain = jax.tree.map(lambda x: np.asarray(x)[3], chains)
    if chain.substates == 1:
        paths = Paths.of(chain.start, chain.node, chain.edge, chain.stop, chain.length)
        marginals = paths.marginals()
    else:
        marginals = sp.Posterior.from_chains([chain]).marginals()[0]
    assert_allclose(marginals, case.paths(3).marginals(), atol=2e-5)
    arrays[2][0, 1], arrays[2][2, 0] = 3, -2
    assert_array_equal(np.isneginf(_as_function(case.model(), *arrays)[0]), [1, 0, 1, 0, 0])


@pytest.mark.parametrize(
    "case", [slow(x) if x == "IOHMM" else thorough(x) for x in CASES], indirect=True
)
def test_a_model_built_under_jit_has_the_curvature_of_enumeration(case):
    """Along one line through the parameters. The data is first packed while `jit` is tracing."""
    values, data, normal = case.values, data_of(), np.random.default_rng(1).normal
    moves = {path: 0.3 * x * normal(size=x.shape) for path, x in values.items()}

    def at(t):
        return {path: x + t * moves[path] for path, x in values.items()}

    def log_prob(t):
        return case.build(STATES, at(t), MOVES > 0).log_prob(data)

    low, middle, high = (case.log_likelihood(at(t)) for t in (-1e-3, 0, 1e-3))
    curvature = (low - 2 * middle + high) / 1e-6
    assert jax.jit(jax.hessian(log_prob))(0.0) == pytest.approx(curvature, rel=2e-3, abs=1e-4)
    assert case.model().log_likelihood(data) == pytest.approx(middle, rel=1e-5)


def test_saving_and_loading_changes_nothing(case, tmp_path):
    sp.save(model := case.model(), tmp_path / "model")
    loaded, data = sp.load(tmp_path / "model"), data_of()
    np.testing.assert_equal(results(loaded, data), results(model, data))
    assert loaded.log_likelihood(data) == model.log_likelihood(data)
