"""The elk of Morales and others (2004), as R's moveHMM 1.12 fits them, with a formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.emissions import Gamma, PerColumn, VonMises, ZeroInflated
from tests.marks import thorough

pytestmark = pytest.mark.corpus


@pytest.mark.parametrize("fitter", [sp.fit_em, thorough(sp.fit_gradient)])
def test_the_distance_to_water_from_default_starts(reference_data, fitter):
    elk = pd.read_csv(reference_data / "published" / "elk.csv")
    data = sp.Sequences.from_frame(
        elk, observations=["step", "angle"], inputs="dist_water", by="id"
    )
    walk = PerColumn({"step": ZeroInflated(Gamma()), "angle": VonMises()})
    fit = fitter(sp.IOHMM(2, walk, transition_inputs="~ scale(dist_water)"), data)
    assert_allclose(fit.log_likelihood, -1887.4456, atol=5e-3)
    slopes = np.asarray(fit.model.transition_weight)[[0, 1], [1, 0], 0]
    assert_allclose(slopes, [-0.359824, 1.077818], atol=0.05)
