"""Whatever an operator is given, it answers or raises. A crash ends pytest; see .ci/sanitize."""

import inspect
import math
import os
import random
from contextlib import suppress
from functools import partial

import pytest
import torch

from kernel_cases import DTYPES, Case, cast, drawer, is_float, strided
from network_calls import attention, conv, gates, norm, pool
from physio_ext import ops

REFUSALS = ValueError, TypeError, RuntimeError, IndexError, OverflowError, MemoryError
HUGE = 2**48  # more than any address space holds
COMBINATIONS = int(os.environ.get("PHYSIO_EXT_COMBINATIONS", 30))  # of three changes at once


def drawn(**shapes):
    draw = drawer(0)
    return {name: draw(*shape) for name, shape in shapes.items()}


def statistics(channels):
    return {"running_mean": torch.zeros(channels), "running_var": torch.ones(channels)}


def scoring(x, weight, running_mean, running_var, gain, shift, stride, padding, eps):
    norm = running_mean, running_var, gain, shift, False, 0.1, eps
    with torch.no_grad():
        return ops.conv1d_norm(x, weight, None, stride, padding, norm, None, True)


def encode(x, first, second, vectors, stride, training, fill=None):
    layers = [
        ops.EncoderLayer(
            weight, bias, stride, x.new_zeros(3), x.new_ones(3), gain, shift, training, 0.1, 1e-5
        )
        for weight, (bias, gain, shift) in zip((first, second), vectors, strict=True)
    ]
    return ops.encode_segments(x if fill is None else x.detach(), layers, fill)


# No two axes of a call have the same size, unless they must.
CHAIN = Case(5, 7, 3, 2, 1, ragged=True, intercepts=True)
ENCODER = drawn(x=(5, 40), first=(3, 1, 4), second=(3, 3, 6), vectors=(2, 3, 3))
ARGUMENTS = {
    **dict.fromkeys(["forward_backward", "forward_filter", "viterbi"], CHAIN.chain()),
    **dict.fromkeys(["svar_posterior", "svar_filter", "svar_viterbi"], CHAIN.svar()),
    "svar_statistics": CHAIN.svar(),
    "attention": attention(2, 3, 5, 4, 7, scale=0.5).arguments(),
    "batch_norm": norm(2, 5, 7, extras="residual relu").arguments() | statistics(5) | {"eps": 0.1},
    "bidirectional_lstm": drawn(x=(3, 7, 5), parameters=(352,)) | {"units": 4, "layers": 1},
    "cbam": gates(4, 6, 9, 3, 7).arguments(),
    "conv1d": conv(2, 8, 7, 9, 3, 1, 1, extras="bias relu").arguments(),
    "conv1d_norm": drawn(x=(2, 8, 7), weight=(9, 8, 4), gain=(9,), shift=(9,))
    | statistics(9)
    | {"stride": 2, "padding": 1, "eps": 0.1},
    "conv_relu_mean": drawn(x=(2, 3, 37), weight=(5, 3, 4), bias=(5,)),
    "encode_segments": ENCODER | {"stride": 1, "training": True},
    "encode_samples": ENCODER | drawn(fill=(5,)) | {"stride": 1, "training": True},
    "max_pool1d": pool(2, 5, 7, 3, 2, 1, True).arguments(),
    "segment_stats": drawn(x=(3, 20)) | {"segment_length": 1},
    "squeeze_excitation": gates(4, 6, 9, 3).arguments(),
}
WRAPPERS = {
    "conv1d_norm": scoring,
    "encode_segments": encode,
    "encode_samples": lambda fill, **others: encode(fill=fill.detach(), **others),
}
NUMBERS = 0, -1, 2, 3, 64, 2**31 - 1, 2**31, 2**63 - 1, -(2**63), 2**64, 0.5, math.nan, math.inf


def function_of(name):
    return WRAPPERS.get(name) or getattr(ops, name)


def is_tensor(x):
    return isinstance(x, torch.Tensor)


def at_an_odd_byte(x):
    room = bytearray(x.nbytes + 1)
    moved = torch.frombuffer(room, dtype=torch.uint8)[1:]
    moved.copy_(x.flatten().contiguous().view(torch.uint8))
    return torch.frombuffer(room, dtype=x.dtype, offset=1).view(x.shape)


def at_an_odd_element(x):
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


def expanded(axis, x):
    return x.narrow(axis, 0, 1).expand(x.shape)


def spoiled(value, place, x):
    x = x.contiguous().clone()
    if x.is_floating_point():
        x.view(-1)[place] = value * torch.finfo(x.dtype).max if abs(value) == 1 else value
    return x


