"""Inference in a switching vector autoregression, with emissions fused into the recursion."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from physio_ext import reference
from physio_ext.ops import chain_support as chain
from physio_ext.ops.backends import uses_reference
from physio_ext.ops.checks import check_leading, check_like, check_rank, check_tensors
from physio_ext.ops.native import Task
from physio_ext.reference import Decoded, Filtered, Posterior, SvarStatistics
from physio_ext.reference.chain import Lengths

# The limit on (P + 1) × D. Each mode's moments take its square in memory.
MAX_REGRESSORS = 1024


def svar_posterior(
    y: Tensor,
    coefficients: Tensor,
    covariances: Tensor,
    transition: Tensor,
    initial: Tensor,
    lengths: Lengths = None,
    *,
    intercepts: Tensor | None = None,
) -> Posterior:
    """`forward_backward` for a switching VAR; differentiable in `y` and in every parameter.

    In mode k, y[t] is Gaussian with covariance `covariances[k]` around
    `intercepts[k] + sum_p coefficients[k, p] @ y[t - 1 - p]`. A step carries no evidence if any
    channel of it or of one of its lags is NaN or lies before the start.

    Args:
        y: [B,T,D], NaN where missing.
        coefficients: [K,P,D,D].
        covariances: [K,D,D], symmetric and positive definite.
        transition: [K,K], where `transition[i, j]` is P(next = j | now = i).
        initial: [K], the probabilities of the first step's mode.
        lengths: [B], each from 1 to T. What lies past a length is never read.
        intercepts: [K,D], or None for zeros.
    """
    arguments = y, coefficients, covariances, transition, initial, lengths, intercepts
    return Posterior(*_route(_posterior, reference.svar_posterior, *arguments))


def svar_filter(
    y: Tensor,
    coefficients: Tensor,
    covariances: Tensor,
    transition: Tensor,
    initial: Tensor,
    lengths: Lengths = None,
    *,
    intercepts: Tensor | None = None,
) -> Filtered:
    """Marginals given only the steps so far. Arguments as `svar_posterior`; no gradients."""
    arguments = y, coefficients, covariances, transition, initial, lengths, intercepts
    return Filtered(*_route(_filter, reference.svar_filter, *arguments))


def svar_viterbi(
    y: Tensor,
    coefficients: Tensor,
    covariances: Tensor,
    transition: Tensor,
    initial: Tensor,
    lengths: Lengths = None,
    *,
    intercepts: Tensor | None = None,
) -> Decoded:
    """The most probable path, all -1 if none is possible. Arguments as `svar_posterior`."""
    arguments = y, coefficients, covariances, transition, initial, lengths, intercepts
    return Decoded(*_route(_viterbi, reference.svar_viterbi, *arguments))


def svar_statistics(
    y: Tensor,
    coefficients: Tensor,
    covariances: Tensor,
    transition: Tensor,
    initial: Tensor,
    lengths: Lengths = None,
    *,
    intercepts: Tensor | None = None,
) -> SvarStatistics:
    """EM's E-step, fused, with no [B,T,K] output. Arguments as `svar_posterior`."""
    arguments = y, coefficients, covariances, transition, initial, lengths, intercepts
    return SvarStatistics(*_route(_statistics, reference.svar_statistics, *arguments))


def _route(operator: Callable[..., Any], plain: Callable[..., Any], *arguments: Any) -> Any:
    y, coefficients, covariances, transition, initial, lengths, intercepts = arguments
    check_tensors(
        y=y,
        coefficients=coefficients,
        covariances=covariances,
        transition=transition,
        initial=initial,
    )
    if intercepts is not None:
        check_tensors(intercepts=intercepts)
    positional = y, coefficients, covariances, transition, initial, chain.as_lengths(lengths, y)
    if uses_reference(y, "svar"):
        _check(*positional, intercepts)
        return plain(*positional, intercepts=intercepts)
    return operator(*positional, intercepts)


