"""A subclass that overrides a public method must not inherit the shortcuts that stand in for it.

A built-in family has its own formulas for the log-density, the M-step, draws, the mean and the cdf,
which never call `distribution`. A subclass gets the general ones of `Family` back.
"""

from collections.abc import Mapping

Shortcuts = Mapping[str, tuple[str, ...]]
"""For each public method, the private attributes that may stand in for it."""

SHORTCUTS: Shortcuts = {
    "distribution": (
        "_log_prob",
        "_log_density",
        "_closed_form",
        "_statistics",
        "_sample",
        "draw_observations",
        "_mean",
        "typical_value",
        "_cdf",
        "_cumulative",
        "is_discrete",
        "_check_support",
        "_is_location_family",
        "canonical_form",
        "_features",
        "_start",
    ),
    "guess": ("_start",),
}


def is_overridden(kind: type, name: str) -> bool:
    """Whether a class from outside this package defines the attribute that `kind` has."""
    return not _definer(kind, name).__module__.startswith("seqppl.")


def drop_shortcuts(kind: type, shortcuts: Shortcuts, general: type) -> None:
    for public, names in shortcuts.items():
        for name in names if is_overridden(kind, public) else ():
            if not is_overridden(kind, name):
                setattr(kind, name, vars(_definer(general, name))[name])


def without(*names: str) -> Shortcuts:
    """For a family in which these already follow its `distribution`."""
    return {public: tuple(x for x in own if x not in names) for public, own in SHORTCUTS.items()}


def _definer(kind: type, name: str) -> type:
    return next(base for base in kind.__mro__ if name in vars(base))