def resized(old, new, x):
    """With each axis of size `old` cut or repeated to `new`. A huge one takes no memory."""
    for axis in [axis for axis, size in enumerate(x.shape) if size == old]:
        if new == HUGE:
            x = x.narrow(axis, 0, 1).expand(*x.shape[:axis], new, *x.shape[axis + 1 :])
        else:
            x = x.index_select(axis, torch.arange(new) % old)
    return x


LAYOUTS = [strided, at_an_odd_byte, at_an_odd_element, lambda x: torch._neg_view(-x)]
CHANGES = [
    *LAYOUTS,
    *(partial(expanded, axis) for axis in (0, 1, -1)),
    *(
        partial(spoiled, value, place)
        for value in (math.nan, math.inf, -math.inf, 1, -1, 1e-40)
        for place in (-1, slice(None))
    ),
    *(partial(torch.Tensor.to, dtype=dtype) for dtype in (*DTYPES, torch.half, torch.long)),
    lambda x: x.to("meta"),
    lambda x: x[None],
    lambda x: x[0],
    lambda x: x[1:],
    lambda x: x[..., 1:],
    lambda x: x[..., :0],
    lambda x: x.to_sparse(),
    lambda x: None,
]


def one_change(arguments):
    """Each argument changed alone, and then each axis in all the arguments that have it."""
    for name, x in arguments.items():
        if is_tensor(x):
            yield from (partial(change_one, name, change) for change in CHANGES)
        elif isinstance(x, bool):
            yield partial(change_one, name, lambda x: not x)
        elif x is not None:
            yield from (partial(change_one, name, lambda _, n=n: n) for n in NUMBERS)
    for old in sorted({size for x in arguments.values() if is_tensor(x) for size in x.shape}):
        yield from (partial(change_all, partial(resized, old, new)) for new in (0, 1, 17, 65))


def change_one(name, change, arguments):
    return arguments | {name: change(arguments[name])}


def change_all(change, arguments):
    return {name: change(x) if is_tensor(x) else x for name, x in arguments.items()}


def results(function, arguments):
    """The outputs, and then the gradients if there are any."""
    leaves = {
        name: x.detach().requires_grad_()
        for name, x in arguments.items()
        if is_float(x) and not name.startswith("running")
    }
    outputs = function(**arguments | leaves)
    outputs = [outputs] if is_tensor(outputs) else list(outputs)
    if used := [x for x in outputs if x.requires_grad]:
        with suppress(NotImplementedError):
            weights = [x.new_ones(()).expand(x.shape) for x in used]
            outputs += torch.autograd.grad(
                used, [*leaves.values()], weights, materialize_grads=True
            )
    return outputs


def attempt(function, arguments, changes):
    """Whether the call answered."""
    with suppress(*REFUSALS, AttributeError):
        arguments = change_all(torch.clone, arguments)
        for change in changes:
            arguments = change(arguments)
        if arguments.get("padding") == 2**31 - 1:  # valid, but the answer takes hundreds of GB
            arguments["stride"] = 2**31 - 1
        results(function, arguments)
        return True
    return False


def test_every_operator_with_a_kernel_is_covered():
    for name in ops.__all__:
        function = getattr(ops, name)
        if inspect.isfunction(function) and "Tensor" in str(inspect.signature(function)):
            helpers = "activate channels_last fill_gaps gates is_supported_dtype uses_reference"
            assert name in ARGUMENTS or name in helpers.split()


@pytest.mark.parametrize("name", ARGUMENTS)
def test_changed_arguments_give_an_answer_or_an_exception(name, isa):
    function, choose = function_of(name), random.Random(f"{name} {isa}")
    changes = list(one_change(ARGUMENTS[name]))
    trials = [[change] for change in changes]
    trials += [choose.sample(changes, 3) for _ in range(COMBINATIONS)]
    answers = [attempt(function, cast(ARGUMENTS[name], choose.choice(DTYPES)), t) for t in trials]
    assert attempt(function, cast(ARGUMENTS[name], torch.float32), [])
    assert 0.1 < sum(answers[: len(changes)]) / len(changes) < 0.9


@pytest.mark.parametrize("name", ARGUMENTS)
def test_an_axis_too_large_for_memory_is_refused(name):
    arguments = cast(ARGUMENTS[name], torch.float32)
    for size in {size for x in arguments.values() if is_tensor(x) for size in x.shape}:
        if (name, size) == ("svar_statistics", 7):  # These steps lie past every length.
            continue
        with pytest.raises(REFUSALS):
            function_of(name)(**change_all(partial(resized, size, HUGE), arguments))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_place_in_memory_does_not_change_the_answer(name, isa):
    function, arguments = function_of(name), cast(ARGUMENTS[name], torch.float64)
    expected = results(function, change_all(torch.clone, arguments))
    for layout in LAYOUTS:
        torch.testing.assert_close(results(function, change_all(layout, arguments)), expected)