def _check(
    y: Tensor,
    coefficients: Tensor,
    covariances: Tensor,
    transition: Tensor,
    initial: Tensor,
    lengths: Tensor | None,
    intercepts: Tensor | None,
) -> int:
    channels = check_leading("y", y, "BTD")[2]
    if channels == 0:
        raise ValueError(f"y has no channels: its shape is {list(y.shape)}")
    modes, lags, _, _ = check_rank("coefficients", coefficients, "KPDD")
    chain.check_modes("coefficients", modes)
    if (lags + 1) * channels > MAX_REGRESSORS:
        raise ValueError(
            f"coefficients has {lags} lags and y has {channels} channels, "
            f"but (lags + 1) × channels may be at most {MAX_REGRESSORS}"
        )
    check_like("coefficients", coefficients, (modes, lags, channels, channels), y)
    check_like("covariances", covariances, (modes, channels, channels), y)
    check_like("intercepts", intercepts, (modes, channels), y)
    chain.check_chain("y", y, modes, transition, initial, lengths)
    return modes


def _allocate(output: str, y: Tensor, coefficients: Tensor, *others: Any) -> Tensor:
    if output == "grad_y":
        return y.new_empty(y.shape)
    modes, lags, channels, _ = coefficients.shape
    features = (lags + 1) * channels + 1
    return y.new_empty(modes, features, features, dtype=torch.float64)


def _differentiate(
    needed: tuple[bool, ...], arguments: tuple[Any, ...], *gradients: Tensor | None
) -> tuple[Tensor | None, ...]:
    y, coefficients, covariances, transition, initial, _, intercepts = arguments
    backward = _backward_with_y if needed[0] else _backward
    first, counts, moments, *grad_y = backward(
        *arguments, *chain.posterior_gradients(y, *gradients)
    )

    # With x as in SvarStatistics, a mode's residual is R x, where R holds running sums over lags.
    # With precision S its log-density is (log det S - (R x)' S (R x)) / 2 plus a constant, and
    # `moments` is outer(x, x), summed with each log-density's gradient as its weight.
    modes, lags, channels, _ = coefficients.shape
    identity = torch.eye(channels, dtype=torch.float64, device=y.device).expand(modes, -1, -1)
    running = torch.cat([identity[:, None], -coefficients.double()], 1).cumsum(1)
    offset = y.new_zeros(modes, channels) if intercepts is None else intercepts
    residual = torch.cat([running.transpose(1, 2).flatten(2), -offset[..., None].double()], 2)
    # Unlike inv, inv_ex does not wait for a GPU in order to check its result.
    precision = torch.linalg.inv_ex((covariances.double() + covariances.mT) / 2).inverse
    pull = precision @ residual @ moments
    grad_covariances = (pull @ residual.mT - moments[:, -1:, -1:] * identity) @ precision / 2
    by_lag = pull[..., channels:-1].unflatten(2, (lags, channels)).transpose(1, 2)
    grad_coefficients = by_lag.flip(1).cumsum(1).flip(1)
    return (
        grad_y[0] if grad_y else None,
        grad_coefficients.to(y.dtype),
        grad_covariances.to(y.dtype),
        chain.through_log(counts, transition),
        chain.through_log(first, initial),
        None,
        None if intercepts is None else pull[..., -1].to(y.dtype),
    )


_kernel = chain.EmissionKernel(
    "svar",
    "Tensor y, Tensor coefficients, Tensor covariances, "
    f"{chain.CHAIN_ARGUMENTS}, Tensor? intercepts",
    _check,
    _allocate,
)
_SUMS = "total_first", "total_counts", "moments"
_posterior = _kernel.define("svar_posterior", chain.POSTERIOR, backward=_differentiate)
_filter = _kernel.define("svar_filter", chain.FILTER)
_viterbi = _kernel.define("svar_viterbi", chain.VITERBI)
_statistics = _kernel.define(
    "svar_statistics", chain.Question(Task.smooth, ("log_likelihood", *_SUMS))
)
_backward = _kernel.define(
    "svar_backward", chain.Question(Task.smooth, _SUMS), takes_gradients=True
)
_backward_with_y = _kernel.define(
    "svar_backward_with_y", chain.Question(Task.smooth, (*_SUMS, "grad_y")), takes_gradients=True
)
