"""One small object of every kind that can be saved, and the results that each is known by.

`python -m tests.storage.catalogue FILE` writes them, their results and a checkpoint. That is how a
format's fixtures are made.
"""

import sys
import warnings
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import logit
from jax.scipy.stats import cauchy, norm
from numpyro import distributions as nd
from scipy.sparse import csr_array
from sklearn.base import is_classifier

import seqppl as sp
from seqppl import emissions as em
from seqppl import features, graphs, learners, losses, transitions
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.task._penalties import Smoothing
from seqppl.parameters._blocks import Covariances
from seqppl.parameters._roughness import Quadratic
from seqppl.parameters._tied_covariances import with_tied_entries
from tests.calibration import drifting
from tests.fit.test_resume import CHUNKS, MODEL
from tests.models import families
from tests.sensors import weather

COUNTS = sp.Sequences.from_frame(sp.datasets.earthquakes(), observations="count", time="year")
GROUPED = sp.Sequences([x[20:] for x in np.split(COUNTS.observations[0][:90], 3)], groups=[*"abb"])
ODD = [":", "é", "10", "10.0"]
WORDS = sp.Sequences(
    inputs=[[{"w": f"line\n{i % 4}", "v": [i / 4, i % 2]} for i in range(n)] for n in (6, 5)],
    labels=[[ODD[i % 4] for i in range(n)] for n in (6, 5)],
)
_RNG = np.random.default_rng(0)
DRIVEN = sp.Sequences([_RNG.normal(size=12)], [_RNG.normal(size=(12, 2))])
TABLE = pd.DataFrame({"x": np.linspace(-1, 1, 40), "kind": list("aébé") * 10})
TARGET = (TABLE["x"].abs() + (TABLE["kind"] == "é")).to_numpy()
CURVED = sp.Sequences([TARGET], [TABLE])
HISTORY, LATER = weather.HISTORY.iloc[-300:, :3], weather.broken("biased", start=12).iloc[:30, :3]
STRIPS = list(_RNG.normal(size=(2, 3, 2)))
_STEPS = _RNG.normal(size=(2, 12))
FAR = sp.Sequences(
    list(1e9 + _STEPS + 5 * (np.arange(12) > 5)),
    list(1.7e9 + _RNG.normal(size=(2, 12, 1))),
    groups=["a", "b"],
)
FAR_LABELS = sp.Sequences(
    inputs=[np.column_stack([1e6 + x, np.ones(12)]) for x in _STEPS], labels=list(_STEPS > 0.3)
)
FAILURES = sp.Sequences(list(_STEPS + 3 * (np.arange(12) > 5)), labels=[[0] * 6 + [1] * 6] * 2)
WANDERING = drifting.data(0)
NEWEST_FIRST = pd.Series(np.arange(4.0), pd.date_range("2024-01-01", periods=4, freq="15min"))[::-1]


class Doubled(eqx.Module):
    inner: eqx.nn.Linear

    def __call__(self, x):
        return 2 * self.inner(x.ravel())


def moves_by(name):
    return name.startswith("w")


def squares(action, truth):
    return ((action - truth) ** 2).sum()


class Cauchy(em.Emission):
    loc: float = sp.parameter(nd.constraints.real, "state")
    width: float = sp.parameter(nd.constraints.positive)

    def log_prob(self, y, inputs):
        return cauchy.logpdf(y[0], self.loc, self.width)

    def sample(self, key, state, inputs):
        return self.loc[state] + self.width * jax.random.cauchy(key, (1,))

    def init(self, start):
        return {"loc": np.array([-1.0, 1.0]), "width": 1.0}


class Switching(transitions.Transitions):
    chance: float = sp.parameter(nd.constraints.unit_interval)
    push: eqx.nn.Linear = None

    def potentials(self, inputs):
        leave = jax.nn.sigmoid(logit(self.chance) + self.push(inputs)[0])
        return jnp.log(jnp.where(np.eye(2), 1 - leave, leave))

    def init(self, start):
        return {"chance": 0.2}


