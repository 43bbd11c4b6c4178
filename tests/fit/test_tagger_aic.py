"""The parameters that a tagger's AIC counts."""

import numpy as np
import pytest

import seqppl as sp


@pytest.mark.slow
@pytest.mark.parametrize(("fixed", "added"), [(None, 0), (["initial", "transition"], 2)])
def test_constant_inputs_count_only_where_one_stands_in_for_the_intercept(fixed, added):
    x, noise = np.random.default_rng(0).normal(size=(2, 100))

    def counted(*columns):
        data = sp.Sequences(inputs=[np.column_stack(columns)], labels=[1 * (x + noise > 0)])
        fit = sp.fit_gradient(sp.CRF(2), data, fixed=fixed)
        return round(fit.aic / 2 + fit.log_likelihood)

    assert counted(x, 0 * x, 0 * x + 1, 0 * x + 2) == counted(x) + added
