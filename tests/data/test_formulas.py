"""A formula's columns, against formulaic's own model matrices and SciPy's splines."""

from dataclasses import dataclass

import formulaic
import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, CubicSpline

import seqppl as sp
from seqppl.data._arrays import Arrays
from seqppl.data._choice import design_of
from seqppl.data.formulas import _functions
from seqppl.data.formulas._levels import Levels

_RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": _RNG.normal(size=240),
        "z": _RNG.gamma(2, size=240),
        "hour": np.arange(240) % 24,
        "f": _RNG.choice(list("abc"), 240),
        "g": pd.Categorical(_RNG.choice(list("uv"), 240)),
        "k": _RNG.integers(1, 4, 240),
        "wind speed": _RNG.normal(size=240),
    }
)


def data_of(frame):
    return sp.Sequences(inputs=[frame])


def learned(formula, frame=FRAME):
    return design_of("inputs", formula).resolved(data_of(frame))


def columns(formula, frame=FRAME):
    return design_of("inputs", formula).matrix(data_of(frame))


def with_constant(matrix):
    return np.column_stack([np.ones(len(matrix)), matrix])


@pytest.mark.parametrize(
    "formula",
    [
        "~ x + I(x**2) + np.log(z) + {z / 2}",
        "~ poly(x, 3) * f",
        "~ f:g",
        "~ x:f",
        "~ f / x",
        "~ f * g * x - f:g:x",
        "~ (x + z + f)**2",
        "~ C(k) + g",
        "~ bs(x, df=5) + bs(z, knots=[1, 2], degree=2)",
        "~ scale(x) + I(center(z)**2)",
        "~ `wind speed` + exp(`wind speed`):x",
    ],
)
def test_the_columns_and_their_names_are_formulaics(formula):
    peer = formulaic.model_matrix(formula, FRAME)
    assert learned(formula).names == tuple(peer.columns[1:])
    assert_allclose(with_constant(columns(formula)), peer, atol=1e-10)


@pytest.mark.parametrize(
    "formula",
    [
        "~ cr(x, df=5)",
        "~ cr(x, df=4, constraints='center')",
        "~ cr(z, df=4):f",
        "~ cr(x, df=3) * cr(z, df=3)",
        "~ cc(hour, df=5, lower_bound=0, upper_bound=24)",
        "~ bs(x, df=5, include_intercept=True)",
        "~ C(f, contr.treatment('b')):g",
    ],
)
def test_a_full_basis_spans_the_same_curves_without_repeating_the_intercept(formula):
    ours, peer = with_constant(columns(formula)), formulaic.model_matrix(formula, FRAME)
    ranks = [np.linalg.matrix_rank(x) for x in (ours, peer, np.hstack([ours, peer]))]
    assert ranks == [ours.shape[1]] * 3


@pytest.mark.parametrize("reference", ["'b'", "reference='b'", "Treatment('b')"])
def test_a_reference_level(reference):
    assert_array_equal(columns(f"~ C(f, {reference})"), FRAME[["f"]].to_numpy() == ["a", "c"])


def test_comparisons_and_stated_levels():
    found = columns(
        "~ I((f == 'a b') | (x > 0)) + C(k, levels=[3, 2, 1])", FRAME.replace("a", "a b")
    )
    assert_array_equal(found.T, [(FRAME.f == "a") | (FRAME.x > 0), FRAME.k == 2, FRAME.k == 1])


def test_harmonics():
    angle = 2 * np.pi * FRAME.hour / 24
    expected = [f(k * angle) for k in (1, 2) for f in (np.sin, np.cos)]
    assert_allclose(columns("~ harmonics(hour, period=24, order=2)").T, expected, atol=1e-12)


@pytest.mark.parametrize(("first", "period"), [(0, ""), (1, ""), (0, ", period=24")])
def test_a_cycle_of_hours_has_24(first, period):
    knots, hours = first + np.linspace(0, 24, 5), FRAME.assign(hour=FRAME.hour + first)
    periodic = CubicSpline(knots, np.eye(4)[[0, 1, 2, 3, 0]], bc_type="periodic")
    found = columns(f"~ cc(hour, df=4{period})", hours)
    assert_allclose(found, periodic(hours.hour)[:, 1:], atol=1e-10)


