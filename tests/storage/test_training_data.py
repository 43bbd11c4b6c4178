"""A fit's file leaves out what was fitted, and the fit takes it back as an argument."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import seqppl as sp
from seqppl import emissions as em
from seqppl.fit.results._fingerprint import Fingerprint
from seqppl.storage._files import from_bytes, to_bytes
from tests.storage.catalogue import OWN, Cauchy, Levels

MODEL = sp.HMM(2, em.Gaussian())
FRAME = pd.DataFrame(
    {
        "patient": np.repeat(["patient-17", "patient-23", "patient-41"], 20),
        "ward": np.repeat(["north", "south", "north"], 20),
        "day": np.tile(pd.date_range("2031-03-01", periods=20), 3),
        "reading": np.random.default_rng(0).normal(np.arange(60) // 10 % 2 * 6),
    }
)


def read(frame):
    return sp.Sequences.from_frame(
        frame, observations="reading", by="patient", time="day", group="ward"
    )


DATA = read(FRAME)


def traces(path):
    """What the file holds of the ids, the times and the readings, in either precision."""
    raw, readings = path.read_bytes(), FRAME["reading"].to_numpy()
    sought = {
        "ids": b"patient-",
        "times": FRAME["day"].to_numpy()[:2].tobytes(),
        "readings": readings[:2].tobytes(),
        "rounded readings": readings[:2].astype(np.float32).tobytes(),
    }
    return {what for what, piece in sought.items() if piece in raw}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.seqppl"


@pytest.fixture(scope="module")
def fit():
    return sp.fit_em(MODEL, DATA, restarts=1)


@pytest.fixture(scope="module")
def pooled():
    return sp.sample_prior(MODEL, DATA, pooled="emission.mean", draws=5)


def test_no_fit_brings_its_data_unless_asked(fit, pooled, path):
    classifier = sp.estimators.SequenceClassifier(MODEL, options={"restarts": 1})
    classifier.fit(DATA, ["ill", "well", "ill"])
    for thing in (fit, pooled, pooled.group("north"), {"kept": [fit]}, classifier):
        sp.save(thing, path)
        assert not traces(path)
        sp.save(thing, path, data=True)
        assert traces(path) == {"ids", "times", "readings"}
        sp.save(sp.load(path), path)
        assert not traces(path)
    sp.save([fit, DATA], path)
    assert traces(path) == {"ids", "times", "readings"}
    with pytest.raises(TypeError, match="data must be True or False"):
        sp.save(fit, path, data=DATA)


@pytest.mark.parametrize("kind", [sp.windows.SlidingWindow, sp.windows.RecurrentSlidingWindow])
def test_a_window_names_only_the_features_that_it_reads(kind, path):
    words = [[["the"], [word], ["ran"]] for word in ("dog", "cat", "patient-17")]
    window = kind(DecisionTreeClassifier(random_state=0), columns=["the[0]", "the[-1]"])
    sp.save(window.fit(words, [list("DNV")] * 3), path)
    assert not traces(path)
    assert [x.tolist() for x in sp.load(path).predict(words)] == [list("DNV")] * 3
    assert "patient-17" in window._window.vocabulary.names


@pytest.mark.parametrize("name", ["ModelTree", "LeastMedianSquares", "RBFNetwork"])
def test_a_learner_keeps_no_value_of_its_inputs(name, path):
    table = FRAME[["reading"]].to_numpy()
    learner = getattr(sp.learners, name)().fit(table, np.sin(table[:, 0]))
    sp.save(learner, path)
    assert not [x for x in table if x.tobytes() in path.read_bytes()]
    np.testing.assert_array_equal(sp.load(path).predict(table), learner.predict(table))


@pytest.mark.parametrize("kind", ["emission", "model"])
def test_a_fit_of_your_own_class_brings_no_data_either(kind, path):
    data = sp.Sequences.from_frame(FRAME, observations="reading", inputs="reading", by="patient")
    model = Levels(states=2) if kind == "model" else sp.HMM(2, Cauchy())
    sp.save(fit := sp.sample_prior(model, data, draws=4), path)
    assert not traces(path)
    np.testing.assert_equal(sp.load(path, classes=OWN).samples, fit.samples)


def test_a_checkpoint_holds_no_data(path):
    sp.fit_em(MODEL, DATA, restarts=1, checkpoint=path)
    assert not traces(path)


def test_intervals_take_the_same_data_again_and_no_other(fit, path):
    sp.save(fit, path)
    loaded = sp.load(path)
    assert repr(loaded.summary()) == repr(fit.summary())
    from_text = read(pd.read_csv(io.StringIO(FRAME.to_csv()), parse_dates=["day"]))
    pd.testing.assert_frame_equal(loaded.intervals(data=from_text), fit.intervals())
    with pytest.raises(ValueError, match=r"without its data \(3 sequences.*intervals\(data="):
        loaded.intervals()
    changed = FRAME.assign(reading=FRAME["reading"] + 1e-4 * (FRAME.index == 33))
    for source in (fit, loaded):
        for other in (changed, FRAME[:40]):
            with pytest.raises(ValueError, match="needs the data that was fitted"):
                source.intervals(data=read(other))


def test_a_pooled_fit_keeps_its_groups_and_one_groups_fit_names_none(pooled, path):
    sp.save(pooled, path)
    loaded, south = sp.load(path), FRAME[FRAME["ward"] == "south"]
    assert loaded.groups == ["north", "south"]
    assert repr(loaded.summary()) == repr(pooled.summary())
    assert repr(loaded.group("south").summary()) == repr(pooled.group("south").summary())
    assert loaded.group("south")._fitted_data(read(south), "to_arviz").lengths.tolist() == [20]
    swapped = FRAME.replace({"ward": {"north": "south", "south": "north"}})
    for source, other in ((loaded, swapped), (loaded.group("north"), south)):
        with pytest.raises(ValueError, match="to_arviz needs the data that was fitted"):
            source.to_arviz(data=read(other))
    for ask in (loaded.simulate, loaded.to_arviz):
        with pytest.raises(ValueError, match=rf"saved without its data.*{ask.__name__}\(data="):
            ask()
    for one in (pooled.group("south"), pooled.new_group()):
        one._notes = ["R-hat is 1.2 for group.emission.mean[north, 0]."]
        sp.save(one, path)
        assert "for group.emission.mean[a group, 0]." in str(sp.load(path).summary())
        assert b"north" not in path.read_bytes()


def test_data_is_known_by_its_contents_and_not_by_its_form():
    def tagged(steps, labels="ab", **options):
        return sp.Sequences(inputs=[steps], labels=[list(labels)], **options)

    counts = Fingerprint.of(sp.Sequences([[0, None, 3], [4]]))
    assert counts.matches(sp.Sequences([np.array([-0.0, -np.nan, 3], np.float32), [4.0]]))
    assert not counts.matches(sp.Sequences([[0, None], [3, 4]]))
    assert not Fingerprint.of(sp.Sequences([["x", "y"]])).matches(sp.Sequences([["y", "x"]]))
    words = Fingerprint.of(tagged([["the", "short"], ["dog"]]))
    assert words.matches(tagged([["short", "the"], ["dog"]]))
    assert not words.matches(tagged([["the"], ["short", "dog"]]))
    assert not words.matches(tagged([["the", "short"], ["dog"]], "aa"))
    assert not words.matches(tagged([["the", "short"], ["dog"]], weights=[2]))


def test_a_message_between_processes_is_the_same_archive(path):
    path.write_bytes(raw := to_bytes({"counts": np.arange(3), "symbols": ("a", 1)}))
    for found in (from_bytes(raw), sp.load(path)):
        assert found["counts"].tolist() == [0, 1, 2] and found["symbols"] == ("a", 1)
