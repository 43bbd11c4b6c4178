"""`Smooths`: which weights of a fit are penalised, and which of them share a lambda.

A penalty names columns. It applies to each parameter whose last axis has those names, and each row
of that parameter, such as a transition or a state, has a lambda of its own.
"""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpyro.distributions import constraints

from seqppl.data._design import Penalty
from seqppl.data._moments import Moments
from seqppl.fit.task._axes import axes_of
from seqppl.fit.task._penalties import lambdas_for, require_known, root_of
from seqppl.fit.task._symmetry import are_symmetric
from seqppl.models._model import Model
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._fixed import Masks
from seqppl.parameters._paths import values_of
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._roughness import Quadratic, Roughness
from seqppl.parameters._ties import Groups
from seqppl.runtime._arguments import listing

_PRIOR_WIDTH = 2.5  # A weight's default prior has so many units of its predictor to an input's sd.
_INFORMATION = 0.25  # About the curvature that one step gives a standardised weight.


class Smooth(NamedTuple):
    """One term of one parameter. Its penalty is `root` squared.

    `groups` has each row's place among the fit's lambdas, or -1 if its weights are not fitted. Rows
    that are tied share a place, and only one of them `counts`.
    """

    path: str
    term: str
    columns: Int[np.ndarray, " C"]
    root: Float[np.ndarray, "rank C"]
    groups: Int[np.ndarray, "*rows"]
    counts: Bool[np.ndarray, "*rows"]

    def by_row(self, values: np.ndarray, other: Any = np.nan) -> np.ndarray:
        """From a value for each of the fit's lambdas."""
        return np.append(values, other)[self.groups]


class Smooths:
    """`given` has the fit's lambdas, with NaN for those that the data is to choose.

    Under its `usual` lambda, a term varies by about one unit of its predictor.
    """

    def __init__(
        self,
        start: Model,
        declared: Mapping[str, Parameter],
        penalties: tuple[Penalty, ...],
        lambdas: Any,
        free: Masks,
        ties: Groups,
        priors: Values,
    ) -> None:
        """`priors` are the model's default ones, which know the size of a weight in any units."""
        self.each: list[Smooth] = []
        self._moments = {p: cache(x.basis.moments) for p, x in declared.items() if _has_moments(x)}  # type: ignore[union-attr, arg-type]
        places: dict[Any, int] = {}
        given, usual = [], []
        for path, penalty, columns in _matches(start, declared, penalties):
            root, own = root_of(penalty.matrix), declared[path]
            keys = _keys(path, penalty.name, own, columns, free[path], ties)
            groups, counts = np.full(keys.shape, -1), np.zeros(keys.shape, bool)
            asked = lambdas_for(lambdas, path, penalty.name, keys.shape)
            sizes = np.broadcast_to(_weight_size(own, priors.get(path)), free[path].shape)
            variances, spread = self._spread(path, columns, root)
            for row in (x for x in np.ndindex(keys.shape) if keys[x] is not None):
                if keys[row] not in places:
                    places[keys[row]], counts[row] = len(places), True
                    unit = np.mean((sizes[row][columns] ** 2 * variances)[variances > 0])
                    given.append(asked[row])
                    usual.append(spread / unit)
                groups[row] = places[keys[row]]
            self.each.append(Smooth(path, penalty.name, columns, root, groups, counts))
        require_known(lambdas, self.terms())
        self.given, self.usual = np.array(given, float), np.array(usual, float)
        self._mixing = {path: self._whitening(path, declared[path]) for path in self._regressed()}

    @property
    def chosen(self) -> Bool[np.ndarray, " G"]:
        return np.isnan(self.given)

    @property
    def start(self) -> Float[np.ndarray, " G"]:
        return np.where(self.chosen, self.usual, self.given)

    def by_path(self) -> dict[str, list[Smooth]]:
        return {x.path: [y for y in self.each if y.path == x.path] for x in self.each}

    def terms(self) -> dict[str, list[str]]:
        return {path: [x.term for x in own] for path, own in self.by_path().items()}

    def roughness(self) -> Roughness:
        """The penalties at the starting lambdas, for compiled code."""

        def quadratic(x: Smooth) -> Quadratic:
            lambdas = as_working_dtype(x.by_row(self.start, 0) * x.counts)
            chosen = np.asarray(x.by_row(self.chosen, False))
            return Quadratic(x.columns, as_working_dtype(x.root), lambdas, chosen)

        return {path: tuple(map(quadratic, own)) for path, own in self.by_path().items()}

    def declarations(self, declared: Mapping[str, Parameter]) -> dict[str, Parameter]:
        """A penalty determines weights that the inputs leave open, and adds to their curvature."""
        changed = dict(declared)
        for path in self._regressed():
            basis: Any = declared[path].basis
            moments = partial(self._penalised_moments, path)
            changed[path] = declared[path]._replace(
                basis=basis._replace(mixing=self._mixing[path], moments=moments)
            )
        return changed

    def are_symmetric(self, declared: Mapping[str, Parameter], states: int) -> bool:
        """Whether the given lambdas leave the states interchangeable."""

        def of(x: Smooth) -> bool:
            given = np.nan_to_num(x.by_row(self.given), nan=-1)
            alike = len(set(given[x.groups >= 0])) < 2
            return alike or are_symmetric(declared, {x.path: given[..., None]}, states)

        return all(map(of, self.each))

    def _regressed(self) -> list[str]:
        return [path for path in self.by_path() if path in self._moments]

    def _spread(self, path: str, columns: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, float]:
        """The variance of each column, and that of the term under a lambda of 1."""
        covariance = np.eye(len(columns)) / len(columns)
        if path in self._moments and (own := self._moments[path]()).varies[columns].any():
            covariance = own.covariance[np.ix_(columns, columns)]
        inverse = root / (root**2).sum(1, keepdims=True)
        return covariance.diagonal(), max((inverse @ covariance * inverse).sum(), 1e-12)

    def _whitening(self, path: str, declared: Parameter) -> Float[np.ndarray, "2 F F"] | None:
        """The basis's `mixing`, for the inputs and the usual penalties together."""
        if (mixing := declared.basis.mixing) is None:  # type: ignore[union-attr]
            return None
        curvature, steps = mixing[1] @ mixing[1], max(self._moments[path]().count, 1)
        for x in (x for x in self.by_path()[path] if x.counts.any()):
            scales = declared.scale[..., x.columns] * np.sqrt(x.by_row(self.usual))[..., None]
            root = x.root * scales[x.counts].mean(0)
            curvature[np.ix_(x.columns, x.columns)] += root.T @ root / (_INFORMATION * steps)
        spectrum, axes = np.linalg.eigh(curvature)
        sizes = np.sqrt(spectrum.clip(1e-6))
        return np.stack([axes / sizes @ axes.T, axes * sizes @ axes.T])

    def _penalised_moments(self, path: str) -> Moments:
        """As if the inputs varied in every direction that is penalised."""
        moments = self._moments[path]()
        covariance = moments.covariance.copy()
        for x in (x for x in self.by_path()[path] if x.by_row(self.start, 0).any()):
            block, axes = np.ix_(x.columns, x.columns), x.root.T / np.linalg.norm(x.root, axis=1)
            covariance[block] += axes @ axes.T * (covariance[block].diagonal().mean() or 1)
        return moments._replace(covariance=covariance, varies=covariance.diagonal() > 0)


