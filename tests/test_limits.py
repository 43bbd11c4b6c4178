"""A request that would not fit in memory is refused before anything is allocated."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.distributions import Normal
from sklearn.linear_model import LogisticRegression

import seqppl as sp
from seqppl import checks, graphs, learners, losses, sensors, windows
from seqppl.chain._lanes import Steps
from seqppl.emissions import (
    Autoregressive,
    Categorical,
    Gaussian,
    Mixture,
    MultivariateGaussian,
    Poisson,
    Regression,
)
from seqppl.models._batch import require_room
from seqppl.runtime import _arguments

HUGE = 10**11
noise = np.random.default_rng(0).standard_normal
X, Y = noise((100, 2)), noise(100)
LONG, NAMES = noise(300_000), np.arange(100_000)
WIDE = sp.Sequences([Y[:3]], [noise((3, 20_000))])
NEW = sp.HMM(2, Gaussian())


def hmm(states=2, kind=sp.HMM, **more):
    even = np.full((states, states), 1 / states)
    return kind(states, Gaussian(np.arange(states), 1), initial=even[0], transition=even, **more)


def iohmm():
    return hmm(100, sp.IOHMM, transition_weight=np.zeros((100, 100, 1)))


def hsmm(longest):
    return sp.HSMM(2, Gaussian([0, 1], 1), Poisson([3, 4]), initial=[1, 0], longest=longest)


def chain(steps, states):
    return sp.Chain(np.zeros(states), np.zeros((steps, states)), np.zeros((states, states)))


def em(emission, data, states=2):
    return sp.fit_em(sp.HMM(states, emission), data)


def window(kind=windows.SlidingWindow, x=X, y=Y > 0, **sizes):
    return kind(LogisticRegression(), **sizes).fit([x], [y])


def history():
    return pd.DataFrame(noise((500, 2)), pd.date_range("2020", periods=500, freq="h"), ["a", "b"])


recurrent = partial(window, windows.RecurrentSlidingWindow)
REQUESTS = {
    "states": lambda: sp.HMM(4097, Gaussian()),
    "named states": lambda: sp.CRF(NAMES.astype(str)),
    "a range of states": lambda: sp.HMM(range(HUGE), Gaussian()),
    "labels": lambda: sp.fit_gradient(sp.CRF(), sp.Sequences(inputs=[NAMES], labels=[NAMES])),
    "symbols": lambda: Categorical(symbols=range(HUGE)),
    "states by symbols": lambda: em(Categorical(), NAMES, 2000),
    "a regression of symbols": lambda: em(Regression(Categorical()), sp.Sequences(NAMES, NAMES)),
    "components": lambda: Mixture(Gaussian(), HUGE),
    "states by components": lambda: sp.HMM(100, Mixture(Gaussian(), 1000)),
    "steps by components": lambda: em(Mixture(Gaussian(), 2000), LONG, 20),
    "order": lambda: Autoregressive(HUGE),
    "steps by order": lambda: em(Autoregressive(5000), LONG),
    "channels": lambda: em(MultivariateGaussian(), noise((3, 20_000))),
    "regressors": lambda: em(Regression(), WIDE),
    "inputs of the moves": lambda: sp.fit_em(sp.IOHMM(2, Gaussian()), WIDE),
    "longest": lambda: hsmm(10**6),
    "steps by states": lambda: hmm(2000).infer(LONG).marginals(),
    "steps by states in a fit": lambda: em(Gaussian(), LONG, 2000),
    "steps by substates": lambda: hsmm(2000).log_likelihood(LONG),
    "steps by moves": lambda: iohmm().log_likelihood(sp.Sequences([LONG], [LONG])),
    "steps by moves in a simulation": lambda: iohmm().simulate(inputs=LONG),
    "steps by labels": lambda: sp.CRF(2000, weight=np.ones((1, 2000))).infer(LONG).best_path(),
    "a blocked scan": lambda: blocked(hmm(500)),
    "top_k": lambda: hmm().infer(Y).top_k(HUGE),
    "top_k by moves": lambda: hmm(1000).infer(Y).top_k(5000),
    "top_k of substates": lambda: hsmm(1000).infer(Y).top_k(10**5),
    "top_k of empty sequences": lambda: hmm().infer([[]] * 1000).top_k(10**6),
    "top_k of a chain": lambda: chain(0, 2).top_k(HUGE),
    "top_k of a graph": lambda: graphs.top_k(graphs.string("ab"), HUGE),
    "pair marginals": lambda: chain(2000, 1000).pair_marginals(),
    "samples": lambda: hmm().infer([[1.0]]).sample(10**9),
    "samples of a chain": lambda: chain(1, 1000).sample(jax.random.key(0), 10**8),
    "samples of a graph": lambda: graphs.sample(graphs.string("ab"), HUGE),
    "samples of a loss": lambda: sp.decide(hmm().infer(Y), losses.Custom(max, samples=HUGE)),
    "length": lambda: hmm().simulate(HUGE),
    "lengths": lambda: hmm().simulate([2**62, 2**62]),
    "sequences": lambda: hmm().simulate(0, 10**8),
    "a distribution's steps": lambda: sp.distributions.HiddenMarkov(
        np.ones(1), np.ones((1, 1)), Normal(np.zeros(1)), HUGE
    ).sample(jax.random.key(0)),
    "restarts": lambda: sp.fit_em(NEW, Y, restarts=HUGE),
    "chains": lambda: sp.fit_nuts(NEW, Y, chains=10**6, warmup=1, draws=1),
    "warmup": lambda: sp.fit_nuts(NEW, Y, warmup=HUGE),
    "draws": lambda: sp.fit_nuts(NEW, Y, draws=HUGE),
    "draws of SVI": lambda: sp.fit_svi(NEW, Y, draws=HUGE),
    "steps of SVI": lambda: sp.fit_svi(NEW, Y, steps=HUGE),
    "draws of the prior": lambda: sp.sample_prior(NEW, Y, draws=HUGE),
    "lag": lambda: sp.Filter(hmm(1000), lag=10**4),
    "steps ahead": lambda: sp.forecast(hmm(), Y, HUGE),
    "forecasts by moves": lambda: sp.forecast(hmm(1000), [[1.0]] * 2000, 1),
    "horizon": lambda: sp.Alarm(hmm(), losses.ChangeTime(1, 1, 1), horizon=HUGE).update(0),
    "tolerance": lambda: sp.decide(
        hmm().infer(LONG), losses.Events(1, miss=1, false_alarm=1, tolerance=HUGE)
    ),
    "simulations": lambda: checks.predictive(hmm(), Y, draws=HUGE),
    "bins": lambda: checks.emission_fit(hmm(), Y, bins=HUGE),
    "lags": lambda: checks.residuals(hmm(), Y, lags=HUGE),
    "dwell times": lambda: checks.dwell_times(hmm(), longest=HUGE),
    "n-grams": lambda: sp.features.ngrams(HUGE, 0),
    "offsets": lambda: sp.features.offsets(range(HUGE)),
    "many offsets of many steps": lambda: sp.features.extract(
        NAMES, sp.features.offsets(range(10**4))
    ),
    "cuts": lambda: graphs.lattice(HUGE),
    "a recogniser's width": lambda: graphs.Recognizer(sum, "ab", HUGE)(graphs.Segmenter(1, 2)(X)),
    "a window": lambda: window(left=HUGE),
    "a sparse window": lambda: window(x=list("ab" * 50), right=10**7),
    "a window's labels": lambda: window(x=NAMES, y=NAMES),
    "feedback": lambda: recurrent(feedback=HUGE),
    "beam": lambda: recurrent(beam=HUGE).predict([X]),
    "hidden units": lambda: learners.MultilayerPerceptron(hidden=(10**5, 10**5)).fit(X, Y),
    "centres": lambda: learners.RBFNetwork(centers=10**5).fit(NAMES[:, None], NAMES),
    "a network's classes": lambda: learners.RBFClassifier().fit(NAMES[:, None], NAMES),
    "a rule's classes": lambda: learners.ConjunctiveRuleClassifier().fit(NAMES[:, None], NAMES),
    "an estimator's labels": lambda: sp.estimators.CRF().fit([NAMES], [NAMES]),
    "a monitor's lags": lambda: sensors.SensorMonitor("a", lags=10**6).fit(history()),
    "a day's classes": lambda: sensors.DayHMM("a", classes=HUGE),
}


def blocked(model):
    with sp.execution(scan="blocked"):
        return model.log_likelihood(LONG[:10_000])


@pytest.fixture(scope="module")
def answers():
    """From a process with little room, so that a missing guard fails and harms nothing else."""
    pytest.importorskip("resource")
    code = "from tests.test_limits import answer_all; answer_all()"
    settings = {"cwd": Path(__file__).parents[1], "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", code], timeout=300, **settings)
    return dict(line.split("\t") for line in done.stdout.splitlines())


def answer_all():
    import resource

    jax.config.update("jax_platforms", "cpu")
    _arguments.MACHINE_BYTES = 0  # A large machine would take more data.
    jax.numpy.zeros(1)  # Starts the threads, whose stacks count.
    if sys.platform == "linux":
        with open("/proc/self/statm") as sizes:
            room = int(sizes.read().split()[0]) * resource.getpagesize() + 2**31
        resource.setrlimit(resource.RLIMIT_AS, (room, resource.getrlimit(resource.RLIMIT_AS)[1]))
    for name, request in REQUESTS.items():
        try:
            request()
        except Exception as error:
            print(f"{name}\t{error!r}", flush=True)


@pytest.mark.parametrize("name", REQUESTS)
def test_it_is_refused_with_the_reason(answers, name):
    assert answers[name].startswith("ValueError(")
    assert "numbers, and the limit is 1,073,741,824" in answers[name]


def test_large_sizes_within_the_limits_are_accepted():
    assert len(sp.HMM(4096, Gaussian()).states) == 4096
    for shape in [(10_485_760, 1), (10_240, 1024)]:
        require_room(Steps(*np.empty((3, *shape), bool)), 50)


def test_a_larger_machine_takes_more_steps(monkeypatch):
    steps = Steps(*np.broadcast_to(True, (3, 10**8, 1)))
    monkeypatch.setattr(_arguments, "MACHINE_BYTES", 2**34)
    with pytest.raises(ValueError, match="limit is 2,147,483,648"):
        require_room(steps, 16)
    monkeypatch.setattr(_arguments, "MACHINE_BYTES", 2**37)
    require_room(steps, 16)
