"""An interrupted fit goes on to the result of one that was never stopped."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpyro import distributions as nd

import seqppl as sp
from seqppl import _archive
from seqppl import emissions as em
from seqppl.fit.checkpoints import _checkpointer

COUNTS = sp.datasets.earthquakes()["count"]
MODEL = sp.HMM(2, sp.emissions.Poisson())
CHUNKS = sp.Chunks([COUNTS[:50].to_numpy(), COUNTS[50:].to_numpy()])
WORDS = sp.Sequences(inputs=[list("abcab"), list("cba")], labels=[list("xyyxx"), list("yxy")])
ADAM = optax.adam(0.05)


def trained(**more):
    grammar = sp.graphs.Grammar(sp.graphs.Graph([(0, 0, "a"), (0, 0, "b")]), learn=True)
    reader = sp.graphs.Reader(lambda x: sp.graphs.steps(x, "ab"), grammar)
    inputs = list(np.random.default_rng(0).normal(size=(5, 2, 2)))
    return sp.graphs.train(reader, inputs, ["aa", "ab", "aa", "ba", "aa"], batch_size=2, **more)


FITS = {  # Each with the report from its loop at which it is stopped.
    "em": (lambda **x: sp.fit_em(MODEL, COUNTS, restarts=3, max_iter=150, tol=0, **x), 5),
    "em of chunks": (lambda **x: sp.fit_em(MODEL, CHUNKS, restarts=2, **x), 4),
    "adam": (
        lambda **x: sp.fit_gradient(
            MODEL, COUNTS, optimizer=ADAM, restarts=3, max_iter=150, tol=0, **x
        ),
        5,
    ),
    "tagger of chunks": (lambda **x: sp.fit_gradient(sp.CRF(), sp.Chunks([WORDS]), **x), 3),
    "reader": (trained, 8),
    "svi of chunks": (lambda **x: sp.fit_svi(MODEL, CHUNKS, steps=400, draws=20, **x), 351),
    "nuts": (lambda **x: sp.fit_nuts(MODEL, COUNTS, chains=2, warmup=150, draws=300, **x), 15),
}
CASES = [
    pytest.param(name, marks=[pytest.mark.slow] * name.startswith(("svi", "nuts"))) for name in FITS
]


@pytest.fixture(autouse=True)
def keyboard():
    """A job in the background inherits a SIGINT that is ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@contextmanager
