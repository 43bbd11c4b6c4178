import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl.runtime._devices import on_cpu
from tests.enumeration import Paths
from tests.posteriors import case, every_kind, mixed, paths_of, random_model


@every_kind
def test_marginals_and_filter_equal_enumeration(kind):
    c = case(kind, 0)
    marginals, filtered = c.posterior.marginals(), c.posterior.filtered()
    assert marginals[2].shape == filtered[2].shape == (0, 3)
    for oracle, smooth, forward, y in c.each(marginals, filtered, c.observations):
        assert_allclose(smooth, oracle.marginals(), atol=1e-5)
        assert_array_equal(smooth == 0, oracle.marginals() == 0)
        for t in range(len(y)):
            past = Paths.mixture([paths_of(m, y[: t + 1]) for m in c.models], kind == "reweighted")
            assert_allclose(forward[t], past.marginals()[t], atol=1e-5)


@every_kind
def test_best_paths_equal_enumeration(kind):
    c = case(kind, 1)
    assert c.posterior.exact == (kind in ("chain", "zeros"))
    top = c.posterior.top_k(4)
    assert top[2][0].shape == (1, 0)
    for oracle, best, (paths, log_probs) in c.each(c.posterior.best_path(), top):
        assert_array_equal(best, oracle.best())
        assert_allclose(log_probs, oracle.log_probs[oracle.index(paths)], atol=1e-5)
        ranked = np.sort(oracle.log_probs[oracle.probs > 0])[::-1][:4]
        assert_allclose(log_probs, ranked, atol=1e-5 if c.posterior.exact else 0.3)


@every_kind
@pytest.mark.optimised
def test_samples_and_entropy_match_enumeration(kind):
    c = case(kind, 2)
    for oracle, samples, entropy in c.each(c.posterior.sample(4000), c.posterior.entropy()):
        oracle.assert_sampled(samples)
        assert entropy == pytest.approx(oracle.entropy(), abs=1e-5 if c.posterior.exact else 0.15)
    assert_array_equal(c.posterior.sample(4000, seed=1)[0], c.posterior.sample(4000, seed=1)[0])
    assert (c.posterior.sample(4000, seed=1)[0] != c.posterior.sample(4000, seed=2)[0]).any()


@every_kind
def test_patterns_equal_enumeration(kind):
    c = case(kind, 3)
    p = c.posterior
    assert p.change_time(2)[2].tolist() == p.segment_count()[2].tolist() == [1]
    for oracle, change, every, own in c.each(
        p.change_time(2), p.segment_count(), p.segment_count(2)
    ):
        paths, size = oracle.paths, oracle.paths.shape[1] + 1
        first = np.column_stack([paths == 2, np.ones(len(paths))]).argmax(1)
        opens = np.diff(paths, prepend=-1) != 0
        for found, values in (
            (change, first),
            (every, opens.sum(1)),
            (own, (opens & (paths == 2)).sum(1)),
        ):
            assert_allclose(found, np.bincount(values, oracle.probs, size), atol=1e-5)
    z, probs = c.oracles[4].paths, c.oracles[4].probs
    inside = (z[:, 1:3] == 2).all(1)
    for found, holds in [
        (p.span_probability(2, 1, 3, sequence=4), inside),
        (
            p.span_probability(2, 1, 3, sequence=4, segment=True),
            inside & (z[:, [0, 3]] != 2).all(1),
        ),
        (
            p.span_probability([0, 2], 0, 2, sequence=4, segment=True),
            (z[:, :2] == [0, 2]).all(1) & (z[:, 2] != 2),
        ),
    ]:
        assert found == pytest.approx(probs @ holds, abs=1e-5)


def test_many_segments_have_the_binomial_count():
    from scipy.stats import binom

    model = sp.HMM(
        2, sp.emissions.Gaussian(0, 1), initial=[1, 0], transition=[[0.7, 0.3], [0.3, 0.7]]
    )
    (counts,) = model.infer(np.zeros(100)).segment_count()
    assert_allclose(counts, binom.pmf(np.arange(101) - 1, 99, 0.3), atol=1e-5)


@pytest.mark.slow
def test_lanes_and_tiles_give_each_sequence_its_own_result():
    rng = np.random.default_rng(4)
    model = random_model(rng, 8, spread=0.7)
    data = [rng.normal(3, 2, n) for n in rng.integers(1, 129, 4500)]
    together = model.infer(data)
    assert bool(together._mixture.chains.tiles) == on_cpu()
    marginals, paths = together.marginals(), together.best_path()
    for i in (0, 1234, 4499):
        alone = model.infer([data[i]])
        assert_allclose(marginals[i], alone.marginals()[0], atol=1e-5)
        assert_array_equal(paths[i], alone.best_path()[0])


@pytest.mark.slow
def test_draws_in_several_chunks_all_count():
    rng = np.random.default_rng(5)
    models, y = [random_model(rng, 3) for _ in range(5)], sp.Sequences(rng.normal(1, 1, 150_000))
    mean = np.mean([model.infer(y).marginals()[0] for model in models], axis=0)
    assert_allclose(mixed(models, y).marginals()[0], mean, atol=1e-5)


def test_a_later_outlier_leaves_the_filter_as_it_was():
    c = case("reweighted", 6)
    y = c.observations[0]
    later = mixed(c.models, sp.Sequences(np.append(y, 80)), reweight=True)
    assert_allclose(later.filtered()[0][:-1], c.posterior.filtered()[0], atol=1e-6)


def test_results_carry_the_names_ids_and_times():
    model = random_model(np.random.default_rng(7), 3, names=["10", "10.0", "é"], spread=5)
    frame = pd.DataFrame({"id": ["b", "a", "b"], "day": [8, 1, 7], "y": [10, 5, 0]})
    posterior = model.infer(sp.Sequences.from_frame(frame, observations="y", by="id", time="day"))
    assert [path.tolist() for path in posterior.best_path()] == [["10", "é"], ["10.0"]]
    tidy = posterior.to_frame()
    assert tidy.columns.tolist() == ["id", "day", "p_10", "p_10.0", "p_é"]
    assert tidy[["id", "day"]].to_numpy().tolist() == [["b", 7], ["b", 8], ["a", 1]]
    assert_array_equal(tidy.iloc[:, 2:], np.concatenate(posterior.marginals()))
    assert [text.get_text() for text in posterior.plot().get_legend().texts] == ["é", "10.0", "10"]


@pytest.mark.parametrize("query", ["marginals", "filtered", "best_path", "entropy", "to_frame"])
def test_impossible_data_is_named(query):
    emission = sp.emissions.Categorical([[1, 0], [0, 1]])
    model = sp.HMM(2, emission, initial=[1, 0], transition=[[0.5, 0.5], [0, 1]])
    with pytest.raises(ValueError, match="impossible under this model at sequence 1, step 2"):
        getattr(model.infer([[0, 1], [0, 1, 0, 0]]), query)()


def test_bad_requests_are_refused():
    posterior = case("chain", 8).posterior
    for call, message in [
        (lambda: posterior.sample(10**9), "limit"),
        (lambda: posterior.top_k(10**8), "limit"),
        (lambda: posterior.top_k(0), "at least 1"),
        (lambda: posterior.change_time("on"), "no state 'on'"),
        (lambda: posterior.span_probability(0, 2, 9), "stop <= 4"),
        (lambda: posterior.plot(9), "below 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
