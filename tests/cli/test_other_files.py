"""`apply` on a file that is written otherwise than the fitted one, or with damaged settings."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.cli import main
from tests.cli.files import TRUTH, sequences, table, written

QUIET = "--out out --no-report"
CHAIN = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
KEY = "seqppl command"


@pytest.fixture
def warnings_on(segment, sites, capsys):
    """Gives what the model m, which is fitted to percentages, says of another table."""
    percent = (100 * table()["share"]).map("{:.1f}%".format)
    table().assign(share=percent).to_csv("sites.csv", index=False)
    segment(f"{sites} --observe share --labels word --save m")

    def warnings_on(frame, *flags):
        frame.to_csv("new.csv", index=False)
        assert main(["apply", "m", "new.csv", *flags]) == 0
        return capsys.readouterr().err

    return warnings_on


def test_a_column_in_another_unit_is_noticed(warnings_on):
    shares = table(1)
    now, then = shares["share"].mean(), 100 * table()["share"].mean()
    assert f"'share' are about {now:.2g} in size, but were about {then:.2g}" in warnings_on(shares)
    assert "'share' are" in warnings_on(shares.rename(columns={"share": "s"}), "--observe", "s")
    percentages = shares.assign(share=100 * shares["share"])
    assert warnings_on(percentages) == warnings_on(percentages.iloc[:20]) == ""
    assert "times were dates" in warnings_on(percentages.assign(day=np.arange(100)))


def test_labels_are_found_in_any_letter_case(apply, warnings_on):
    table().rename(columns=str.upper).to_csv("new.csv", index=False)
    assert "Costs on the labels" in apply("m new.csv")


def test_a_model_of_quarters_refuses_months(segment, apply):
    for name, frequency in (("quarters.parquet", "Q"), ("months.parquet", "M")):
        times = pd.period_range("2000", periods=100, freq=frequency)
        table()[["x"]].assign(time=times).to_parquet(name)
    segment("quarters.parquet --time time --save m")
    assert "The file's rows are 31 days" in apply("m months.parquet", status=2)


def test_the_category_none_is_no_missing_value_in_a_file_that_has_no_other(apply, sites):
    frame = table().assign(pain=np.array(["None", "Mild"])[TRUTH])
    frame["wind"] = frame["pain"]
    parts = {
        "pain": sp.emissions.Categorical([[0.9, 0.1], [0.2, 0.8]], symbols=["None", "Mild"]),
        "x": sp.emissions.Regression(intercept=[0, 10], weight=[[1], [2]]),
    }
    roles = {"observations": ["pain", "x"], "inputs": ["wind"]}
    model = sp.HMM(2, sp.emissions.PerColumn(parts), **CHAIN).matched_to(sequences(frame, **roles))
    sp.save(model := model.with_parameters({"emission.x.scale": 9}), "m")
    (new := frame.assign(pain="None", wind="None")).to_csv("sites.csv", index=False)
    apply(f"m {sites} {QUIET}")
    assert_allclose(written().p_1, model.infer(sequences(new, **roles)).to_frame().p_1, atol=1e-6)


def test_a_set_of_labels_may_list_states_whose_names_are_text(apply, sites):
    sp.save(sp.HMM(["1", "2"], sp.emissions.Gaussian([0, 10], 1), **CHAIN), "m")
    table().assign(code=["any", *(TRUTH[1:] + 1)]).to_csv("sites.csv", index=False)
    apply(f"m {sites} --observe x --labels code --set any=1,2 --clamp {QUIET}")
    assert written().action.tolist() == (TRUTH + 1).tolist()


@pytest.mark.parametrize(
    "damage",
    [
        {"flags": {"--costs": [[0, 5], [1, 0]]}},
        {"flags": {"--by": [{}]}},
        {"flags": {"--out": "elsewhere"}},
        {"step": {"seconds": 0}},
        {"step": {"moons": 1}},
        {"sizes": None},
    ],
)
def test_damaged_settings_are_refused(apply, sites, damage):
    model = sp.HMM(2, sp.emissions.Gaussian([0, 10], 1), **CHAIN)
    sp.save(model, "m", metadata={KEY: {"flags": {}, "step": {}, "sizes": {}} | damage})
    assert "saved in m are damaged" in apply(f"m {sites} --observe x", status=2)


def test_the_users_own_metadata_is_not_obeyed_and_is_kept(apply, sites):
    own = {"flags": {"--by": ["nothing"]}, "step": {"seconds": 1}}
    sp.save(sp.HMM(2, sp.emissions.Gaussian([0, 10], 1), **CHAIN), "m", metadata=own)
    apply("m sites.csv --observe x --save m2")
    assert sp.load_metadata("m2").items() > own.items()
