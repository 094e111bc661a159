"""The operators under `encode_segments`. csrc/segment_encoder/problem.h describes them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from physio_ext.ops import gpu
from physio_ext.ops.checks import check_float, check_leading, check_like, check_rank
from physio_ext.ops.native import define, launch


class Stage(NamedTuple):
    source: Tensor  # samples [N,S], or what the stage before pooled
    fill: Tensor | None
    origin: Tensor | None
    gain: Tensor | None
    shift: Tensor | None
    weight: Tensor | None
    direction: Tensor | None
    segments: int
    source_stride: int
    stride: int
    with_moments: bool
    # The arrays between stages are laid out for one instruction set, which the backward pass must
    # use too. On a GPU a vector is one number.
    vector_bytes: int


def convolved_length(length: int, taps: int, stride: int) -> int:
    return (length - taps) // stride + 1


def _check(stage: Stage) -> tuple[tuple[int, ...], tuple[int, int]]:
    """Check a stage, and return the shapes of its output and its moments."""
    source, gain, weight = stage.source, stage.gain, stage.weight
    check_float("source", source)
    widths = (source.element_size(),) if gpu.holds(source) else (16, 32, 64)
    if stage.vector_bytes not in widths:
        raise ValueError(f"vector_bytes must be one of {widths}, not {stage.vector_bytes}")
    lanes = stage.vector_bytes // source.element_size()
    tiles = (stage.segments + lanes - 1) // lanes
    if source.ndim == 2 and gain is not None:
        channels, taps = check_rank("gain", gain, "CJ")
        check_like("source", source, (stage.segments, source.shape[1]), source)
        length = _pooled_length(source.shape[1], gain, stage.source_stride)
    else:
        (_, length, channels, _), taps = check_rank("source", source, "NLCW"), 1
        check_like("source", source, (tiles, length, channels, lanes), source)
    if source.numel() == 0 or (gain is None) != (stage.shift is None):
        raise ValueError("source must not be empty, and gain and shift go together")
    check_like("fill", stage.fill, (stage.segments,), source)
    check_like("origin", stage.origin, (1 if source.ndim == 2 else channels,), source)
    check_like("gain", gain, (channels, taps), source)
    check_like("shift", stage.shift, (channels,), source)
    if weight is None:
        return (stage.segments, channels), (2, 0)

    filters, _, taps = check_rank("weight", weight, "OCJ")
    if stage.direction is None:
        raise ValueError("weight and direction go together")
    check_like("weight", weight, (filters, channels, taps), source)
    check_like("direction", stage.direction, (filters,), source)
    pooled = tiles, _pooled_length(length, weight, stage.stride), filters, lanes
    return pooled, (2, filters if stage.with_moments else 0)


def _pooled_length(length: int, weight: Tensor, stride: int) -> int:
    if weight.numel() == 0 or stride < 1 or length < weight.shape[-1] + stride:
        raise ValueError(
            f"weight {list(weight.shape)} at stride {stride} does not fit {length} samples"
        )
    return convolved_length(length, weight.shape[-1], stride) // 2


def _launch(stage: Stage, backward: bool, moments: Tensor, **tensors: Tensor | None) -> None:
    source = stage.source
    launch(
        "encoder_stage",
        stage.segments,
        stage.source_stride,
        stage.stride,
        backward,
        vector_bytes=stage.vector_bytes,
        **({"samples": source} if source.ndim == 2 else {"stored": source.contiguous()}),
        fill=stage.fill,
        origin=stage.origin,
        gain=stage.gain,
        shift=stage.shift,
        weight=stage.weight,
        direction=stage.direction,
        moments=moments if moments.numel() else None,
        **tensors,
    )


def _allocate(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(map(arguments[0].new_empty, _check(Stage(*arguments))))


def _compute(outputs: tuple[Tensor, Tensor], *arguments: Any) -> None:
    stage = Stage(*arguments)
    name = "sums" if stage.weight is None else "pooled"
    _launch(stage, False, outputs[1], **{name: outputs[0]})


def _differentiable(stage: Stage) -> tuple[Tensor | None, ...]:
    return None if stage.source.ndim == 2 else stage.source, stage.gain, stage.shift, stage.weight


def _allocate_gradients(
    moments: Tensor, grad_output: Tensor, grad_moments: Tensor | None, *arguments: Any
) -> tuple[Tensor, ...]:
    stage = Stage(*arguments)
    output_shape, moments_shape = _check(stage)
    check_like("grad_output", grad_output, output_shape, stage.source)
    check_like("moments", moments, moments_shape, stage.source)
    check_like("grad_moments", grad_moments, moments_shape, stage.source)
    return tuple(moments.new_empty(0 if x is None else x.shape) for x in _differentiable(stage))


def _compute_gradients(
    outputs: Any, moments: Tensor, grad_output: Tensor, grad_moments: Tensor | None, *arguments: Any
) -> None:
    stage = Stage(*arguments)
    names = "grad_stored", "grad_gain", "grad_shift", "grad_weight"
    tensors = {name: x for name, x in zip(names, outputs, strict=True) if x.numel()}
    tensors["grad_sums" if stage.weight is None else "grad_pooled"] = grad_output.contiguous()
    _launch(stage, True, moments, grad_moments=grad_moments if moments.numel() else None, **tensors)


def _differentiate(
    needed: tuple[bool, ...], saved: Any, grad_output: Tensor | None, grad_moments: Tensor | None
) -> tuple[Tensor | None, ...]:
    *arguments, moments = saved
    stage = Stage(*arguments)
    if grad_output is None:
        grad_output = moments.new_zeros(_check(stage)[0])
    found = _stage_backward(moments, grad_output, grad_moments, *arguments)
    grad_source, *others = (
        None if x is None else gradient
        for x, gradient in zip(_differentiable(stage), found, strict=True)
    )
    return grad_source, None, None, *others, *[None] * 6


_STAGE = (
    "Tensor source, Tensor? fill, Tensor? origin, Tensor? gain, Tensor? shift, Tensor? weight, "
    "Tensor? direction, SymInt segments, int source_stride, int stride, bool with_moments, "
    "int vector_bytes"
)
run_stage = define(
    f"encoder_stage({_STAGE}) -> (Tensor, Tensor)",
    _allocate,
    _compute,
    backward=_differentiate,
    keep=lambda outputs, *arguments: (*arguments, outputs[1]),
)
_stage_backward = define(
    f"encoder_stage_backward(Tensor moments, Tensor grad_output, Tensor? grad_moments, {_STAGE})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _allocate_gradients,
    _compute_gradients,
)


def _allocate_windows(samples: Tensor, fill: Tensor | None, taps: int, stride: int) -> Any:
    segments, length = check_leading("samples", samples, "NS")
    check_like("fill", fill, (segments,), samples)
    if segments == 0 or stride < 1 or not 1 <= taps <= length:
        raise ValueError(
            f"samples {list(samples.shape)} has no window of {taps} at stride {stride}"
        )
    return tuple(samples.new_empty(shape, dtype=torch.float64) for shape in (taps, (taps, taps)))


def _compute_windows(
    outputs: Any, samples: Tensor, fill: Tensor | None, _: int, stride: int
) -> None:
    mean, covariance = outputs
    launch("window_moments", stride, samples=samples, fill=fill, mean=mean, covariance=covariance)


window_moments = define(
    "window_moments(Tensor samples, Tensor? fill, int taps, int stride) -> (Tensor, Tensor)",
    _allocate_windows,
    _compute_windows,
)
