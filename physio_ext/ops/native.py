"""The compiled module: which instruction set it uses, and how a kernel becomes a torch operator."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch  # before _C, so that both use torch's OpenMP runtime
from torch import Tensor

import physio_ext._C as _C

Task = _C.Task
_library = torch.library.Library("physio_ext", "DEF")

# Instruction sets are told apart by the width of their vectors. Slowest first.
_ISAS = {_C.vector_bytes(isa): isa for isa in _C.Isa.__members__.values() if _C.is_supported(isa)}
_WIDTHS = {isa.name: width for width, isa in _ISAS.items()}


def instruction_sets() -> list[str]:
    """The instruction sets that this processor can run, slowest first."""
    return list(_WIDTHS)


def _width_of(name: str, argument: str) -> int:
    if name not in _WIDTHS:
        raise ValueError(f"{argument} is {name!r}, but this processor runs {instruction_sets()}")
    return _WIDTHS[name]


_width = _width_of(os.environ.get("PHYSIO_EXT_ISA") or instruction_sets()[-1], "PHYSIO_EXT_ISA")


def instruction_set() -> str:
    """The instruction set in use: the fastest, unless `PHYSIO_EXT_ISA` names another."""
    return _ISAS[_width].name


def vector_bytes() -> int:
    return _width


@contextmanager
def use_instruction_set(name: str) -> Iterator[None]:
    """Run every thread's kernels on one of `instruction_sets()`."""
    global _width
    before, _width = _width, _width_of(name, "name")
    try:
        yield
    finally:
        _width = before


def launch(kernel: str, *options: Any, vector_bytes: Any = None, **tensors: Tensor | None) -> None:
    """Run a kernel on tensors whose shapes, dtypes and devices have been checked.

    `vector_bytes` picks the instruction set, for a kernel whose arrays are laid out for one.
    """
    isa = _ISAS[vector_bytes or _width]
    getattr(_C, kernel)(isa, torch.get_num_threads(), *options, **tensors)


def define(
    schema: str,
    allocate: Callable[..., Any],
    compute: Callable[..., None],
    *,
    backward: Callable[..., Any] | None = None,
    saved_outputs: tuple[int, ...] = (),
) -> Callable[..., Any]:
    """Register a torch operator, and return a function that calls it.

    `allocate(*arguments)` checks the arguments and returns empty outputs, so it is the fake kernel
    too. `compute(outputs, *arguments)` fills them. `backward(needed, saved, *gradients)`
    returns a gradient or None for each argument. `saved` is the arguments, then the outputs that
    `saved_outputs` numbers; an unused output's gradient is None. Without `backward`,
    differentiating the operator raises.
    """
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.physio_ext, name).default

    def run(*arguments: Any) -> Any:
        outputs = allocate(*arguments)
        compute(outputs, *arguments)
        return outputs

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.set_materialize_grads(False)
        saved = *inputs, *(output[index] for index in saved_outputs)
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in saved))
        ctx.others = [None if isinstance(x, Tensor) else x for x in saved]

    def differentiate(ctx: Any, *gradients: Tensor | None) -> Any:
        assert backward is not None
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        saved = tuple(other if tensor is None else tensor for tensor, other in pairs)
        return backward(ctx.needs_input_grad, saved, *gradients)

    def refuse(ctx: Any, *gradients: Tensor | None) -> NoReturn:
        raise NotImplementedError(
            f"physio_ext's {name} kernel has no derivative; px.backend('reference') gives one"
        )

    _library.impl(name, run, "CPU")
    torch.library.register_fake(operator, allocate, lib=_library)
    if backward is None:
        torch.library.register_autograd(operator, refuse, lib=_library)
    else:
        torch.library.register_autograd(operator, differentiate, setup_context=save, lib=_library)
    torch.library.register_autocast(operator, "cpu", torch.float32, lib=_library)

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling() or _needs_gradient(arguments):
            return operator(*arguments)
        # The autograd layer is Python, and would be a fifth of a small call.
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*arguments)

    return call


def _needs_gradient(arguments: tuple[Any, ...]) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(a, Tensor) and a.requires_grad for a in arguments
    )
