"""Compiled programs on disk: a later process gets the same results, and never the wrong code."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import seqppl as sp
from seqppl.chain._numerics import safe_log
from seqppl.parameters._paths import values_of
from seqppl.parameters._precision import compiled_form
from seqppl.runtime import _cache, _compiled, _program_key
from seqppl.runtime._compiled import compiled

X = np.array([1.0, 2.0], np.float32)


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """A function that lists the files of a new cache, and forgets what this process has loaded."""
    monkeypatch.setenv("SEQPPL_CACHE", str(tmp_path))
    programs = {}
    monkeypatch.setattr(_compiled, "_programs", lambda: programs)

    def files():
        programs.clear()
        return sorted(tmp_path.glob("programs/*"))

    use_jaxs_own_cache(False)  # That of the test run would answer in place of XLA.
    yield files
    use_jaxs_own_cache(True)


def use_jaxs_own_cache(enabled):
    jax.config.update("jax_enable_compilation_cache", enabled)
    reset_cache()


log = compiled(safe_log)


def key_of(*program):
    return _program_key.program_key(program, jax.devices()[0])[0]


def test_a_kept_program_is_loaded_and_not_compiled(kept, compilations):
    np.testing.assert_allclose(log(X), np.log(X), rtol=1e-6)
    assert len(kept()) == len(compilations) == 1
    np.testing.assert_allclose(log(3 * X), np.log(3 * X), rtol=1e-6)
    assert len(kept()) == len(compilations) == 1


def test_a_program_that_calls_back_is_not_kept(kept):
    checked = compiled(eqx.error_if, static_argnums=2)
    np.testing.assert_array_equal(checked(X, np.False_, "It is wrong."), X)
    assert not kept()


def test_a_path_in_a_result_leaves_no_name_of_a_column(kept, compilations):
    family = sp.emissions.PerColumn({"okapis.seen": sp.emissions.Poisson([1.0, 2.0])})
    model = compiled_form(sp.HMM(2, family))
    assert "emission.okapis.seen.rate" in (values := compiled(values_of))(model)
    (file,) = kept()
    assert b"okapis" not in file.read_bytes()
    before = len(compilations)
    assert values(model)["emission.okapis.seen.rate"].tolist() == [1, 2]
    assert len(compilations) == before


def test_tiny_data_gets_one_kernel_and_the_same_results(kept, monkeypatch):
    data = sp.Sequences([[1, 0, np.nan, 9, 14, 2], [300, 11]])
    model = sp.HMM(2, sp.emissions.Poisson([2, 9]), initial=[1, 0], transition=[[0.5, 0.5], [0, 1]])

    def results():
        fit = sp.fit_em(model, data, max_iter=3, tol=0)
        return fit.model.emission.rate, *model.infer(data).marginals()

    usual = results()
    kept()
    monkeypatch.setattr(_compiled, "_BRIEF_ON", ("cpu",))
    monkeypatch.setattr("seqppl.chain._rescaled.forward", None)
    for brief, expected in zip(results(), usual, strict=True):
        np.testing.assert_allclose(brief, expected, rtol=1e-4, atol=1e-6)


def test_the_files_are_private(kept):
    log(X)
    (file,) = kept()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "open to others"])
def test_a_damaged_program_is_compiled_again(kept, compilations, damage):
    log(X)
    (file,) = kept()
    whole = file.read_bytes()
    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    file.write_bytes({"empty": b"", "cut": whole[:999], "flipped": flipped}.get(damage, whole))
    file.chmod(0o666 if damage == "open to others" else 0o600)
    for _ in range(2):
        np.testing.assert_allclose(log(X), np.log(X), rtol=1e-6)
        assert len(kept()) == 1 and len(compilations) == 2


def test_a_program_under_anothers_name_is_not_loaded(tmp_path):
    _cache.write(tmp_path / "own", "a", b"first")
    assert _cache.read(tmp_path / "own", "a") == b"first"
    (tmp_path / "own/a.program").rename(tmp_path / "own/b.program")
    assert _cache.read(tmp_path / "own", "b") is None


@pytest.mark.parametrize("setting", ["off", "a file", "a shared folder"])
def test_nothing_is_kept_where_it_must_not_be(kept, tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEQPPL_CACHE", setting)
    (tmp_path / "a file").touch()
    (tmp_path / "a shared folder/programs").mkdir(parents=True)
    (tmp_path / "a shared folder/programs").chmod(0o777)
    before = set(tmp_path.rglob("*"))
    np.testing.assert_allclose(log(X), np.log(X), rtol=1e-6)
    assert set(tmp_path.rglob("*")) == before


def test_the_programs_used_longest_ago_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(_cache, "MAX_BYTES", 4200)
    place = tmp_path / "own"
    for age, key in enumerate("abcd"):
        _cache.write(place, key, bytes(1000))
        os.utime(place / f"{key}.program", (age, age))
    (place / "notes.txt").write_bytes(bytes(9000))
    assert _cache.read(place, "a")
    _cache.write(place, "e", bytes(1000))
    assert sorted(x.stem for x in place.iterdir()) == ["a", "c", "d", "e", "notes"]


def test_writers_at_once_leave_a_whole_program(tmp_path):
    place, versions = tmp_path / "own", [bytes([i]) * 10**5 for i in range(8)]

    def write_and_read(contents):
        _cache.write(place, "a", contents)
        return _cache.read(place, "a")

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, versions * 5)) <= set(versions)
    assert len(list(place.iterdir())) == 1


def test_each_precision_and_setting_has_its_own_program(kept):
    x = X.astype(float)
    assert log(x).dtype == np.float32
    with jax.enable_x64():
        assert log(x).dtype == np.float64
    with sp.execution(scan="blocked"):
        log(x)
    assert len(kept()) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setitem(_program_key._VERSIONS, "numpyro", "99"),
        lambda patch: patch.setattr(_program_key, "_processor", lambda: "another"),
        lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true"),
    ],
)
def test_other_software_or_hardware_has_other_keys(change, monkeypatch):
    before = key_of(safe_log)
    assert key_of(safe_log) == before
    change(monkeypatch)
    assert key_of(safe_log) != before


def test_an_upgrade_under_a_running_process_keeps_nothing(kept, monkeypatch):
    (path, size, time), *others = _program_key._source_files()
    upgraded = [(path, size, time + 1), *others]
    before = key_of(safe_log)
    monkeypatch.setattr(_program_key, "_source_files", lambda: upgraded)
    log(X)
    assert not kept()
    monkeypatch.setattr(_program_key, "_IMPORTED_FILES", upgraded)
    assert key_of(safe_log) != before


def test_keys_tell_settings_apart():
    settings = [1, 1.0, True, "1", (1,), [1], optax.adam(0.1), optax.adam(0.2), optax.sgd(0.1)]
    assert len(set(map(key_of, settings))) == len(settings)
    assert key_of(optax.adam(0.1)) == key_of(optax.adam(0.1))


class Own(sp.emissions.Poisson):
    pass


@pytest.mark.parametrize(
    "program",
    [
        jax.tree.structure(Own([1.0, 2.0])),
        lambda x: x,
        partial(safe_log, X),
        optax.adam(lambda step: 0.1),
        cache(lambda x: x),
        jax.jit(lambda x: x),
        eqx.filter_jit(lambda x: x),
        jax.custom_jvp(lambda x: x),
    ],
)
def test_the_users_own_code_and_arrays_have_no_key(program):
    with pytest.raises(_program_key.NoKeyError):
        key_of(program)


def test_a_method_put_into_our_class_has_no_key(monkeypatch):
    structure = jax.tree.structure(sp.emissions.Poisson([1.0, 2.0]))
    assert key_of(structure)
    monkeypatch.setattr(sp.emissions.Poisson, "log_prob", lambda self, y, inputs=None: y)
    with pytest.raises(_program_key.NoKeyError):
        key_of(structure)


def test_what_jaxs_own_cache_hands_back_is_not_kept(kept):
    """It has lost its machine code, and would fail in the next process."""
    use_jaxs_own_cache(True)
    for _ in range(2):
        log(X)
        for file in (files := kept()):
            file.unlink()
    assert not files


SCRIPT = """
import json, sys, jax, numpy as np, pandas as pd, seqppl as sp
from numpyro.distributions import Normal
from seqppl.runtime._compiled import compiled

