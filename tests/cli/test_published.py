"""Published fits, each from its file in one command."""

import shlex

import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from tests.cli.files import figure, written
from tests.marks import thorough

pytestmark = pytest.mark.corpus

CAV = "--by id --time years --family state=observed --continuous --exact 4 --start 1"
BOTH_WAYS = "--allowed 1:2,1:4,2:1,2:3,2:4,3:2,3:4"
MISREAD = "--allowed 1:2,1:4,2:3,2:4,3:4 --misread 1:2,2:1,2:3,3:2"
FEV = (
    "--by id --time days --observe fev --states 3 --continuous --allowed 0:1,0:2,1:2 --exact 2 "
    "--start 0 --silent 2=999 --emission-inputs acute --tied weight --fitter gradient"
)
ELK = (
    "--by id --family step=gamma --family angle=von-mises --zero-inflated step "
    "--transition-inputs dist_water"
)


def test_heart_transplants_have_the_rates_of_msm(reference_data, segment):
    path = shlex.quote(str(reference_data / "published" / "cav.csv"))
    segment(f"{path} {CAV} {BOTH_WAYS} --fitter gradient --save m")
    fit = sp.load("m")
    rates = fit.model.transition.rate
    assert -2 * fit.log_likelihood == pytest.approx(3968.797893, abs=2e-3)
    published = [0.12787, 0.04250, 0.22512, 0.34261, 0.04021, 0.13062, 0.30648]
    assert_allclose(rates[rates > 0], published, atol=3e-4)


@pytest.mark.thorough
def test_a_new_patient_has_the_outlook_of_msm(reference_data, segment, apply, tmp_path):
    path = shlex.quote(str(reference_data / "published" / "cav.csv"))
    segment(f"{path} {CAV} {BOTH_WAYS} --save m")
    (tmp_path / "new.csv").write_text("id,years,state\nann,0,1\n")
    (tmp_path / "when.csv").write_text("years\n1\n10\n")
    for ahead in ("--forecast 1,10", "--future when.csv"):
        apply(f"m new.csv {ahead} --out out --no-report")
        found = written("forecast").set_index("years").loc[10, "p_1":"p_4"].astype(float)
        assert_allclose(found, [0.309407, 0.097500, 0.087873, 0.505221], atol=1e-3)


@pytest.mark.parametrize(
    ("file", "flags", "expected"),
    [
        ("speed/speed.csv", "--observe rt", -88.73),
        thorough("published/cav.csv", f"{CAV} {MISREAD} --fitter gradient", -3951.829199 / 2),
        thorough("published/cav.csv", f"{CAV} {BOTH_WAYS} --transition-inputs sex", -3954.777 / 2),
        thorough("published/fev.csv", FEV, -51597.890914 / 2),
        thorough("published/elk.csv", ELK, -1887.4456),
        thorough(
            "published/gnp.csv",
            "--observe growth --time quarter --autoregressive 4 --hamilton --stationary",
            -181.26339,
        ),
    ],
    ids=["speed", "cav misread", "cav with sex", "fev", "elk", "gnp"],
)
def test_the_published_likelihood(reference_data, segment, file, flags, expected):
    text = segment(f"{shlex.quote(str(reference_data / file))} {flags}")
    assert figure(text, "log-likelihood") == pytest.approx(expected, abs=0.01)