def test_only_a_stated_period_wraps_around():
    stated, inferred = learned("~ cc(hour, df=4, period=24)"), learned("~ cc(hour, df=4)")
    assert_allclose(stated.columns_at({"hour": [-18, 30]}), inferred.columns_at({"hour": [6, 6]}))
    with pytest.raises(ValueError, match=r"hour = 30 lies outside the cycle .* 0 to 24"):
        inferred.columns_at({"hour": 30})


@pytest.mark.parametrize("hours", [range(25), range(6, 19)])
def test_a_period_that_the_values_do_not_show_must_be_stated(hours):
    with pytest.raises(ValueError, match="do not show how long a cycle is"):
        learned("~ cc(hour, df=4)", pd.DataFrame({"hour": hours}))


def test_a_spline_beyond_its_range():
    call, beyond = "~ bs(x, knots=[0], lower_bound=-4, upper_bound=4{})", {"x": [-6, 5]}
    basis = BSpline([-4] * 4 + [0] + [4] * 4, np.eye(5)[:, 1:], 3)
    ends, slopes = basis([-4, 4]), basis.derivative()([-4, 4])
    line = ends + slopes * [[-2], [1]]
    assert_allclose(learned(call.format("")).columns_at(beyond), line, atol=1e-10)
    clipped = learned(call.format(", extrapolation='clip'"))
    assert_allclose(clipped.columns_at(beyond), ends, atol=1e-10)
    with pytest.raises(ValueError, match="x = -6 lies outside the spline's range, -4 to 4"):
        learned(call.format(", extrapolation='raise'")).columns_at(beyond)


def test_tied_values_do_not_put_two_knots_in_one_place():
    rain = FRAME.assign(x=FRAME.x.clip(0.8))
    assert np.linalg.matrix_rank(with_constant(columns("~ bs(x, df=6)", rain))) == 7


EVERYTHING = "~ poly(x, 2):f + scale(z) + cr(z, df=3):g + cc(hour, df=3) + C(k) + I(f == 'a'):z"


def test_new_data_gets_the_same_knots_centres_and_levels():
    design, whole, few = learned(EVERYTHING), columns(EVERYTHING), FRAME.iloc[[7, 3]]
    assert_allclose(design.matrix(data_of(few[few.columns[::-1]])), whole[[7, 3]])
    assert_allclose(design.matrix(sp.Sequences(inputs=[few.to_dict("records")])), whole[[7, 3]])
    assert_allclose(design.columns_at(few), whole[[7, 3]])
    assert_allclose(design.columns_at(design.variables_in(data_of(FRAME))), whole)


def test_traced_inputs_give_the_same_columns():
    design = learned(EVERYTHING)
    given = pd.get_dummies(FRAME, prefix_sep=":").astype(float).to_dict("series")
    build = jax.jit(lambda inputs: Arrays(None, inputs).columns(design))
    assert_allclose(build(jax.tree.map(np.asarray, given)), columns(EVERYTHING), atol=1e-5)


def test_terms_and_variables():
    design = learned("~ x + I(x**2) + f + z:f + C(k)")
    assert design.variables == ("x", "f", "k", "z")
    assert [(x.name, x.variables, list(x.columns)) for x in design.terms[1:]] == [
        ("I(x ** 2)", ("x",), [1]),
        ("f", ("f",), [2, 3]),
        ("C(k)", ("k",), [4, 5]),
        ("z:f", ("z", "f"), [6, 7, 8]),
    ]
    assert [design.levels(x) for x in "fkx"] == [["a", "b", "c"], ["1", "2", "3"], []]
    moved = design.columns_at({"x": 3, "f": "b"}, rest=np.full(9, -1.0))
    assert_allclose(moved, [[3, 9, 1, 0, -1, -1, 0, FRAME.z.mean(), 0]])


def test_a_missing_variable_gives_nan_in_its_own_terms_alone():
    design = learned("~ bs(x, df=4) + I(x > 0) + f + z")
    found = design.columns_at({"x": [np.nan, 0], "f": ["a", None], "z": 1})
    assert_array_equal(np.isnan(found), [[1] * 5 + [0] * 3, [0] * 5 + [1, 1, 0]])


