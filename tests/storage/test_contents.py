"""What a file can hold beside our own classes: plain values, priors, estimators, users' classes."""

import datetime as dt
import enum
from decimal import Decimal
from functools import partial
from uuid import UUID

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpyro import distributions as nd
from sklearn import ensemble, linear_model, neighbors, neural_network, pipeline, preprocessing, svm

import seqppl as sp
from seqppl import emissions as em
from tests.models.families import MOVES, Laplace


@pytest.fixture
def again(tmp_path):
    def round_trip(x, *classes):
        sp.save(x, tmp_path / "file")
        return sp.load(tmp_path / "file", classes=classes)

    return round_trip


def test_names_keep_their_types(again):
    names = [":", "é", "10", "10.0", 10, 10.5, True, None, "a\nb\0", "\udc80", 2**70, b"\xff"]
    names += [(1, ("a",)), frozenset("a"), float("inf"), np.float32(0.1), np.str_("x"), pd.NA]
    names += [dt.date(2024, 2, 29), pd.Period("2024Q1"), Decimal("1.10"), pd.Interval(0, 1)]
    names += [pd.Timestamp("2024-10-27 01:30:00.000000001+01:00"), pd.Timedelta(5, "ns"), pd.NaT]
    names += [{"@": 1, 2: [3]}, range(1, 9, 2), pd.Timestamp("2024-07-01", tz="Europe/Paris")]
    names += [UUID(int=7)]
    assert [(type(x), repr(x)) for x in again(names)] == [(type(x), repr(x)) for x in names]
    cells = np.fromiter(names, object).reshape(1, -1)
    assert repr(again(cells)) == repr(cells)


def test_frames_keep_their_types(again):
    hours = pd.date_range("2024-10-27", periods=4, freq="h", tz="Europe/London")
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 2**60 + 1, 4], "Int64"),
            "flag": pd.array([True, None, False, True], "boolean"),
            "text": ["a", None, "=1", "é"],
            "string": pd.array(["a", None, "b", ""], "string"),
            "mixed": pd.array(["a", 1, None, 2.5], object),
            "level": pd.Categorical(["lo", "hi", None, "lo"], ["lo", "hi"], ordered=True),
            "zoned": hours,
            "naive": hours.tz_localize(None).as_unit("s"),
            "month": pd.period_range("2024-01", periods=4, freq="M"),
            ("a", 1): pd.to_timedelta([1, 2, None, 4], "h"),
        }
    )
    for x in (frame, frame.set_index("zoned"), frame.set_index(["level", "month"]), frame[:0]):
        pd.testing.assert_frame_equal(again(x), x)
    data = sp.Sequences.from_frame(
        frame.set_index("naive"), observations="flag", labels="level", time="zoned"
    )
    pd.testing.assert_frame_equal(again(data).to_frame(), data.to_frame())
    assert again(data).locate(3) == data.locate(3)
    assert again(hours).freq == hours.freq
    with pytest.raises(ValueError, match="read-only"):
        again(data).labels[0][0] = "hi"
    with pytest.raises(TypeError, match="to_pandas"):
        again(pl.DataFrame({"a": [1]}))


def test_arrays_of_other_kinds_keep_their_numbers(again, tmp_path):
    np.save(tmp_path / "mapped.npy", np.arange(3.0))
    mapped, masked = np.load(tmp_path / "mapped.npy", "r"), np.ma.masked_equal([1, 2], 2)
    found = again([mapped, masked, key := jax.random.key(3)])
    np.testing.assert_array_equal(found[0], np.arange(3.0), strict=True)
    assert repr(found[1]) == repr(masked) and found[2] == key


def test_priors_keep_their_densities(again):
    one, point = np.ones(2, np.float32), np.array([0.3, 0.7], np.float32)
    priors = [
        nd.Normal(0, one).expand((3, 2)).to_event(1),
        nd.TruncatedNormal(0.5, 2, low=0, high=1),
        nd.TransformedDistribution(nd.Beta(2, 3), nd.transforms.AffineTransform(0.1, 2.0)),
        nd.MultivariateNormal(one, np.diag(2 * one)),
        nd.ImproperUniform(nd.constraints.greater_than(0.1), (), ()),
        nd.ImproperUniform(nd.constraints.positive, (2,), ()),
        nd.MixtureSameFamily(nd.Categorical(point), nd.Gamma(one, point)),
        nd.Dirichlet(2 * one),
        *(kind(2.0, 3.0) for kind in (nd.InverseGamma, nd.LogNormal, nd.Cauchy, nd.StudentT)),
        *(kind(2.0) for kind in (nd.HalfCauchy, nd.HalfNormal, nd.Exponential)),
        nd.Uniform(0, 2),
    ]
    priors.append(nd.Wishart(3.0, np.diag(point)))
    found, points = again(priors), [point] * (len(priors) - 1) + [np.diag(one)]
    assert list(map(type, found)) == list(map(type, priors))

    @jax.jit  # One program costs far less to compile than each of its operations alone.
    def densities(priors):
        return [prior.log_prob(x) for prior, x in zip(priors, points, strict=True)]

    np.testing.assert_equal(*jax.device_get([densities(found), densities(priors)]))