class Levels(sp.Model):
    mean: float = sp.parameter(nd.constraints.real, "state")
    moves: float = sp.parameter(nd.constraints.simplex, "state", "next_state")

    def chain(self, observations, inputs):
        node = norm.logpdf(observations[:, None], self.mean + inputs[:, :1])
        return sp.Chain(jnp.log(self.moves[0]), node, jnp.log(self.moves))

    def init(self, start):
        return {"mean": np.array([-1.0, 1.0]), "moves": np.array([[0.8, 0.2], [0.3, 0.7]])}


OWN = [families.Laplace, families.Dirichlet, Doubled, moves_by, squares, Cauchy, Switching, Levels]


def _streamed(stream, readings):
    for reading in readings:
        stream.update(reading)
    return stream


def _with_formulas():
    """Each kind of basis, a regression of a second field, and two formulas in one part."""
    curves = "~ bs(x, df=3) + cr(x, df=3):kind + cc(x, df=3, period=3) + poly(x, 1):scale(x)"
    weight = {"scale": np.linspace(-0.2, 0.2, 28).reshape(2, 14)}
    noise = em.Regression(
        em.Gaussian([0, 1]), {"scale": curves}, intercept={"scale": 0}, weight=weight
    )
    visits = em.Regression(em.Poisson(), "~ center(x)", intercept=-1, weight=[[0.1], [-0.1]])
    moves = transitions.Regression([[0, 1], [1, 0]], np.zeros((2, 2, 2)), inputs="~ C(kind, 'b')")
    stays = transitions.Durations(visits, moves, longest=4)
    return [sp.HMM(2, noise, initial=[0.5, 0.5], transition=stays)]


