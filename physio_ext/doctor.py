"""The build's facts, and every kernel against its float64 reference on each device present.

`physio-ext doctor` runs it, as does `python -m physio_ext.doctor`, which needs only torch.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from physio_ext import ops

# Errors are relative to an array's largest value. A wrong kernel is off by far more.
_TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-9, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Check(NamedTuple):
    name: str
    function: Callable[..., Any]  # of standard normal tensors
    shapes: list[tuple[int, ...]]
    route: str = ""  # its key in `ops.gpu.ROUTES`, if it has a CUDA kernel
    differentiable: bool = True


def _lengths(observed: Tensor) -> Tensor:
    return torch.arange(40, 0, -19, device=observed.device)


def _chain(operator: Callable[..., Any], logs: Tensor, transition: Tensor, initial: Tensor) -> Any:
    return operator(logs, transition.softmax(1), initial.softmax(0), _lengths(logs))


def _svar(operator: Callable[..., Any], y: Tensor, coefficients: Tensor, *others: Tensor) -> Any:
    variances, transition, initial = others
    chain = transition.softmax(1), initial.softmax(0), _lengths(y)
    return operator(y, coefficients / 4, variances.exp().diag_embed(), *chain)


def _encode(x: Tensor, first: Tensor, second: Tensor, vectors: Tensor) -> Tensor:
    layers = [
        ops.EncoderLayer(
            weight, bias, 1, x.new_zeros(8), x.new_ones(8), gain, shift, True, 0.1, 1e-5
        )
        for weight, (bias, gain, shift) in zip((first, second), vectors, strict=True)
    ]
    return ops.encode_segments(x.detach(), layers)


def _norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    mean, variance = x.new_zeros(20), x.new_ones(20)
    return ops.batch_norm(x, mean, variance, weight, bias, True, relu=True)


def _gate(operator: Callable[..., Tensor], x: Tensor, *parameters: Tensor) -> Tensor:
    return operator(x, *(parameter / 4 for parameter in parameters))


_SIGNAL = 3, 20, 37
_CHAIN: list[tuple[int, ...]] = [(3, 40, 5), (5, 5), (5,)]
_SVAR: list[tuple[int, ...]] = [(3, 40, 2), (5, 3, 2, 2), (5, 2), (5, 5), (5,)]
_DENSE: list[tuple[int, ...]] = [_SIGNAL, (3, 20), (3,), (20, 3), (20,)]
CHECKS = [
    Check("forward_backward", partial(_chain, ops.forward_backward), _CHAIN, "forward_backward"),
    Check("forward_filter", partial(_chain, ops.forward_filter), _CHAIN, "forward_backward", False),
    Check("viterbi", partial(_chain, ops.viterbi), _CHAIN, "forward_backward", False),
    Check("svar_posterior", partial(_svar, ops.svar_posterior), _SVAR, "svar"),
    Check("svar_filter", partial(_svar, ops.svar_filter), _SVAR, "svar", False),
    Check("svar_viterbi", partial(_svar, ops.svar_viterbi), _SVAR, "svar", False),
    # Without intercepts, the kernels leave out the moments that only those need.
    Check(
        "svar_statistics",
        lambda *given: _svar(partial(ops.svar_statistics, intercepts=given[0]), *given[1:]),
        [(5, 2), *_SVAR],
        "svar",
        False,
    ),
    Check("segment_stats", lambda x: ops.segment_stats(x, 300), [(3, 1200)], "segment_stats"),
    Check(
        "encode_segments", _encode, [(9, 90), (8, 1, 5), (8, 8, 3), (2, 3, 8)], "encode_segments"
    ),
    Check("squeeze_excitation", partial(_gate, ops.squeeze_excitation), _DENSE, "gates"),
    Check("cbam", partial(_gate, ops.cbam), [*_DENSE, (1, 2, 7), (1,)], "gates"),
    Check("attention", ops.attention, [(2, 2, 70, 8)] * 3, "attention"),
    Check("conv1d", partial(ops.conv1d, padding=1, relu=True), [_SIGNAL, (9, 20, 3), (9,)]),
    Check("batch_norm", _norm, [_SIGNAL, (20,), (20,)]),
    Check("max_pool1d", lambda x: ops.max_pool1d(x, 3, 2, 1), [_SIGNAL]),
    Check("conv_relu_mean", ops.conv_relu_mean, [_SIGNAL, (9, 20, 6), (9,)]),
    Check(
        "bidirectional_lstm",
        lambda x, parameters: ops.bidirectional_lstm(x, parameters / 4, 4, 1),
        [(3, 7, 5), (352,)],
        differentiable=False,
    ),
]


def error_of(check: Check, device: str, dtype: torch.dtype) -> float:
    """The largest relative error of a kernel's results and gradients."""
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).to(dtype) for shape in check.shapes]
    found = [x.cpu().double() for x in results_of(check, [x.to(device) for x in inputs])]
    with ops.backend("reference"):
        expected = [x.double() for x in results_of(check, [x.double() for x in inputs])]
    errors = [
        (a - b).abs().max() / b.abs().max().clamp(min=1)
        for a, b in zip(found, expected, strict=True)
    ]
    return torch.stack(errors).max().item()


