"""The chains in a checkpoint that keeps each as NumPyro's `HMCState`, as format 3 does."""

import numpy as np

from seqppl.fit.bayes._target import Target
from seqppl.fit.bayes._trajectories import evaluated
from seqppl.fit.bayes._warmup import Chain


def from_numpyro(
    targets: list[Target], fresh: list[Chain], kept: dict[str, np.ndarray]
) -> list[Chain] | None:
    """The `fresh` chains, at the kept positions and with the kept tuning. None if there are none.

    The coordinates depend on the start that EM finds, so each must have its kept density again.
    """
    chains = []
    for i, (target, chain) in enumerate(zip(targets, fresh, strict=True)):
        if f"[{i}].z" not in kept:
            return None
        point = evaluated(target, kept[f"[{i}].z"], chain.scale)
        potential = kept[f"[{i}].potential_energy"]
        if point is None or not np.isclose(point.potential, potential, rtol=1e-6, atol=0.1):
            return None
        scale = kept[f"[{i}].adapt_state.mass_matrix_sqrt_inv"].T.astype(float)
        scale = scale if scale.ndim == chain.scale.ndim else np.diag(scale)
        step_size = float(kept[f"[{i}].adapt_state.step_size"])
        chains.append(chain._replace(point=point, scale=scale, step_size=step_size))
    return chains