def answers(word):
    seed, columns = len(word), [word + "-1", word + "-2"]
    values = np.random.default_rng(seed).normal(np.repeat([0, 40], 40)[:, None], seed, (80, 2))
    data = sp.Sequences.from_frame(pd.DataFrame(values, columns=columns), observations=columns)
    model = sp.HMM([word + "-low", word + "-high"], sp.emissions.MultivariateGaussian())
    fit = sp.fit_em(model, data, restarts=2)
    return fit.log_likelihood, sp.decide(fit.infer(data), sp.losses.Hamming()).actions[0].tolist()

work = set()
jax.monitoring.register_event_duration_secs_listener(
    lambda name, *_, **details: "/compile/" in name and work.add(details["fun_name"])
)
prior = Normal(np.float32(100), np.float32(1), validate_args=False)
found = {word: answers(word) for word in sys.argv[1:]}
found["half"] = float(compiled(Normal.cdf)(prior, 100.0))
print(json.dumps(found | {"work": list(work), "order": str(jax.tree.leaves(prior))}))
"""


@pytest.mark.slow
def test_a_later_process_compiles_nothing_and_finds_no_trace_of_the_data(tmp_path):
    def process(hash_seed, *words):
        environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        environment |= {"SEQPPL_CACHE": str(tmp_path), "PYTHONHASHSEED": hash_seed}
        printed = subprocess.check_output([sys.executable, "-c", SCRIPT, *words], env=environment)
        return json.loads(printed), {x: x.read_bytes() for x in tmp_path.glob("programs/*")}

    first, files = process("0", "walrus")
    assert len(first["work"]) > 5 and not any(b"walrus" in x for x in files.values())
    later, later_files = process("1", "walrus", "narwhal")
    assert later["walrus"] == first["walrus"] and later_files == files
    assert later["narwhal"][1] == ["narwhal-low"] * 40 + ["narwhal-high"] * 40
    # The table of programs and the link to LAPACK are all that it traces.
    assert set(later["work"]) <= {"_Programs", "cholesky", "jit(cholesky)"}
    # NumPyro orders a distribution's fields by their hashes.
    assert later["order"] != first["order"] and later["half"] == 0.5
