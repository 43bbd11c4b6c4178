"""The penalties that a model's formulas and a fitter's arguments ask for, checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from seqppl.data._design import Penalty
from seqppl.data._values import is_frame, to_pandas
from seqppl.models._model import Model
from seqppl.parameters._roughness import is_identity
from seqppl.runtime._arguments import listing

_ROUNDING = 1e-6  # Of a matrix's largest entry or eigenvalue, as in one that was printed.


class Smoothing(NamedTuple):
    """A fitter's arguments of these names. `checked` puts them in plain containers."""

    lambdas: Any = None
    penalties: Any = None

    def checked(self) -> "Smoothing":
        """Each penalty becomes a pair, of its columns' names and its matrix."""
        if not isinstance(self.penalties, Mapping | None):
            raise TypeError(
                "penalties must map a name to a square frame, whose columns are named as the "
                f"inputs are. Got {type(self.penalties).__name__}."
            )
        own = {str(name): _checked_penalty(name, x) for name, x in (self.penalties or {}).items()}
        return Smoothing(_checked_lambdas("lambdas", self.lambdas), own or None)


def penalties_of(model: Model, smoothing: Smoothing) -> tuple[Penalty, ...]:
    """Those of the model's terms, and the user's own. Their `columns` are names."""
    found = [Penalty(name, *own) for name, own in (smoothing.penalties or {}).items()]
    for design in model.input_designs():
        for penalty in (x for term in design.terms for x in term.penalties):
            names = design.labels(0)
            found.append(penalty._replace(columns=tuple(str(names[i]) for i in penalty.columns)))
    return tuple(found)


def root_of(matrix: Float[np.ndarray, "C C"]) -> Float[np.ndarray, "rank C"]:
    """R with R'R = `matrix`, whose rows are orthogonal. What it leaves out is not penalised."""
    if is_identity(matrix):
        return matrix
    spectrum, axes = np.linalg.eigh(matrix)
    kept = spectrum > max(1e-10 * spectrum[-1], -2 * spectrum[0])
    return (axes[:, kept] * np.sqrt(spectrum[kept])).T


def lambdas_for(
    lambdas: Any, path: str, term: str, shape: tuple[int, ...]
) -> Float[np.ndarray, "*rows"]:
    """What the user gave for one term of one parameter. NaN leaves a lambda to the data."""
    if isinstance(lambdas, dict):
        own = lambdas.get(path, {})
        lambdas = own.get(term, lambdas.get(term)) if isinstance(own, dict) else own
    given = np.asarray(np.nan if lambdas is None else lambdas)
    if given.dtype == object or given.shape not in ((), shape):
        raise ValueError(
            f"The lambdas of {term} in {path} must be one number, or have the shape {shape}."
        )
    return np.broadcast_to(given, shape)


def require_known(lambdas: Any, terms: Mapping[str, list[str]]) -> None:
    """`terms` has the penalised terms of each path."""
    if lambdas is not None and not terms:
        raise ValueError("lambdas is for smooths and random effects, and this model has none.")
    known = [*terms, *dict.fromkeys(x for own in terms.values() for x in own)]
    for key, value in lambdas.items() if isinstance(lambdas, dict) else ():
        inner = [x for x in value if x not in terms.get(key, ())] if type(value) is dict else []
        for name in [key] * (key not in known) + inner:
            raise ValueError(
                f"lambdas names {name!r}, but the penalised parameters and terms are "
                f"{listing(known)}."
            )


def _checked_lambdas(name: str, given: Any) -> Any:
    if isinstance(given, Mapping):
        return {key: _checked_lambdas(f"{name}[{key!r}]", x) for key, x in given.items()}
    if given is None:
        return None
    try:
        values = np.array(given, float)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must hold numbers, got {given!r:.60}.") from None
    if (values < 0).any() or np.isinf(values).any():
        raise ValueError(
            f"{name} must be finite and at least 0, or NaN to be chosen from the data."
        )
    return values


def _checked_penalty(name: Any, given: Any) -> tuple[tuple[str, ...], Float[np.ndarray, "C C"]]:
    if is_frame(given):
        given = (frame := to_pandas(given)).columns, frame
    try:
        columns, matrix = tuple(map(str, given[0])), np.array(given[1], float)
        is_square = matrix.shape == (len(set(columns)), len(columns)) == matrix.shape[::-1]
    except (TypeError, ValueError, LookupError):
        is_square = False
    if not is_square or not np.isfinite(matrix).all():
        raise ValueError(
            f"penalties[{name!r}] must be a square frame of numbers, whose columns are named as "
            "the inputs are, or a pair of those names and a matrix."
        )
    symmetric = (matrix + matrix.T) / 2
    least, *_, most = np.linalg.eigvalsh(symmetric)[[0, -1]]
    if most <= 0 or max(-least, np.abs(matrix - symmetric).max()) > _ROUNDING * most:
        raise ValueError(f"penalties[{name!r}] must be symmetric, positive semidefinite and not 0.")
    return columns, symmetric
