"""msm's likelihood of `cav` when some deaths are known only as "alive"."""

import numpy as np
import pandas as pd
import pytest

import seqppl as sp

RATE = [[0, 0.25, 0, 0.25], [0.166, 0, 0.166, 0.166], [0, 0.25, 0, 0.25], [0, 0, 0, 0]]


@pytest.mark.corpus
def test_the_first_fifty_deaths_recoded(reference_data):
    frame = pd.read_csv(reference_data / "published" / "cav.csv")
    frame.loc[np.flatnonzero(frame["state"] == 4)[:50], "state"] = 99
    data = sp.Sequences.from_frame(
        frame, observations="state", by="id", time="years", sets={99: [1, 2, 3]}
    )
    rates = sp.transitions.Continuous(RATE)
    model = sp.HMM([1, 2, 3, 4], sp.emissions.Observed(), initial=[1, 0, 0, 0], transition=rates)
    assert -2 * model.log_likelihood(data) == pytest.approx(4724.266063, abs=0.002)
