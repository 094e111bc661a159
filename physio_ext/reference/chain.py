"""Inference in a hidden Markov chain, in log space."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

Lengths = Tensor | Sequence[int] | None


class Posterior(NamedTuple):
    marginals: Tensor  # [B,T,K]: P(mode at t | the whole sequence); 0 past a length
    log_likelihood: Tensor  # [B]
    transition_counts: Tensor  # [B,K,K]: expected number of moves from row to column


class Filtered(NamedTuple):
    marginals: Tensor  # [B,T,K]: P(mode at t | steps up to t); 0 past a length
    log_likelihood: Tensor  # [B]


class Decoded(NamedTuple):
    path: Tensor  # [B,T] int64: the most probable modes; -1 past a length
    log_probability: Tensor  # [B]: of that path and the data together


def forward_backward(
    log_emission: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None
) -> Posterior:
    log_emission, within = _with_evidence(log_emission, lengths)
    log_transition = _log(transition)
    log_filtered, log_scales, log_likelihood = _forward(log_emission, transition, initial, within)

    log_future = torch.zeros_like(log_filtered[-1])
    marginals = [log_filtered[-1].exp()]
    counts = transition.new_zeros(len(log_emission), *transition.shape)
    steps = log_emission.unbind(1)
    for t in range(len(steps) - 1, 0, -1):
        log_move = log_transition + (steps[t] + log_future - log_scales[t])[:, None, :]
        log_move = log_move.where(within[:, t, None, None], -inf)
        counts = counts + (log_filtered[t - 1][:, :, None] + log_move).exp()
        log_future = _log_sum(log_move, 2).where(within[:, t, None], 0)
        marginals.append((log_filtered[t - 1] + log_future).exp())
    return Posterior(torch.stack(marginals[::-1], 1) * within[..., None], log_likelihood, counts)


def forward_filter(
    log_emission: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None
) -> Filtered:
    log_emission, within = _with_evidence(log_emission, lengths)
    log_filtered, _, log_likelihood = _forward(log_emission, transition, initial, within)
    return Filtered(torch.stack(log_filtered, 1).exp() * within[..., None], log_likelihood)


def viterbi(
    log_emission: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None
) -> Decoded:
    log_emission, within = _with_evidence(log_emission, lengths)
    log_transition = _log(transition)
    stay = torch.arange(len(initial), device=initial.device)
    scores = _log(initial) + log_emission[:, 0]
    origins = []
    for t in range(1, log_emission.shape[1]):
        best, origin = (scores[:, :, None] + log_transition).max(1)
        scores = (best + log_emission[:, t]).where(within[:, t, None], scores)
        origins.append(origin.where(within[:, t, None], stay))

    log_probability, last = scores.max(1, keepdim=True)
    path = [last]
    for origin in reversed(origins):
        path.append(origin.gather(1, path[-1]))
    known = within & (log_probability > -inf)
    return Decoded(torch.cat(path[::-1], 1).where(known, -1), log_probability[:, 0])


def steps_within(observed: Tensor, lengths: Lengths) -> Tensor:
    """Which steps of `observed` [B,T,...] come before their sequence's end, as [B,T]."""
    batch, steps = observed.shape[:2]
    ends = torch.as_tensor([steps] if lengths is None else lengths, device=observed.device)
    return (torch.arange(steps, device=observed.device) < ends[:, None]).expand(batch, steps)


def _with_evidence(log_emission: Tensor, lengths: Lengths) -> tuple[Tensor, Tensor]:
    within = steps_within(log_emission, lengths)
    return log_emission.where(within[..., None] & ~log_emission.isnan(), 0), within


def _forward(
    log_emission: Tensor, transition: Tensor, initial: Tensor, within: Tensor
) -> tuple[list[Tensor], list[Tensor], Tensor]:
    """Each step's log filter [B,K] and log normaliser [B,1], and the log-likelihood [B]."""
    log_transition, log_predicted = _log(transition), _log(initial)
    log_filtered, log_scales = [], []
    for step in log_emission.unbind(1):
        joint = log_predicted + step
        log_scales.append(_log_sum(joint, 1)[:, None].nan_to_num(neginf=0))
        log_filtered.append(joint - log_scales[-1])
        log_predicted = _log_sum(log_filtered[-1][:, :, None] + log_transition, 1)
    possible = (log_filtered[-1] > -inf).any(1)
    log_likelihood = (torch.cat(log_scales, 1) * within).sum(1).where(possible, -inf)
    return log_filtered, log_scales, log_likelihood


def _log(probability: Tensor) -> Tensor:
    """The logarithm, with gradient 0 and not NaN at probability 0."""
    positive = probability > 0
    return probability.where(positive, 1).log().where(positive, -inf)


def _log_sum(logs: Tensor, dim: int) -> Tensor:
    """`logsumexp`, with gradient 0 and not NaN where every term is -inf."""
    peak = logs.detach().amax(dim, keepdim=True).nan_to_num(neginf=0)
    return _log((logs - peak).exp().sum(dim)) + peak.squeeze(dim)
