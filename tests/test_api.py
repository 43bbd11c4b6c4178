"""The public names, signatures and flags are those in `api.txt`.

`python -m tests.test_api` writes the file anew.
"""

import argparse
import ast
import inspect
import pkgutil
from pathlib import Path

import seqppl as sp
from seqppl.checks._comparison import Comparison
from seqppl.cli._main import parser
from seqppl.fit.results._summary import Summary

PINNED = Path(__file__).with_name("api.txt")
PROMISE = [
    "# A program that follows the manual keeps working. A line here may break one only where users",
    "# gain, with the upgrade step in CHANGELOG.md. What the manual does not show changes freely,",
    "# and no code is kept only so that old programs run.",
]
BASES = (
    sp.models.Part,
    sp.Model,
    sp.emissions.Emission,
    sp.emissions.Family,
    sp.transitions.Transitions,
)
RETURNED = {"checks.compare()": Comparison, "Fit.summary()": Summary}


def signature(function):
    def plain(p):
        named = inspect.isfunction(p.default)
        return p.replace(annotation=p.empty, default=p.default.__name__ if named else p.default)

    given = inspect.signature(function).parameters.values()
    kept = [plain(p) for p in given if p.name not in ("self", "cls") and p.name[0] != "_"]
    return str(inspect.Signature(kept))


def assigned(kind):
    for node in ast.walk(ast.parse(inspect.getsource(kind))):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] * (ast.unparse(node.value) == "self")


def members(name, kind):
    found = {}
    for base in (x for x in kind.__mro__[::-1] if x.__module__.startswith("seqppl")):
        found |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
        found |= dict.fromkeys(assigned(base))
    for base in (x for x in BASES if x in kind.__mro__[1:]):  # Those are listed with the base.
        found = {
            member: x
            for member, x in found.items()
            if not hasattr(base, member) or member == "simulate"
        }
    for member in sorted(x for x in found if x[0] != "_" or x in ("__call__", "__getitem__")):
        value = getattr(kind, member, None)
        if not member.endswith("_request"):  # scikit-learn makes those.
            yield f"{name}.{member}{signature(value) if callable(value) else ''}"


def described(name, thing):
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from described(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing):
        made = name.split(".")[-1] in MADE
        yield name + ("" if made else signature(thing))
        yield from members(name, thing)
    elif type(thing).__module__.startswith("sklearn"):  # A scorer's signature is scikit-learn's.
        yield name
    else:
        yield name + signature(thing)


# Only the package makes these, so their constructors are its own.
MADE = ["Answers", "BayesianFit", "Decision", "Fit", "Forecast", "NetworkReport", "Posterior"]
MADE += ["Backtest", "Calibrated", "Report", "Selection", "SensorReport"]


def flags():
    (commands,) = (x for x in parser()._actions if isinstance(x, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        for flag in command._actions[1:]:
            choices = f" {{{' '.join(flag.choices)}}}" if flag.choices else ""
            spelled = " ".join(flag.option_strings) or flag.dest
            yield f"seqppl {name} {spelled}{choices} = {flag.default}"


def surface():
    returned = (line for name, kind in RETURNED.items() for line in members(f"sp.{name}", kind))
    return [*PROMISE, *described("sp", sp), *returned, *flags()]


def test_the_public_surface_is_the_pinned_one():
    assert surface() == PINNED.read_text("utf-8").splitlines()


def test_nothing_else_looks_public():
    for module in pkgutil.walk_packages(sp.__path__, "seqppl."):
        top, *rest = module.name.split(".")[1:]
        if rest:
            listed = getattr(pkgutil.resolve_name(module.name.rpartition(".")[0]), "__all__", ())
            assert module.ispkg or rest[-1].startswith("_") or rest[-1] in listed, module.name
        elif top[0] != "_" and top not in (*sp.__all__, "cli"):
            held = pkgutil.resolve_name(module.name)
            names = [name for name, x in vars(held).items() if not inspect.ismodule(x)]
            allowed = getattr(held, "__all__", ())
            assert not [x for x in names if x[0] != "_" and x not in allowed], module.name


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", "utf-8")
