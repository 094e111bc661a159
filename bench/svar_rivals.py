"""The switching VAR's posterior in other libraries, each written to be as fast as it can.

All return marginals, log-likelihoods and, but for hmmlearn, transition counts. Each imports its own
library, so that a host may lack the others.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def log_emission(xp: Any, y: Any, coefficients: Any, covariances: Any) -> Any:
    """Log-densities [...,T,K] by one matrix product. `xp` is numpy, jax.numpy or torch."""
    modes, lags, channels, _ = coefficients.shape
    factor = xp.linalg.cholesky(covariances)
    identity = xp.broadcast_to(xp.eye(channels, dtype=y.dtype), covariances.shape)
    residual = xp.concatenate([identity, *(-coefficients[:, p] for p in range(lags))], axis=2)
    whitening = xp.linalg.solve(factor, residual).reshape(modes * channels, -1)
    steps = y.shape[-2]
    lagged = xp.concatenate([y[..., lags - p : steps - p, :] for p in range(lags + 1)], axis=-1)
    squares = (lagged @ whitening.T) ** 2
    if channels > 1:
        squares = squares.reshape(*lagged.shape[:-1], modes, channels).sum(-1)
    log_peak = (
        -xp.log(xp.einsum("kii->ki", factor)).sum(1) - channels * float(np.log(2 * np.pi)) / 2
    )
    logs = log_peak - squares / 2
    return xp.concatenate([xp.zeros_like(logs[..., :lags, :]), logs], axis=-2)


def _forward_step(predicted: Tensor, emission: Tensor, transition: Tensor) -> tuple[Tensor, ...]:
    joint = predicted * emission
    scale = joint.sum(1, keepdim=True)
    filtered = joint / scale
    return filtered, scale, filtered @ transition


def torch_chain(logs: Tensor, transition: Tensor, initial: Tensor) -> tuple[Tensor, ...]:
    """The scaled recursion, batched. It is quicker than `px.reference`, and can underflow."""
    peak = logs.detach().amax(2, keepdim=True)
    emissions = (logs - peak).exp().transpose(0, 1).contiguous()
    predicted, rows = initial.expand(len(logs), -1), []
    for emission in emissions:
        *row, predicted = _forward_step(predicted, emission, transition)
        rows.append(row)
    filtered, scales = (torch.stack(part) for part in zip(*rows, strict=True))
    ratios = emissions / scales
    futures = [torch.ones_like(predicted)]
    for ratio in ratios.unbind()[:0:-1]:
        futures.append((ratio * futures[-1]) @ transition.T)
    future = torch.stack(futures[::-1])
    counts = filtered[:-1].permute(1, 2, 0) @ (ratios * future)[1:].transpose(0, 1) * transition
    log_likelihood = scales.log().sum((0, 2)) + peak.sum((1, 2))
    return (filtered * future).transpose(0, 1), log_likelihood, counts


def torch_posterior(
    y: Tensor, coefficients: Tensor, covariances: Tensor, *chain: Tensor, emit: Any = log_emission
) -> tuple[Tensor, ...]:
    return torch_chain(emit(torch, y, coefficients, covariances), *chain)


def dynamax_chain(logs: Any, transition: Any, initial: Any) -> tuple[Any, ...]:
    import jax
    from dynamax.hidden_markov_model import hmm_smoother

    def one(sequence: Any) -> tuple[Any, ...]:
        posterior = hmm_smoother(initial, transition, sequence)
        return posterior.smoothed_probs, posterior.marginal_loglik, posterior.trans_probs

    # XLA compiles the loop of one sequence far better without a batch axis.
    return tuple(x[None] for x in one(logs[0])) if len(logs) == 1 else jax.vmap(one)(logs)


def dynamax_posterior(y: Any, coefficients: Any, covariances: Any, *chain: Any) -> tuple[Any, ...]:
    import jax.numpy as jnp

    return dynamax_chain(log_emission(jnp, y, coefficients, covariances), *chain)


def jax_posterior(
    y: Any, coefficients: Any, covariances: Any, transition: Any, initial: Any
) -> tuple[Any, ...]:
    """`torch_posterior`, with its loops as scans."""
    import jax.numpy as jnp
    from jax.lax import scan

    logs = log_emission(jnp, y, coefficients, covariances).swapaxes(0, 1)
    peak = logs.max(2, keepdims=True)
    emissions = jnp.exp(logs - peak)

    def forward(predicted: Any, emission: Any) -> tuple[Any, Any]:
        joint = predicted * emission
        scale = joint.sum(1, keepdims=True)
        return joint / scale @ transition, (joint / scale, scale)

    def backward(future: Any, ratio: Any) -> tuple[Any, Any]:
        return (ratio * future) @ transition.T, future

    _, (filtered, scales) = scan(forward, jnp.broadcast_to(initial, logs.shape[1:]), emissions)
    ratios = emissions / scales
    _, future = scan(backward, jnp.ones_like(logs[0]), ratios, reverse=True)
    counts = jnp.einsum("tbi,tbj->bij", filtered[:-1], (ratios * future)[1:]) * transition
    return (filtered * future).swapaxes(0, 1), (jnp.log(scales) + peak).sum((0, 2)), counts


def jitted(function: Callable[..., Any], tensors: list[Tensor]) -> Callable[[], Any]:
    """A call of the compiled function on arrays that JAX already holds."""
    import jax
    import jax.numpy as jnp

    arrays, compiled = (
        [jnp.asarray(tensor.numpy(force=True)) for tensor in tensors],
        jax.jit(function),
    )
    return lambda: jax.block_until_ready(compiled(*arrays))


def hmmlearn_posterior(tensors: list[Tensor]) -> Callable[[], Any]:
    """hmmlearn's scaling mode, given autoregressive emissions through its extension point."""
    from hmmlearn.base import BaseHMM

    y, coefficients, covariances, transition, initial = (t.double().numpy() for t in tensors)

    class Autoregressive(BaseHMM):
        def _compute_log_likelihood(self, series: np.ndarray) -> np.ndarray:
            return log_emission(np, series, coefficients, covariances)

    model = Autoregressive(len(initial), implementation="scaling")
    model.startprob_, model.transmat_ = initial, transition

    def run() -> tuple[np.ndarray, np.ndarray]:
        total, marginals = model.score_samples(y.reshape(-1, y.shape[2]), [y.shape[1]] * len(y))
        return marginals.reshape(*y.shape[:2], -1), np.array(total)

    return run