def watched(monkeypatch, stop_at=None, how=lambda: signal.raise_signal(signal.SIGINT)):
    """Counts the turns of every loop, and interrupts one of them."""
    loop, turns = _checkpointer.Checkpointer.loop, []

    def counting(self, advance, *rest):
        def turn(state, done):
            turns.append(done)
            if len(turns) == stop_at:
                how()
            return advance(state, done)

        return loop(self, turn, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(_checkpointer.Checkpointer, "loop", counting)
        yield turns


def assert_same(found, expected):
    def numbers(x):
        return jax.tree.leaves([x.history, x.samples if hasattr(x, "samples") else x.model])

    for a, b in zip(numbers(found), numbers(expected), strict=True):
        if not callable(a):
            np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("name", CASES)
def test_a_fit_goes_on_from_where_it_was_interrupted(name, monkeypatch, tmp_path):
    (fit, stop_at), path = FITS[name], tmp_path / "progress"
    with watched(monkeypatch) as whole:
        expected = fit()
    with watched(monkeypatch, stop_at), pytest.raises(KeyboardInterrupt, match="resume"):
        fit(checkpoint=path)
    kept = path.read_bytes()
    with watched(monkeypatch) as in_memory:
        assert_same(sp.resume(), expected)
    path.write_bytes(kept)
    with watched(monkeypatch) as from_file:
        assert_same(fit(checkpoint=path), expected)
    with watched(monkeypatch) as finished:
        assert_same(fit(checkpoint=path), expected)
    # The Bayesian fits find their starts again, by short runs of EM.
    assert in_memory == from_file == finished + whole[stop_at:]
    assert len(finished) < stop_at < len(whole)


@pytest.mark.slow
def test_nuts_goes_on_from_a_state_that_numpyro_made(monkeypatch, tmp_path):
    """The file was written after 50 draws. It is no use if its coordinates mean something else."""
    (fit, _), older = FITS["nuts"], Path(__file__).parent / "nuts.format3.checkpoint"
    with watched(monkeypatch) as turns:
        found = fit(checkpoint=shutil.copy(older, tmp_path)).to_arviz(None, predictive=0)
    assert turns[-5:] == [200, 250, 300, 350, 400]
    assert 150 not in turns
    steps = found.sample_stats["step_size"].to_numpy()
    assert (steps == steps[:, :1]).all()
    assert found.sample_stats["acceptance_rate"][:, 50:].mean() > 0.85
    rates = found.posterior["emission.rate"].mean(("chain", "draw"))
    np.testing.assert_allclose(rates, [15.4, 26], atol=0.4)

    manifest, arrays = _archive.read(older)
    position = f"state/{manifest['names'].index('[1].z')}"
    _archive.write(tmp_path / "moved", manifest, {**arrays, position: -arrays[position]})
    with pytest.warns(UserWarning, match="its last run starts again"):
        assert_same(fit(checkpoint=tmp_path / "moved"), fit())


def test_an_interrupted_fit_gives_what_it_has_reached_and_can_still_go_on(monkeypatch):
    def fit():
        return sp.fit_em(MODEL, CHUNKS, restarts=1)

    expected = fit()
    with watched(monkeypatch, 4), pytest.raises(KeyboardInterrupt):
        fit()
    with pytest.warns(UserWarning, match="stopped before it converged"):
        so_far = sp.resume(stop=True)
    assert so_far.status == "interrupted"
    np.testing.assert_allclose(so_far.history, expected.history[:3], rtol=1e-6)
    assert so_far.model.log_likelihood(CHUNKS) == pytest.approx(so_far.log_likelihood)
    assert_same(sp.resume(), expected)
    with pytest.raises(ValueError, match="No interrupted fit"):
        sp.resume()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_interrupt_does_not_wait_for_the_step(monkeypatch):
    def twice():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    fit, _ = FITS["tagger of chunks"]
    with watched(monkeypatch, 3, twice), pytest.raises(KeyboardInterrupt):
        fit()
    with watched(monkeypatch) as turns:
        found = sp.resume()
    assert turns[0] == 2
    assert_same(found, fit())


def test_a_loop_whose_state_has_another_form_starts_again(tmp_path):
    def run(start, limit):
        def advance(state, done):
            return {name: x + 1 for name, x in state.items()}, {"steps": np.ones(1)}

        checkpointer = _checkpointer.Checkpointer(tmp_path / "progress", "the same fit")
        state, _ = checkpointer.loop(advance, start, limit, Mock())
        checkpointer.write()
        return state

    assert run({"a": 0, "b": 10}, 2) == {"a": 2, "b": 12}
    assert run({"a": 50, "b": 50}, 3) == {"a": 3, "b": 13}
    with pytest.warns(UserWarning, match="its last run starts again"):
        assert run({"b": 10, "c": 0}, 4) == {"b": 14, "c": 4}


def test_a_checkpoint_of_anything_else_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "progress"
    sp.fit_em(MODEL, COUNTS, checkpoint=path)
    kept = path.read_bytes()
    for model, data, more in (
        (MODEL, COUNTS + 1, {}),
        (MODEL, COUNTS, {"seed": 1}),
        (MODEL, COUNTS, {"tol": 1e-3}),
        (sp.HMM(2, sp.emissions.Poisson([5, 30])), COUNTS, {"restarts": 10}),
    ):
        with pytest.raises(ValueError, match="not a checkpoint of this fit"):
            sp.fit_em(model, data, checkpoint=path, **more)
    with pytest.raises(ValueError, match="is a checkpoint"):
        sp.load(path)
    assert path.read_bytes() == kept
    sp.save(MODEL, path)
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        sp.fit_em(MODEL, COUNTS, checkpoint=path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        sp.fit_em(MODEL, COUNTS, checkpoint=tmp_path / "absent" / "progress")


def _calls():
    """Each takes 0 or 1, and differs by that in one thing."""
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(size=(12, 3)), columns=[*"yab"])
    driven = sp.Sequences.from_frame(frame, observations="y", inputs=["a", "b"])
    wide, key = sp.Sequences.from_frame(frame, observations=["a", "b"]), jax.random.key(0)
    paths, kinds = ("emission.mean", "emission.scale"), (nd.Normal, nd.Cauchy)
    plain, families = sp.HMM(2, em.Gaussian()), (em.Gaussian(), em.LogNormal())

    def tagged(*steps):
        return sp.Sequences(inputs=[steps], labels=[["x", "y"]])

    def networked(activation):
        return sp.IOHMM(2, em.Gaussian(), network=eqx.nn.MLP(2, 4, 3, 1, activation, key=key))

    def grouped(groups):
        return sp.Sequences([[1.0], [2.0], [4.0]], groups=list(groups))

    gradient, svi = (partial(partial, fitter) for fitter in (sp.fit_gradient, sp.fit_svi))
    return {
        "regressors": lambda i: gradient(
            sp.IOHMM(2, em.Gaussian(), transition_inputs="ab"[i]), driven
        ),
        "kind of prior": lambda i: gradient(plain, driven, priors={paths[0]: kinds[i](0.0, 1.0)}),
        "path of prior": lambda i: gradient(plain, driven, priors={paths[i]: nd.HalfNormal(1.0)}),
        "activation": lambda i: gradient(networked((jax.nn.relu, jax.nn.tanh)[i]), driven),
        "column's family": lambda i: gradient(
            sp.HMM(2, em.PerColumn({"a": em.Gaussian(), "b": families[i]})), wide
        ),
        "features' names": lambda i: gradient(sp.CRF(), tagged(["ac"[i]], ["b"])),
        "features' steps": lambda i: gradient(sp.CRF(), tagged([*"ab"[: i + 1]], [*"bc"[i:]])),
        "groups": lambda i: svi(plain, grouped(("aab", "abb")[i]), pooled=paths[0]),
        "rate": lambda i: gradient(plain, driven, optimizer=optax.adam((0.1, 0.01)[i])),
        "rate in an array": lambda i: gradient(
            plain, driven, optimizer=optax.adam(jax.numpy.array((0.1, 0.01)[i]))
        ),
        "schedule": lambda i: partial(
            trained, optimizer=optax.sgd(optax.cosine_decay_schedule(0.1, 9 + i))
        ),
    }


@pytest.mark.parametrize("name", _calls())
def test_a_checkpoint_tells_its_fit_from_one_that_differs_in_one_thing(name, tmp_path, monkeypatch):
    def began(*_):
        raise RuntimeError("The fit has begun.")

    monkeypatch.setattr(_checkpointer.Checkpointer, "loop", began)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="has begun"):
            _calls()[name](0)(checkpoint=tmp_path / "progress")
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        _calls()[name](1)(checkpoint=tmp_path / "progress")


