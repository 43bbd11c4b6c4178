"""What `test_sharding` runs in new processes, since JAX counts its devices only once."""

import json
import sys

import jax
import numpy as np

import seqppl as sp
from seqppl.emissions import Gaussian

MOVES = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}


def results(share=slice(None)):
    """Of fits to some of the sequences, and of inference on them."""
    with sp.execution(devices=jax.local_devices()[:1]):  # Random draws depend on the lanes.
        drawn = sp.HMM(2, Gaussian([0, 3], 1), **MOVES).simulate([200, 7, 90, 1, 60, 133] * 3)
    rows, start = drawn.observations[share], sp.HMM(2, Gaussian([-1, 2], 1.5), **MOVES)
    words = [[f"w{round(y)}" for y in row] for row in rows]
    em = sp.fit_em(start, rows, max_iter=5, tol=0)
    crf = sp.fit_gradient(sp.CRF(), sp.Sequences(inputs=words, labels=drawn.labels[share]))
    posterior = em.infer(rows)
    decision = sp.decide(posterior, sp.losses.ChangeTime(1, early=1, late=5))
    return {
        "em": [*em.history, em.bic, *em.model.emission.mean, *em.model.transition.ravel()],
        "guessed": sp.fit_em(sp.HMM(2, Gaussian()), rows, restarts=2).log_likelihood,
        "gradient": sp.fit_gradient(start, rows).log_likelihood,
        "crf": [crf.objective, len(crf.model.weight)],
        "marginals": posterior.marginals()[-1][:, 0],
        "path": posterior.best_path()[-1],
        "costs": decision.expected_cost[-3:],
        "devices": len(posterior._mixture.packed_marginals.devices()),
    }


def on_devices():
    with sp.execution(devices=jax.devices()):
        counts = sp.datasets.earthquakes()["count"]
        placed, advance = set(), sp.fit.bayes._trajectories._advance

        def spy(*arguments):
            results = advance(*arguments)
            placed.update(results[0].devices())
            return results

        sp.fit.bayes._trajectories._advance = spy
        fit = sp.fit_nuts(sp.HMM(2, sp.emissions.Poisson()), counts, chains=3)
        rates = fit.samples["emission.rate"].mean((0, 1))
        return results() | {"rates": rates, "chains' devices": len(placed)}


def in_process(port, index):
    jax.distributed.initialize(
        f"127.0.0.1:{port}", 2, index, coordinator_bind_address=f"127.0.0.1:{port}"
    )
    with sp.execution(devices=jax.devices()):
        found = results(slice(5) if index == 0 else slice(5, None))
        try:
            sp.fit_em(sp.HMM(2, sp.emissions.Poisson()), [[1, 2, 3, -index]])
        except ValueError as error:
            return found | {"error": str(error)}


if __name__ == "__main__":
    found = in_process(*map(int, sys.argv[1:])) if sys.argv[1:] else on_devices()
    print(json.dumps(found, default=lambda x: np.asarray(x).tolist()))