def objects():
    key, poisson = jax.random.key(0), sp.HMM(["calm", "active"], em.Poisson())
    priors = {
        "emission.rate": nd.TruncatedNormal(20.0, 9.0, low=1.0),
        "initial": nd.Dirichlet(np.ones(2)),
    }
    fit = sp.fit_em(poisson, COUNTS, priors=priors, restarts=1)
    nuts = sp.fit_nuts(poisson, COUNTS, chains=2, warmup=60, draws=8)
    spread = {"spread.emission.rate": nd.HalfNormal(0.5)}
    pooled = sp.fit_svi(
        poisson, GROUPED, pooled=["emission.rate"], priors=spread, steps=50, draws=8
    )
    network = eqx.nn.MLP(2, 4, 3, 1, jax.nn.tanh, key=key)
    ring = csr_array((np.eye(40) + np.roll(np.eye(40), 1, 1)) / 2)
    band = sp.HMM(40, em.Poisson(np.arange(1, 41)), initial=np.full(40, 1 / 40), transition=ring)
    lagged = sp.HMM(2, em.Autoregressive(1))
    reader = graphs.Reader(
        graphs.Segmenter(1, 2),
        graphs.Recognizer(Doubled(eqx.nn.Linear(4, 2, key=key)), "ab", 2),
        graphs.Grammar(graphs.lexicon(["ab", "ba", "aab"]), learn=True),
    )
    change = losses.ChangeTime("active", early=1, late=5)
    drift = em.Autoregressive(1, em.Gaussian(scale=1), intercept=[0, 2], weight=[[0.5]] * 2)
    wearing = sp.HMM(2, drift, initial=[1, 0], transition=[[0.9, 0.1], [0, 1]])
    worn = losses.ChangeTime(1, early=1, late=2)
    level = em.Drifting(em.Gaussian([0, 2], 1), timescale=9, noise_share=0.3, memory=3)
    wandering = sp.HMM(2, level, initial=[1, 0], transition=[[0.9, 0.1], [0, 1]])
    repaired = sp.calibrate(drifting.model(), WANDERING)
    tree = learners.ModelTree()
    numbers = [TABLE[["x"]].to_numpy()], [TARGET]
    rows = [row for _, row in LATER.iloc[:14].iterrows()]
    tables = [x for x in learners.__all__ if x != "MultilayerPerceptron"]
    own = sp.HMM(2, Cauchy(), transition=Switching(push=eqx.nn.Linear(2, 1, key=key), inputs=True))
    between = transitions.Regression([[0, 1], [1, 0]], np.zeros((2, 2, 2)))
    return {
        "families": {name: case.model() for name, case in families.CASES.items()},
        "blank": sp.HMM(2, em.Gaussian(), final=True, allowed="left_to_right"),
        "fit": fit,
        "iohmm": sp.fit_em(
            sp.IOHMM(2, em.Gaussian(), network=network), DRIVEN, restarts=1, max_iter=3
        ).model,
        "hsmm": sp.HSMM(2, fit.model.emission, em.Poisson([6, 3]), longest=4, initial=[0.5, 0.5]),
        "crf": sp.fit_gradient(
            sp.CRF(transition_inputs=moves_by, scorer=network), WORDS, max_iter=5
        ),
        "memm": sp.fit_gradient(sp.MEMM(), WORDS).model,
        "templates": [
            features.bias(),
            features.ends(),
            features.offsets(range(-1, 1), lower=True),
            features.ngrams(2, 0, pad=False),
            features.affixes([2], lower=False),
            features.shape(outline=False),
        ],
        "nuts": nuts,
        "pooled": pooled,
        "prior": sp.sample_prior(lagged, DRIVEN, draws=4),
        "tied prior": sp.sample_prior(
            sp.HMM(2, em.MultivariateGaussian(tied=True)), STRIPS, draws=4
        ),
        "ties": sp.sample_prior(
            poisson, COUNTS, tied={"emission.rate": [1, 1], "transition": 2 * np.eye(2)}, draws=4
        ),
        "bootstrap": sp.Bootstrap(
            fit.model, {path: np.stack([x, x]) for path, x in fit.model.parameters().items()}
        ),
        "tied variances": with_tied_entries(  # As a Bayesian fit holds them, without the fit.
            Covariances(np.eye(2), np.ones((2, 2), bool), None, np.zeros(2), np.ones(2), None),
            np.eye(2, dtype=int),
        ),
        "smooths": [  # As fits hold them, without the fits.
            Smoothing({"own": [2, np.nan]}, {"own": (["a", "b"], np.eye(2))}).checked(),
            Quadratic(np.arange(2), np.eye(2), np.ones(2), np.ones(2, bool)),
            sp.IOHMM(2, em.Poisson(), transition_inputs="~ s(x, 3) + re(x)").matched_to(
                sp.Sequences([[0, 1, 2]], [pd.DataFrame({"x": [0, 1, 3]})])
            ),
        ],
        "sticky HDP": sp.sample_prior(
            sp.HMM(2, em.Poisson(), transition=sp.transitions.StickyHDP(kappa=9)), COUNTS, draws=4
        ),
        "filter": _streamed(sp.Filter(nuts, lag=2), [12, None, 30]),
        "lagged filter": _streamed(sp.Filter(sp.fit_em(lagged, DRIVEN, restarts=1)), [1.0, 0.5]),
        "alarm": _streamed(sp.Alarm(fit, change, horizon=20, level=0.9), [12, 24]),
        "alarm from runs": _streamed(sp.Alarm(wearing, worn, runs=FAILURES), [0.2, 0.9]),
        "observed": sp.HMM([1, 2], em.Observed(), initial=[1, 0], transition=[[0.8, 0.2], [0, 1]]),
        "never left": sp.fit_em(sp.HMM([1, 2], em.Observed()), [[1, 1, 2], [1, 2]], restarts=1),
        "sets": sp.Sequences([[1, "alive", 2]], sets={"alive": [1, 2]}),
        "guarantee": sp.guarantee(fit, fit.model.simulate(20, 12), change, misses=0.25, within=0),
        "calibrated": [repaired, _streamed(sp.Filter(repaired), [0.2, None, 0.9])],
        "calibrated classifier": sp.calibrate(learners.ConjunctiveRuleClassifier(), WANDERING),
        "losses": [
            change,
            losses.ChangeTime("active", costs=np.abs(np.subtract.outer(range(5), range(5)))),
            losses.Blend(0.5),
            losses.CostMatrix(
                {"calm": {"calm": 0, "active": 3}, "active": {"calm": 1, "active": 0}}
            ),
            losses.Custom(squares),
            losses.Events("active", miss=2, false_alarm=1),
            losses.FScore("active"),
            losses.Hamming(),
            losses.Hyphenation("active"),
            losses.Pairwise(),
            losses.WholeSequence(),
        ],
        "chain": sp.Chain(np.zeros(2), STRIPS[0], np.eye(2), length=2),
        "learners": [
            x.fit(TABLE, TARGET > 1 if is_classifier(x) else TARGET)
            for x in [getattr(learners, name)() for name in tables]
            + [learners.MultilayerPerceptron(max_iter=5)]
        ],
        "windows": [
            sp.windows.SlidingWindow(tree).fit(*numbers),
            sp.windows.RecurrentSlidingWindow(tree, columns=["0[0]", "label[-1]"]).fit(*numbers),
        ],
        "selection": sp.windows.select(*numbers, method="chow_liu"),
        "estimators": [kind().fit(WORDS) for kind in (sp.estimators.CRF, sp.estimators.MEMM)],
        "classifier": sp.estimators.SequenceClassifier(
            sp.HMM(1, em.Poisson()), fitter=sp.fit_em
        ).fit([[0, 1], [8, 9]], ["low", "high"]),
        "monitor": _streamed(sp.sensors.SensorMonitor("A", lags=1).fit(HISTORY), rows),
        "network": sp.sensors.SensorNetwork(lags=0, learner=learners.ConjunctiveRule()).fit(
            HISTORY
        ),
        "days": sp.sensors.DayHMM("A", 2, 2).fit(HISTORY),
        "graph": graphs.Graph([(0, 1, "a"), (0, 1, "b", None)], jnp.array([0.5, -1])),
        "training": graphs.train(reader, STRIPS, ["ab", "aab"], epochs=1),
        "calibrated reader": graphs.Reader(reader, graphs.Calibration(2, 0.1)),
        "cascade": graphs.Cascade(reader, reader, k=2),
        "data": [COUNTS, GROUPED, WORDS, sp.Sequences(NEWEST_FIRST, weights=[2])],
        "far": sp.fit_em(sp.HMM(2, em.Gaussian()), FAR, restarts=1).reorder([1, 0]),
        "far pooled": sp.sample_prior(
            sp.HMM(2, em.Regression()), FAR, pooled="emission.weight", draws=4
        ).reorder([1, 0]),
        "far tagger": sp.fit_gradient(sp.CRF(), FAR_LABELS, max_iter=5).model,
        "parts": [
            sp.HMM(
                2,
                em.Gaussian([-1, 1], 1),
                initial=transitions.Initial([0.5, 0.5], np.eye(2), inputs=True),
                transition=transitions.Durations(em.Poisson([2, 3]), between, longest=4),
            ),
            transitions.Matrix([[0.8, 0.2], [0, 0.75]], final=True),
        ],
        "driven durations": sp.HSMM(
            3,
            em.Gaussian([-1, 0, 1], 1),
            em.Regression(em.Poisson(), [1], intercept=[1, 0, 0], weight=[[0.5], [-1], [0]]),
            longest=4,
            initial=[0.5, 0.5, 0],
            transition=(1 - np.eye(3)) / 2,
            transition_inputs=True,
            transition_weight=np.zeros((3, 3, 2)),
        ),
        "continuous": [
            sp.HMM(
                ["well", "dead"],
                em.Observed(),
                initial=[1, 0],
                transition=transitions.Continuous(
                    [[0, 0.5], [0, 0]], weight=np.ones((2, 2, 1)), inputs=True, exact=["dead"]
                ),
            ),
            sp.HMM(3, em.Silent(em.Gaussian([0, 1], 1), {2: 999})),
            transitions.Continuous(allowed=np.eye(2, k=1), exact=True, unit="day"),
            sp.Sequences.from_frame(pd.DataFrame({"t": [0, 2, 5]}), observations="t", time="t"),
            sp.HMM(2, em.Poisson(), transition=transitions.Continuous()).as_sequences(
                sp.Sequences(
                    [[1, 2, 4]], [[0, np.nan, 1]], times=[[0, 1, 3]], fill_inputs="interpolate"
                )
            ),
        ],
        "cycle": sp.IOHMM(2, em.Poisson(), initial=transitions.Initial(cycle={"hour": range(4)})),
        "memory": [
            sp.IOHMM(
                2,
                em.Autoregressive(1, em.Gaussian([0, 2], 1), form="hamilton", weight=[0.5]),
                initial="stationary_at_start",
            ),
            sp.HMM(2, em.Poisson(), order=2, allowed=[[1, 1], [1, 0]], initial="stationary"),
            sp.CRF(2, order=2, history=np.arange(8).reshape(2, 2, 2)),
        ],
        "censored": [
            sp.HMM(1, emission, initial=[1], transition=[[1]])
            for emission in (
                em.Censored(em.Weibull([[1, 2]], 2), lower=[0.5, 1], upper=3),
                em.Censored(em.Exponential(2), interval=True),
            )
        ],
        "ordered": [
            em.Ordinal([0, 1], [2], levels=["b", "a", "c"], link="probit"),
            em.WrappedCauchy([0, 3], 0.5),
            sp.Sequences(pd.Series(pd.Categorical(["a"], ["b", "a", "c"], ordered=True))),
        ],
        "mixture": sp.MixtureOf(
            [sp.HMM(2, em.Poisson()), sp.HSMM(2, em.Poisson(), em.Poisson())],
            ["plain", "timed"],
            ["age"],
            membership=[0.3, 0.7],
        ),
        "mixture filter": _streamed(
            sp.Filter(
                sp.MixtureOf(
                    [fit.model, fit.model.reorder(fit.model.states[::-1])], membership=[0.3, 0.7]
                )
            ),
            [12],
        ),
        "mixture's emission": sp.MixtureOf(fit.model, 2).emission,
        "formulas": [model.matched_to(CURVED) for model in _with_formulas()],
        "compact": [band, _streamed(sp.Filter(band, lag=2), [3, 4, 6])],
        "drifting": _streamed(sp.Filter(wandering), [0.2, None, 0.9]),
        "own parts": sp.fit_em(own, DRIVEN, restarts=1, max_iter=2),
        "own parts' prior": sp.sample_prior(own, DRIVEN, draws=4),
        "own model": sp.fit_em(Levels(states=2), DRIVEN, restarts=1, max_iter=2),
        "own model's prior": sp.sample_prior(Levels(states=["a", "b"]), DRIVEN, draws=4),
    }


