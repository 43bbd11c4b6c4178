"""The steps and turning angles that R's moveHMM gives for its elk and its haggis."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from seqppl.movement import steps_and_angles

pytestmark = pytest.mark.corpus


@pytest.mark.parametrize(
    ("name", "unit", "undirected"), [("elk", 1000, [729, 730]), ("haggis", 1, [])]
)
def test_steps_and_angles_are_the_published_ones(reference_data, name, unit, undirected):
    published = pd.read_csv(reference_data / "published" / f"{name}.csv")
    places, columns = published[["id", "x", "y"]], ["step", "angle"]
    found = steps_and_angles(places, by="id", unit=unit, zero_steps="east")
    assert_allclose(found[columns], published[columns], atol=1e-9)
    differs = steps_and_angles(places, by="id")["angle"].isna() != published["angle"].isna()
    assert np.flatnonzero(differs).tolist() == undirected
