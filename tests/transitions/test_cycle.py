"""The periodic stationary start, against products of matrices in NumPy."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import norm

import seqppl as sp
from seqppl.transitions import Initial

WEIGHT = np.array([[[0, 0], [2, 0.5]], [[-1.5, 1], [0, 0]]])
ROWS = pd.DataFrame(
    {
        "id": [0, 0, 1, 2, 2, 2, 3],
        "hour": [3, 0, 1, 3, 0, 1, 3],
        "size": [0.5, 2, -1, 0.5, 0, 1, 1],
        "y": [0.1, 1.5, 2.2, -0.4, 0.9, 2, 1],
    }
)


def model(cycle=None):
    return sp.IOHMM(
        2,
        sp.emissions.Gaussian([0, 2], 1),
        transition_inputs="~ sin(np.pi * hour / 2) + size",
        initial=Initial(cycle=cycle or {"hour": range(4)}),
        transition=[[0.9, 0.1], [0.2, 0.8]],
        transition_weight=WEIGHT,
    )


def sequences(rows=ROWS):
    return sp.Sequences.from_frame(rows, observations="y", inputs=["hour", "size"], by="id")


def matrix(hour, size):
    return softmax(np.log([[0.9, 0.1], [0.2, 0.8]]) + WEIGHT @ [np.sin(np.pi * hour / 2), size], 1)


def log_likelihood(rows):
    first = rows.iloc[0]
    product = np.linalg.multi_dot([matrix(first["hour"] + h, first["size"]) for h in range(4)])
    forward = np.linalg.matrix_power(product, 500)[0] * norm.pdf(first["y"], [0, 2])
    for _, row in rows.iloc[1:].iterrows():
        forward = forward @ matrix(row["hour"], row["size"]) * norm.pdf(row["y"], [0, 2])
    return np.log(forward.sum())


EXPECTED = np.array([log_likelihood(rows) for _, rows in ROWS.groupby("id")])


def test_each_sequence_starts_from_its_own_cycle(tmp_path):
    sp.save(model(), tmp_path / "model")
    found = sp.load(tmp_path / "model").log_likelihood(sequences())
    assert found == pytest.approx(EXPECTED.sum(), abs=1e-4)


def test_traced_inputs():
    own = ROWS[ROWS["id"] == 2]
    inputs = {name: own[name].to_numpy(float) for name in ("hour", "size")}
    found = jax.jit(lambda inputs: model().log_prob(own["y"].to_numpy(), inputs))(inputs)
    assert found == pytest.approx(EXPECTED[2], abs=1e-4)


def test_bad_cycles_are_named():
    with pytest.raises(ValueError, match="hour = 3 is none of the steps"):
        model({"hour": range(3)}).log_likelihood(sequences())
    with pytest.raises(ValueError, match="cycle names 'day', but the transitions read"):
        model({"day": range(7)}).log_likelihood(sequences())
    with pytest.raises(ValueError, match="same inputs"):
        Initial(cycle={"light": [0, 0, 1, 1]})
    with pytest.raises(ValueError, match="one number for each"):
        Initial(cycle={"hour": 24})


@pytest.mark.thorough
def test_streams_mixtures_and_folded_sequences():
    stream = sp.Filter(model())
    for _, row in ROWS[ROWS["id"] == 2].iterrows():
        stream.update(row["y"], inputs=dict(row[["hour", "size"]]))
    assert stream.log_likelihood == pytest.approx(EXPECTED[2], abs=1e-4)
    mixture = sp.MixtureOf(model(), 2, membership=[0.3, 0.7])
    assert mixture.log_likelihood(sequences()) == pytest.approx(EXPECTED.sum(), abs=1e-4)
    steps = np.arange(6000)
    rows = pd.DataFrame({"id": steps // 3001, "hour": steps % 4, "size": steps % 3, "y": 0.0})
    data = model().simulate(inputs=sequences(rows))
    data = sequences(rows.assign(y=np.concatenate(data.observations)))
    fit = sp.fit_gradient(model(), data, fixed=["transition", "emission.scale"], progress=False)
    assert_allclose(fit.model.transition_weight[..., 0], WEIGHT[..., 0], atol=0.5)
