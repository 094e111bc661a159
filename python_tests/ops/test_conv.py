import numpy as np
import pytest
import torch

from kernel_cases import (
    DTYPES,
    assert_accurate,
    check_operators,
    drawer,
    gradients,
    strided,
    threads,
)
from physio_ext import ops, reference

# Batch, channels, length, filters, width.
SMALL = [(1, 1, 1, 1, 1), (2, 2, 9, 3, 4), (3, 1, 40, 2, 5)]
SHAPES = [
    *SMALL,
    (0, 2, 9, 3, 4),
    (2, 3, 2, 7, 1),
    (5, 20, 48, 33, 20),
    (3, 2, 20, 17, 20),
    (2, 3, 36, 15, 5),
    (2, 1, 1001, 300, 3),
    (40, 2, 483, 12, 3),
]


def make(shape, dtype=torch.float64):
    batch, channels, length, filters, width = shape
    draw = drawer(1)
    tensors = draw(batch, channels, length), draw(filters, channels, width), draw(filters)
    return dict(zip(("x", "weight", "bias"), (t.float().to(dtype) for t in tensors), strict=True))


def test_the_reference_is_a_correlation():
    x, weight, bias = make((1, 2, 9, 1, 4)).values()
    summed = (
        sum(np.correlate(x[0, c].numpy(), weight[0, c].numpy()) for c in range(2)) + bias.item()
    )
    assert reference.conv_relu_mean(x, weight, bias).item() == pytest.approx(summed.clip(0).mean())


@pytest.mark.parametrize("layout", [torch.clone, strided])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_values_and_gradients_equal_the_reference(shape, dtype, layout, isa):
    arguments = {name: layout(tensor) for name, tensor in make(shape, dtype).items()}
    # On a grid of eighths, with the bias between, no activation is within rounding of the kink.
    for tensor in arguments.values():
        tensor.mul_(8).round_().div_(8)
    arguments["bias"] += 1 / 128
    native, plain = (
        lambda f=module.conv_relu_mean, **given: (f(**given), *gradients(f, given))
        for module in (ops, reference)
    )
    assert_accurate(native, plain, arguments)


@pytest.mark.parametrize("shape", SMALL, ids=str)
def test_gradcheck(shape, isa):
    tensors = [tensor.requires_grad_() for tensor in make(shape).values()]
    assert torch.autograd.gradcheck(ops.conv_relu_mean, tensors)


def test_opcheck_and_compile():
    arguments = make(SMALL[1])
    checked = check_operators(lambda: gradients(ops.conv_relu_mean, arguments))
    assert checked == {"conv_relu_mean", "conv_relu_mean_backward"}
    compiled = torch.compile(ops.conv_relu_mean, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        gradients(compiled, arguments), gradients(ops.conv_relu_mean, arguments)
    )


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_takes_any_length(strict):
    x, weight, bias = make((3, 2, 100, 5, 4)).values()

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.bias = torch.nn.Parameter(weight), torch.nn.Parameter(bias)

        def forward(self, x):
            return ops.conv_relu_mean(x, self.weight, self.bias)

    axes = {"x": {0: torch.export.Dim("batch"), 2: torch.export.Dim("length", min=4)}}
    exported = torch.export.export(Layer(), (x,), dynamic_shapes=axes, strict=strict).module()
    for length in 4, 20, 100:
        torch.testing.assert_close(exported(x[:2, :, :length]), Layer()(x[:2, :, :length]))


def test_results_do_not_depend_on_the_number_of_threads():
    results = []
    for count in 1, 3:
        with threads(count):
            results.append(gradients(ops.conv_relu_mean, make(SHAPES[-1], torch.float32))[1:])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_nan_reaches_its_own_sample_only(isa):
    arguments = make((3, 2, 30, 5, 4))
    arguments["x"][1, 0, 17] = torch.nan
    assert ops.conv_relu_mean(**arguments).isnan().sum(1).tolist() == [0, 5, 0]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("x", lambda x: x[0], r"x must have shape \[B,C,L\]"),
        ("x", lambda x: x[..., :3], "x has length 3, less than weight's width 4"),
        ("weight", lambda x: x[:, :1], r"weight must have shape \[3, 2, 4\]"),
        ("weight", lambda x: x[..., :0], "weight is empty"),
        ("bias", lambda x: x[:2], r"bias must have shape \[3\]"),
    ],
)
def test_bad_argument(name, change, message):
    arguments = make(SMALL[1])
    with pytest.raises(ValueError, match=message):
        ops.conv_relu_mean(**arguments | {name: change(arguments[name])})