def _has_moments(declared: Parameter) -> bool:
    return declared.basis is not None and declared.basis.moments is not None


def _weight_size(declared: Parameter, prior: Any) -> Any:
    """That which moves the predictor by one unit for each sd of its input."""
    if hasattr(prior, "scale"):
        return np.asarray(prior.scale, float) / _PRIOR_WIDTH
    return 1.0 if declared.scale is None else declared.scale


def _matches(
    model: Model, declared: Mapping[str, Parameter], penalties: tuple[Penalty, ...]
) -> Iterator[tuple[str, Penalty, Int[np.ndarray, " C"]]]:
    """Each parameter's path, with each of its penalties and the places of that one's columns."""
    names, values, matched = model.axis_names(), values_of(model), set()
    for path, own in declared.items():
        if own.constraint is not constraints.real or not (shape := values[path].shape):
            continue
        labels = names.get(axes_of(path, own, len(shape))[-1], ())
        taken: dict[str, set[int]] = {}
        # One term may have a column fewer in another formula, so the widest comes first.
        for penalty in sorted(penalties, key=lambda x: -len(x.columns)):
            if len(labels) != shape[-1] or (columns := penalty.places_in(labels)) is None:
                continue
            matched.add(penalty.name)
            if penalty.name in taken:
                continue
            for other in (name for name, x in taken.items() if x.intersection(columns.tolist())):
                raise ValueError(
                    f"The penalties of {other} and {penalty.name} share columns of {path}. A "
                    "column takes one penalty, so s and re cannot multiply each other."
                )
            taken[penalty.name] = set(columns.tolist())
            yield path, penalty, columns
    for penalty in (x for x in penalties if x.name not in matched):
        raise ValueError(
            f"{penalty.name} penalises the weights of {listing(penalty.columns)}, and no parameter "
            "has those. Make them inputs of a regression, with no network between. A part of your "
            "own must name the last axis of its weights after them, in axis_names."
        )


def _keys(
    path: str, term: str, declared: Parameter, columns: np.ndarray, free: np.ndarray, ties: Groups
) -> np.ndarray:
    """For each row, what tells its lambda from the others. None if its weights are not fitted."""
    labels = ties.get(path, np.zeros(free.shape, int))[..., columns]
    free, keys = free[..., columns], np.full(free.shape[:-1], None, object)
    for row in (x for x in np.ndindex(keys.shape) if free[x].any()):
        tied = labels[row][labels[row] > 0]
        if not free[row].all() or len(set(tied)) not in (0, len(columns)):
            raise ValueError(
                f"{path}{list(row)} has only some of the weights of {term} fixed or tied, or has "
                "them tied to each other. Fix them all, or tie them all to those of another row."
            )
        keys[row] = tuple(tied.tolist()) or (path, term, *row[declared.tied :])
    return keys