def _model(model, data):
    return model.log_likelihood(data), *model.infer(data).marginals()


def _statistics(fit):
    """The diagnostics are ArviZ's, and on chains as short as these they turn on rounding."""
    return fit.summary().to_frame().drop(columns=["ess", "r_hat"])


def _families(models):
    for model in models.values():
        yield repr(model), model.emission.axis_names()


def _monitor(monitor):
    alarms = [monitor.update(row) for _, row in LATER.iloc[14:].iterrows()]
    return alarms, monitor.report().to_frame(), monitor.level


_PATHS = ["calm", "active", "active", "calm"], ["calm", "calm", "active", "calm"]

RESULTS = {
    "families": lambda x: list(_families(x)),
    "blank": repr,
    "fit": lambda x: (
        _model(x.model, COUNTS),
        repr(x.summary()),
        x.history,
        x.intervals(data=COUNTS),
    ),
    "iohmm": lambda x: _model(x, DRIVEN),
    "driven durations": lambda x: _model(x, DRIVEN),
    "censored": lambda x: [model.log_likelihood([[[0.2, 1.5], [2, 4]]]) for model in x],
    "ordered": lambda x: (repr(x), x[2].levels(0)),
    "hsmm": lambda x: _model(x, COUNTS),
    "crf": lambda x: (_model(x.model, WORDS), x.model.weights()),
    "memm": lambda x: (_model(x, WORDS), x.weights(), x.states),
    "templates": lambda x: repr(features.extract([["Mig-29", "flies"]], *x).inputs),
    "nuts": lambda x: (x.infer(COUNTS).to_frame(), _statistics(x), x.samples),
    "pooled": lambda x: (x.infer(GROUPED).marginals(), x.new_group().samples, x.group("a").samples),
    "prior": lambda x: x.summary().to_frame(),
    "tied prior": lambda x: x.samples,
    "ties": lambda x: x.samples,
    "bootstrap": lambda x: x.to_frame(),
    "tied variances": lambda x: (x.start, x.leader),
    "smooths": lambda x: (*x[:2], x[2].transitions.input_design.columns_at({"x": [1, 2]})),
    "sticky HDP": lambda x: x.samples,
    "filter": lambda x: (x.update(25), x.lagged, x.log_likelihood, x.steps),
    "lagged filter": lambda x: (x.update(0.2), x.log_likelihood),
    "alarm": lambda x: (x.update(23), x.probability, x.expected_cost),
    "alarm from runs": lambda x: (x.update(3.1), x.probability, x.level, x.expected_cost),
    "observed": lambda x: x.infer([[1, {1, 2}, 2]]).marginals(),
    "never left": lambda x: sp.dynamics(x, errors=None).time_to(2).to_frame(),
    "sets": lambda x: x.to_frame(),
    "guarantee": lambda x: (x.promise, x.to_frame(), x.decide(COUNTS).actions),
    "calibrated": lambda x: (x[0].infer(WANDERING).marginals()[0], x[0].notes, x[1].update(1.4)),
    "calibrated classifier": lambda x: (x.infer(WANDERING).marginals()[0], x.summary().to_frame()),
    "losses": lambda x: [
        loss(2 if i < 2 else [1] if i == 5 else _PATHS[0], _PATHS[1], ["calm", "active"])
        for i, loss in enumerate(x)
    ],
    "chain": lambda x: x.marginals(),
    "learners": lambda x: [learner.predict(TABLE) for learner in x] + [x[3].describe()],
    "windows": lambda x: [window.predict([TABLE[["x"]].to_numpy()]) for window in x],
    "selection": lambda x: (x.to_frame(), x.tree),
    "estimators": lambda x: [
        (tagger.predict_marginals(WORDS).tolist(), tagger.predict(WORDS).tolist()) for tagger in x
    ],
    "classifier": lambda x: x.predict_proba([[3, 4], [5]]),
    "monitor": _monitor,
    "network": lambda x: x.run(LATER).to_frame(),
    "days": lambda x: x.predict(LATER).to_numpy(float),
    "graph": lambda x: (repr(x.arcs), x.weights),
    "training": lambda x: (x.model.read(STRIPS).to_frame(), x.history),
    "calibrated reader": lambda x: x.read(STRIPS).to_frame(),
    "cascade": lambda x: x.read(STRIPS).to_frame(),
    "data": lambda x: [(repr(data), data.to_frame(), repr(data.inputs)) for data in x],
    "far": lambda x: (_model(x.model, FAR), x.model.emission.mean - 1e9, x.intervals(data=FAR)),
    "far pooled": lambda x: (x.new_group().samples, x.group("b").samples),
    "far tagger": lambda x: _model(x, FAR_LABELS),
    "parts": lambda x: (x[0].log_likelihood(DRIVEN), x[1].parameters()),
    "continuous": lambda x: (
        repr(x),
        x[0].log_likelihood(sp.Sequences([["well", "dead"]], [[0.5, 0]], times=[[0, 2]])),
        x[3].to_frame(),
    ),
    "cycle": repr,
    "memory": lambda x: (repr(x), x[2].history),
    "mixture": lambda x: (repr(x), x.states, x.membership),
    "mixture filter": lambda x: (x.update(25), x.log_likelihood),
    "mixture's emission": repr,
    "formulas": lambda x: [(repr(model), model.log_likelihood(CURVED)) for model in x],
    "compact": lambda x: (x[0].log_likelihood([[3, 5, 9]]), x[1].update(7), x[1].lagged),
    "drifting": lambda x: (x.update(1.4), x.log_likelihood),
    "own parts": lambda x: (x.model.log_likelihood(DRIVEN), repr(x.summary())),
    "own parts' prior": lambda x: (x.samples, x.infer(DRIVEN).marginals()),
    "own model": lambda x: (x.model.log_likelihood(DRIVEN), repr(x.summary())),
    "own model's prior": lambda x: (x.samples, x.infer(DRIVEN).marginals()),
}
_ADDED = {
    2: "data, far, far pooled, far tagger",
    3: "parts, own parts, own parts' prior, own model, own model's prior",
    4: "compact",
    5: "calibrated, calibrated classifier, calibrated reader, alarm from runs, drifting, guarantee",
    6: "continuous, observed, sets, ties, tied variances, sticky HDP, mixture, memory, censored, "
    "ordered, driven durations, formulas, smooths, cycle, bootstrap, mixture filter, "
    "mixture's emission",
    7: "never left",
}
FIRST_FORMAT = {name: version for version, names in _ADDED.items() for name in names.split(", ")}
"""For the objects that earlier fixtures lack."""


