"""The flags make the model that Python would, and every such model does the whole job."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl import emissions as em
from seqppl.cli._families import FAMILIES
from seqppl.transitions import Continuous, Initial
from tests.cli.files import TRUTH, figure, sequences, table, written

COLUMNS = {
    "gaussian": "--observe x",
    "multivariate": "--observe x --observe y",
    "student-t": "--observe x",
    "log-normal": "--observe size",
    "gamma": "--observe size",
    "weibull": "--observe size",
    "exponential": "--observe size",
    "beta": "--observe share",
    "von-mises": "--observe turn",
    "wrapped-cauchy": "--observe turn",
    "poisson": "--observe count",
    "negative-binomial": "--observe count",
    "bernoulli": "--observe on",
    "binomial": "--observe hits --trials tries",
    "multinomial": "--observe hits --observe misses",
    "categorical": "--observe word",
    "ordinal": "--observe pain --levels none,mild,bad,severe",
    "observed": "--observe on",
}
WRAPPERS = {
    "Autoregressive": "--autoregressive 1",
    "Censored": "--lower-limit 0",
    "Drifting": "--drifting",
    "Mixture": "--mixture 2",
    "PerColumn": "--family count=poisson",
    "Regression": "--emission-inputs heat",
    "Silent": "--silent 1=999",
    "ZeroInflated": "--zero-inflated",
}
GAUSSIAN = em.Gaussian()
ONE_WAY = np.array([[1, 1, 0], [0, 1, 1], [0, 0, 1]], bool)

MODELS = {
    "--observe x --observe y --tied scale": sp.HMM(2, em.Gaussian(tied="scale")),
    "--family size=gamma --family turn=von-mises --zero-inflated size": sp.HMM(
        2, em.PerColumn({"size": em.ZeroInflated(em.Gamma()), "turn": em.VonMises()})
    ),
    "--observe x --observe y --family multivariate --family count=poisson": sp.HMM(
        2, em.PerColumn({("x", "y"): em.MultivariateGaussian(), "count": em.Poisson()})
    ),
    "--observe word --observe pain --family categorical": sp.HMM(
        2, em.PerColumn({"word": em.Categorical(), "pain": em.Categorical()})
    ),
    "--observe x --family word=observed": sp.HMM(
        ["dry", "wet"], em.PerColumn({"x": GAUSSIAN, "word": em.Observed()})
    ),
    "--family on=observed --states off,on": sp.HMM(["off", "on"], em.Observed([0, 1])),
    "--observe x --autoregressive 2 --emission-inputs heat --tied weight": sp.HMM(
        2, em.Autoregressive(2, GAUSSIAN, ["heat"], tied="weight")
    ),
    "--observe x --autoregressive 1 --hamilton": sp.HMM(2, em.Autoregressive(1, form="hamilton")),
    "--observe x --drifting": sp.HMM(2, em.Drifting()),
    "--observe x --mixture 2": sp.HMM(2, em.Mixture(GAUSSIAN, 2)),
    "--observe x --emission-inputs heat,crew --lower-limit=-1 --upper-limit 11": sp.HMM(
        2, em.Censored(em.Regression(GAUSSIAN, ["heat", "crew"]), -1, 11)
    ),
    "--observe x --family count=poisson --emission-inputs \"count=~ I(crew == 'b')\"": sp.HMM(
        2, em.PerColumn({"x": GAUSSIAN, "count": em.Regression(em.Poisson(), "~ I(crew == 'b')")})
    ),
    "--observe x --transition-inputs '~ heat + crew' --sticky 5": sp.IOHMM(
        2, GAUSSIAN, transition_inputs="~ heat + crew", sticky=5
    ),
    "--observe x --initial-inputs heat": sp.HMM(2, GAUSSIAN, initial=Initial(inputs=["heat"])),
    "--observe x --order 2": sp.HMM(2, GAUSSIAN, order=2),
    "--observe x --allowed left-to-right": sp.HMM(2, GAUSSIAN, allowed="left_to_right"),
    "--observe x --states a,b,c --allowed a:b,b:c --start a": sp.HMM(
        list("abc"), GAUSSIAN, initial=[1, 0, 0], allowed=ONE_WAY
    ),
    "--observe x --durations poisson --longest 40": sp.HSMM(2, GAUSSIAN, em.Poisson(), longest=40),
    "--observe x --durations categorical": sp.HSMM(2, GAUSSIAN, em.Categorical()),
    "--observe x --durations negative-binomial --duration-inputs heat": sp.HSMM(
        2, GAUSSIAN, em.Regression(em.NegativeBinomial(), ["heat"])
    ),
    "--observe x --states 3 --durations poisson --transition-inputs y --allowed 0:1,1:2": sp.HSMM(
        3, GAUSSIAN, em.Poisson(), transition_inputs=["y"], allowed=ONE_WAY
    ),
    "--observe x --continuous --unit week --transition-inputs heat": sp.HMM(
        2, GAUSSIAN, transition=Continuous(inputs=["heat"], unit="week")
    ),
    "--family word=observed --continuous --unit day --whole-histories": sp.HMM(
        ["dry", "wet"], em.Observed(), transition=Continuous(exact=True, unit="day")
    ),
}


def test_every_public_emission_has_a_name_or_a_flag(asked, sites):
    named = {kind.family.__name__ for kind in FAMILIES.values()}
    assert named | set(WRAPPERS) == set(em.__all__) - {"Emission", "Family", "parameter"}
    for name, kind in FAMILIES.items():
        assert type(asked(f"{sites} --family {name} {COLUMNS[name]}")[0].emission) is kind.family
    for name, flags in WRAPPERS.items():
        assert type(asked(f"{sites} --observe x {flags}")[0].emission).__name__ == name


@pytest.mark.parametrize("flags", MODELS)
def test_the_model_is_the_one_that_python_makes(asked, sites, flags):
    model, expected = asked(f"{sites} {flags}")[0], MODELS[flags]
    assert (repr(model), model.describe()) == (repr(expected), expected.describe())


def test_inputs_are_numbers_or_categories_as_written(asked, sites):
    frame = table().assign(hour=[f"{i % 24:02}" for i in range(100)], crew=["a", "b"] * 50)
    frame.loc[3, "heat"] = np.nan
    frame.to_csv("sites.csv", index=False)
    flags = "--observe x --transition-inputs hour,crew,heat --fill-inputs previous"
    step = asked(f"{sites} {flags}")[1].inputs[0][3]
    assert step == {"hour": 3, "crew:b": 1, "heat": frame["heat"][2]}


def test_a_fit_with_inputs_equals_that_in_python(segment, sites):
    text = segment(f"{sites} --observe x --emission-inputs '~ heat' --restarts 1 --save m")
    model = sp.HMM(2, em.Regression(GAUSSIAN, "~ heat"))
    fit = sp.fit_em(model, sequences(table(), inputs="heat"), restarts=1)
    assert figure(text, "log-likelihood") == pytest.approx(fit.log_likelihood, abs=1e-3)
    assert_allclose(sp.load("m").model.emission.weight, fit.model.emission.weight, atol=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_finds_the_regimes(segment, apply, sites, name):
    segment(f"{sites} --family {name} {COLUMNS[name]} --save m")
    apply("m sites.csv --out out --no-report")
    assert_array_equal(written().action, 1 - TRUTH if name == "exponential" else TRUTH)  # By rate.


@pytest.mark.thorough
@pytest.mark.parametrize("flags", MODELS)
def test_each_model_decides_and_forecasts_alike_once_saved(segment, apply, sites, flags):
    table().iloc[:2].assign(day=["2024-03-01", "2024-03-02"]).to_csv("ahead.csv", index=False)
    table().query("site == '$north_'").to_csv("sites.csv", index=False)
    driven = any(f"{part}-inputs" in flags for part in ("emission", "transition", "duration"))
    ahead = "--future ahead.csv" if driven else "--forecast 2"
    first = segment(f"{sites} {flags} --restarts 1 {ahead} --save m")
    second = apply(f"m sites.csv {ahead}")
    assert "2024-03-02" in second
    assert second[second.index(" under Hamming") :] in first
