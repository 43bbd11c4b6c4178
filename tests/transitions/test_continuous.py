"""Models in continuous time, against scipy's exponential and all paths written out."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy.linalg import expm
from scipy.stats import norm

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, Observed, Silent
from seqppl.transitions import Continuous
from tests.enumeration import Paths, log
from tests.marks import thorough

STATES, START = ["well", "ill", "dead"], [0.7, 0.3, 0]
RATES = np.array([[0, 0.3, 0.05], [0.2, 0, 0.4], [0, 0, 0]])
Q = RATES - np.diag(RATES.sum(1))
READINGS = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
BY_ALPHABET = pd.DataFrame(RATES, STATES, STATES).sort_index().sort_index(axis=1)
VISITS = list(np.random.default_rng(0).uniform(0.5, 1.5, (120, 6)).cumsum(1))


def model_of(emission=None, rate=RATES, initial=START, **options):
    part = Continuous(rate, **{"exact": ["dead"]} | options)
    return sp.HMM(STATES, emission or Observed(), initial=initial, transition=part)


MISREAD = model_of(Categorical(READINGS, symbols=STATES))


def test_a_death_has_a_density_only_where_it_is_first_recorded():
    times, seen = np.array([0, 1.3, 1.3, 2, 3.5, 4, 6]), [0, 1, 0, None, 2, None, 2]
    edges = np.array([expm(Q * t) for t in np.diff(times)])
    edges[3, :, 2] = edges[3] @ RATES[:, 2]
    node = [np.zeros(3) if y is None else log(READINGS[:, y]) for y in seen]
    paths = Paths.of(log(np.array(START)), node, log(edges.clip(0)))
    data = sp.Sequences([[y if y is None else STATES[y] for y in seen]], times=[times])
    posterior = MISREAD.infer(data)
    assert_allclose(MISREAD.log_likelihood(data), paths.log_z, 1e-5)
    assert_allclose(posterior.marginals()[0], paths.marginals(), atol=1e-5)
    paths.assert_sampled(np.vectorize(STATES.index)(posterior.sample(500)[0]))
    # Before the death is known, the unobserved row may be one too.
    before = Paths.of(log(np.array(START)), node[:4], log(edges[:3].clip(0))).marginals()[-1]
    assert before[2] > 0.01
    assert_allclose(posterior.filtered()[0][3], before, atol=1e-5)
    short = sp.Sequences([["well", "ill", "well", "dead"]], times=[[0, 1.3, 1.3, 3.5]])
    assert_allclose(MISREAD.log_likelihood(short), paths.log_z, 1e-5)
    labelled = sp.Sequences(
        [["well", "ill", "well", None]], labels=[[None] * 3 + ["dead"]], times=[[0, 1.3, 1.3, 3.5]]
    )
    assert_allclose(MISREAD.log_likelihood(labelled), paths.log_z, 1e-5)


def test_a_whole_history_ignores_unobserved_rows():
    model = model_of(exact=True)
    expected = np.log(0.7 * 0.3 * 0.2) - 0.35 * 1.5 - 0.6 * 2 - 0.35 * 1
    plain = sp.Sequences([["well", "ill", "well", "well"]], times=[[0, 1.5, 3.5, 4.5]])
    padded = sp.Sequences(
        [["well", None, "ill", None, "well", "well", None]], times=[[0, 1, 1.5, 2, 3.5, 4.5, 7]]
    )
    assert_allclose([model.log_likelihood(x) for x in (plain, padded)], expected, 1e-5)
    marginals = model.infer(padded).marginals()[0]
    assert_allclose(marginals[[1, 3, 6]], [[1, 0, 0], [0, 1, 0], expm(Q * 2.5)[0]], atol=1e-5)


def test_inputs_hold_until_the_next_row_and_traced_data_agrees():
    weight = np.array([[0, 0.5, -1], [1, 0, 0.3], [0, 0, 0]])[..., None]
    model = model_of(weight=weight, inputs=True)
    x, times = np.array([[1.0], [-2], [9]]), 1e9 + np.array([0, 0.25, 1])
    first, second = (RATES * np.exp(weight[..., 0] * z) for z in (1, -2))
    early, late = (expm((r - np.diag(r.sum(1))) * t) for r, t in ((first, 0.25), (second, 0.75)))
    expected = np.log(0.7 * early[0, 1] * (late @ second)[1, 2])
    data = sp.Sequences([STATES], [x], times=[times])
    assert_allclose(model.log_likelihood(data), expected, 1e-5)
    traced = jax.jit(lambda y, x: model.log_prob(y, x, times=times))
    assert_allclose(traced(np.arange(3.0), x), expected, 1e-5)
    assert model.elapsed(data)[0].tolist() == [0, 0.25, 0.75]


@pytest.mark.thorough
def test_as_a_function_of_rates_and_times():
    def log_prob(rate, times, length):
        return model_of(rate=rate).log_prob(jnp.array([0.0, 1, 2]), times=times, length=length)

    def plain(rate, times):
        q = rate * (1 - jnp.eye(3)) * jnp.array([[1], [1], [0]])
        q = q - jnp.diag(q.sum(1))
        early, late = (jax.scipy.linalg.expm(q * t) for t in jnp.diff(times))
        return jnp.log(0.7 * early[0, 1] * (late @ q)[1, 2])

    times = np.array([[0, 1, 3.0], [0, 20, 21], [0, 2, 1]])
    found = jax.jit(jax.vmap(jax.hessian(log_prob), (None, 0, None)))(RATES, times[:2], 3)
    expected = jax.jit(jax.vmap(jax.hessian(plain), (None, 0)))(RATES, times[:2])
    assert_allclose(found, expected, 2e-3, 2e-2)
    whole = jax.jit(log_prob)
    assert np.isnan(whole(RATES, times[2], 3))
    assert_allclose(whole(RATES, times[2], 2), np.log(0.7 * expm(2 * Q)[0, 1]), 1e-5)


@pytest.mark.parametrize("exact", [["dead"], True], ids=["deaths", "histories"])
def test_simulated_deaths_have_the_right_times(exact):
    data = model_of(exact=exact).simulate(times=[0, 1, 2.5], sequences=4000, seed=1)
    last = data.to_frame().groupby("sequence").last()
    died = last["time"][last["observation"] == "dead"]
    assert (last["time"][last["observation"] != "dead"] == 2.5).all()
    for t in (0.4, 1.7, 2.5):
        assert_allclose((died <= t).sum() / 4000, (START @ expm(Q * t))[2], atol=0.02)
    assert (data.to_frame()["observation"] == "dead").sum() == len(died)
    assert (data.lengths.max() > 3) == (exact is True)


def test_a_simulated_death_has_a_date():
    dates = pd.to_datetime(["2020-01-01", "2021-01-01", "2120-01-01"])
    last = model_of(unit="year").simulate(times=dates).to_frame().iloc[-1]
    assert last["observation"] == "dead"
    assert dates[0] < last["time"] < dates[-1]


@pytest.mark.thorough
def test_whole_histories_give_the_closed_form():
    data = model_of(exact=True).simulate(times=VISITS)
    frame = data.to_frame()
    later = frame.groupby("sequence").shift(-1)
    at_risk = (later["time"] - frame["time"]).groupby(frame["observation"]).sum()
    counts = pd.crosstab(frame["observation"], later["observation"]).loc[STATES[:2], STATES]
    expected = counts.div(at_risk[STATES[:2]], axis=0) * (RATES[:2] > 0)
    fit = sp.fit_gradient(model_of(rate=None, exact=True, allowed=RATES > 0), data)
    assert_allclose(fit.model.transition.rate[:2], expected, 1e-3)


@pytest.mark.parametrize("fitter", [thorough(sp.fit_gradient), thorough(sp.fit_em)])
def test_a_fit_goes_on_past_gaps_that_its_first_program_cannot_take(fitter):
    """One person outlives the rest by far, so the rate of 0.9 needs a probability of e^-90."""
    ends = [0.1] * 99 + [100.0]
    data = sp.Sequences([["alive", "dead"]] * 100, times=[[0, t] for t in ends])
    part = Continuous([[0, 0.1], [0, 0]], exact=["dead"])
    fit = fitter(sp.HMM(["alive", "dead"], Observed(), initial=[1, 0], transition=part), data)
    assert_allclose(fit.model.transition.rate[0, 1], 100 / sum(ends), 1e-3)


@pytest.mark.parametrize(
    ("fitter", "options"),
    [
        thorough(sp.fit_nuts, {"chains": 1, "warmup": 150, "draws": 150}, id="nuts"),
        thorough(sp.fit_svi, {"steps": 400}, id="svi"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bayesian_fits_cover_the_truth(fitter, options):
    data = model_of().simulate(times=VISITS)._with(_labels=None)
    fit = fitter(model_of(rate=None), data, **options)
    found = fit.derive(lambda model: model.transition.rate[RATES > 0])
    assert (np.abs(found["mean"] - RATES[RATES > 0]) < 4 * found["sd"]).all()
    assert (found["sd"] < 0.15).all()
    assert all(len(x) == len(data) for x in fit.simulate(draws=2))


@pytest.mark.thorough
def test_chunks_and_a_saved_fit_know_the_times(tmp_path):
    data = model_of().simulate(times=VISITS)
    fit = sp.fit_gradient(model_of(rate=None), data)
    halves = [data._only(np.arange(i, len(data), 2)) for i in range(2)]
    chunked = sp.fit_gradient(model_of(rate=None), sp.Chunks(halves))
    assert_allclose(chunked.log_likelihood, fit.log_likelihood, atol=0.01)
    sp.save(fit, tmp_path / "fit.seqppl")
    loaded = sp.load(tmp_path / "fit.seqppl")
    table = loaded.intervals(data=data).loc["transition.rate[ill, dead]"]
    assert table["lower"] < 0.4 < table["upper"]
    with pytest.raises(ValueError, match="and the times"):
        loaded.intervals(data=data._with(_times=2 * data._times))


@pytest.mark.thorough
def test_residuals_are_standard_normal_given_that_there_is_a_reading():
    model = model_of(Silent(Gaussian([0, 2], 1), {"dead": 999}))
    data = model.simulate(times=VISITS * 10)
    scores = sp.checks.residuals(model, data).to_frame()["observation"]
    assert (scores.isna() == (data.to_frame()["observation"] == 999)).all()
    assert_allclose([scores.mean(), scores.std()], [0, 1], atol=0.05)
    with pytest.raises(TypeError, match="exact times"):
        sp.checks.predictive(model, data)


@pytest.mark.parametrize("marked", [True, thorough(False)])
def test_a_silent_state_has_no_parameters_and_no_observations(marked):
    model = model_of(Silent(Gaussian([0, 2], 1), {"dead": 999} if marked else "dead"))
    assert model.parameters()["emission.mean"].shape == (2,)
    alive = START[:2] * norm.pdf(0.5, [0, 2]) @ expm(Q)[:2, :2]
    expected = np.log(alive * norm.pdf(1.5, [0, 2])).clip(-99), alive @ RATES[:2, 2]
    data = sp.Sequences(
        [[0.5, 1.5], [0.5, 999 if marked else None]],
        labels=None if marked else [None, [None, "dead"]],
        times=[[0, 1]] * 2,
    )
    total = np.logaddexp(*expected[0]) + np.log(expected[1])
    for same in (model, model.reorder(["dead", "ill", "well"])):
        assert_allclose(same.log_likelihood(data), total, 1e-5)
    assert model.rename({"dead": "gone"}).transition.exact == ("gone",)


class Relaxing(sp.transitions.Transitions):
    """Two states that forget each other at one rate."""

    speed: float = sp.parameter(constraints.positive)
    unit: str = "hour"
    reads_time = True

    def potentials(self, inputs, elapsed):
        change = -jnp.expm1(-2 * self.speed * elapsed) / 2
        return jnp.log(jnp.where(jnp.eye(2), 1 - change, change))

    def init(self, start):
        return {"speed": 1 / start.data.elapsed(self.unit).mean()}


def test_transitions_of_ones_own_read_time_and_may_start_stationary():
    series = pd.Series([0, 1, 1], pd.Timestamp("2024") + pd.to_timedelta([0, 30, 210], "min"))
    q = np.array([[-0.4, 0.4], [0.4, -0.4]])
    expected = np.log(0.5 * expm(q / 2)[0, 1] * expm(3 * q)[1, 1])
    model = sp.HMM(2, Observed(), initial="stationary", transition=Relaxing(speed=0.4))
    assert_allclose(model.log_likelihood(series), expected, 1e-5)


class Reversible(Continuous):
    """Recovery is as fast as falling ill."""

    def generator(self, inputs=None):
        rate = jnp.asarray(self.rate).at[1, 0].set(self.rate[0, 1])
        return rate - jnp.diag(rate.sum(1))


@pytest.mark.thorough
def test_a_generator_of_ones_own_is_honoured():
    rate, data = np.triu(RATES), sp.Sequences([["ill", "well", "dead"]], times=[[0, 1, 3]])
    own = sp.HMM(STATES, Observed(), initial=START, transition=Reversible(rate, exact=["dead"]))
    same = model_of(rate=rate + np.diag([0.3, 0], -1))
    assert_allclose(own.log_likelihood(data), same.log_likelihood(data), 1e-5)


@pytest.mark.thorough
def test_a_stationary_start():
    model = sp.HMM(
        2, Observed(), initial="stationary", transition=Continuous([[0, 1e-7], [3e-7, 0]])
    )
    assert_allclose(model.initial, [0.75, 0.25], 1e-4)
    assert_allclose(model.log_likelihood(sp.Sequences([[1]], times=[[0]])), np.log(0.25), 1e-4)


@pytest.mark.parametrize("part", [thorough(Relaxing(speed=0.4)), thorough(Continuous(RATES))])
def test_the_contract_of_transitions(part):
    sp.testing.check_transitions(part, states=2 if isinstance(part, Relaxing) else 3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Continuous([[0, 1], [-2, 0]]), r"rate\[1, 0\] is -2"),
        (lambda: MISREAD.with_parameters({"transition.rate": -RATES}), r"rate\[0, 1\] is -0.3"),
        (lambda: model_of(exact=["ill"]), r"rate\[1, 0\] is 0.2, but a state in exact"),
        (lambda: model_of(rate=np.where(RATES == 0.4, np.nan, RATES)), r"rate\[1, 2\] must be"),
        (lambda: model_of(rate=BY_ALPHABET, exact=True), "is in the order 'dead', 'ill', 'well'"),
        (lambda: model_of(rate=None, allowed=BY_ALPHABET > 0), "is in the order 'dead', 'ill'"),
        (lambda: model_of(exact=["gone"]), "no state 'gone'"),
        (lambda: model_of(allowed="left_to_right"), r"rate\[0, 2\] is 0.05, but allowed"),
        (lambda: model_of(rate=np.zeros((2, 2))), r"shape \(3, 3\)"),
        (lambda: model_of(unit="fortnight"), "unit must be one of"),
        (
            lambda: model_of(initial="stationary", rate=RATES * [0, 0, 1] * [[1], [0], [0]]),
            "more than one",
        ),
        (
            lambda: sp.checks.compare(
                [MISREAD], sp.Sequences([STATES], times=[0, 1, 2]), held_out=0.5
            ),
            "would see almost none",
        ),
        (lambda: MISREAD.simulate(5), "give simulate times="),
        (lambda: sp.transitions.Durations(sp.emissions.Poisson(), Continuous()), "count steps"),
    ],
)
def test_bad_models(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_generator_is_taken_as_its_rates():
    blank = pd.DataFrame(np.where(np.eye(3), np.nan, RATES), STATES, STATES)
    given = model_of(rate=Q), model_of(rate=blank)
    for model in (*given, MISREAD.with_parameters({"transition.rate": Q})):
        assert_allclose(model.transition.rate, RATES)


@pytest.mark.parametrize("model", [MISREAD, model_of()], ids=["misread", "observed"])
def test_a_step_out_of_an_absorbing_state_names_its_row(model):
    frame = pd.DataFrame({"t": [0, 1.5, 2, 2.7], "y": ["well", "dead", None, "ill"]}, range(10, 14))
    data = sp.Sequences.from_frame(frame, observations="y", time="t")
    with pytest.raises(ValueError, match=r"row 13\): it leaves the absorbing state 'dead'"):
        model.log_likelihood(data)


def test_two_states_at_one_time_name_their_row():
    data = sp.Sequences([["well", "dead"], ["well", "well", "ill"]], times=[[1, 1], [0, 2, 2]])
    with pytest.raises(ValueError, match=r"sequence 1, step 2 .*the step before has the same time"):
        model_of().log_likelihood(data)
    stream = sp.Filter(model_of())
    for reading, time in [("well", 0), (None, 2), ("ill", 2)]:
        stream.update(reading, time=time)
    assert stream.probabilities.tolist() == [0, 1, 0]


def test_the_likelihood_given_the_first_rows():
    data = sp.Sequences([["ill", "dead"], ["well"]], times=[[0, 2], [5]], weights=[3, 1])
    expected = 3 * np.log((expm(2 * Q) @ Q)[1, 2])
    for given in (data, sp.Chunks([data])):
        assert_allclose(model_of().log_likelihood(given, given_first=True), expected, 1e-5)


@pytest.mark.parametrize("probs", [None, 0.9 * READINGS + 0.1 / 3], ids=["unknown", "no zeros"])
def test_readings_that_can_never_show_a_death_get_a_warning(probs):
    data = sp.Sequences([STATES], times=[[0, 1, 2]])
    warnings_stop_the_fit = warnings.catch_warnings(action="error")
    with warnings_stop_the_fit, pytest.raises(UserWarning, match="exact changes nothing"):
        sp.fit_em(model_of(Categorical(probs, symbols=STATES)), data)


def test_calibrate_reads_a_frame_at_its_own_times():
    data = sp.Sequences.from_frame(
        pd.DataFrame({"t": [0, 1.5, 2.2], "y": STATES}), observations="y", labels="y", time="t"
    )
    with pytest.warns(UserWarning, match="left as it is"):
        assert sp.calibrate(MISREAD, data).infer(data).best_path()[0][-1] == "dead"


@pytest.mark.thorough
def test_membership_reads_a_frame_at_its_own_times():
    parts = [model_of(rate=x * RATES) for x in (1, 3)]
    frame = pd.DataFrame({"t": [0, 1.5, 2.2], "y": STATES})
    data = sp.Sequences.from_frame(frame, observations="y", time="t")
    found = sp.membership(sp.MixtureOf(parts, ["slow", "fast"], membership=[0.5, 0.5]), data)
    slow, fast = np.exp([x.log_likelihood(data) for x in parts])
    assert_allclose(found.to_frame()["p_slow"], slow / (slow + fast), 1e-4)


def test_the_number_that_marks_a_death_is_not_drawn_as_a_measurement():
    lungs = sp.emissions.Silent(sp.emissions.Gaussian([100], 16), {"dead": 999})
    model = sp.HMM(["alive", "dead"], lungs, initial=[1, 0], transition=[[0.9, 0.1], [0, 1]])
    axes = model.infer([[90], [98, 80, 999]]).plot_states(1)
    np.testing.assert_array_equal(axes[0].lines[0].get_ydata(), [98, 80, np.nan])
