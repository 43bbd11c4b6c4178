"""What a fit takes from its data before it starts comes from all the chunks."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl import emissions as em
from seqppl.data import _sampling
from seqppl.fit.task import _data_parts as _parts
from seqppl.fit.task._task import Task
from seqppl.parameters._paths import values_of


def study():
    """Forty subjects. Late ones differ from early ones, and some things happen only once."""
    rng, late = np.random.default_rng(0), np.arange(1200) >= 300
    frame = pd.DataFrame(
        {
            "id": np.arange(1200) // 30,
            "y": rng.normal(size=1200) * np.where(late, 5, 1e-4) + 20 * late,
            "x": rng.normal(size=1200) + 7 * late,
            "dose": 0.0,
            "word": rng.choice(["m", "n"], 1200),
            "site": np.where(late, rng.choice(["a", "b"], 1200), "b"),
            "tag": rng.choice(["low", "up"], 1200),
        }
    )
    frame.loc[700, "word"], frame.loc[800, "site"], frame.loc[905, "dose"] = "k", "c", 2
    frame.loc[1000, "tag"] = "alone"
    frame.loc[[5, 405, 1105], "word"], frame.loc[[5, 405, 1105], "tag"] = "thrice", "up"
    return frame


def both(frame, **columns):
    parts = [frame[start : start + 300] for start in range(0, len(frame), 300)]
    whole, *chunks = (sp.Sequences.from_frame(x, by="id", **columns) for x in (frame, *parts))
    return whole, sp.Chunks(chunks)


def tasks(model, frame=None, **columns):
    data = both(study() if frame is None else frame, **columns)
    return (Task(model, x, None, None, 0) for x in data)


@pytest.fixture
def small(monkeypatch):
    """Samples of a tenth of the study."""
    monkeypatch.setattr(_sampling, "MOST_STEPS", 120)


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (sp.HMM(2, em.Gaussian()), {"observations": "y"}),
        (sp.HMM(3, em.Categorical()), {"observations": "word", "labels": "tag"}),
        (sp.IOHMM(2, em.Autoregressive(1)), {"observations": "y", "inputs": ["x", "site"]}),
    ],
    ids=["floors", "symbols", "centres"],
)
def test_data_that_fits_into_the_sample_starts_as_if_it_were_whole(model, columns):
    whole, chunks = tasks(model, **columns)
    assert whole.model.states == chunks.model.states
    for path, value in values_of(whole.first.model).items():
        assert_allclose(values_of(chunks.first.model)[path], value, 1e-5, 1e-7, err_msg=path)
    floors = (
        {
            p: d.floor
            for p, d in x.named(x.first.model).declarations(x.data).items()
            if d.floor is not None
        }
        for x in (whole, chunks)
    )
    np.testing.assert_equal(*floors)


def test_a_fit_gives_the_frequencies_of_the_symbols_of_all_chunks(small):
    frame = study()
    _, chunks = both(frame, observations="word")
    emission = sp.fit_em(sp.HMM(1, em.Categorical()), chunks).model.emission
    shares = frame["word"].value_counts(normalize=True).sort_index()
    assert emission.symbols == tuple(shares.index)
    assert_allclose(emission.probs[0], shares, rtol=1e-4)


def test_rare_symbols_labels_and_levels_reach_a_small_sample(small):
    frame = study().assign(code=lambda x: x["word"].map(len) + (x.index == 650))
    parts = {"code": em.Categorical(), "y": em.Regression(inputs=["site", "dose"])}
    columns = {"observations": ["y", "code"], "inputs": ["site", "dose"], "labels": "tag"}
    whole, chunks = tasks(sp.HMM(3, em.PerColumn(parts)), frame, **columns)
    assert chunks.data.layout.size < 140
    assert chunks.model.states == ["alone", "low", "up"]
    assert chunks.model.emission["code"].symbols == (1, 2, 6)
    assert chunks.model.emission["y"].inputs == ["site:b", "site:c", "dose"]
    assert chunks.first.space.size == whole.first.space.size


def test_centres_are_the_means_of_all_the_data(small):
    frame, model = study(), sp.IOHMM(2, em.Autoregressive(1))
    whole, chunks = tasks(model, frame, observations="y", inputs=["x", "dose"])
    assert chunks.model.centre == pytest.approx(frame[["x", "dose"]].mean().to_dict())
    assert chunks.model.emission._centre == pytest.approx(whole.model.emission._centre)


@pytest.mark.parametrize("moves", [False, True])
def test_a_tagger_has_the_weights_of_the_whole_data(small, moves):
    model = sp.CRF(min_count=3, transition_inputs=moves)
    whole, chunks = tasks(model, inputs=["word", "site"], labels="tag")
    assert chunks.model.axis_names() == whole.model.axis_names()
    assert "word:thrice, up" in chunks.model.axis_names()["feature_and_state"]


def test_windows_that_are_joined_break_no_rule_of_a_tagger(small, monkeypatch):
    monkeypatch.setattr(_sampling, "_WINDOW", 4)
    data = sp.Sequences(inputs=[[*"abc"] * 100], labels=[["O", "B-X", "I-X"] * 100])
    assert Task(sp.CRF(allowed="BIO"), sp.Chunks([data] * 2), None, None, 0).size == 600


def test_a_sample_is_bounded_and_even_however_many_the_chunks(monkeypatch):
    monkeypatch.setattr(_sampling, "MOST_STEPS", 500)
    chunks = (sp.Sequences([[i]] * 20) for i in range(300))
    parts = (_sampling.rows_of(data, 0, i, (), False) for i, data in enumerate(chunks))
    found = _sampling.sampled(parts, True).observations[:, 0]
    assert 500 <= len(found) <= 502 and (found[0], found[-1]) == (0, 299)
    assert_allclose(np.bincount(found // 100), 500 / 3, rtol=0.2)


def test_columns_go_by_name_in_every_chunk():
    frame = study()[:60]
    chunks = [
        sp.Sequences.from_frame(frame[:30], observations=["y", "x"], inputs=["id", "x"]),
        sp.Sequences.from_frame(frame[30:], observations=["x", "y"], inputs=["x", "dose", "id"]),
    ]
    sample = Task(sp.HMM(1, em.Regression(inputs="x")), sp.Chunks(chunks), None, None, 0).data
    assert_array_equal(sample.cells(), frame[["y", "x"]])
    assert_array_equal(sample._inputs.dense, frame[["id", "x", "dose"]])


def test_an_error_names_its_place_in_its_chunk(small):
    frame = study().assign(count=lambda x: np.where(x.index == 1000, -1, 3))
    with pytest.raises(ValueError, match=r"-1 at sequence 33, step 10 \(row 1000.*in chunk 3"):
        sp.fit_em(sp.HMM(2, em.Poisson()), both(frame, observations="count")[1])


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"observations": ["y", "id"], "inputs": "x"}, "Chunk 1.*has the columns 'y', 'id'"),
        ({"observations": "y", "inputs": "x"}, "Chunk 1.*has 1 channel"),
        ({"observations": ["y", "dose"], "inputs": "id"}, "(?s)no input 'id'.*chunk 0"),
        ({"observations": ["y", "dose"]}, "(?s)needs inputs.*chunk 1"),
    ],
)
def test_chunks_of_other_columns_are_refused(later, message):
    first = {"observations": ["y", "dose"], "inputs": "x"}
    chunks = [sp.Sequences.from_frame(study(), **columns) for columns in (first, later)]
    with pytest.raises(ValueError, match=message):
        sp.fit_em(sp.HMM(2, em.Regression()), sp.Chunks(chunks))


@pytest.mark.parametrize("batch_size", [None, 1])
def test_shuffled_minibatches_weigh_every_observation_alike(batch_size, monkeypatch):
    monkeypatch.setattr(_parts, "_MINIBATCHES_PER_PASS", 5)
    chunks = [sp.Sequences([np.full(128, i)] * lanes) for i, lanes in enumerate((1, 2, 16))]
    data = Task(sp.HMM(1, em.Poisson()), sp.Chunks(chunks), None, None, 0).chunked
    counts = np.zeros(3)
    for batch, factor in islice(data.shuffled(batch_size), 3000):
        counts += factor * np.bincount(np.ravel(batch.observed.values).astype(int), minlength=3)
    assert_allclose(counts / 3000, [128, 256, 2048], rtol=0.15)


@pytest.mark.slow
def test_svi_on_sorted_chunks_does_not_end_at_the_last_ones():
    """There are twice as many minibatches as steps."""
    y = np.random.default_rng(0).normal(np.arange(8)[:, None, None], 1, (8, 256, 128))
    chunks = sp.Chunks([sp.Sequences(list(rows)) for rows in y])
    fit = sp.fit_svi(sp.HMM(1, em.Gaussian()), chunks, batch_size=1, steps=1000, draws=100)
    assert fit.samples["emission.mean"].mean() == pytest.approx(y.mean(), abs=0.1)
    assert fit.samples["emission.scale"].mean() == pytest.approx(y.std(), abs=0.1)