def results_of(check: Check, inputs: list[Tensor]) -> list[Tensor]:
    """The outputs, and then the gradients of a fixed weighting of them."""
    leaves = [x.detach().requires_grad_(check.differentiable) for x in inputs]
    outputs = check.function(*leaves)
    outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
    if check.differentiable:
        # Small integers, so that every precision has the same weights.
        weights = [torch.arange(x.numel(), device=x.device).view(x.shape) % 5 - 1 for x in outputs]
        weights = [weight.to(x.dtype) for weight, x in zip(weights, outputs, strict=True)]
        outputs += torch.autograd.grad(outputs, leaves, weights, materialize_grads=True)
    return [x.detach() for x in outputs]


def _facts() -> Iterator[str]:
    yield f"torch               {torch.__version__}"
    yield f"instruction set     {ops.instruction_set()}, of {', '.join(ops.instruction_sets())}"
    yield f"threads             {torch.get_num_threads()}"
    yield f"CUDA architectures  {', '.join(ops.cuda_architectures()) or 'none: built without nvcc'}"
    for index in range(torch.cuda.device_count()):
        fault = ops.cuda_fault(index)
        route = f"runs plain PyTorch: {fault}" if fault else "runs the kernels"
        yield f"cuda:{index:<14} {torch.cuda.get_device_name(index)}, {route}"
    if not torch.cuda.device_count():
        yield "GPUs                torch sees none"


def _verdict(check: Check, place: str) -> tuple[bool, str]:
    """Whether the kernel passed on an instruction set or a GPU, and what to print."""
    on_gpu, dtypes = place.startswith("cuda"), [torch.float32, torch.float64]
    if on_gpu and not check.route:
        return True, "PyTorch"
    if on_gpu and ops.gpu.ROUTES[check.route].half == "kernel":
        dtypes += torch.float16, torch.bfloat16
    with nullcontext() if on_gpu else ops.use_instruction_set(place):
        errors = {dtype: error_of(check, place if on_gpu else "cpu", dtype) for dtype in dtypes}
    for dtype, error in errors.items():
        if not error <= _TOLERANCE[dtype]:
            return False, f"WRONG {error:.0e} {str(dtype).removeprefix('torch.')}"
    return True, f"ok {errors[torch.float32]:.0e}"


def main() -> int:
    """Print the report, and return the exit status."""
    print(*_facts(), sep="\n")
    gpus = [f"cuda:{i}" for i in range(torch.cuda.device_count()) if not ops.cuda_fault(i)]
    places, wrong = [*ops.instruction_sets(), *gpus], 0
    print(f"\n{'Error in float32':20}" + "".join(f"{place:12}" for place in places).rstrip())
    for check in CHECKS:
        passed, cells = zip(*(_verdict(check, place) for place in places), strict=True)
        wrong += not all(passed)
        print(f"{check.name:20}" + "".join(f"{cell:11} " for cell in cells).rstrip(), flush=True)
    print(
        f"\n{wrong} of {len(CHECKS)} kernels disagree with their reference."
        if wrong
        else "\nEvery kernel agrees with its reference."
    )
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
