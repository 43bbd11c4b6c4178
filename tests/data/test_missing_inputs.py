"""An input may be missing where it drives nothing, and is refused or filled anywhere else."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl.emissions import Autoregressive, Binomial, Gaussian, PerColumn, Regression
from seqppl.transitions import Continuous
from tests.marks import thorough

MOVES = {"initial": [0.4, 0.6], "transition": [[0.8, 0.2], [0.3, 0.7]]}
LINES = Regression(Gaussian(scale=[1, 2]), ["e"], intercept=[0, 3], weight=[[0.5], [-1]])
DRIVEN = sp.IOHMM(
    2,
    LINES,
    **MOVES,
    transition_inputs=["m"],
    transition_weight=[[[0], [1]], [[-1], [0]]],
    initial_inputs=["s"],
    initial_weight=[[0], [2]],
)
RATES = Continuous([[0, 1], [2, 0]], inputs=["m"], weight=[[[0], [1]], [[-1], [0]]])
TIMED = sp.HMM(2, LINES, initial=[0.4, 0.6], transition=RATES)
INPUTS = ["s", "m", "e", "unread"]


def table(steps=8, seed=0):
    rng = np.random.default_rng(seed)
    columns = dict(zip(["y", *INPUTS], rng.normal(size=(5, 2 * steps)), strict=True))
    frame = pd.DataFrame({"id": np.repeat(["a", "b"], steps), "t": [*range(steps)] * 2, **columns})
    return frame.assign(y=(frame["y"] + 3 * (frame["t"] // 4 % 2)).mask(frame["t"] % 8 == 2))


def sparing(frame, timed=False):
    """With NaN wherever the models above need nothing."""
    idle = frame["t"] == (frame["t"].max() if timed else 0)
    blanks = {"s": frame["t"] > 0, "m": idle, "e": frame["y"].isna(), "unread": frame["t"] >= 0}
    return frame.assign(**{name: frame[name].mask(rows) for name, rows in blanks.items()})


def read(frame, inputs=INPUTS, **options):
    names = {"observations": "y", "inputs": inputs, "by": "id", "time": "t"}
    return sp.Sequences.from_frame(frame, **names | options)


def column(data, name):
    return [[step.get(name, 0) for step in steps] for steps in data.inputs]


@pytest.mark.parametrize("model", [DRIVEN, thorough(TIMED)])
def test_an_input_that_drives_nothing_changes_nothing(model):
    whole, spare = read(table()), read(sparing(table(), model.reads_time))
    assert model.log_likelihood(spare) == model.log_likelihood(whole)
    assert_array_equal(model.infer(spare).marginals(), model.infer(whole).marginals())
    stream, rows = sp.Filter(model), sparing(table(), model.reads_time)[:8]
    for row in rows.to_dict("records"):
        row = {name: x for name, x in row.items() if name != "s" or not row["t"]}
        stream.update(row["y"], row, time=row["t"] if model.reads_time else None)
    assert_allclose(stream.log_likelihood, model.log_likelihood(read(table()[:8])), 1e-5)


def test_traced_arrays_have_the_same_gradients_and_give_nan_where_an_input_is_needed():
    vector, constrained = DRIVEN.unconstrained()

    @jax.jit
    @jax.value_and_grad
    def scored(point, frame):
        return constrained(point[0]).log_prob(frame, point[1])

    def score(frame):
        inputs = {name: frame[name].to_numpy() for name in INPUTS}
        return jax.tree.leaves(scored((vector, inputs), frame["y"].to_numpy()))

    frame = table()[:8]
    for found, expected in zip(score(sparing(frame)), score(frame), strict=True):
        assert_array_equal(found, expected)
    for name, row in [("s", 0), ("m", 7), ("e", 3)]:
        assert np.isnan(score(frame.assign(**{name: frame[name].mask(frame["t"] == row)}))[0])


@pytest.mark.parametrize(
    ("model", "name", "row", "message"),
    [
        (DRIVEN, "m", 11, r"'m' is missing at sequence 'b', step 3 \(t 3, row 11\), where the tra"),
        (DRIVEN, "e", 4, 'where the emission needs it. Fill it with fill_inputs="previous"'),
        (DRIVEN, "s", 8, 'where the start needs it. No earlier .* fill_inputs="interpolate"'),
        (TIMED, "m", 0, "step 0 .* where the transitions need it"),
    ],
)
def test_a_needed_input_is_refused_and_the_advice_works(model, name, row, message):
    frame = table()
    frame.loc[row, name] = nan
    with pytest.raises(ValueError, match=message):
        model.log_likelihood(read(frame))
    method = "interpolate" if row % 8 == 0 else "previous"
    by_hand = frame.assign(**{name: frame[name].bfill() if row % 8 == 0 else frame[name].ffill()})
    found = model.log_likelihood(read(frame, fill_inputs=method))
    assert found == model.log_likelihood(read(by_hand))


def test_a_gap_is_a_step_whose_inputs_are_missing():
    frame, lines = table(), sp.HMM(2, LINES, **MOVES)
    gappy = frame.dropna()
    assert lines.log_likelihood(read(gappy)) == lines.log_likelihood(read(frame))
    with pytest.raises(ValueError, match=r"'m' .* \(t 2\).* no row for that time.* gaps=.ignore"):
        DRIVEN.log_likelihood(read(gappy))
    by_hand = frame.assign(m=frame["m"].mask(frame["y"].isna()).interpolate())
    found = DRIVEN.log_likelihood(read(gappy, fill_inputs="interpolate"))
    assert_allclose(found, DRIVEN.log_likelihood(read(by_hand)), 1e-6)
    for use in (lambda x: sp.impute(lines, x), lambda x: lines.simulate(inputs=x)):
        with pytest.raises(ValueError, match=r"'e' is missing at sequence 'a', step 2"):
            use(read(gappy))


@pytest.mark.parametrize("library", [pd, pl])
def test_filling_stays_within_each_sequence(library):
    frame = library.DataFrame(
        {
            "id": [*"aaaabbb"],
            "t": [0, 1, 4, 5, 0, 1, 2],
            "x": [1, None, 5, None, None, 7, 9],
            "kind": ["u", None, "v", "v", None, "u", None],
            "open": [True, None, False, False, True, True, None],
        }
    )

    def filled(rule):
        return read(
            frame, ["x", "kind", "open"], observations=None, gaps="ignore", fill_inputs=rule
        )

    data = filled("previous")
    assert_array_equal(np.hstack(column(data, "x")), [1, 1, 5, 5, nan, 7, 9])
    assert column(data, "open") == [[1, 1, 0, 0], [1, 1, 1]]
    assert [(x.name, x.rows.tolist()) for x in data.missing_inputs()] == [("x", [4]), ("kind", [4])]
    data = filled("interpolate")
    assert column(data, "x") == [[1, 2, 5, 5], [7, 7, 9]]
    assert column(data, "kind:u") == [[1, 1, 0, 0], [1, 1, 1]]
    data = filled({"x": lambda time: 10 * time, "kind": "unknown", "open": False})
    assert data.inputs[1][0] == {"x": 0, "open": 1, "kind:unknown": 1}
    assert column(data, "x")[0] == [1, 10, 5, 50]
    assert not data.missing_inputs()


def test_rows_that_are_newest_first_are_filled_in_order_of_time():
    days = pd.date_range("2024-01-01", periods=3)[::-1]
    inputs = pd.DataFrame({"x": [3, nan, 1]}, days)
    data = sp.Sequences([pd.Series([0.0, 0, 0], days)], [inputs], fill_inputs="previous")
    assert column(data, "x") == [[3, 1, 1]]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("mean", 'must be "previous", "interpolate", or a dict'),
        ({"n": 0}, "names 'n', but the inputs are 's', 'm'"),
        ({"m": "last"}, "'m' holds numbers"),
        ({"m": nan}, "the value nan, which is missing"),
        ({"m": lambda time: [1, 2, 3]}, "one for each of the 2 times"),
    ],
)
def test_bad_rules(rule, message):
    with pytest.raises(ValueError, match=message):
        read(table().dropna(), fill_inputs=rule)


def test_the_hour_of_a_gap_comes_from_its_time():
    times = pd.date_range("2024-01-01", periods=72, freq="h")
    frame = pd.DataFrame({"id": 0, "t": times, "y": 0.0, "s": 0, "e": 0, "m": times.hour})
    gappy = frame.drop([23, 24, 25])
    with pytest.raises(ValueError, match="It follows the time, so compute it"):
        DRIVEN.log_likelihood(read(gappy, INPUTS[:3]))
    with pytest.warns(UserWarning, match="'m' follows the time"):
        read(gappy, INPUTS[:3], fill_inputs="interpolate")
    data = read(gappy, INPUTS[:3], fill_inputs={"m": lambda time: time.hour})
    assert column(data, "m") == [list(times.hour)]


def test_a_fit_takes_its_centres_knots_and_levels_from_the_known_values(tmp_path):
    frame = table(40).assign(kind=np.random.default_rng(0).choice([*"uvw"], 80))
    spare = sparing(frame).assign(kind=frame["kind"].mask(frame["y"].isna()))
    emission = Regression(Gaussian(), "~ kind + scale(e)")
    model = sp.IOHMM(2, emission, transition_inputs=["m"], initial_inputs=False)
    data = read(spare, [*INPUTS, "kind"])
    fit = sp.fit_em(model, data, restarts=1)
    assert_allclose(fit.model.transitions.input_centre["m"], spare["m"].mean())
    design = fit.model.emission.input_designs()[0]
    assert design.levels("kind") == [*"uvw"]
    assert_allclose(design.columns_at({"e": spare["e"].mean()})[0, -1], 0, atol=1e-12)
    whole = read(frame, [*INPUTS, "kind"])
    assert fit.model.log_likelihood(whole) == fit.model.log_likelihood(data)
    sp.save(data, tmp_path / "data")
    assert fit.model.log_likelihood(sp.load(tmp_path / "data")) == fit.model.log_likelihood(data)


def test_a_forecast_needs_all_but_the_inputs_of_the_start():
    data, ahead = read(sparing(table())), {"m": 1.0, "e": 2.0}
    found = sp.forecast(DRIVEN, data, 2, inputs=ahead).posterior.marginals()
    expected = sp.forecast(DRIVEN, read(table()), 2, inputs=ahead | {"s": 9}).posterior.marginals()
    assert_array_equal(found, expected)
    for name in "me":
        with pytest.raises(ValueError, match=rf"'{name}' .* 'a', step 0 \(t 8\).* Give it a value"):
            sp.forecast(DRIVEN, data, 2, inputs=ahead | {name: nan})


@pytest.mark.parametrize("case", ["lags", thorough("columns"), thorough("mixture")])
def test_each_part_of_an_emission_needs_only_its_own_steps(case):
    frame = table().assign(k=[nan, 1] * 8, n=3.0)
    lagged = Autoregressive(
        1, Gaussian(scale=[1, 2]), ["e"], intercept=[0, 1], weight=[[0.5, 1], [0, 2]]
    )
    columns = PerColumn({"y": LINES, "k": Binomial(probs=[0.2, 0.6], trials="n")})
    model, observed, spare = {
        "lags": (sp.HMM(2, lagged, **MOVES), "y", frame["t"].isin([0, 2, 3])),
        "columns": (sp.HMM(2, columns, **MOVES), ["y", "k"], frame["t"] == 2),
        "mixture": (sp.MixtureOf([DRIVEN] * 2, membership=[0.5, 0.5]), "y", frame["t"] == 2),
    }[case]

    def score(frame):
        return model.log_likelihood(read(frame, [*INPUTS, "n"], observations=observed))

    blanked = frame.assign(e=frame["e"].mask(spare), n=frame["n"].mask(frame["k"].isna()))
    assert score(blanked) == score(frame)
    with pytest.raises(ValueError, match="'e' is missing at sequence 'a', step 4"):
        score(frame.assign(e=frame["e"].mask(frame["t"] == 4)))


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["chunks", "gradient", "svi"])
def test_every_fitter_reads_missing_inputs(how):
    frame = table(40)
    model = sp.IOHMM(2, Regression(Gaussian(), ["e"]), transition_inputs=["m"])
    spare = read(sparing(frame))
    if how == "chunks":
        chunks = sp.Chunks([read(x) for _, x in sparing(frame).groupby("id")])
        fit = sp.fit_em(model, chunks, restarts=1)
        assert_allclose(fit.model.transitions.input_centre["m"], sparing(frame)["m"].mean())
    elif how == "gradient":
        fit = sp.fit_gradient(model, spare, restarts=1)
    else:
        fit = sp.fit_svi(model, spare)
    assert_array_equal(fit.infer(spare).marginals(), fit.infer(read(frame)).marginals())
