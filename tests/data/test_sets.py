"""Labels that name a set of states."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import seqppl as sp
from seqppl.emissions import Gaussian
from tests.enumeration import Paths, log

INITIAL = np.array([0.5, 0.3, 0.2])
MATRIX = np.array([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.1, 0.1, 0.8]])
MODEL = sp.HMM([*"abc"], Gaussian([0, 1, 2], 1), initial=INITIAL, transition=MATRIX)
Y = np.array([0.3, 1.4, 0.9, 2.2])
LABELS = [{"a", "b"}, None, "c", ["b", "c"]]
MASK = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 1], [0, 1, 1]], bool)
PATHS = Paths.of(log(INITIAL), norm.logpdf(Y[:, None], [0, 1, 2]) + log(MASK), log(MATRIX))


@pytest.mark.parametrize("labels", [LABELS, [frozenset([0, 1]), None, {2}, [1, 2]]])
def test_a_set_rules_out_the_other_states(labels):
    data = sp.Sequences([Y], labels=[labels])
    assert MODEL.log_likelihood(data) == pytest.approx(PATHS.log_z, rel=1e-5)
    np.testing.assert_allclose(
        MODEL.infer(data, clamp=True).marginals()[0], PATHS.marginals(), atol=1e-5
    )


def test_log_prob_takes_a_mask():
    padded = jnp.append(Y, 7), None, jnp.vstack([MASK, np.zeros(3, bool)])
    assert jax.jit(MODEL.log_prob)(*padded, length=4) == pytest.approx(PATHS.log_z, rel=1e-5)
    with pytest.raises(ValueError, match=r"boolean mask of shape \(4, 3\)"):
        MODEL.log_prob(Y, labels=MASK.astype(int))


@pytest.mark.parametrize("name", ["alive", 99])
@pytest.mark.parametrize("role", ["labels", "observations"])
def test_names_in_a_file_stand_for_sets(name, role):
    frame = pd.read_csv(io.StringIO(f"day,stage\n3,4\n0,1\n1,{name}\n"))
    data = sp.Sequences.from_frame(frame, time="day", sets={name: [1, 2, 3]}, **{role: "stage"})
    assert getattr(data, role)[0].tolist() == [1, {1, 2, 3}, None, 4]


def test_bad_sets_are_refused():
    for label in ({"a", "z"}, set()):
        with pytest.raises(ValueError, match=r"at sequence 0, step 1 is not a set of the states"):
            MODEL.log_likelihood(sp.Sequences([Y], labels=[["a", label, None, None]]))
    with pytest.raises(TypeError, match="sets must map names to lists"):
        sp.Sequences(labels=[["a"]], sets={"alive": "ab"})
    with pytest.raises(ValueError, match="'a' is the name of a set"):
        sp.Sequences(labels=[["a"]], sets={"a": ["a", "b"]})


def test_what_needs_one_true_state_takes_a_set_as_unknown():
    data, blank = (sp.Sequences([Y], labels=[x]) for x in (LABELS, [None, None, "c", None]))
    assert sp.checks.accuracy(data, [[*"ccca"]]) == 1
    found, expected = (sp.checks.judge(MODEL.infer(x), sp.losses.Hamming()) for x in (data, blank))
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())


def test_sets_alone_tell_the_states_apart_in_chunks_and_after_renaming(tmp_path):
    truth = MODEL.with_parameters({"emission.mean": [8, 0, 4]})
    drawn = truth.simulate(30, 8)
    other = {"a": "ab", "b": "bc", "c": "ac"}
    labels = [[set(other[x]) for x in path] for path in drawn.labels]
    for path, own in zip(labels, drawn.labels, strict=True):
        path[::2] = [set("abc") - set(other[x]) | {x} for x in own[::2]]
    data = sp.Sequences(drawn.observations, labels=labels)
    for source in (sp.Chunks([data]), data):
        fit = sp.fit_em(sp.HMM(3, Gaussian()), source, restarts=1)
        assert fit.model.states == [*"abc"]
        np.testing.assert_allclose(fit.model.emission.mean, [8, 0, 4], atol=0.4)
    sp.save(fit.rename([*"xyz"]), tmp_path / "fit.seqppl", data=True)
    loaded = sp.load(tmp_path / "fit.seqppl")
    kept = loaded._arguments.data
    assert loaded.model.log_likelihood(kept) == pytest.approx(fit.log_likelihood, rel=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [sp.CRF, sp.MEMM])
def test_a_tagger_sums_over_a_set(kind):
    inputs = [Y[:, None], -Y[:, None]]
    fit = sp.fit_gradient(kind(), sp.Sequences(inputs=inputs, labels=[LABELS, [*"abba"]]), l2=1)
    chain = fit.model.chain(inputs=inputs[0])
    paths = Paths.of(chain.start, chain.node, chain.edge, chain.stop)
    agree = MASK[np.arange(4), paths.paths].all(1)
    expected = pytest.approx(logsumexp(paths.log_probs[agree]), rel=1e-4)
    assert fit.model.log_likelihood(sp.Sequences(inputs=inputs[:1], labels=[LABELS])) == expected
    assert fit.model.log_prob(inputs=inputs[0], labels=MASK) == expected


@pytest.mark.thorough
def test_training_for_a_loss_and_calibration_take_sets():
    drawn = MODEL.simulate(30, 8)
    labels = [
        [{"a", "b"} if x != "c" and t % 3 == 0 else x for t, x in enumerate(path)]
        for path in drawn.labels
    ]
    data = sp.Sequences(drawn.observations, labels=labels)
    fit = sp.fit_gradient(MODEL, data, objective="marginal")
    truth = np.concatenate(data.labels)

    def score(model):
        marginals = np.concatenate(model.infer(data).marginals())
        return sum(np.log(marginals[truth == x, k]).sum() for k, x in enumerate("abc"))

    assert score(fit.model) > score(MODEL)
    clamped = sp.calibrate(MODEL, data).infer(data, clamp=True).marginals()
    assert not np.concatenate(clamped)[truth == {"a", "b"}, 2].any()
