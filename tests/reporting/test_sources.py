"""Every kind of model and fit gets the checks that apply to it, and a reason for the others."""

import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import poisson as poisson_law
from numpyro.distributions import constraints
from sklearn.linear_model import LogisticRegression

import seqppl as sp
from seqppl import emissions as em
from tests import clinic
from tests.marks import slow, thorough
from tests.reporting.pages import STICKY, Page, poisson

COUNTS = [np.repeat([1, 9, 2, 14], [30, 27, 25, 25]) + np.arange(107) % 3]
WORDS = sp.Sequences(
    inputs=[[["ann"], ["lee"], ["ran"]], [["a"], ["dog"]]] * 3,
    labels=[["B-PER", "I-PER", "O"], ["O", "O"]] * 3,
)


class Switching(sp.Model):
    rate: float = sp.parameter(constraints.positive, "state")

    def chain(self, observations, inputs):
        edge = jnp.log(jnp.array(STICKY))
        return sp.Chain(edge[0], poisson_law.logpmf(observations[:, None], self.rate), edge)


def chain_of(emission, **more):
    return sp.HMM(2, emission, initial=[0.5, 0.5], transition=STICKY, **more)


def own_model():
    return sp.report(Switching(states=2, rate=[2, 12]), COUNTS)


def lags_and_an_empty_sequence():
    model = sp.HMM(2, em.Autoregressive(1))
    fit = sp.fit_em(model, COUNTS, restarts=1)
    return sp.report(fit, [[], *COUNTS], errors=None)


def one_step():
    return sp.report(poisson(), [[3]])


def symbols_and_events():
    model = chain_of(em.Categorical([[0.9, 0.1], [0.2, 0.8]], symbols=["$dry$", "wet"]))
    data = sp.Sequences(model.simulate(107).observations)
    decision = sp.decide(model.infer(data), sp.losses.Events(1, miss=3, false_alarm=1, tolerance=2))
    return sp.report(model, data, decision=decision)


def crf():
    return sp.report(sp.fit_gradient(sp.CRF(), WORDS, l1=0.01, l2=0.1))


def memm():
    return sp.report(sp.fit_gradient(sp.MEMM(), WORDS, l2=0.1), errors=None)


def classifier():
    truth = poisson().simulate(40, 6)
    data = sp.Sequences(inputs=[x[:, None] for x in truth.observations], labels=truth.labels)
    return sp.report(sp.calibrate(LogisticRegression(), data), data)


def continuous():
    frame = pd.concat(clinic.FRAME.assign(id=clinic.FRAME["id"] + str(i)) for i in range(5))
    return sp.report(clinic.MODEL, clinic.sequences(frame), sequences=["b3"])


def observed():
    model = chain_of(em.Observed())
    return sp.report(model, model.simulate(107).observations)


def durations():
    model = sp.HSMM(2, em.Poisson([2, 12]), em.Poisson([9, 9]), longest=40)
    return sp.report(sp.fit_em(model, COUNTS, restarts=1), errors=None)


def second_order():
    return sp.report(sp.fit_em(sp.HMM(2, em.Poisson(), order=2), COUNTS, restarts=1), errors=None)


def inputs():
    heat = np.sin(np.arange(107))
    data = sp.Sequences(COUNTS, [pd.DataFrame({"heat": heat, "square": heat**2})])
    return sp.report(sp.fit_em(sp.IOHMM(2, em.Poisson()), data, restarts=1))


def smooth():
    data = sp.Sequences(COUNTS, [pd.DataFrame({"x": np.linspace(0, 1, 107)})])
    model = sp.HMM(1, em.Regression(em.Poisson(), "~ s(x)"))
    return sp.report(sp.fit_em(model, data, restarts=1))


def bootstrap():
    fit = sp.fit_em(sp.HMM(2, em.Poisson()), COUNTS, restarts=1)
    return sp.report(fit, errors=sp.bootstrap(fit, 40))


def ending():
    moves = {"initial": [1, 0], "transition": [[0.8, 0.1], [0.1, 0.8]], "final": [0.1, 0.1]}
    return sp.report(sp.HMM(2, em.Poisson([2, 12]), **moves), COUNTS)


def mixture():
    model = sp.MixtureOf([poisson(), poisson(rates=(5, 6))], membership=[0.5, 0.5])
    decision = sp.decide(sp.membership(model, COUNTS).posterior, sp.losses.Hamming())
    return sp.report(model, COUNTS, decision=decision)


def steps_ahead():
    forecast = sp.forecast(poisson(), COUNTS, 5)
    decision = sp.decide(forecast.posterior, sp.losses.ChangeTime("calm", early=1, late=1))
    return sp.report(poisson(), decision=decision, forecast=forecast)


def many_states():
    even = np.full(150, 1 / 150)
    model = sp.HMM(150, em.Poisson(np.arange(1, 151)), initial=even, transition=[even] * 150)
    return sp.report(model, COUNTS)


def nuts():
    return sp.report(sp.fit_nuts(sp.HMM(2, em.Poisson()), COUNTS, draws=20, warmup=20, chains=2))


def pooled_svi():
    data = sp.Sequences(COUNTS * 2, groups=["a", "b"])
    return sp.report(sp.fit_svi(sp.HMM(2, em.Poisson()), data, pooled=["emission.rate"], steps=50))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        thorough(own_model, ["Data and states", "this model writes its own chain"]),
        slow(crf, ["largest weights", "true spans", "an l1 penalty", "Reliability"]),
        thorough(lags_and_an_empty_sequence, ["fitted to other data", "Predictive checks"]),
        thorough(one_step, ["1 step in 1 sequence"]),
        thorough(symbols_and_events, ["The decision raises", "the data is of symbols"]),
        thorough(memm, ["Confusion matrix", "not asked for"]),
        thorough(classifier, ["a classifier", "The repair that was chosen", "Confusion matrix"]),
        thorough(continuous, ["Prevalence", "hazard ratio", "time to absorption", "other rows"]),
        thorough(observed, ["themselves are observed", "Dwell times"]),
        thorough(durations, ["Dwell times", "mean stay", "Residuals"]),
        thorough(second_order, ["Dwell times", "mean stay", "Predictive checks"]),
        thorough(
            inputs,
            [
                "The effects of the inputs",
                "held at heat",
                "the curve of square",
                "confidence interval",
            ],
        ),
        thorough(smooth, ["one state", "Penalised terms", "Around the estimates are 95%"]),
        thorough(bootstrap, ["from a bootstrap", "In brackets are 95%"]),
        thorough(ending, ["never leaves (ended)", "Residuals"]),
        thorough(mixture, ["likeliest for", "expected cost", "Predictive checks"]),
        thorough(steps_ahead, ["for other data", "A change is called", "Forecast"]),
        thorough(many_states, ["Residuals", "slow with so many states", "30 of 150 rows"]),
        thorough(nuts, ["credible interval", "may not have converged", "Warning."]),
        thorough(pooled_svi, ["variational", "2 groups vary", "Residuals"]),
    ],
)
def test_a_source_gets_what_applies_to_it(make, expected):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        page = Page(report := make())
    assert [text for text in expected if text not in page.text] == []
    assert page.drawings() and len(report.html) < 1_500_000
    assert not {"nan", "None", "NaT"} & {cell for row in page.rows for cell in row}
