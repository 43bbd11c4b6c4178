"""Flags that are wrong, conflict or do nothing, and the help."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from seqppl.cli._main import COMMANDS, main, parser
from seqppl.cli._segment import described
from seqppl.cli._wording import in_flags
from tests.cli.files import table

SITES = "sites.csv --by site --time day"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("absent.csv", "No such file"),
        ("--observe size", "no column 'size'"),
        ("--states 0", "at least 1"),
        ("--states 2.5", "--states must be a count or names"),
        ("--states 5-2", "or a range such as 2-5"),
        ("--states a,a", "different names"),
        ("--states 100000", "107 steps cannot show 100,000 states"),
        ("--states 2-99999999999999999999", "107 steps cannot show"),
        ("--states 2-3 --costs 0,1;1,0", "--costs is for one set of states"),
        ("--states 1-3 --durations poisson", "--durations needs at least two states"),
        ("--criterion aic", "--criterion needs a range"),
        ("--states 2-3 --held-out 0.1", "--held-out needs --criterion held-out"),
        ("--fitter nuts --restarts 2", "--restarts needs --fitter em"),
        ("--costs 0,1;1", "--costs must be rows of equal length"),
        ("--costs 0,1,1;1,0,1", "With 2 states"),
        ("--change storm", "--change must be one of the states: 0, 1"),
        ("--late 5", "need --change"),
        ("--family poisson --family gamma", "--family is given twice"),
        ("--autoregressive 1", "--autoregressive is not for the family poisson"),
        ("--trials 4", "It is for binomial, multinomial"),
        ("--family binomial", "needs --trials"),
        ("--family multinomial", "a column of counts for each"),
        ("--family ordinal --levels a,b", "--levels: "),
        (
            "--family gaussian --mixture 2 --drifting",
            "--mixture cannot be combined with --drifting",
        ),
        ("--mixture 1", "--mixture must be a whole number from 2"),
        ("--mixture cont=2", "--mixture is for the column 'cont'"),
        ("--zero-inflated sites.csv", "put it before the flags"),
        ("--tied scale", "--tied: tied names 'scale', but the fields are 'rate'"),
        ("--lower-limit low", "--lower-limit must be a number"),
        ("--hamilton", "--hamilton needs --autoregressive"),
        ("--misread 0:1", "--misread needs --family observed"),
        ("--silent 1", "--silent must be STATE=X"),
        ("--allowed 0-1", "--allowed must list pairs"),
        ("--allowed 0:2", "Each name in --allowed must be one of the states"),
        ("--start 0 --stationary", "--stationary cannot be combined with --start"),
        ("--exact 1", "--exact needs --continuous"),
        ("--continuous --durations poisson", "--continuous cannot be combined with --durations"),
        ("--continuous --exact 1 --allowed 0:1,1:0", "--allowed leads out of 1"),
        ("--continuous --gaps fill", "--gaps fill needs"),
        ("--continuous --unit moon", "--unit: unit must be one of"),
        ("--longest 9", "--longest needs --durations"),
        ("--durations poisson --transition-inputs year", "give --duration-inputs"),
        ("--transition-inputs '~ exec(year)'", "--transition-inputs: Cannot read the formula"),
        ("--transition-inputs '~ 1'", "--transition-inputs names no column"),
        ("--transition-inputs year --forecast 2", "The model reads 'year', so --forecast needs"),
        ("--fill-inputs previous", "--fill-inputs does nothing"),
        ("--future sites.csv", "--future does nothing"),
        ("--forecast 0", "--forecast: steps must be at least 1"),
        ("--forecast 1.5", "--forecast must be a number of steps"),
        ("--coverage 0.5", "--coverage needs --forecast or --future"),
        ("--calibrate", "--calibrate needs --labels"),
        ("--set a=0,1", "--set needs --labels"),
        ("--no-report", "--no-report needs --out"),
        ("--sheet 2", "--sheet needs a FILE"),
        ("sites.csv --observe word", "'dry' at row 2 of column 'word' is not a number"),
        ("sites.csv --observe x --time day", "--by"),
        ("sites.csv --observe x --continuous", "--continuous needs --time"),
        (f"{SITES} --observe x --continuous", "--continuous needs --unit"),
        (f"{SITES} --observe x --labels x", "cannot be both"),
        (f"{SITES} --observe x --labels y", "different values"),
        (f"{SITES} --observe x --labels word --states 3", "names 'dry', 'wet'"),
        (f"{SITES} --observe x --emission-inputs haet", "Did you mean 'heat'?"),
        (f"{SITES} --observe x --emission-inputs slip", "'0.5x' at row 2 of column 'slip'"),
    ],
)
def test_bad_input_is_refused_by_name_before_any_work(refused, flags, message):
    table().assign(slip=["0.5x", *range(99)]).to_csv("sites.csv", index=False)
    assert message in refused(flags)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--observe x --family poisson", "is not a count"),
        ("--observe on --family gamma", "With --zero-inflated it takes 0"),
        ("--observe x --emission-inputs holes", "with --fill-inputs previous or interpolate."),
        ("--observe x --labels word --states a,b", "is an empty cell, and --set gives"),
        ("--family word=observed --states a,b", "Name all the states with --states"),
        ("--observe pain --family ordinal --levels none,mild,bad", "all with --levels"),
        ("--observe x --labels typed", "has both 'Dry' and 'dry'"),
        ("--observe x --time uneven", "fit with --continuous"),
        ("--observe x --time uneven", "--gaps ignore"),
        ("--observe x --labels word --start wet", "what --allowed, --start or --exact rules out"),
    ],
)
def test_data_that_the_model_cannot_have_gets_advice_in_flags(segment, sites, flags, advice):
    frame = table().assign(holes=[0, None, *range(98)], uneven=np.arange(100) ** 1.5)
    frame.assign(typed=["Dry", *frame["word"][1:]]).to_csv("sites.csv", index=False)
    assert advice in segment(f"{sites} {flags}", status=2)


def test_advice_is_reworded_and_a_cell_that_reads_like_it_is_not(refused):
    table().assign(x="Raise longest").to_csv("sites.csv", index=False)
    assert "'Raise longest' at row 2" in refused("sites.csv --observe x")
    assert in_flags("The states' tail is long. Raise longest.").endswith("Raise --longest.")


def test_flags_that_change_nothing_here_are_accepted(asked):
    table()[["x"]].to_csv("x.csv", index=False)
    assert asked("x.csv --gaps fill")[1].lengths.tolist() == [100]
    years = asked("--decimal , --time-format %Y")[1].to_frame()["year"]
    assert years.dt.year.tolist() == list(range(1900, 2007))


@pytest.mark.parametrize(
    "flags", ["--whole-sequence --change 1", "--encoding x", "--family x", "--coverage 90"]
)
def test_bad_flags(segment, flags):
    with pytest.raises(SystemExit, match="2"):
        segment(flags)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_its_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert "--out" in capsys.readouterr().out


def test_the_manual_has_every_flag_and_its_commands_are_accepted(capsys):
    page = (Path(__file__).parents[2] / "docs" / "command.md").read_text("utf-8")
    for name in ("segment", "apply", "monitor"):
        with pytest.raises(SystemExit):
            main([name, "--help"])
    flags = set(re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.MULTILINE))
    assert len(flags) > 50 and flags <= set(re.findall(r"--[a-z-]+", page))
    lines = re.findall(r"^seqppl (.*)", page.replace("\\\n", ""), re.MULTILINE)
    parse = parser().parse_args
    commands = [parse(shlex.split(line, comments=True)) for line in lines]
    assert len([described(x) for x in commands if x.command == "segment"]) > 5


def test_it_runs_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["seqppl", "segment", "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("seqppl", run_name="__main__")
    assert "%d/%m/%Y" in capsys.readouterr().out


@pytest.mark.slow
def test_a_plain_run_loads_nothing_that_it_does_not_use():
    program = "import sys; from seqppl.cli import main; main(['segment']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    heavy = b"sklearn matplotlib formulaic jinja2 seqppl.reporting".split()
    assert b"seqppl.cli._segment" in loaded.stdout
    assert set(heavy) & set(loaded.stdout.split()) == set()
