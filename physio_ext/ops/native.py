"""The compiled module: which instruction set it uses, and how a kernel becomes a torch operator."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from operator import call as ask
from typing import Any

import torch  # before _C, so that both use torch's OpenMP runtime
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _dispatch_keys
from torch.nn import Parameter

import physio_ext._C as _C
from physio_ext.ops import gpu

Task = _C.Task
_library = torch.library.Library("physio_ext", "DEF")
# Each says whether some tracer, profiler or mode expects to see operators being called.
_WATCHERS = (
    torch._C._is_any_autocast_enabled,
    torch._C._len_torch_dispatch_stack,
    torch._C._is_torch_function_mode_enabled,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
    torch._C._autograd._profiler_enabled,
)
_TENSORS, _SCALARS = {Tensor, Parameter}, {int, float, bool, type(None)}


def _keys_of_dense_tensors() -> Iterator[int]:
    """Those of a tensor made in inference mode, and of any other, on either device."""
    for device in "CPU", "CUDA":
        keys = DispatchKeySet(getattr(DispatchKey, device))
        for names in [f"Autocast{device}"], [f"Autograd{device}", "ADInplaceOrView"]:
            for name in names:
                keys = keys.add(getattr(DispatchKey, name))
            yield keys.raw_repr()


# Lazy zeros and negations have more keys, and need the dispatcher to resolve them.
_ORDINARY = set(_keys_of_dense_tensors())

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


def _note_fork() -> None:
    global _forked
    _forked = True


# A fork copies OpenMP's record of the parent's threads but not the threads, so a team would hang.
_forked = False
os.register_at_fork(after_in_child=_note_fork)


def launch(kernel: str, *options: Any, vector_bytes: Any = None, **tensors: Tensor | None) -> None:
    """Run a kernel on tensors whose shapes, dtypes and devices have been checked.

    The first tensor gives the device. `vector_bytes` picks the instruction set, for a kernel whose
    arrays are laid out for one.
    """
    first: Any = next(iter(tensors.values()))
    if gpu.holds(first):
        gpu.launch(getattr(_C, kernel), first, 1, *options, **tensors)
    else:
        isa = _ISAS[vector_bytes or _width]
        getattr(_C, kernel)(isa, 1 if _forked else torch.get_num_threads(), *options, **tensors)


def define(
    schema: str,
    allocate: Callable[..., Any],
    compute: Callable[..., None],
    *,
    backward: Callable[..., Any] | None = None,
    keep: Callable[..., tuple[Any, ...]] = lambda outputs, *arguments: arguments,
    internal: tuple[int, ...] = (),
    takes_half: bool = False,
) -> Callable[..., Any]:
    """Register a torch operator, and return a function that calls it.

    Args:
        schema: the operator's, without the namespace.
        allocate: `allocate(*arguments)` checks the arguments and returns empty outputs, so it is
            the fake kernel too.
        compute: `compute(outputs, *arguments)` fills them.
        backward: `backward(needed, saved, *gradients)` returns a gradient or None for each of the
            first arguments. An unused output's gradient is None, but at least one is given. Without
            it, differentiating the operator raises.
        keep: `keep(outputs, *arguments)` returns `saved`; by default the arguments.
        internal: the outputs that only the backward pass reads, which have no gradient.
        takes_half: whether the CUDA kernel takes half precision, so that autocast leaves it alone.
    """
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.physio_ext, name).default
    required = [
        (index, argument.name)
        for index, argument in enumerate(operator._schema.arguments)
        if str(argument.type) == "Tensor"
    ]

    def run(*arguments: Any) -> Any:
        # Even the dispatcher passes None for a tensor, and a kernel would read from address 0.
        for index, argument in required:
            if arguments[index] is None:
                raise TypeError(f"{argument} must be a torch.Tensor, not None")
        outputs = allocate(*arguments)
        compute(outputs, *arguments)
        return outputs

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if backward is None:
            return
        ctx.set_materialize_grads(False)
        if internal:
            ctx.mark_non_differentiable(*[output[index] for index in internal])
        saved = keep(output, *inputs)
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in saved])
        ctx.others = [None if isinstance(x, Tensor) else x for x in saved]

    def differentiate(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if backward is None:
            raise NotImplementedError(
                f"physio_ext's {name} kernel has no derivative; px.backend('reference') gives one"
            )
        needed, found = ctx.needs_input_grad, ()
        if any(gradient is not None for gradient in gradients):
            pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
            saved = tuple([other if tensor is None else tensor for tensor, other in pairs])
            found = backward(needed, saved, *gradients)
        return tuple([x if wanted else None for wanted, x in zip_longest(needed, found)])

    def run_and_save(ctx: Any, *arguments: Any) -> Any:
        outputs = run(*arguments)
        save(ctx, arguments, outputs)
        return outputs

    _library.impl(name, run, "CPU")
    _library.impl(name, run, "CUDA")
    torch.library.register_fake(operator, allocate, lib=_library)
    torch.library.register_autograd(operator, differentiate, setup_context=save, lib=_library)
    torch.library.register_autocast(operator, "cpu", torch.float32, lib=_library)
    if not takes_half:
        torch.library.register_autocast(operator, "cuda", torch.float32, lib=_library)
    methods = {"forward": staticmethod(run_and_save), "backward": staticmethod(differentiate)}
    function: Any = type(name, (torch.autograd.Function,), methods)
    # Function.apply itself only adds support for torch.func.
    apply = super(torch.autograd.Function, function).apply

    def call(*arguments: Any) -> Any:
        """Skips the dispatcher if it can: its layers are Python here, and half of a small call."""
        if torch.compiler.is_compiling() or any(map(ask, _WATCHERS)):
            return operator(*arguments)
        differentiable = False
        for argument in arguments:
            kind = type(argument)
            if kind in _TENSORS and _dispatch_keys(argument).raw_repr() in _ORDINARY:
                differentiable = differentiable or argument.requires_grad
            elif kind not in _SCALARS:
                return operator(*arguments)
        return apply(*arguments) if differentiable and torch.is_grad_enabled() else run(*arguments)

    return call
