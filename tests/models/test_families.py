"""The conformance suite: what every emission must do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import seqppl as sp
from seqppl.fit.task._task import Task
from seqppl.parameters._paths import values_of
from tests.enumeration import log, plain_forward_backward
from tests.models.families import CASES, MOVES, with_gaps

QUICK = "gamma", "vector_autoregression", "per_column"
VARIED = "gamma", "vector_autoregression"


def cases(chosen, their_marks, other_marks):
    marks = {name: their_marks if name in chosen else other_marks for name in CASES}
    each = [pytest.param(case, id=name, marks=marks[name]) for name, case in CASES.items()]
    return pytest.mark.parametrize("case", each)


slow_but_for_a_few = cases(QUICK, (), pytest.mark.slow)
thorough_but_for_some = cases(VARIED, pytest.mark.slow, pytest.mark.thorough)


def by_scipy(case, data):
    """Each sequence's log-likelihood and marginals."""
    fields = values_of(case.model().emission)
    states = [{name: value[k] for name, value in fields.items()} for k in range(2)]
    for y, x in zip(data.observations, data.inputs or [None] * len(data), strict=True):
        y = y.reshape(len(y), -1).astype(float)
        node = [
            [0 if np.isnan(row).all() else case.density(p, row, x and x[t], y[:t]) for p in states]
            for t, row in enumerate(y)
        ]
        yield plain_forward_backward(
            log(MOVES["initial"]), np.array(node), log(MOVES["transition"])
        )


def misses(model, case):
    """The largest error of any parameter, as a share of its size."""
    true = values_of(case.model())
    errors = {
        path: (np.abs(value - true[path]) / (0.5 + np.abs(true[path]))).max()
        for path, value in values_of(model).items()
        if path != "initial"
    }
    return max(errors.values())


@slow_but_for_a_few
def test_ragged_gappy_data_has_scipys_likelihood(case):
    data = with_gaps(case.simulate([25, 1, 9]), 0.2, whole_rows=case.whole_rows)
    expected, marginals = zip(*by_scipy(case, data), strict=True)
    assert_allclose(case.model().log_likelihood(data), sum(expected), rtol=2e-5)
    assert_allclose(
        np.vstack(case.model().infer(data).marginals()), np.vstack(marginals), atol=1e-4
    )


@thorough_but_for_some
@pytest.mark.optimised
def test_em_recovers_the_parameters_and_the_start_does_not(case):
    data = with_gaps(case.simulate([700] * 12 + [1, 300]), 0.05, whole_rows=case.whole_rows)
    model = sp.HMM(2, case.blank)
    fit = sp.fit_em(model, data, restarts=4, tol=1e-6)
    assert fit.log_likelihood > case.model().log_likelihood(data)
    assert np.diff(fit.history).max() < 0.01
    task = Task(model, data, None, None, 0)
    assert misses(fit.model, case) < 0.2
    assert misses(task.named(task.first.model), case) > 1.5 * misses(fit.model, case)
    assert task.named(task.first.model).log_likelihood(data) < fit.log_likelihood - 20
    assert fit.model.emission.describe() in repr(fit.summary())
    assert type(case.blank).__name__ in repr(fit.model)


@thorough_but_for_some
@pytest.mark.optimised
def test_the_gradient_reaches_the_optimum_of_em(case):
    data = with_gaps(case.simulate([700] * 12 + [1, 300]), 0.05, whole_rows=case.whole_rows)
    fit = sp.fit_gradient(sp.HMM(2, case.blank), data, restarts=4)
    assert fit.log_likelihood > case.model().log_likelihood(data)
    assert misses(fit.model, case) < 0.2


@thorough_but_for_some
def test_residuals_of_the_true_model_are_standard_normal_and_independent(case):
    data = with_gaps(case.simulate([150] * 10), 0.05, whole_rows=case.whole_rows)
    for _, scores in sp.checks.residuals(case.model(), data).to_frame().iloc[:, 2:].items():
        assert scores.count() > 1100
        assert stats.kstest(scores.dropna(), "norm").pvalue > 1e-3
        assert abs(scores.autocorr()) < 0.1


@cases(["vector_autoregression"], pytest.mark.slow, pytest.mark.thorough)
@pytest.mark.optimised
def test_forecasts_cover_the_future_and_their_means_are_those_of_their_samples(case):
    data, model = case.simulate([12] * 400), case.model()
    past = sp.Sequences(
        [y[:9] for y in data.observations], data.inputs and [x[:9] for x in data.inputs]
    )
    ahead = sp.forecast(
        model, past, 3, inputs=data.inputs and [x[9:] for x in data.inputs], samples=400
    )
    truth, samples = np.array(data.observations)[:, 9:], np.array(ahead.samples())
    low, high = np.array(ahead.quantile([0.05, 0.95])).swapaxes(0, 1)
    if angles := model.emission.circular_channels():  # Quantiles lie on one turn, from the lowest.
        is_angle = np.isin(range(truth[0, 0].size), angles)
        truth = np.where(is_angle, low + (truth - low) % (2 * np.pi), truth)
    # With ties, the open interval holds at most 90% and the closed one at least.
    assert ((low < truth) & (truth < high)).mean() < 0.93
    assert ((low <= truth) & (truth <= high)).mean() > 0.87
    mean, plain = np.array(ahead.mean()), [*range(truth[0, 0].size)]
    if model.emission.channel_symbols() or model.emission.circular_channels():
        plain = plain[:1] * (len(plain) > 1)
    errors = ((samples.mean(1) - mean) / (samples.std(1) + 1e-9) * 20).reshape(1200, -1)[:, plain]
    assert (np.abs(errors.mean(0)) < 0.4).all() and (errors.std(0) < 2).all()


@thorough_but_for_some
def test_imputing_keeps_what_is_there_and_gives_data_that_the_model_allows(case):
    data = with_gaps(case.simulate([25, 1, 9]), 0.3, whole_rows=case.whole_rows)
    before = np.concatenate(data.observations)
    for sample in (False, True):
        filled = sp.impute(case.model(), data, sample=sample)
        after = np.concatenate(filled.observations)
        assert np.isfinite(after).all()
        assert_array_equal(after[~np.isnan(before)], before[~np.isnan(before)])
    assert np.isfinite(case.model().log_likelihood(filled))
