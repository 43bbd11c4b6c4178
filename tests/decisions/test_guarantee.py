"""Guarantees keep their promise, are the cheapest of their kind, and say what they need."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment

import seqppl as sp
from seqppl import losses
from seqppl.decisions._conformal import allowed_errors, least_threshold
from seqppl.guarantees._matching import Matching
from tests.checks.test_checks import DATA, MODEL
from tests.decisions import costs
from tests.marks import slow, thorough

WRONG = MODEL.with_parameters({"emission.mean": [0.3, 1.8], "emission.scale": [0.4, 0.4]})
STEPS, CHANGE = losses.CostMatrix([[0, 2], [1, 0]]), losses.ChangeTime("on", early=1, late=2)
ON = np.array(DATA.labels) == "on"


def events(tolerance):
    return losses.Events("on", miss=2, false_alarm=1, tolerance=tolerance, timing=0.1, samples=50)


def most_matches(alarms, steps, tolerance):
    near = np.abs(np.subtract.outer(alarms, steps)) <= tolerance
    return near[linear_sum_assignment(near, maximize=True)].sum()


def error_rate(loss, kind, actions, data, within=None):
    """Each promised share, written out plainly."""
    on = np.array(data.labels) == "on"
    if isinstance(loss, losses.Events):
        entries = [np.flatnonzero(x) for x in np.diff(on.astype(int), prepend=0) > 0]
        hits = [most_matches(*x, loss._tolerance) for x in zip(actions, entries, strict=True)]
        if kind == "misses":
            return 1 - sum(hits) / sum(map(len, entries))
        return np.mean(np.array(hits) < list(map(len, actions)))
    if isinstance(loss, losses.ChangeTime):
        actions, change = np.array(actions), costs.first_steps(on, True)
        late = (actions == 12) | (actions - change > (12 if within is None else within))
        return late[change < 12].mean() if kind == "misses" else np.mean(actions < change)
    marked = np.array(actions) == "on"
    if kind == "false_alarms":
        return (marked & ~on).any(1).mean()
    return (~marked)[on].mean() if kind == "misses" else marked[~on].mean()


@pytest.mark.parametrize("share", [0.05, 0.3, 0.8])
def test_the_bound_is_exact_when_each_sequence_is_left_out_in_turn(share):
    """That is the average over all orders of the sequences, so it needs no margin for chance."""
    rng, tightest = np.random.default_rng(0), -np.inf
    for _ in range(30):
        counts = rng.choice([0, 3, 4, 5], 60)
        counts[0] = rng.integers(5, 9)
        difficulty = rng.normal(size=60) * rng.choice([0, 9]) + 30 * rng.normal() * (counts > 5)
        clearing = [x + rng.normal(size=n) for x, n in zip(difficulty, counts, strict=True)]
        excess = 0.0
        for i in np.flatnonzero(counts):
            others = np.delete(counts, i)
            held_out = np.concatenate(clearing[:i] + clearing[i + 1 :])
            threshold = least_threshold(held_out, allowed_errors(others, share, "events"))
            weight = min(1, others.max() / counts[i])
            excess += weight * ((clearing[i] > threshold).sum() - share * counts[i])
        tightest = max(tightest, excess)
    assert -3 < tightest <= 1e-9


CASES = [
    (STEPS, "misses", {"state": "on"}),
    (STEPS, "false_steps", {"state": "on"}),
    (losses.Hamming(), "false_alarms", {"state": "on"}),
    (CHANGE, "false_alarms", {}),
    (CHANGE, "misses", {"within": 1}),
    (losses.ChangeTime("on", early=9, late=1), "misses", {}),
    (events(1), "misses", {}),
    (events(1), "false_alarms", {}),
]


@pytest.mark.parametrize(("loss", "kind", "options"), CASES)
def test_the_rule_uses_just_the_errors_that_the_correction_leaves(loss, kind, options):
    rule = sp.guarantee(WRONG, DATA, loss, **{kind: 0.03}, **options)
    decision, table = rule.decide(DATA), rule.to_frame()
    rates = [
        error_rate(loss, kind, x.actions, DATA, options.get("within"))
        for x in (sp.decide(WRONG.infer(DATA), loss), decision)
    ]
    assert table["error_rate"].tolist() == pytest.approx(rates)
    assert 0.005 < rates[1] < 0.03 < rates[0]
    realised = sum(map(loss, decision.actions, DATA.labels, [MODEL.states] * 300))
    assert table["realised"]["guaranteed"] == pytest.approx(realised)
    assert rule.error_rate(DATA) == pytest.approx(rates[1])


@pytest.mark.parametrize(
    ("model", "loss", "kind", "options"),
    [
        (WRONG, *CASES[0]),
        (WRONG, *CASES[3]),
        slow(WRONG, events(0), "misses", {}),
        *(thorough(model, *case) for model in (MODEL, WRONG) for case in CASES[1:3] + CASES[4:]),
    ],
)
def test_the_promise_holds_on_new_sequences(model, loss, kind, options):
    rates = []
    for trial in range(10):
        held_out, new = (MODEL.simulate(12, 300, seed=10 + 2 * trial + i) for i in (0, 1))
        labels = held_out.labels[:60] + [None] * 240  # The same shapes compile only once.
        held_out = sp.Sequences(held_out.observations, labels=labels)
        rule = sp.guarantee(model, held_out, loss, **{kind: 0.1}, **options)
        rates.append(error_rate(loss, kind, rule.decide(new).actions, new, options.get("within")))
    assert 0.03 < np.mean(rates) < 0.1 + 2 * np.std(rates) / np.sqrt(len(rates))


def test_a_rule_is_the_best_decision_at_its_price():
    posterior = MODEL.infer(DATA)
    asking = {
        "wait": {"on": 2, "off": 0},
        "act": {"on": 0, "off": 1},
        "ask": {"on": 0.4, "off": 0.4},
    }
    rule = sp.guarantee(MODEL, DATA, losses.CostMatrix(asking), misses=0.1, state="on")
    priced = {k: x | {"on": x["on"] + rule.price * (k != "act")} for k, x in asking.items()}
    best = sp.decide(posterior, losses.CostMatrix(priced))
    assert np.array_equal(rule.decide(DATA).actions, best.actions)
    assert "'act'" in rule.promise
    action, truth = np.ogrid[:13, :13]
    table = np.maximum(truth - action, 2 * (action - truth))
    late = (truth < 12) & ((action > truth + 1) | (action == 12))
    for options, errs in [
        ({"false_alarms": 0.05}, action < truth),
        ({"misses": 0.05, "within": 1}, late),
    ]:
        rule = sp.guarantee(MODEL, DATA, CHANGE, **options)
        best = sp.decide(posterior, losses.ChangeTime("on", costs=table + rule.price * errs))
        decision = rule.decide(DATA)
        assert rule.price > 0 and decision.actions == best.actions
        expected = (table[best.actions] * posterior.change_time("on")).sum(1)
        assert decision.expected_cost == pytest.approx(expected, rel=1e-4)
        as_table = sp.guarantee(MODEL, DATA, losses.ChangeTime("on", costs=table), **options)
        assert as_table.price == pytest.approx(rule.price, rel=1e-4)


@pytest.mark.thorough
def test_added_alarms_cost_what_they_expect():
    decision = sp.guarantee(MODEL, DATA, events(1), misses=0.05).decide(DATA)
    ours = sp.checks.judge(MODEL.infer(DATA), events(1), decision).to_frame().loc["decision"]
    assert ours["realised"] == pytest.approx(ours["expected"], abs=3 * ours["standard_error"])


def test_the_matching_is_the_largest_after_every_alarm():
    rng = np.random.default_rng(0)
    for _ in range(50):
        steps, alarms = np.flatnonzero(rng.random(20) < 0.5), rng.permutation(20)
        sizes = np.cumsum(list(map(Matching(steps.tolist(), 2).add, alarms.tolist())))
        assert sizes.tolist() == [most_matches(alarms[: n + 1], steps, 2) for n in range(20)]


def test_a_loose_promise_changes_nothing_and_a_certain_model_can_still_keep_one():
    rule = sp.guarantee(MODEL, DATA, STEPS, misses=0.6, state="on")
    assert rule.price == 0 == rule.to_frame()["extra_cost"]["guaranteed"]
    assert np.array_equal(rule.decide(DATA).actions, sp.decide(MODEL.infer(DATA), STEPS).actions)
    certain = MODEL.with_parameters({"emission.scale": [0.01, 0.01]})
    for loss, kind, options in [CASES[0], CASES[3], (events(0), "misses", {})]:
        rule = sp.guarantee(certain, DATA, loss, **{kind: 0.02}, **options)
        decision = rule.decide(DATA)
        assert error_rate(loss, kind, decision.actions, DATA) < 0.02
        assert np.isfinite(decision.expected_cost).all()


def test_a_price_rises_further_where_that_is_clearly_cheaper():
    timid = MODEL.with_parameters({"emission.mean": [1.5, 2.8]})
    table = sp.guarantee(timid, DATA, STEPS, misses=0.98, state="on").to_frame()
    assert table["error_rate"]["unconstrained"] < 0.96
    assert table["extra_cost"]["guaranteed"] < -0.2 * table["realised"]["unconstrained"]


def test_an_alarm_keeps_its_false_alarms_rare():
    loss = losses.ChangeTime("on", early=1, late=20)
    change = costs.first_steps(ON, True)

    def early(alarm, among):
        return (np.array(alarm.run(DATA).actions) < change)[among].mean()

    def only(runs):
        return sp.Sequences(DATA.observations, labels=DATA.labels, weights=runs * 1.0)

    rng, rates = np.random.default_rng(0), []
    for _ in range(40):
        held_out = rng.permutation(300) < 19
        alarm = sp.Alarm(WRONG, loss, runs=only(held_out), false_alarms=0.1)
        assert early(alarm, held_out) <= 1 / 19
        rates.append(early(alarm, ~held_out))
    assert 0.06 < np.mean(rates) < 0.1 + 2 * np.std(rates) / np.sqrt(len(rates))
    assert "at most 10% of runs" in repr(alarm)
    free = sp.Alarm(WRONG, loss, runs=DATA)
    assert early(free, change >= 0) > 0.3
    assert sp.Alarm(WRONG, loss, runs=DATA, false_alarms=0.99).level == free.level
    healthy = change == 12
    alarm = sp.Alarm(WRONG, loss, runs=only(healthy), false_alarms=0.2)
    assert early(alarm, healthy) == (int(0.2 * (healthy.sum() + 1)) - 1) / healthy.sum()
    with pytest.raises(ValueError, match="at least 19 labelled"):
        sp.Alarm(WRONG, loss, runs=only(np.arange(300) < 18), false_alarms=0.05)
    with pytest.raises(TypeError, match="Give runs="):
        sp.Alarm(WRONG, loss, false_alarms=0.05)


def test_rows_in_any_order_and_partial_labels():
    dates, known = pd.date_range("2024-01-01", periods=12), np.arange(12) % 3 > 0

    def newest_first(labels):
        parts = DATA.observations, labels
        observations, labels = ([pd.Series(x, dates)[::-1] for x in part] for part in parts)
        return sp.Sequences(observations, labels=labels)

    dated = newest_first(DATA.labels)
    rule, plain = (sp.guarantee(MODEL, x, events(0), misses=0.1) for x in (dated, DATA))
    assert rule.price == plain.price
    for ours, theirs in zip(rule.decide(dated).actions, plain.decide(DATA).actions, strict=True):
        assert sorted(11 - ours) == theirs.tolist()
    partial = newest_first(np.where(known, DATA.labels, None))
    rule = sp.guarantee(MODEL, partial, STEPS, misses=0.1, state="on")
    missed = ON & known & (np.array(rule.decide(DATA).actions) != "on")
    row = rule.to_frame().loc["guaranteed"]
    assert (row["errors"], row["out_of"]) == (missed.sum(), (ON & known).sum())


def test_it_shows_itself_and_can_be_saved(tmp_path):
    rule = sp.guarantee(MODEL, DATA, CHANGE, false_alarms=0.05)
    assert repr(rule).startswith("At most 5% of the sequences are called before a change to 'on'.")
    assert "&#x27;on&#x27;" in rule._repr_html_()
    point = rule.plot().lines[-1].get_xydata()[0].tolist()
    assert point == rule.to_frame().loc["guaranteed", ["error_rate", "realised"]].tolist()
    sp.save(rule, tmp_path / "rule")
    loaded = sp.load(tmp_path / "rule")
    assert repr(loaded) == repr(rule) and loaded.decide(DATA).actions == rule.decide(DATA).actions


def test_too_few_sequences_are_told_how_many_it_takes():
    def first(count):
        return sp.Sequences(DATA.observations, labels=DATA.labels[:count] + [None] * (300 - count))

    with pytest.raises(ValueError, match=r"at least 19 labelled sequences, .* has 18 sequences"):
        sp.guarantee(MODEL, first(18), CHANGE, false_alarms=0.05)
    assert sp.guarantee(MODEL, first(19), CHANGE, false_alarms=0.05).error_rate(first(19)) == 0
    needed = int(np.ceil(19 * ON[:20].sum(1).max() / ON[:20].sum(1).mean()))
    with pytest.raises(ValueError, match=f"about {needed} labelled sequences"):
        sp.guarantee(MODEL, first(20), STEPS, misses=0.05, state="on")
    quiet = sp.Sequences(DATA.observations, labels=[["off"] * 12] * 300)
    with pytest.raises(ValueError, match="no events of 'on'"):
        sp.guarantee(MODEL, quiet, events(0), misses=0.05)


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (CHANGE, {}, "Give one of"),
        (CHANGE, {"misses": 0.1, "false_alarms": 0.1}, "Give one of"),
        (CHANGE, {"misses": 5}, "share between 0 and 1"),
        (CHANGE, {"false_steps": 0.1}, "no false steps"),
        (CHANGE, {"misses": 0.1, "state": "off"}, "about the state 'on'"),
        (STEPS, {"misses": 0.1}, "give state="),
        (STEPS, {"misses": 0.1, "state": "up"}, "no state 'up'"),
        (STEPS, {"misses": 0.1, "state": "on", "within": 2}, "within is for"),
        (losses.FScore("on"), {"misses": 0.1}, "not FScore"),
    ],
)
def test_bad_promises_say_what_is_wrong(loss, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sp.guarantee(MODEL, DATA, loss, **options)


def test_the_training_data_is_not_held_out():
    fit = sp.fit_em(sp.HMM(MODEL.states, sp.emissions.Gaussian()), DATA, restarts=1)
    with pytest.warns(UserWarning, match="fitted to this very data"):
        sp.guarantee(fit, DATA, CHANGE, false_alarms=0.05)
    with pytest.warns(UserWarning, match="fitted to this very data"):
        sp.Alarm(fit, CHANGE, runs=DATA, false_alarms=0.05)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["Bayesian", "calibrated", "tagger"])
def test_other_sources_keep_the_promise_and_know_their_training_data(kind, tmp_path):
    sets = [DATA, *(MODEL.simulate(12, 300, seed=seed) for seed in (5, 6, 7))]
    blank = sp.HMM(MODEL.states, sp.emissions.Gaussian())
    if kind == "tagger":
        sets = [
            sp.Sequences(inputs=[y[:, None] for y in x.observations], labels=x.labels) for x in sets
        ]
        source = sp.fit_gradient(sp.CRF(MODEL.states), sets[0])
    elif kind == "Bayesian":
        source = sp.fit_svi(blank, DATA, draws=16)
    else:
        source = sp.calibrate(sp.fit_em(blank, DATA, restarts=1), sets[3])
    seen, held_out, new, _ = sets
    for loss, promise, options in [CASES[0], CASES[3], (events(0), "misses", {})]:
        sp.save(sp.guarantee(source, held_out, loss, **{promise: 0.1}, **options), tmp_path / "x")
        rule = sp.load(tmp_path / "x")
        assert 0.05 < error_rate(loss, promise, rule.decide(new).actions, new) < 0.14
    for each in source, rule.source:
        with pytest.warns(UserWarning, match="fitted to this very data"):
            sp.guarantee(each, seen, CHANGE, false_alarms=0.05)
