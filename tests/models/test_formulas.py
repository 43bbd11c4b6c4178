"""A model with a formula is the model with that formula's columns, written out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from numpyro.distributions import constraints

import seqppl as sp
from seqppl import emissions as em
from seqppl import transitions
from tests.marks import thorough

_RNG = np.random.default_rng(1)
FRAME = pd.DataFrame({"x": _RNG.normal(size=96), "f": _RNG.choice(list("ab"), 96)})
FRAME["id"], FRAME["t"] = np.arange(96) // 12, np.arange(96) * 1.0
FRAME["label"] = np.arange(96) // 3 % 2
FRAME["y"] = _RNG.poisson(np.exp(FRAME.x / 3 + 2 * FRAME.label))
FRAME["u"] = (FRAME.x - FRAME.x.mean()) / FRAME.x.std()
FRAME["v"] = FRAME.x**2 * (FRAME.f == "b")
FORMULA, BY_HAND = "~ scale(x) + I(x**2 * (f == 'b'))", ["u", "v"]
WEIGHT = np.array([[[0, 0], [0.8, -0.5]], [[-0.4, 0.3], [0, 0]]])
COUNTS, START, MOVES = em.Poisson([1, 7]), [0.4, 0.6], [[0.8, 0.2], [0.3, 0.7]]


def data_of(frame=FRAME, inputs=("x", "f", "u", "v"), **columns):
    return sp.Sequences.from_frame(
        frame, observations="y", inputs=list(inputs), by="id", time="t", **columns
    )


DATA = data_of()


class Tilted(em.Emission):
    slope: jax.Array = sp.parameter(constraints.real, "state", "input")

    def log_prob(self, y, inputs):
        return -((y[0] - self.slope @ inputs) ** 2) / 2

    def sample(self, key, state, inputs):
        return self.slope[state] @ inputs + jax.random.normal(key, (1,))

    def init(self, start):
        return {"slope": np.zeros((start.states, 2))}


class Whole(sp.Model):
    slope: jax.Array = sp.parameter(constraints.real, "state", "input")

    def chain(self, observations, inputs):
        node = -((observations[:, None] - inputs @ self.slope.T) ** 2) / 2
        return sp.Chain(jnp.log(jnp.array(START)), node, jnp.log(jnp.array(MOVES)))


def regression(inputs):
    return em.Regression(em.Poisson(), inputs, intercept=[0, 1], weight=WEIGHT.sum(0))


def iohmm(inputs):
    """With inputs on the start, the transitions and the emission."""
    return sp.IOHMM(
        2,
        regression(inputs),
        initial=START,
        initial_inputs=inputs,
        initial_weight=WEIGHT[0],
        transition=MOVES,
        transition_inputs=inputs,
        transition_weight=WEIGHT,
    )


def hsmm(inputs):
    weight = np.arange(18).reshape(3, 3, 2) / 20 * (1 - np.eye(3))[..., None]
    visits = em.Regression(em.Poisson(), inputs, intercept=0.5, weight=weight[0])
    moves = {"transition": (1 - np.eye(3)) / 2, "transition_weight": weight}
    emission = em.Poisson([1, 4, 8])
    return sp.HSMM(
        3, emission, visits, longest=12, initial=[1, 0, 0], transition_inputs=inputs, **moves
    )


def continuous(inputs):
    rates = transitions.Continuous([[0, 0.3], [0.2, 0]], weight=WEIGHT, inputs=inputs)
    return sp.HMM(2, COUNTS, initial=START, transition=rates)


def mixture(inputs):
    parts = [sp.HMM(2, em.Poisson(x), initial=START, transition=MOVES) for x in ([1, 7], [2, 5])]
    return sp.MixtureOf(parts, 2, inputs, membership=START, membership_weight=WEIGHT[0])


def own_emission(inputs):
    return sp.HMM(2, Tilted(slope=WEIGHT[0], inputs=inputs), initial=START, transition=MOVES)


def own_model(inputs):
    return Whole(states=2, slope=WEIGHT[0], inputs=inputs)


OTHERS = hsmm, continuous, mixture, own_emission, own_model


@pytest.mark.parametrize("build", [iohmm, *map(thorough, OTHERS)])
def test_every_place_that_chooses_inputs(build, tmp_path):
    """The later rows must be scaled as the whole data was."""
    model, later = build(FORMULA), data_of(FRAME.tail(24))
    assert_allclose(model.log_likelihood(DATA), build(BY_HAND).log_likelihood(DATA), 1e-6)
    sp.save(model.matched_to(DATA), tmp_path / "file")
    loaded = sp.load(tmp_path / "file", classes=[Tilted, Whole])
    assert_allclose(loaded.log_likelihood(later), build(BY_HAND).log_likelihood(later), 1e-6)


@pytest.mark.parametrize("build", [iohmm, thorough(hsmm)])
def test_forecasts_streams_and_simulations_keep_the_centre(build):
    def results(model):
        stream, rows = sp.Filter(model), FRAME.head(3)
        beliefs = [stream.update(row["y"], inputs=row) for row in rows.to_dict("records")]
        ahead = sp.forecast(model, DATA, inputs=rows[["x", "f", "u", "v"]]).mean()
        return beliefs, ahead, model.simulate(inputs=rows[["x", "f", "u", "v"]]).observations

    found, expected = results(build(FORMULA).matched_to(DATA)), results(build(BY_HAND))
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, 1e-4)


def test_as_a_function_of_traced_inputs():
    rows = FRAME.head(12)
    inputs = {"x": rows.x.to_numpy(), "f:a": rows.f == "a", "f:b": rows.f == "b"}
    arrays = jax.tree.map(np.asarray, (rows.y, inputs))
    found = jax.jit(iohmm(FORMULA).matched_to(DATA).log_prob)(*arrays)
    assert_allclose(found, iohmm(BY_HAND).log_likelihood(data_of(rows)), 1e-5)
    with pytest.raises(ValueError, match=r"scale\(x\) takes its knots, centre or levels from data"):
        jax.jit(iohmm(FORMULA).log_prob)(*arrays)


def test_a_stream_does_not_learn_a_centre_from_one_reading():
    with pytest.raises(ValueError, match=r"scale\(x\).* learns from the data"):
        sp.Filter(iohmm(FORMULA)).update(3, inputs={"x": 1.0, "f": "a"})


def test_a_missing_input_that_drives_nothing_moves_no_centre():
    """No transition leads into a first step."""
    gappy = FRAME.assign(x=FRAME.x.mask(FRAME.t % 12 == 0), f=FRAME.f.mask(FRAME.t % 12 == 0))
    model = sp.IOHMM(2, COUNTS, transition_inputs="~ center(x) + f").matched_to(data_of(gappy))
    columns = model.transitions.input_design.matrix(data_of(gappy))
    assert np.isfinite(columns).all()
    assert_allclose(columns[gappy.x.notna(), 0], gappy.x.dropna() - gappy.x.mean())


def test_rates_at_a_value_of_the_variable():
    part = transitions.Continuous([[0, 0.3], [0.2, 0]], weight=WEIGHT, inputs="~ x + I(x**2)")
    rates = sp.HMM(2, COUNTS, initial=START, transition=part).matched_to(DATA).transitions
    assert_allclose(rates.generator({"x": 2})[0, 1], 0.3 * np.exp(0.8 * 2 - 0.5 * 4), 1e-6)


def one_state(formula):
    return sp.HMM(1, em.Regression(em.Poisson(), formula))


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_a_fit_of_one_state_is_statsmodels_glm():
    """Its cr() has a column too many, so equal AICs show that ours is not counted."""
    formula = "~ cr(x, df=4) + f"
    peer = smf.glm(f"y {formula}", FRAME, family=sm.families.Poisson()).fit()
    fit = sp.fit_gradient(one_state(formula), data_of(inputs="xf"), restarts=1)
    assert_allclose([fit.log_likelihood, fit.aic], [peer.llf, peer.aic], atol=2e-3)
    row = fit.intervals().filter(like="f[T.b]", axis=0).iloc[0]
    assert_allclose(row.iloc[:2].astype(float), [peer.params["f[T.b]"], peer.bse["f[T.b]"]], 2e-2)
    point = {"x": 0.5, "f": "b"}
    expected = peer.predict(pd.DataFrame([point]))
    assert_allclose(fit.model.emission.family_at(point).rate, expected, 5e-3)


@pytest.mark.thorough
def test_chunks_and_a_checkpoint_give_the_same_fit(tmp_path):
    model = one_state("~ bs(x, df=4) + C(label)")
    parts = [data_of(rows, ["x", "label"]) for _, rows in FRAME.groupby(FRAME.id // 3)]
    whole = sp.fit_em(model, data_of(inputs=["x", "label"]), restarts=1)
    for _ in range(2):
        fit = sp.fit_em(model, sp.Chunks(lambda: parts), restarts=1, checkpoint=tmp_path / "fit")
        assert_allclose(fit.model.emission.weight, whole.model.emission.weight, atol=5e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [sp.CRF, sp.MEMM])
def test_a_tagger(kind, tmp_path):
    def labelled(inputs, frame=FRAME):
        return data_of(frame, inputs, labels="label")

    model = kind(inputs=FORMULA, transition_inputs="~ scale(x)")
    fit = sp.fit_gradient(model, labelled("xf"), l2=1)
    peer = sp.fit_gradient(kind(transition_inputs=["u"]), labelled(BY_HAND), l2=1)
    sp.save(fit.model, tmp_path / "file")
    loaded, rows = sp.load(tmp_path / "file"), FRAME.head(12)
    expected = peer.model.log_likelihood(labelled(BY_HAND, rows))
    assert_allclose(loaded.log_likelihood(labelled("xf", rows)), expected, 1e-4)
    inputs = jax.tree.map(np.asarray, {"x": rows.x, "f:a": rows.f == "a", "f:b": rows.f == "b"})
    traced = jax.jit(loaded.log_prob)(inputs=inputs, labels=rows.label.to_numpy())
    assert_allclose(traced, expected, 1e-4)


def test_a_tagger_takes_no_smooth():
    with pytest.raises(ValueError, match=r"cannot choose a penalty for s\(x\)"):
        sp.CRF(inputs="~ f + s(x)")