METADATA = {"survey": "spring", "sites": [1, 2]}
"""Kept beside the objects from format 7 on."""


def results(name, thing):
    """As a flat list of arrays and text."""
    found = []
    for leaf in jax.tree.leaves(RESULTS[name](thing)):
        parts = [x.to_numpy() for _, x in leaf.items()] if hasattr(leaf, "columns") else [leaf]
        for part in map(np.asarray, parts):
            found.append(part if part.dtype.kind in "fiub" else str([*map(str, part.flat)]))
    return found


def assert_same(found, expected, tolerance=0):
    for a, b in zip(found, expected, strict=True):
        if isinstance(b, str):
            assert a == b
        else:
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def write(path):
    """The results come second, since asking a stream for them moves it on."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of such short fits.
        made = objects()
    sp.save(made, path, metadata=METADATA)
    sp.save({name: results(name, x) for name, x in made.items()}, f"{path}.results")


def write_checkpoint(path):
    """Of a fit that is stopped three steps into its second start."""
    Path(path).unlink(missing_ok=True)
    loop = Checkpointer.loop

    def stopped(self, advance, state, limit, *rest):
        if not self.finished:
            return loop(self, advance, state, limit, *rest)
        loop(self, advance, state, 3, *rest)
        raise KeyboardInterrupt

    with patch.object(Checkpointer, "loop", stopped), suppress(KeyboardInterrupt):
        sp.fit_em(MODEL, CHUNKS, restarts=2, checkpoint=path)


if __name__ == "__main__":
    write(sys.argv[1])
    write_checkpoint(Path(sys.argv[1]).with_suffix(".checkpoint"))
