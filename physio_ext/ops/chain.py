"""Inference in a hidden Markov chain, from an array of log-densities."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from physio_ext import reference
from physio_ext.ops import chain_support as chain
from physio_ext.ops.backends import uses_reference
from physio_ext.ops.checks import check_leading, check_tensors
from physio_ext.ops.native import Task
from physio_ext.reference import Decoded, Filtered, Posterior
from physio_ext.reference.chain import Lengths


def forward_backward(
    log_emission: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None
) -> Posterior:
    """Smoothed marginals, log-likelihoods and expected transition counts; all differentiable.

    Args:
        log_emission: [B,T,K], each mode's log-density of each step. -inf rules a mode out. A step
            that is NaN for every mode is a gap, and carries no evidence.
        transition: [K,K], where `transition[i, j]` is P(next = j | now = i).
        initial: [K], the probabilities of the first step's mode.
        lengths: [B], each from 1 to T. What lies past a length is never read.

    A zero in `transition` or `initial` is structural, and its gradient is 0. An impossible
    sequence has log-likelihood -inf, and zero marginals, counts and gradients.
    """
    arguments = log_emission, transition, initial, lengths
    return Posterior(*_route(_posterior, reference.forward_backward, *arguments))


def forward_filter(
    log_emission: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None
) -> Filtered:
    """Marginals given only the steps so far. Arguments as `forward_backward`; no gradients."""
    arguments = log_emission, transition, initial, lengths
    return Filtered(*_route(_filter, reference.forward_filter, *arguments))


def viterbi(
    log_emission: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None
) -> Decoded:
    """The most probable path, all -1 if none is possible. Arguments as `forward_backward`."""
    arguments = log_emission, transition, initial, lengths
    return Decoded(*_route(_viterbi, reference.viterbi, *arguments))


def _route(
    operator: Callable[..., Any],
    plain: Callable[..., Any],
    log_emission: Tensor,
    transition: Tensor,
    initial: Tensor,
    lengths: Lengths,
) -> Any:
    check_tensors(log_emission=log_emission, transition=transition, initial=initial)
    arguments = log_emission, transition, initial, chain.as_lengths(lengths, log_emission)
    if uses_reference(log_emission, "forward_backward"):
        _check(*arguments)
        return plain(*arguments)
    return operator(*arguments)


def _check(
    log_emission: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor | None
) -> int:
    modes = check_leading("log_emission", log_emission, "BTK")[2]
    chain.check_modes("log_emission", modes)
    chain.check_chain("log_emission", log_emission, modes, transition, initial, lengths)
    return modes


def _differentiate(
    needed: tuple[bool, ...], arguments: tuple[Tensor, ...], *gradients: Tensor | None
) -> tuple[Tensor | None, ...]:
    log_emission, transition, initial, _ = arguments
    grad_emission, counts, first = _backward(
        *arguments, *chain.posterior_gradients(log_emission, *gradients)
    )
    gaps = log_emission[..., :1].isnan()
    return (
        grad_emission.masked_fill_(gaps, 0) if needed[0] else None,
        chain.through_log(counts, transition),
        chain.through_log(first, initial),
        None,
    )


_kernel = chain.EmissionKernel(
    "forward_backward", f"Tensor log_emission, {chain.CHAIN_ARGUMENTS}", _check
)
_posterior = _kernel.define("forward_backward", chain.POSTERIOR, backward=_differentiate)
_filter = _kernel.define("forward_filter", chain.FILTER)
_viterbi = _kernel.define("viterbi", chain.VITERBI)
_backward = _kernel.define(
    "forward_backward_backward",
    chain.Question(Task.smooth, ("marginals", "total_counts", "total_first")),
    takes_gradients=True,
)
