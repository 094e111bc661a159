"""What the operators of every emission model share: the chain's checks, outputs and gradients.

`observed` is the model's input, [B,T,...].
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from physio_ext.ops.checks import check_like
from physio_ext.ops.native import Task, define, launch
from physio_ext.reference.chain import Lengths

MAX_MODES = 256


class Question(NamedTuple):
    """Something to ask of a chain: the kernel's task, and the names of its outputs."""

    task: Any
    outputs: tuple[str, ...]


POSTERIOR = Question(Task.smooth, ("marginals", "log_likelihood", "counts"))
FILTER = Question(Task.filter, ("marginals", "log_likelihood"))
VITERBI = Question(Task.decode, ("path", "log_likelihood"))

# The names are those in csrc/forward_backward/problem.h.
CHAIN_ARGUMENTS = "Tensor transition, Tensor initial, Tensor? lengths"
GRADIENT_ARGUMENTS = "Tensor? grad_marginals, Tensor grad_log_likelihood, Tensor? grad_counts"


class EmissionKernel(NamedTuple):
    """A kernel that joins an emission model to the recursion."""

    name: str
    arguments: str  # as in a schema, `observed` first
    check: Callable[..., int]  # checks the arguments and returns the number of modes
    allocate_own: Callable[..., Tensor] | None = None  # (name, *arguments): the model's own outputs

    def define(
        self, name: str, question: Question, *, takes_gradients: bool = False, backward: Any = None
    ) -> Callable[..., Any]:
        """Register the operator that asks this kernel a question."""
        declared = f"{self.arguments}, {GRADIENT_ARGUMENTS}" if takes_gradients else self.arguments
        names = [*question.outputs, *(argument.split()[1] for argument in declared.split(","))]
        count = self.arguments.count(",") + 1

        def allocate(*arguments: Any) -> tuple[Tensor, ...]:
            observed, modes = arguments[0], self.check(*arguments[:count])
            if takes_gradients:
                _check_gradients(observed, modes, *arguments[count:])
            return tuple(self._allocate(output, modes, arguments) for output in question.outputs)

        def compute(outputs: tuple[Tensor, ...], *arguments: Tensor | None) -> None:
            launch(self.name, question.task, **dict(zip(names, outputs + arguments, strict=True)))

        schema = f"{name}({declared}) -> ({', '.join('Tensor' for _ in question.outputs)})"
        return define(schema, allocate, compute, backward=backward)

    def _allocate(self, output: str, modes: int, arguments: tuple[Tensor, ...]) -> Tensor:
        observed = arguments[0]
        batch, steps, _ = observed.shape
        match output:
            case "marginals":
                return observed.new_empty(batch, steps, modes)
            case "log_likelihood":
                return observed.new_empty(batch)
            case "counts":
                return observed.new_empty(batch, modes, modes)
            case "path":
                return observed.new_empty(batch, steps, dtype=torch.int64)
            case "total_counts":
                return observed.new_empty(modes, modes, dtype=torch.float64)
            case "total_first":
                return observed.new_empty(modes, dtype=torch.float64)
        assert self.allocate_own is not None
        return self.allocate_own(output, *arguments)


def as_lengths(lengths: Lengths, observed: Tensor) -> Tensor | None:
    if lengths is None:
        return None
    if not isinstance(lengths, Tensor):
        try:
            lengths = torch.as_tensor(lengths, device=observed.device)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"lengths must hold one integer for each sequence: {error}") from None
    if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool:
        raise TypeError(f"lengths must hold integers, not {lengths.dtype}")
    return lengths.long()


def check_chain(
    name: str,
    observed: Tensor,
    modes: int,
    transition: Tensor,
    initial: Tensor,
    lengths: Tensor | None,
) -> None:
    if observed.shape[1] == 0:
        raise ValueError(f"{name} has no steps: its shape is {list(observed.shape)}")
    check_like("transition", transition, (modes, modes), observed)
    check_like("initial", initial, (modes,), observed)
    check_like("lengths", lengths, observed.shape[:1], observed, torch.int64)


def check_modes(name: str, modes: int) -> None:
    if not 1 <= modes <= MAX_MODES:
        raise ValueError(f"{name} must have 1 to {MAX_MODES} modes, not {modes}")


def _check_gradients(
    observed: Tensor,
    modes: int,
    grad_marginals: Tensor | None,
    grad_log_likelihood: Tensor,
    grad_counts: Tensor | None,
) -> None:
    batch, steps = observed.shape[:2]
    check_like("grad_marginals", grad_marginals, (batch, steps, modes), observed)
    check_like("grad_log_likelihood", grad_log_likelihood, (batch,), observed)
    check_like("grad_counts", grad_counts, (batch, modes, modes), observed)


def posterior_gradients(
    observed: Tensor, marginals: Tensor | None, log_likelihood: Tensor | None, counts: Tensor | None
) -> tuple[Tensor | None, Tensor, Tensor | None]:
    """The gradients of a `Posterior` as GRADIENT_ARGUMENTS wants them."""
    if log_likelihood is None:
        log_likelihood = observed.new_zeros(observed.shape[:1])
    return marginals, log_likelihood, counts


def through_log(grad_log: Tensor, probability: Tensor) -> Tensor:
    """The gradient of a probability, given that of its logarithm."""
    return (grad_log / probability).where(probability > 0, 0).to(probability.dtype)
