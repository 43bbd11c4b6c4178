"""What a point fit tells its user: status, errors, progress and the summary."""

import functools

import numpy as np
import pytest
from tqdm import tqdm

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, MultivariateGaussian, Poisson
from seqppl.runtime import _progress
from tests.fit.cases import COUNTS, POINT_FITTERS
from tests.marks import slow
from tests.models.cases import drawn

each_fitter = pytest.mark.parametrize("fitter", POINT_FITTERS)


@each_fitter
def test_one_iteration_is_not_convergence(fitter):
    with pytest.warns(UserWarning, match="max_iter") as caught:
        fit = fitter(sp.HMM(2, Poisson()), COUNTS, max_iter=1)
    assert (fit.status, len(fit.history)) == ("max_iter", 1)
    assert caught[0].filename == __file__
    assert "Raise max_iter" in repr(fit.summary())


@pytest.mark.parametrize("fitter", [*POINT_FITTERS, slow(sp.fit_nuts)])
def test_impossible_data_is_located(fitter):
    model = sp.HMM(2, Poisson(), allowed=[[1, 1], [0, 1]])
    with pytest.raises(ValueError, match="sequence 1, step 2"):
        fitter(model, sp.Sequences([[1], [1, 5, 2]], labels=[None, [0, 1, 0]]))


def test_a_forbidden_move_behind_an_unknown_label_is_located():
    data = sp.Sequences(inputs=[[1.0, 2], [3.0, 1, 2]], labels=[[0, 0], [0, None, 1]])
    with pytest.raises(ValueError, match="sequence 1, step 2"):
        sp.fit_svi(sp.CRF(2, allowed=np.eye(2)), data)


def test_a_symbol_that_no_state_emits_is_located():
    with pytest.raises(ValueError, match="sequence 0, step 1"):
        sp.fit_em(sp.HMM(2, Categorical([[0.5, 0.5, 0]] * 2)), [[0, 2, 1]])


@each_fitter
def test_progress_shows_only_if_wanted(fitter, capsys, monkeypatch):
    @functools.wraps(tqdm)
    def at_once(*arguments, **settings):
        return tqdm(*arguments, **settings | {"delay": 0, "mininterval": 0, "miniters": 1})

    monkeypatch.setattr(_progress, "tqdm", at_once)
    fitter(sp.HMM(2, Poisson()), COUNTS, restarts=2, progress=False)
    assert capsys.readouterr() == ("", "")
    fitter(sp.HMM(2, Poisson()), COUNTS, restarts=2)
    assert "start 2 of 2" in capsys.readouterr().err


def test_summary():
    fit = sp.fit_em(sp.HMM(["<i>calm", "a&b"], Poisson()), COUNTS)
    summary = fit.summary()
    text, html, frame = str(summary), summary._repr_html_(), summary.to_frame()
    for expected in ("EM, converged", "-341.879", "5 free parameters", "15.4", "0.928"):
        assert expected in text
        assert expected in html
    assert "<i>" not in html
    assert "&lt;i&gt;calm" in html
    assert frame.loc["transition[<i>calm, a&b]", "value"] == fit.model.transition[0, 1]
    assert "log_likelihood=-341.879" in repr(fit)


@pytest.mark.parametrize(
    ("emission", "family", "entry"),
    [
        (Gaussian(), "gaussian", "emission.scale[(1, 2), 1]"),
        (MultivariateGaussian(), "multivariate", "emission.covariance[(1, 2), 0, 1]"),
        (Categorical(), "categorical", "emission.probs[(1, 2), 2]"),
    ],
)
def test_summaries_of_other_families_with_odd_names(emission, family, entry):
    summary = sp.fit_em(sp.HMM(["a", (1, 2)], emission), drawn(family, [120])).summary()
    assert np.isfinite(summary.to_frame().loc[entry, "value"])
    assert entry.split("[")[0] in str(summary)
    assert entry.split("[")[0] in summary._repr_html_()
