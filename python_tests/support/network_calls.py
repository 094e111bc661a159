"""The cases behind the tests of the networks' kernels. Lengths straddle every vector width."""

from typing import NamedTuple

import pytest
import torch

import physio_ext as px
from kernel_cases import cast, drawer, is_float, strided

LAYOUTS = {
    "first": lambda x: x,
    "last": lambda x: x.mT.contiguous().mT if x.ndim > 2 else x,
    "strided": strided,
}


class Call(NamedTuple):
    """A call of an operator. `shapes` are those of its random arguments."""

    name: str
    shapes: dict
    options: dict
    layout: str = "first"

    def __str__(self):
        sizes = ["x".join(map(str, shape)) for shape in list(self.shapes.values())[:2]]
        return "-".join([self.name, *sizes, *map(str, self.options.values()), self.layout])

    def native(self, **arguments):
        return [getattr(px.ops, self.name)(**{**self._state(arguments), **arguments})]

    def reference(self, **arguments):
        return [getattr(px.reference, self.name)(**{**self._state(arguments), **arguments})]

    def arguments(self, dtype=torch.float64):
        """Every value is exact in float32."""
        draw = drawer(0)
        drawn = {name: draw(*shape) for name, shape in self.shapes.items()}
        for name, x in drawn.items():
            if name.endswith("weight") and x.ndim > 1:
                x /= x[0].numel() ** 0.5
        drawn = cast(cast(drawn, torch.float32), dtype)
        return {n: LAYOUTS[self.layout](x) for n, x in drawn.items() if is_float(x)} | self.options

    def _state(self, arguments):
        if self.name != "batch_norm":
            return {}
        ramp = torch.arange(len(arguments["weight"])).to(arguments["weight"]) / 64
        return {"running_mean": ramp - 0.5, "running_var": ramp + 0.5}


def conv(b, c, length, o, width, stride=1, padding=0, layout="last", extras=""):
    shapes = {"x": (b, c, length), "weight": (o, c, width)}
    if "bias" in extras:
        shapes["bias"] = (o,)
    if "residual" in extras:
        shapes["residual"] = b, o, (length + 2 * padding - width) // stride + 1
    options = {"stride": stride, "padding": padding, "relu": "relu" in extras}
    return Call("conv1d", shapes, options, layout)


def norm(b, c, length, training=True, layout="last", extras=""):
    shapes = {"x": (b, c, length), "weight": (c,), "bias": (c,)}
    if "residual" in extras:
        shapes["residual"] = shapes["x"]
    return Call("batch_norm", shapes, {"training": training, "relu": "relu" in extras}, layout)


def pool(b, c, length, width, stride, padding=0, ceil_mode=False, layout="last"):
    options = {"kernel_size": width, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    return Call("max_pool1d", {"x": (b, c, length)}, options, layout)


def gates(b, c, length, units, taps=0, layout="first"):
    shapes = {"x": (b, c, length), "squeeze_weight": (units, c), "squeeze_bias": (units,)}
    shapes |= {"excite_weight": (c, units), "excite_bias": (c,)}
    if not taps:
        return Call("squeeze_excitation", shapes, {}, layout)
    return Call("cbam", shapes | {"spatial_weight": (1, 2, taps), "spatial_bias": (1,)}, {}, layout)


def attention(b, h, length, d, keys=None, scale=None, layout="first"):
    shapes = {"q": (b, h, length, d)} | dict.fromkeys("kv", (b, h, keys or length, d))
    return Call("attention", shapes, {"scale": scale}, layout)


def parameters(calls):
    """The calls as a test's parameters, marked `gpu` if they have a CUDA kernel."""

    def has_kernel(call):
        return call.name in ("cbam", "squeeze_excitation") or call.shapes.get("q", [17])[-1] <= 16

    return [pytest.param(c, id=str(c), marks=[pytest.mark.gpu] * has_kernel(c)) for c in calls]


ALL = "bias residual relu"
SMALL = [
    conv(1, 1, 1, 1, 1),
    conv(2, 8, 5, 8, 3, 1, 1, "first", ALL),
    conv(2, 2, 9, 3, 4, 3, 2, "strided", "bias"),
    norm(2, 3, 4, extras="residual relu"),
    norm(1, 2, 3, False, "strided", "residual"),
    pool(2, 3, 8, 3, 2, 1, True, "strided"),
    gates(2, 3, 4, 2),
    gates(2, 3, 4, 2, 3, "last"),
    gates(1, 1, 1, 1, 7, "strided"),
    attention(1, 1, 1, 1),
    attention(2, 2, 3, 2, 5, -0.7, "strided"),
]
LAYER_CASES = [
    conv(3, 2, 131, 64, 7, 2, 3, "first", "bias"),
    conv(2, 9, 33, 17, 3, 1, 0, extras=ALL),
    conv(5, 64, 127, 64, 3, 1, 1, extras="bias relu"),
    conv(7, 15, 3, 31, 3, 1, 1, "strided"),
    conv(1, 16, 1, 16, 3, 1, 4),
    conv(1, 150, 9, 290, 3, extras="bias"),
    conv(9, 33, 200, 40, 3, 2, 1, extras=ALL),
    conv(3, 32, 17, 65, 1, 2),
    conv(2, 800, 15, 7, 1, extras=ALL),
    conv(40, 16, 70, 32, 5, 1, 2, extras="relu"),
    conv(2, 3, 2, 5, 2, 7, 3),
    norm(1, 1, 2),
    norm(3, 17, 31, layout="first", extras="relu"),
    norm(9, 64, 125, extras="residual relu"),
    norm(4, 7, 33, layout="strided", extras="residual"),
    norm(2, 33, 1, False, extras="relu"),
    pool(1, 1, 1, 3, 1, 1),
    pool(3, 17, 100, 3, 3),
    pool(5, 64, 125, 3, 2, 1, layout="first"),
    pool(2, 15, 10, 3, 2, 0, True),
    pool(2, 9, 11, 2, 4, 1, True),
]
GATE_CASES = [
    gates(b, c, length, units, taps, layout)
    for b, c, length, units in [
        (1, 1, 17, 1),
        (2, 7, 1, 1),
        (3, 15, 9, 2),
        (9, 17, 31, 3),
        (5, 64, 250, 4),
        (2, 530, 7, 33),
        (1, 9, 1500, 1),
    ]
    for taps in (0, 7)
    for layout in ("first", "last")
]
ATTENTION_CASES = [
    attention(2, 3, 1, 4, 50),
    attention(1, 2, 15, 3, 1),
    attention(3, 4, 17, 8, layout="last"),
    attention(2, 6, 47, 6, 49),
    attention(5, 4, 97, 16, layout="strided"),
    attention(1, 1, 129, 32, scale=1.0),
    attention(1, 1, 1100, 4, 200),
    attention(2, 1, 33, 256, 65),
]
CASES = [*SMALL, *LAYER_CASES, *GATE_CASES, *ATTENTION_CASES]