@pytest.mark.parametrize(
    "estimator",
    [
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        ensemble.RandomForestClassifier(3),
        pytest.param(
            ensemble.GradientBoostingClassifier(n_estimators=3),
            marks=pytest.mark.skipif(sklearn.__version__.startswith("1.6"), reason="is refused"),
        ),
        neighbors.KNeighborsClassifier(),
        neural_network.MLPClassifier(3, solver="lbfgs", tol=1, random_state=0),
        svm.SVC(),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_window_keeps_its_scikit_learn_estimator(again, estimator):
    x, new = np.random.default_rng(0).normal(size=(2, 60))
    window = sp.windows.SlidingWindow(estimator).fit([x], [np.where(x > 0, "up", "down")])
    assert again(window).predict([new])[0].tolist() == window.predict([new])[0].tolist()


class Mood(enum.Enum):
    CALM, CROSS = "calm", "cross"


def test_your_own_classes_are_passed_to_load(again):
    model = sp.HMM(list(Mood), Laplace([0, 3], 1), **MOVES)
    with pytest.raises(ValueError, match=r"'Laplace', 'Mood' of your own.*classes="):
        again(model)
    found = again(model, Laplace, Mood)
    assert found.states == list(Mood)
    assert found.log_likelihood([[0.5, 2]]) == model.log_likelihood([[0.5, 2]])


def test_a_module_may_gain_or_lose_a_field_that_is_at_its_default(again):
    def version(**fields):
        annotations = dict.fromkeys(["weight", *fields], object)
        defaults = {name: x for name, x in fields.items() if x is not ...}
        return type("Layer", (eqx.Module,), {"__annotations__": annotations} | defaults)

    old, new = version(), version(scan=False)
    assert again(old(1.5), new) == new(1.5)
    assert again(new(1.5), old) == old(1.5)
    for saved, kind in ((new(1.5, True), old), (old(1.5), version(scan=...))):
        with pytest.raises(ValueError, match="only one of them has 'scan'"):
            again(saved, kind)


def test_equinox_layers_need_no_classes_and_shared_parts_stay_shared(again):
    key, x = jax.random.key(0), np.ones((2, 5), np.float32)
    layers = [eqx.nn.Conv1d(2, 1, 2, key=key), eqx.nn.Lambda(jax.nn.gelu), eqx.nn.LayerNorm((1, 4))]
    layers += [eqx.nn.MaxPool1d(2), eqx.nn.AvgPool1d(2), eqx.nn.AdaptiveMaxPool1d(2)]
    layers += [eqx.nn.AdaptiveAvgPool1d(2), eqx.nn.RotaryPositionalEmbedding(2)]
    layers += [eqx.nn.Lambda(partial(jax.nn.leaky_relu, negative_slope=0.3))]
    network = eqx.nn.Sequential([*layers, eqx.nn.Lambda(jax.numpy.tanh)])
    found, twin, plain = again([network, network, mlp := eqx.nn.MLP(5, 2, 3, 1, key=key)])
    assert found is twin
    np.testing.assert_array_equal(found(x), network(x))
    np.testing.assert_array_equal(plain(x[0]), mlp(x[0]))
    with pytest.raises(TypeError, match="Equinox's private"):
        again(eqx.nn.WeightNorm(layers[0]))


def test_draws_keep_their_prior_and_none_of_the_data_that_they_do_not_need(again, tmp_path):
    counts, model = list(np.random.default_rng(0).poisson(5, (2, 20_000))), sp.HMM(2, em.Poisson())
    chunks = sp.Chunks([sp.Sequences(counts, weights=[0, 0]), counts])
    grouped = sp.Sequences(counts, groups=["a", "b"])
    pooled = sp.sample_prior(model, grouped, pooled="emission.rate", draws=5)
    for fit in (sp.sample_prior(model, chunks, draws=5), pooled.new_group()):
        assert again(fit).infer([[1, 9]]).to_frame().equals(fit.infer([[1, 9]]).to_frame())
        assert (tmp_path / "file").stat().st_size < 20_000
    np.testing.assert_equal(
        again(pooled).new_group(seed=2).samples, pooled.new_group(seed=2).samples
    )


def test_a_prior_of_our_own_class_is_kept(again):
    data = sp.Sequences([[1.0, 2.0, 4.0]], [[[1e6], [1e6 + 1], [1e6 + 3]]])
    prior = sp.default_priors(sp.HMM(2, em.Regression()), data)["emission.intercept"]
    assert type(again(prior)) is type(prior) is not nd.Normal
    np.testing.assert_array_equal(again(prior).scale, prior.scale)


def test_numpy_reads_the_parameters_by_their_paths(tmp_path):
    sp.save(sp.HMM(2, sp.emissions.Poisson([2, 9]), **MOVES), tmp_path / "file")
    with np.load(tmp_path / "file") as arrays:
        assert arrays["emission.rate"].tolist() == [2, 9]
        assert arrays["transition"].tolist() == MOVES["transition"]
