import numpy as np
import pytest
import torch

from kernel_cases import DTYPES, assert_accurate, check_operators, drawer, gradients, strided
from physio_ext import ops, reference

# Leading axes, segments, samples in each.
SMALL = [((), 1, 1), ((2,), 3, 1), ((2,), 3, 2), ((2, 1), 2, 5), ((1,), 2, 131)]
SHAPES = [
    *SMALL,
    ((0,), 3, 4),
    ((3,), 15, 7),
    ((5, 7), 15, 60),
    ((17,), 1, 17),
    ((3,), 5, 128),
    ((3,), 4, 129),
    ((2,), 3, 2183),
    ((3,), 15, 7500),
    ((700,), 9, 3),
    ((2,), 70, 5),
]


def make(shape, dtype=torch.float64, kind="noise"):
    leading, segments, length = shape
    draw = drawer(length)
    x = draw(*leading, segments, length) + draw(*leading, segments, 1)
    if kind == "ties":
        x = x.round()
    if kind == "gaps":
        x[
            (draw(*x.shape) > 1) | (draw(*leading, segments, 1) > 1) | (draw(*leading, 1, 1) > 1.3)
        ] = torch.nan
        x[..., 0, :200] = torch.nan
    return x.flatten(-2).float().to(dtype)


def without_nan(function, length):
    """The outputs with NaN as a value that no statistic has, so that NaN too must agree."""
    return lambda x: [values.nan_to_num(-77) for values in function(x, length)]


def test_the_reference_equals_numpy():
    x = make(((), 4, 9))
    x[3], x[18:27] = torch.nan, torch.nan
    stats, values = reference.segment_stats(x, 9), np.ma.masked_invalid(x.numpy().reshape(4, 9))
    scaled = (values - values.min()) / (values.max() - values.min())
    differences = np.ma.stack(
        [abs(np.ma.diff(f(1))) for f in (scaled.max, scaled.mean, scaled.min)]
    )
    trend = max(
        abs(a - b) for a in scaled.mean(1).compressed() for b in scaled.mean(1).compressed()
    )
    expected = values.std(1), values.max(1), values.mean(1), values.min(1), differences, trend
    for found, exact in zip(stats, expected, strict=True):
        np.testing.assert_allclose(found, np.ma.filled(exact, np.nan))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["noise", "ties", "gaps"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_values_and_gradients_equal_the_reference(shape, dtype, kind, isa):
    def everything(module):
        function = without_nan(module.segment_stats, shape[2])
        # Means that tie exactly can differ by rounding, and their gradients then jump.
        outputs = (0, 1, 2, 3) if kind == "ties" else None
        return lambda x: [*function(x), *gradients(function, {"x": x}, outputs)]

    for layout in torch.clone, strided:
        arguments = {"x": layout(make(shape, dtype, kind))}
        assert_accurate(everything(ops), everything(reference), arguments, floor=16)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", SMALL, ids=str)
def test_gradcheck(shape, isa):
    x = make(shape).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: ops.segment_stats(x, shape[2]), x)


def test_opcheck_and_compile():
    arguments = {"x": make(SMALL[3]), "segment_length": 5}
    checked = check_operators(lambda: gradients(ops.segment_stats, arguments))
    assert checked == {"segment_stats", "segment_stats_backward"}
    compiled = torch.compile(ops.segment_stats, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        gradients(compiled, arguments), gradients(ops.segment_stats, arguments)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("disturbance", ["none", "first sample", "step"])
@pytest.mark.parametrize("length", [2, 60, 7500, 1_000_000])
def test_a_small_wobble_on_a_large_offset(length, disturbance, isa):
    x = (10_000 + 0.01 * drawer(0)(2, 3, length)).float()
    x[:, 1, : {"none": 0, "first sample": 1, "step": length // 3}[disturbance]] -= 10_000
    x = x.flatten(1)
    found, exact = ops.segment_stats(x, length), reference.segment_stats(x.double(), length)
    torch.testing.assert_close(found.sd.double(), exact.sd, rtol=1e-5, atol=0)
    torch.testing.assert_close(found.differences.double(), exact.differences, rtol=0, atol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("length", [1, 7, 60, 7500])
def test_a_constant_series_gives_zeros_and_finite_gradients(length, isa):
    x = torch.full((2, 3 * length), 98.6)
    stats = ops.segment_stats(x, length)
    assert torch.equal(stats.mean, x[:, :3])
    assert not any(values.any() for values in (stats.sd, stats.differences, stats.trend))
    found, expected = (
        gradients(module.segment_stats, {"x": x, "segment_length": length})
        for module in (ops, reference)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("x", "length", "error", "message"),
    [
        (torch.zeros(2, 10), 3, ValueError, "segment_length must divide x's length 10, but is 3"),
        (torch.zeros(2, 10), 0, ValueError, "segment_length must divide"),
        (torch.zeros(2, 10), 2.0, TypeError, "segment_length must be an integer"),
        (torch.zeros(2, 0), 1, ValueError, "x has no samples"),
        (torch.zeros(()), 1, ValueError, "x has no samples"),
        (torch.zeros(4).long(), 2, TypeError, "x must be float32 or float64"),
        ([1.0, 2.0], 2, TypeError, "x must be a torch.Tensor"),
    ],
)
def test_bad_argument(x, length, error, message):
    with pytest.raises(error, match=message):
        ops.segment_stats(x, length)
