import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, MultivariateGaussian, Poisson
from tests.models.cases import EMISSIONS, model_of


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"states": 0}, ValueError, "at least 1"),
        ({"states": 2.5}, TypeError, "whole number"),
        ({"states": "ab"}, TypeError, "list of names"),
        ({"states": ["a", "a"]}, ValueError, "different names"),
        ({"states": ["a", None]}, ValueError, "different names"),
        ({"states": [["a"], ["b"]]}, TypeError, "list of names"),
        ({"states": 10**6}, ValueError, "limit"),
        ({"emission": Poisson}, TypeError, "family"),
        ({"emission": Poisson([1, 2, 3])}, ValueError, r"emission.rate must have shape \(2,\)"),
        ({"emission": Poisson(np.ones((2, 0)))}, ValueError, "emission.rate"),
        ({"emission": Gaussian(np.zeros((2, 3)), np.ones((2, 2)))}, ValueError, "emission.scale"),
        ({"emission": Categorical([0.5, 0.5])}, ValueError, "shape"),
        ({"emission": Categorical([[0.5, 0.5], [1, 1]])}, ValueError, "Row 1 of emission.probs"),
        ({"emission": Categorical(np.eye(2), symbols=["a"])}, ValueError, "shape"),
        ({"emission": MultivariateGaussian(None, [[1, 2], [2, 1]])}, ValueError, "definite"),
        ({"emission": MultivariateGaussian(None, [[1, 0], [0.5, 1]])}, ValueError, "symmetric"),
        ({"initial": "steady"}, ValueError, "stationary"),
        ({"initial": [0.5, 0.6]}, ValueError, "sum to 1"),
        ({"initial": [1.5, -0.5]}, ValueError, "at least 0"),
        ({"initial": "stationary", "transition": np.eye(2)}, ValueError, "more than one"),
        ({"initial": "stationary", "final": True}, ValueError, "no stationary start"),
        ({"transition": [0.5, 0.5]}, ValueError, r"shape \(2, 2\)"),
        ({"transition": [[1, 0], [np.nan, 1]]}, ValueError, "finite"),
        ({"transition": [[1], [0.5, 0.5]]}, TypeError, "array of numbers"),
        ({"transition": np.eye(2), "final": [0.1, 0.1]}, ValueError, "with its final"),
        ({"transition": np.eye(2), "final": True}, ValueError, "no sequence could end"),
        ({"transition": np.full((2, 2), 0.5), "allowed": np.eye(2)}, ValueError, "forbids"),
        ({"allowed": [[1, 1], [0, 0]]}, ValueError, "Row 1 of allowed"),
        ({"allowed": [[1, 0.5], [0, 1]]}, ValueError, "True"),
    ],
)
def test_bad_models(arguments, error, message):
    with pytest.raises(error, match=message):
        sp.HMM(**{"states": 2, "emission": Poisson()} | arguments)


@pytest.mark.parametrize(
    ("family", "arguments", "message"),
    [
        (Gaussian, {"scale": 0}, "above 0"),
        (Gaussian, {"mean": [0, np.inf]}, "finite"),
        (Poisson, {"rate": -1}, "at least 0"),
        (Categorical, {"symbols": ["a", "a"]}, "different names"),
        (Categorical, {"unknown": "skip"}, "one of"),
    ],
)
def test_bad_emissions(family, arguments, message):
    with pytest.raises(ValueError, match=message):
        family(**arguments)


@pytest.mark.parametrize("value", [-1, 2.5])
def test_poisson_names_the_row_and_a_family_that_fits(value):
    frame = pd.DataFrame({"n": [3, value]}, index=[10, 11])
    with pytest.raises(ValueError, match=r"row 11.*Gaussian"):
        model_of("poisson").infer(sp.Sequences.from_frame(frame, observations="n"))


@pytest.mark.parametrize(
    ("family", "data", "error", "message"),
    [
        ("poisson", [[1, np.inf]], ValueError, "step 1 is infinite"),
        ("poisson", [["1", "x"]], ValueError, "not a number"),
        ("poisson", pd.DataFrame({"n": [1]}), TypeError, "from_frame"),
        ("poisson", sp.Sequences(labels=[[0]]), ValueError, "needs observations"),
        ("gaussian", [[1.0, 2.0]], ValueError, r"shape \(steps, 2\)"),
        ("categorical", np.zeros((3, 2)), ValueError, "1 channel"),
    ],
)
def test_bad_data(family, data, error, message):
    with pytest.raises(error, match=message):
        model_of(family).log_likelihood(data)


@pytest.mark.parametrize("emission", [Gaussian(0, 1e-60), Gaussian(1e60, 1), Poisson(1e60)])
def test_values_beyond_float32_are_refused(emission):
    model = sp.HMM(2, emission, initial=[1, 0], transition=np.eye(2))
    for method in (model.infer, model.log_likelihood):
        with pytest.raises(ValueError, match="float64"):
            method([[0, 1]])


def test_a_model_without_values_says_to_fit_it():
    model = sp.HMM(2, Poisson([1, 2]))
    for call in (lambda: model.infer([[1]]), lambda: model.simulate(3)):
        with pytest.raises(ValueError, match=r"'initial', 'transition'\. Fit it first"):
            call()


def test_a_model_keeps_its_own_copy():
    rate = np.array([1.0, 2.0])
    model = sp.HMM(2, Poisson(rate))
    rate[0] = 5
    assert model.emission.rate[0] == 1


@pytest.mark.parametrize("family", EMISSIONS)
def test_repr_pickle_and_copy_give_the_model_back(family):
    model = model_of(family, ["a", "b"], initial="stationary", allowed=np.ones((2, 2)))
    names = {"HMM": sp.HMM} | vars(sp.emissions)
    for other in (eval(repr(model), names), pickle.loads(pickle.dumps(model)), copy.copy(model)):
        assert other == model