def test_a_penalised_basis_has_a_penalty_for_each_level_that_it_meets(monkeypatch):
    @dataclass(frozen=True)
    class Ridge(Levels):
        def spans_constant(self):
            return False

        def penalty(self):
            return np.eye(len(self.state))

    monkeypatch.setitem(_functions.BASES, "ridge", Ridge)
    penalties = learned("~ x + g:ridge(f)").terms[1].penalties
    assert [(x.name, x.columns) for x in penalties] == [
        ("g[u]:ridge(f)", (1, 3, 5)),
        ("g[v]:ridge(f)", (2, 4, 6)),
    ]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x", 'must begin with "~"'),
        ("~", "it has no terms"),
        ("~ x +", "'~ x \\+': Operator"),
        ("~ log(x", "'~ log\\(x'"),
        ("~ log(x y)", "syntax"),
        ("~ x - 1", "an intercept of its own"),
        ("~ .", "'.' has no meaning"),
        ("~ x | z", "'\\|' has no meaning"),
        ("~ x**2", "use I\\(x\\*\\*2\\)"),
        ("~ I(2)", "names no column"),
        ("~ bs(x)", "in bs\\(x\\), give it either df or knots"),
        ("~ cc(x, df=2)", "df must be a whole number from 3"),
        ("~ (x + z]", ""),
        ("~ bs(x, dff=3)", "and no dff"),
        ("~ bs(x, df=z)", "z must be written out"),
        ("~ bs(x, df=4, state=[0, 1])", "and no state"),
        ("~ harmonics(hour)", "period"),
        ("~ I(bs(x, df=4) * z)", "must stand alone"),
        ("~ spline(x)", "spline\\(x\\) is not allowed. The functions are"),
        ("~ log(dist.water)", "Put backticks around"),
        ("~ np.load(x)", "np.load\\(x\\) is not allowed"),
        ("~ log(x, out=z)", "log takes 1 argument"),
        ("~ I(x.__class__)", "is not allowed"),
        ("~ I(__builtins__)", "is not allowed"),
        ("~ I(x[0])", "is not allowed"),
        ("~ I((lambda: x)())", "is not allowed"),
        ("~ I([y for y in x])", "is not allowed"),
        ("~ poly(x, 10000000)", "from 1 to 20"),
        ("~ " + "*".join("abcdefghijklmnopqrstuvw"), "more than 2,000 terms"),
        ("~ (x + z)**99", "from 1 to 6"),
        ("~ I(" + "-" * 60 + "x)", "nested too deeply"),
        ("~ x" + " + x" * 2000, "more than 5,000 characters"),
    ],
    ids=lambda x: x[:24],
)
def test_a_bad_formula_is_refused_when_it_is_given(formula, message):
    with pytest.raises(ValueError, match=f"^Cannot read the formula .*{message}"):
        sp.transitions.Regression(inputs=formula)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ x + depth", "reads 'depth', but there is no such input.*from_frame"),
        (
            "~ log(hour)",
            "In the term log\\(hour\\), hour = 0 at sequence 0, step 0 gives no finite",
        ),
        ("~ bs(log(hour), df=4)", "hour = 0 at sequence 0, step 0 gives no finite"),
        ("~ I(9**9**9 * x)", "gives no finite number"),
        ("~ log(f)", "log\\(f\\) in the formula .* 'f' is text"),
        ("~ C(f, 'q')", "the reference is none of the levels"),
        ("~ poly(k, 3)", "4 different values, and has 3"),
        ("~ bs(z, knots=[99])", "bounds and knots must rise"),
        ("~ harmonics(hour, 24, 12)", "an order of 11 at most"),
        ("~ C(x):C(z)", "more than 10,000 columns"),
    ],
)
def test_data_that_does_not_suit_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        columns(formula)


@pytest.mark.parametrize(("column", "value"), [("f", "d"), ("k", 7)])
def test_a_new_level_is_refused(column, value):
    later = FRAME.head(3).copy()
    later.loc[2, column] = value
    with pytest.raises(ValueError, match=f"{column} = {value!r} at sequence 0, step 2 is a level"):
        learned("~ x:f + C(k)").matrix(data_of(later))
