"""What may be a mixture's component, and what each is called."""

from collections.abc import Mapping
from numbers import Real
from string import ascii_uppercase
from typing import Any

from seqppl.data._labels import SEPARATOR
from seqppl.models._hmm import HMM
from seqppl.models._model import Model
from seqppl.models._states import require_few
from seqppl.parameters._given import distinct_names
from seqppl.runtime._arguments import counted, listing, whole_number

MEMBERSHIP = "membership"


def named_components(model: Any, components: Any) -> dict[str, HMM]:
    """From the first two arguments of `MixtureOf`."""
    if isinstance(model, Mapping):
        if components is not None:
            raise TypeError("A dict of models names the components already. Leave components out.")
        model, components = list(model.values()), list(model)
    elif not isinstance(model, Model | list | tuple):
        raise TypeError(f"Expected a model, or a list or a dict of models, got {model!r:.60}.")
    if components is None and isinstance(model, Model):
        raise TypeError("Say how many components there are, as in MixtureOf(model, 2).")
    if components is None or isinstance(components, Real):
        count = whole_number("components", len(model) if components is None else components)
        require_few(count)
        components = [ascii_uppercase[c % 26] + str(c // 26 or "") for c in range(count)]
    names = distinct_names("components", components)
    models = [model] * len(names) if isinstance(model, Model) else list(model)
    if len(models) != len(names):
        raise ValueError(
            f"Got {counted(len(models), 'model')} for {counted(len(names), 'component')}."
        )
    for name in names:
        if (
            not isinstance(name, str)
            or SEPARATOR in name
            or name.startswith(MEMBERSHIP)
            or not name
        ):
            raise ValueError(
                f"A component's name begins its states' names and its parameters' paths. So it is "
                f"text with no {SEPARATOR!r}, and does not begin with {MEMBERSHIP!r}. Got {name!r}."
            )
    named: dict[Any, Any] = dict(zip(names, models, strict=True))
    for name, own in named.items():
        _require_parts(name, own)
    require_alike(named)
    return named


def _require_parts(name: str, model: Any) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"Component {name!r} must be a model, got {model!r:.60}.")
    kind = f"Component {name!r} is a {type(model).__name__}"
    if model.conditional:
        raise TypeError(
            f"{kind}, which models labels given inputs. A mixture tells its components apart by "
            "their likelihood of the observations, so it takes no tagger."
        )
    if model.component_parts():
        raise TypeError(f"{kind}. List its components beside the others.")
    if not isinstance(model, HMM) or model.node_emission() is None:
        raise TypeError(
            f"{kind}, which gives only a whole sequence's chain. A mixture needs its emission and "
            "transitions, so write them as the parts of an HMM."
        )


def require_alike(components: Mapping[str, HMM]) -> None:
    """Refuse components whose likelihoods are not of the same thing."""
    timed = [name for name, x in components.items() if x.reads_time]
    if 0 < len(timed) < len(components):
        raise ValueError(
            f"Only {listing(timed)} of the components are in continuous time. A mixture cannot mix "
            "that with discrete time, as the two read a gap between rows differently."
        )
    parts = [x.transitions for x in components.values()]
    if len({(x.time_unit, x.reads_evidence, getattr(x, "whole_history", 0)) for x in parts}) > 1:
        raise ValueError(
            "The components must have one unit of time, and agree on what is timed exactly. "
            "Otherwise their likelihoods are not comparable."
        )
    ending = [name for name, x in components.items() if x.can_end]
    if 0 < len(ending) < len(components):
        raise ValueError(
            f"Only {listing(ending)} of the components score a sequence's length too, so their "
            "likelihoods are not comparable. Give final to all of them or to none."
        )
    emissions = [x.emission for x in components.values()]
    if (
        len(
            {(x.circular_channels(), x.auxiliary_channels(), x.bound_channels()) for x in emissions}
        )
        > 1
    ):
        raise ValueError(
            "The components must read the same observations, but they disagree on which are "
            "angles or censored."
        )
    widths = {name: n for name, x in components.items() if (n := x.emission.num_channels())}
    if len(set(widths.values())) > 1:
        found = ", ".join(f"{name!r} has {counted(n, 'channel')}" for name, n in widths.items())
        raise ValueError(f"The components must read the same observations, but {found}.")
