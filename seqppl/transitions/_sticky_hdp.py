"""`StickyHDP`: transitions under a prior that leaves needless states unused."""

from dataclasses import KW_ONLY
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Gamma, constraints

from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import Parameter, Values, parameter
from seqppl.parameters._given import checked, require_shape
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._start import Start
from seqppl.transitions._distribution import StepInputs
from seqppl.transitions._log_gamma import drawn_scores, log_density, log_variates, scores_at
from seqppl.transitions._transitions import Transitions

_HYPERPRIORS = {"alpha": (2, 0.5), "gamma": (2, 2), "kappa": (2, 0.04)}  # Shapes and rates.
_LOG_LEAST = -20.0  # About 2e-9. A probability of 0 would be impossible, and have no gradient.
_LOG_LEAST_SHAPE = -40.0
# Below a concentration of 1, the density of beta is highest where some entries are 0. A score under
# this stands for such a 0, where a point fit stays. No sampler gets there: the chance is 1e-22.
_OFF = -30.0
_SCORE = {"joint": True, "auxiliary": True, "poolable": False, "scale": 1}


class StickyHDP(Transitions):
    """The sticky hierarchical Dirichlet prior in its weak limit (Fox and others, 2011).

    The model's number of states L is then only an upper bound. The states' popularity is
    `beta ~ Dirichlet(gamma / L)`, and row j of `probs` is `Dirichlet(alpha beta + kappa e_j)`. So a
    small `gamma` favours few states, `alpha` draws the rows towards `beta`, and `kappa` makes
    states persist. Each of the three stays at a value that is given, and is otherwise fitted, under
    a gamma hyperprior that a fitter's `priors` may replace. Unless the model is given an
    `initial`, a sequence's first state is drawn from `beta`.

    What is fitted are `beta_score` and `score`, which say where each of the Dirichlets' gamma
    variates lies in its own distribution. `checks.states_used` counts the states. A point fit
    tries several numbers of states, with a `beta` of 0 for the rest, and chooses by BIC.

    >>> import seqppl as sp
    >>> model = sp.HMM(8, sp.emissions.Poisson(), transition=StickyHDP(kappa=50))
    >>> sp.sample_prior(model, [[3, 5, 9]], draws=10).samples["transition.probs"].shape
    (1, 10, 8, 8)
    """

    _: KW_ONLY
    alpha: Float[Array, ""] = parameter(constraints.positive, poolable=False)
    gamma: Float[Array, ""] = parameter(constraints.positive, poolable=False)
    kappa: Float[Array, ""] = parameter(constraints.greater_than_eq(0.0), poolable=False)
    beta_score: Float[Array, " K"] = parameter(constraints.real, "state", **_SCORE)  # type: ignore[arg-type]
    score: Float[Array, "K K"] = parameter(constraints.real, "state", "next_state", **_SCORE)  # type: ignore[arg-type]
    held: tuple[str, ...] = eqx.field(static=True, default=(), init=False)
    """Those of `alpha`, `gamma` and `kappa` that were given."""

    leaves_states_spare = True

    def __post_init__(self) -> None:
        if self.inputs is not False:
            raise ValueError("A StickyHDP reads no inputs.")
        self.held = tuple(name for name in _HYPERPRIORS if getattr(self, name) is not None)
        for name in self.held:
            if hasattr(value := getattr(self, name), "log_prob"):
                raise TypeError(
                    f"{name} must be a number. Give its hyperprior to the fitter, as "
                    f"priors={{'transition.{name}': ...}}."
                )
            require_shape(name, checked(name, value), ())

    @property
    def beta(self) -> Float[Any, " K"]:
        """Each state's popularity, or None before a fit."""
        return None if self._lacks_values() else self._xp().exp(self._log_beta())

    @property
    def probs(self) -> Float[Any, "K K"]:
        """The transition matrix, from row to column, or None before a fit."""
        return None if self._lacks_values() else self._xp().exp(self._log_probs())

    def potentials(self, inputs: StepInputs) -> Float[Array, "K K"]:
        return jnp.asarray(self._log_probs())

    def stationary_start(self) -> Float[Array, " K"]:
        """That of the prior's mean matrix. A drawn one may hardly ever leave some spare state."""
        return jnp.exp(jnp.maximum(self._log_beta(), _LOG_LEAST))

    def log_prior(self) -> Float[Array, ""]:
        top = jnp.where(
            self.beta_score > _OFF, log_density(self.beta_score, self._log_top_shape()), 0
        )
        return top.sum() + log_density(self.score, self._log_shapes()).sum()

    def sample_prior(self, rng: np.random.Generator) -> Values:
        top = drawn_scores(np.broadcast_to(self._log_top_shape(), self.beta_score.shape), rng)
        shapes = with_values(self, {"beta_score": top})._log_shapes()
        return {"beta_score": top, "score": drawn_scores(shapes, rng)}

    def sampler_start(self) -> Values:
        return {"beta_score": np.where(self.beta_score > _OFF, self.beta_score, -0.5)}

    def init(self, start: Start) -> Values:
        states, given = start.states, {p: x for p, x in values_of(self).items() if x is not None}
        values = {name: np.array(shape / rate) for name, (shape, rate) in _HYPERPRIORS.items()}
        used = np.arange(states) < (start.in_use or states)
        part = with_values(self, values | given)
        values["beta_score"] = np.where(used, scores_at(-1, part._log_top_shape()), _OFF - 10)
        part = with_values(self, values | given)
        rows = (part.alpha + part.kappa) * (0.9 * np.eye(states) + 0.1 / used.sum())
        scores = scores_at(np.log(rows), part._log_shapes())
        return values | {"score": np.where(used & used[:, None], scores, 0)}

    def with_shapes(self, states: int) -> Self:
        require_shape("beta_score", self.beta_score, (states,), ())
        require_shape("score", self.score, (states, states), ())
        return super().with_shapes(states)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        for name, numbers in _HYPERPRIORS.items():
            prior = Gamma(*map(as_working_dtype, numbers), validate_args=False)
            own: Values = {"unused": True} if name in self.held else {"prior": prior}
            declared[name] = declared[name]._replace(**own, replaceable=True)
        return declared

    def derived_parameters(self) -> dict[str, tuple[Parameter, Any]]:
        return {
            "beta": (Parameter(constraints.simplex, ("state",)), self.beta),
            "probs": (Parameter(constraints.simplex, ("state", "next_state")), self.probs),
        }

    def describe(self) -> str:
        return "sticky HDP transitions"

    # The values may have leading axes of draws here.

    def _log_top_shape(self) -> Float[Any, "*draws 1"]:
        return self._xp().log(self.gamma / self._num_states)[..., None]

    def _log_beta(self) -> Float[Any, "*draws K"]:
        xp = self._xp()
        logs = log_variates(self.beta_score, self._log_top_shape(), xp)
        return _log_softmax(xp.where(self.beta_score > _OFF, logs, -1e30), xp)

    def _log_shapes(self) -> Float[Any, "*draws K K"]:
        xp = self._xp()
        logs = xp.maximum(xp.log(self.alpha)[..., None] + self._log_beta(), _LOG_LEAST_SHAPE)
        staying = xp.log(xp.exp(logs) + self.kappa[..., None])
        return xp.where(np.eye(self._num_states), staying[..., None, :], logs[..., None, :])

    def _log_probs(self) -> Float[Any, "*draws K K"]:
        xp = self._xp()
        logs = _log_softmax(log_variates(self.score, self._log_shapes(), xp), xp)
        return xp.maximum(logs, _LOG_LEAST)

    def _lacks_values(self) -> bool:
        return any(x is None for x in values_of(self).values())

    def _xp(self) -> Any:
        return jnp if is_traced(self) else np


def _log_softmax(logs: Any, xp: Any) -> Any:
    logs = logs - logs.max(-1, keepdims=True)
    return logs - xp.log(xp.exp(logs).sum(-1, keepdims=True))
