import itertools

import pytest
import torch

import physio_ext as px
from kernel_cases import assert_accurate, check_operators, drawer, gradients, with_gradients
from network_calls import conv, norm, pool
from physio_ext.ops.layout import for_kernel


def test_convolution_equals_torchs_for_every_small_geometry():
    for length, width, stride, padding in itertools.product(range(1, 8), *[range(1, 5)] * 3):
        call = conv(2, 8, length, 8, width, stride, padding - 1)
        if length + 2 * (padding - 1) < width:
            with pytest.raises(ValueError, match="too short"):
                call.native(**call.arguments())
            continue
        found, expected = (
            [*f(**call.arguments()), *gradients(f, call.arguments())]
            for f in (call.native, call.reference)
        )
        torch.testing.assert_close(found, expected)


def test_pooling_equals_torchs_for_every_small_geometry_with_ties():
    sizes = range(1, 9), range(1, 6), range(1, 6), range(3), (False, True)
    for length, width, stride, padding, ceil_mode in itertools.product(*sizes):
        call = pool(1, 3, length, width, stride, padding, ceil_mode)
        arguments = call.arguments()
        arguments["x"].relu_()
        try:
            expected = [*call.reference(**arguments), *gradients(call.reference, arguments)]
        except RuntimeError:
            with pytest.raises(ValueError, match=r"too short|padding at most half"):
                call.native(**arguments)
        else:
            found = [*call.native(**arguments), *gradients(call.native, arguments)]
            torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("frozen", ["x", "weight", "bias"])
def test_a_frozen_argument_leaves_the_other_gradients_alone(frozen):
    call = conv(2, 8, 9, 8, 3, extras="bias relu")
    arguments = call.arguments()
    fixed = {frozen: arguments.pop(frozen)}
    found = gradients(lambda **given: call.native(**given, **fixed), arguments)
    expected = gradients(lambda **given: call.reference(**given, **fixed), arguments)
    torch.testing.assert_close(found, expected)


def test_a_deep_convolution_has_at_most_five_times_torchs_error(isa):
    call = conv(16, 512, 34, 512, 3)
    arguments = call.arguments(torch.float32)
    arguments["x"].relu_()
    native, reference = with_gradients(call.native), with_gradients(call.reference)
    assert_accurate(native, reference, arguments, floor=0, times=5)


def test_scoring_folds_the_norm_into_the_convolution(isa):
    given = conv(2, 9, 21, 19, 3, 1, 1, extras="bias residual relu").arguments()
    mean, variance, weight, bias = drawer(1)(4, 19)
    convolution = [given[name] for name in ("x", "weight", "bias", "stride", "padding")]
    statistics = mean, variance.abs(), weight, bias, False, 0.1, 1e-3

    def score():
        return px.ops.conv1d_norm(*convolution, statistics, given["residual"], True)

    assert check_operators(score) == {"conv1d_norm"}
    with px.backend("reference"):
        expected = score()
    torch.testing.assert_close(score(), expected)


def test_norm_updates_the_running_statistics_as_torch_does():
    x, (weight, bias) = drawer(0)(3, 5, 40) * 2 + 1, drawer(1)(2, 5)
    found, expected = (torch.ones(2, 5, dtype=torch.float64) for _ in range(2))
    px.ops.batch_norm(x, *found, weight, bias, True, 0.3)
    px.reference.batch_norm(x, *expected, weight, bias, True, 0.3)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("outlier", [0, 1e4])
def test_norm_keeps_a_small_wobble_on_a_large_offset(outlier, isa):
    call = norm(4, 9, 500)
    arguments = call.arguments(torch.float32)
    arguments["x"].mul_(0.01).add_(1e3)[0, :, 0] += outlier
    assert_accurate(call.native, call.reference, arguments, floor=16, times=2)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_an_evaluating_norm_has_a_finite_gradient_for_a_non_finite_input(value, isa):
    call = norm(2, 19, 3, training=False)
    arguments = call.arguments()
    arguments["x"][1, 2::16, 1] = value
    found, expected = (gradients(f, arguments)[0] for f in (call.native, call.reference))
    torch.testing.assert_close(found, expected)


def test_norm_refuses_to_train_on_one_value():
    call = norm(1, 3, 1)
    with pytest.raises(ValueError, match="two values a channel"):
        call.native(**call.arguments())


def test_an_output_without_a_relu_can_be_changed_in_place():
    for call in conv(2, 3, 5, 4, 3), norm(2, 3, 5), pool(2, 3, 5, 2, 2):
        found, expected = (
            gradients(lambda f=f, **given: f(**given)[0].relu_(), call.arguments())
            for f in (call.native, call.reference)
        )
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_layout_reaches_the_kernels_as_channels_last(dtype, isa):
    for channels, length in (2, 9000), (7, 5), (16, 16), (17, 1003), (20, 1), (3000, 41), (4, 0):
        whole = torch.randn(3, channels, 2 * length, dtype=dtype)
        for x in whole[..., length:], whole[..., ::2], whole[:1].expand(2, -1, -1), whole[:0]:
            copy = for_kernel(x)
            assert copy.stride(1) == 1
            assert torch.equal(copy, x)
