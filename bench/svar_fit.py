"""One EM iteration through SwitchingVAR.fit, against one of dynamax's fit_em.

Ours is a whole `fit`, with its checks and initialisation, divided by its iterations. dynamax's
compilation, initialisation and lag matrix are left out.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import LinearAutoregressiveHMM

import harness
import physio_ext as px
from svar_cases import GRID, LAGS, LONG, Shape, simulate

ITERATIONS = 50


def case(shape: Shape) -> harness.Case:
    y = simulate(shape)[0].numpy()
    ours = px.SwitchingVAR(
        shape.modes, LAGS, max_iter=ITERATIONS, tol=0, random_state=0, progress=False
    ).fit(y)

    # dynamax starts from our fit, so its first likelihood must be our score.
    rival = LinearAutoregressiveHMM(shape.modes, shape.channels, LAGS)
    start, properties = rival.initialize(
        initial_probs=jnp.asarray(ours.initial_ @ np.linalg.matrix_power(ours.transition_, LAGS)),
        transition_matrix=jnp.asarray(ours.transition_),
        emission_weights=jnp.asarray(np.concatenate(list(ours.coefficients_.swapaxes(0, 1)), 2)),
        emission_biases=jnp.zeros((shape.modes, shape.channels)),
        emission_covariances=jnp.asarray(ours.covariances_),
    )
    data = jnp.asarray(y[:, LAGS:]), jax.vmap(rival.compute_inputs)(y)[:, LAGS:]
    iterations = ITERATIONS if shape.batch * shape.steps * shape.modes < 100_000 else 3
    fit_em = jax.jit(
        lambda *arrays: rival.fit_em(
            start, properties, *arrays, num_iters=iterations, verbose=False
        )
    )

    def score(name: str, fitted: Any) -> list[float]:
        if name == harness.OURS:
            return [fitted.score(y)]
        return [(fitted[1][0] - rival.log_prior(start)) / (shape.batch * (shape.steps - LAGS))]

    return harness.Case(
        {
            harness.OURS: lambda: ours.fit(y),
            "dynamax": lambda: jax.block_until_ready(fit_em(*data)),
        },
        shape.flops(moments=True),
        repeats={harness.OURS: ITERATIONS, "dynamax": iterations},
        compared=score,
    )


if __name__ == "__main__":
    harness.main("svar_fit", {str(shape): partial(case, shape) for shape in GRID + LONG})
