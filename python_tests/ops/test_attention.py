import math

import numpy as np
import pytest
import torch
from scipy.special import expit

import physio_ext as px
from kernel_cases import assert_accurate, check_operators, gradients, with_gradients
from network_calls import GATE_CASES, attention, gates


def assert_as_accurate_as_torch(call, arguments):
    native, reference = with_gradients(call.native), with_gradients(call.reference)
    assert_accurate(native, reference, arguments, floor=16, times=2)


def test_the_reference_is_a_softmax_weighted_mean():
    call = attention(1, 1, 3, 2, 4)
    arguments = call.arguments()
    q, k, v = (arguments[name][0, 0].numpy() for name in "qkv")
    for query, output in zip(q, call.reference(**arguments)[0][0, 0], strict=True):
        weights = [math.exp(query @ key / math.sqrt(2)) for key in k]
        np.testing.assert_allclose(output, np.average(v, axis=0, weights=weights))


def test_the_gates_references_follow_their_papers():
    arguments = gates(1, 4, 9, 2, 3).arguments()
    (x,), w1, b1, w2, b2, (taps,), shift = (value.numpy() for value in arguments.values())

    def mlp(pooled):
        return w2 @ np.maximum(w1 @ pooled + b1, 0) + b2

    found = px.reference.squeeze_excitation(*list(arguments.values())[:5])
    np.testing.assert_allclose(found[0], x * expit(mlp(x.mean(1)))[:, None])
    x = x * expit(mlp(x.mean(1)) + mlp(x.max(1)))[:, None]
    logits = np.correlate(x.mean(0), taps[0], "same") + np.correlate(x.max(0), taps[1], "same")
    np.testing.assert_allclose(px.reference.cbam(**arguments)[0], x * expit(logits + shift))


@pytest.mark.parametrize("size", [10, 100, 1000])
@pytest.mark.parametrize("width", [pytest.param(4, marks=pytest.mark.gpu), 32])
def test_large_logits_cost_no_more_accuracy_than_in_torch(size, width, isa):
    call = attention(8, 4, 150, width)  # enough near-ties for the largest error to be steady
    arguments = call.arguments(torch.float32)
    arguments["q"] *= size
    assert_as_accurate_as_torch(call, arguments)


@pytest.mark.gpu
def test_logits_that_are_all_very_negative_still_give_weights(isa):
    q, k = torch.full((1, 1, 3, 1), -1e18), torch.full((1, 1, 100, 1), 1e18)
    v = torch.arange(100.0).view(1, 1, 100, 1)
    torch.testing.assert_close(px.ops.attention(q, k, v), torch.full((1, 1, 3, 1), 49.5))


def test_attention_keeps_memory_linear_in_the_length():
    call = attention(1, 1, 3000, 4)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: sizes.append(x.numel()) or x, lambda x: x
    ):
        gradients(call.native, call.arguments(torch.float32))
    assert max(sizes) == 3000 * 4


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize("shift", [0, 1.5, 100])
def test_values_that_tie_for_a_maximum_share_its_gradient(shift, layout, isa):
    """After a ReLU, whole channels and positions are zero; with the largest shift, all are."""
    call = gates(3, 9, 21, 3, 7, layout)
    arguments = call.arguments()
    arguments["x"].sub_(shift).relu_().clamp_(max=1)
    found, expected = (gradients(f, arguments) for f in (call.native, call.reference))
    torch.testing.assert_close(found, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize("taps", [0, 7])
def test_gates_stay_accurate_on_long_offset_signals_and_large_logits(taps, layout, isa):
    call = gates(1, 8, 100_000, 2, taps, layout)
    arguments = call.arguments(torch.float32)
    arguments["x"] += 3
    assert_as_accurate_as_torch(call, arguments)
    call = gates(2, 16, 50, 4, taps, layout)
    arguments = call.arguments(torch.float32)
    arguments["x"] *= 300
    assert_as_accurate_as_torch(call, arguments)


@pytest.mark.gpu_only
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("call", GATE_CASES[8:20], ids=str)
def test_half_precision_is_float32_rounded_once(call, dtype):
    arguments = call.arguments(dtype)
    grad = torch.randn(call.shapes["x"], generator=torch.Generator().manual_seed(0)).to(dtype)
    results = []
    for precision in dtype, torch.float32:
        leaves = {name: x.detach().to(precision).requires_grad_() for name, x in arguments.items()}
        (output,) = call.native(**leaves)
        results.append(
            [output, *torch.autograd.grad(output, list(leaves.values()), grad.to(precision))]
        )
    torch.testing.assert_close(results[0], [x.to(dtype) for x in results[1]])


def test_wide_heads_are_as_accurate_as_torchs_on_offset_input(isa):
    call = attention(4, 1, 100, 256, scale=1.0)
    arguments = call.arguments(torch.float32)
    for name in "qkv":
        arguments[name] += 2
    assert_as_accurate_as_torch(call, arguments)


@pytest.mark.parametrize("batch", [1, 8])
def test_a_few_wide_keys_go_to_torch(batch):
    call = attention(batch, 1, 9, 128, scale=0.1)
    assert not check_operators(lambda: call.native(**call.arguments()))
    assert_as_accurate_as_torch(call, call.arguments(torch.float32))


def test_a_scale_that_expects_a_gradient_is_refused():
    q = torch.ones(1, 1, 2, 2)
    with pytest.raises(TypeError, match="scale must be a number"):
        px.ops.attention(q, q, q, torch.nn.Parameter(torch.tensor(0.5)))


def test_gates_keep_their_inputs_layout():
    for layout in "first", "last":
        call = gates(2, 8, 5, 2, 7, layout)
        arguments = call.arguments()
        assert call.native(**arguments)[0].stride() == arguments["x"].stride()


def test_cbam_refuses_an_even_kernel():
    call = gates(1, 2, 5, 1, 4)
    with pytest.raises(ValueError, match="must be odd"):
        call.native(**call.arguments())