def test_features_in_sets_are_read_in_the_same_order_in_every_process():
    names = [*"qwertyuiop"]
    for step, prefix in ((set(names), ""), ({"w": frozenset(names)}, "w:")):
        ((found,),) = sp.Sequences(inputs=[[step]]).inputs
        assert list(found) == [prefix + name for name in sorted(names)]


def test_a_checkpoint_that_can_no_longer_be_written_does_not_cost_the_fit(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    fit, _ = FITS["em of chunks"]
    with (
        watched(monkeypatch, 2, lambda: shutil.rmtree(folder)),
        pytest.warns(UserWarning, match="could not be written.*no folder"),
    ):
        found = fit(checkpoint=folder / "progress")
    assert_same(found, fit())


@pytest.mark.slow
def test_a_fit_outlives_its_killed_process(monkeypatch, tmp_path):
    script = f"""
import os, seqppl as sp
from tests.fit.test_resume import CHUNKS, MODEL, _checkpointer
_checkpointer._PAUSE, write, writes = 0, _checkpointer.Checkpointer.write, []
def write_and_die(self):
    write(self)
    self._due = 0
    if self.done == 4:
        os._exit(9)
_checkpointer.Checkpointer.write = write_and_die
sp.fit_em(MODEL, CHUNKS, restarts=2, checkpoint={str(tmp_path / "progress")!r})
"""
    root = Path(__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", script], cwd=root).returncode == 9
    fit, _ = FITS["em of chunks"]
    with watched(monkeypatch) as turns:
        found = fit(checkpoint=tmp_path / "progress")
    assert turns[0] == 4
    assert_same(found, fit())


@pytest.mark.slow
def test_a_checkpoint_whose_longest_was_chosen_is_of_the_fit_that_gives_it(tmp_path):
    def fit(longest):
        model = sp.HSMM(2, em.Poisson([15, 26]), em.Poisson([9, 9]), longest=longest)
        return sp.fit_em(model, COUNTS, max_iter=2, tol=0, checkpoint=tmp_path / "fit")

    chosen = fit(None)
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        fit(chosen.model.longest + 1)
    assert fit(chosen.model.longest).log_likelihood == chosen.log_likelihood
