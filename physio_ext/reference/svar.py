"""The switching vector autoregression: Gaussian emissions in front of the hidden Markov chain."""

from math import log, nan, pi
from typing import NamedTuple

import torch
from torch import Tensor

from physio_ext.reference import chain
from physio_ext.reference.chain import Decoded, Filtered, Lengths, Posterior


class SvarStatistics(NamedTuple):
    """EM's sufficient statistics. All but the first are float64 sums over the batch."""

    log_likelihood: Tensor  # [B]
    first_marginals: Tensor  # [K]
    transition_counts: Tensor  # [K,K]
    # [K,F,F]: the sum over steps with evidence of marginals[t,k] × outer(x, x), where
    # x = (y[t] - y[t-1], ..., y[t-P+1] - y[t-P], y[t-P], 1) has F = (P + 1) D + 1 entries.
    # Differences keep their precision on a large offset. Without intercepts, the other entries'
    # products with the 1 are not needed and are left 0.
    moments: Tensor


def svar_log_emission(
    y: Tensor,
    coefficients: Tensor,
    covariances: Tensor,
    lengths: Lengths = None,
    *,
    intercepts: Tensor | None = None,
) -> Tensor:
    """Each mode's log-density of each step, [B,T,K]; 0 where a step has no evidence."""
    lagged, evidence = _lagged(y, coefficients.shape[1], lengths)
    predicted = torch.einsum("kpij,btpj->btki", coefficients, lagged[:, :, 1:])
    if intercepts is not None:
        predicted = predicted + intercepts
    factor = torch.linalg.cholesky((covariances + covariances.mT) / 2)
    whitened = torch.einsum("kij,btkj->btki", factor.inverse(), lagged[:, :, :1] - predicted)
    log_peak = -factor.diagonal(dim1=1, dim2=2).log().sum(1) - y.shape[2] * log(2 * pi) / 2
    return (log_peak - whitened.square().sum(3) / 2).where(evidence[..., None], 0)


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
    log_emission = svar_log_emission(y, coefficients, covariances, lengths, intercepts=intercepts)
    return chain.forward_backward(log_emission, transition, initial, lengths)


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
    log_emission = svar_log_emission(y, coefficients, covariances, lengths, intercepts=intercepts)
    return chain.forward_filter(log_emission, transition, initial, lengths)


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
    log_emission = svar_log_emission(y, coefficients, covariances, lengths, intercepts=intercepts)
    return chain.viterbi(log_emission, transition, initial, lengths)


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
    marginals, log_likelihood, counts = svar_posterior(
        y, coefficients, covariances, transition, initial, lengths, intercepts=intercepts
    )
    lagged, evidence = _lagged(y, coefficients.shape[1], lengths)
    x = torch.cat(
        [-lagged.diff(dim=2).flatten(2), lagged[:, :, -1], evidence[..., None]], 2
    ).double()
    moments = torch.einsum("btk,btij->kij", marginals.double(), x[..., :, None] * x[..., None, :])
    if intercepts is None:
        moments[:, -1, :-1] = moments[:, :-1, -1] = 0
    first = marginals[:, 0].double().sum(0)
    return SvarStatistics(log_likelihood, first, counts.double().sum(0), moments)


def _lagged(y: Tensor, lags: int, lengths: Lengths) -> tuple[Tensor, Tensor]:
    """y[t], ..., y[t-P] as [B,T,P+1,D], 0 where a step has no evidence; and which steps have it."""
    padded = torch.nn.functional.pad(y, (0, 0, lags, 0), value=nan)
    lagged = padded.unfold(1, lags + 1, 1).flip(3).mT
    evidence = chain.steps_within(y, lengths) & ~lagged.isnan().flatten(2).any(2)
    return lagged.where(evidence[..., None, None], 0), evidence
