"""The cases behind the kernels' value, gradient and opcheck tests, and how errors are judged."""

from contextlib import contextmanager
from typing import NamedTuple

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gpu_testing

DTYPES = [torch.float32, torch.float64]


def unless_emulated(value):
    """A test parameter that takes long under the emulator, and shows it nothing new."""
    return pytest.param(value, marks=pytest.mark.skipif(gpu_testing.EMULATED, reason="slow there"))


class Case(NamedTuple):
    batch: int
    steps: int
    modes: int
    channels: int = 1
    lags: int = 3
    ragged: bool = False
    gaps: bool = False
    intercepts: bool = False
    strided: bool = False

    def __str__(self):
        flags = [name for name in self._fields[5:] if getattr(self, name)]
        return "-".join([*map(str, self[:5]), *flags])

    def svar(self, dtype=torch.float64):
        """Keyword arguments of `svar_posterior`. Every value is exact in float32."""
        draw = drawer(self.modes)
        b, t, k, d, p = self[:5]
        roots = draw(k, d, d) * 0.3 + torch.eye(d)
        arguments = {
            "y": self._with_gaps(draw(b, t, d), draw(b, t, d)),
            "coefficients": draw(k, p, d, d) * 0.3 / d,
            "covariances": roots @ roots.mT + 0.2 * torch.eye(d),
            "intercepts": draw(k, d) if self.intercepts else None,
        }
        return self._finish(arguments, draw, dtype)

    def chain(self, dtype=torch.float64):
        """Keyword arguments of `forward_backward`."""
        draw = drawer(self.modes)
        b, t, k = self[:3]
        logs = self._with_gaps(draw(b, t, k) * 3 - 2, draw(b, t, 1))
        return self._finish({"log_emission": logs}, draw, dtype)

    def _with_gaps(self, values, noise):
        return values.masked_fill(noise > 1.8, torch.nan) if self.gaps else values

    def _finish(self, arguments, draw, dtype):
        k = self.modes
        arguments["transition"] = (draw(k, k) + 2 * torch.eye(k)).softmax(1)
        arguments["initial"] = draw(k).softmax(0)
        arguments = cast(cast(arguments, torch.float32), dtype)
        if self.ragged:
            lengths = (draw(self.batch).sigmoid().sqrt() * self.steps).long() + 1
            lengths[:2] = torch.tensor([1, self.steps])
            arguments["lengths"] = lengths
        if self.strided:
            arguments = {n: x if x is None else strided(x) for n, x in arguments.items()}
        return arguments


# Batches and modes straddle every vector width, and steps the block of 32.
SMALL = [
    Case(1, 1, 1, lags=0),
    Case(2, 3, 2),
    Case(1, 9, 3, 2, 1, intercepts=True),
    Case(3, 7, 2, 2, 2, ragged=True, gaps=True, intercepts=True, strided=True),
]
CASES = [
    *SMALL,
    Case(4, 31, 4, lags=0, intercepts=True),
    Case(7, 32, 5, 3, ragged=True),
    Case(9, 33, 7, gaps=True, strided=True),
    Case(15, 65, 8, 2, ragged=True, gaps=True),
    Case(17, 70, 9, 4, 2, intercepts=True),
    Case(33, 100, 20, ragged=True, gaps=True),
    Case(16, 64, 20),
    Case(1, 80, 15, lags=40),
    Case(2, 40, 16, 9, 1),
    Case(16, 35, 17, strided=True),
    Case(600, 6, 3, lags=1, ragged=True),
    Case(16, 560, 3, gaps=True),
    Case(2, 11, 32, ragged=True),
    Case(8, 12, 33),
    Case(2, 20, 65, ragged=True),
    Case(2, 9, 256),
]


def drawer(seed):
    generator = torch.Generator().manual_seed(seed)
    return lambda *shape: torch.randn(shape, generator=generator, dtype=torch.float64)


def cast(arguments, dtype):
    return {n: x.to(dtype) if is_float(x) else x for n, x in arguments.items()}


def is_float(x):
    return isinstance(x, torch.Tensor) and x.is_floating_point()


def strided(tensor):
    """The same values, with the axes reversed in memory, spaced out and misaligned."""
    room = tensor.new_zeros(*tensor.shape[::-1], 2)[..., 1]
    return room.permute(*range(tensor.ndim)[::-1]).copy_(tensor)


def gradients(function, arguments, outputs=None):
    """Gradients, for every floating argument, of a fixed random weighting of the outputs."""
    leaves = {n: x.detach().requires_grad_() for n, x in arguments.items() if is_float(x)}
    results = function(**{**arguments, **leaves})
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    results = [results[index] for index in outputs or range(len(results))]
    weights = [drawer(i)(*r.shape).float().to(r.dtype) for i, r in enumerate(results)]
    used = [(r, w) for r, w in zip(results, weights, strict=True) if r.requires_grad]
    results, weights = zip(*used, strict=True)
    return torch.autograd.grad(results, list(leaves.values()), weights, materialize_grads=True)


def with_gradients(function):
    return lambda **arguments: [*function(**arguments), *gradients(function, arguments)]


def assert_accurate(native, reference, arguments, floor=64, times=4):
    """Error against float64 is within `times` the reference's own, plus `floor` roundings."""
    dtype = next(iter(arguments.values())).dtype
    exact = reference(**cast(arguments, torch.float64))
    plain = exact if dtype == torch.float64 else reference(**arguments)
    rounding = torch.finfo(dtype).eps * (floor if dtype == torch.float32 else 100 * floor)
    for found, expected, rival in zip(native(**arguments), exact, plain, strict=True):
        assert found.dtype == rival.dtype
        finite = expected.isfinite()
        if not finite.any():
            assert torch.equal(found.double(), expected.double())
            continue
        size = expected[finite].abs().max().clamp(min=1)
        allowed = times * (rival - expected)[finite].abs().max() + rounding * size
        torch.testing.assert_close(found.double(), expected.double(), rtol=0, atol=allowed.item())


def check_operators(call, differentiate=True):
    """Run `opcheck` on each of our operators that `call` reaches, and return their names."""
    seen = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), kwargs=None):
            if operator.namespace == "physio_ext":
                seen[operator, *(getattr(x, "ndim", x is None) for x in arguments)] = arguments
            return operator(*arguments, **kwargs or {})

    with Recorder():
        call()
    for (operator, *_), arguments in seen.items():
        differentiable = differentiate and operator.name().split("::")[1] in DIFFERENTIABLE
        copies = [
            x.detach().requires_grad_(differentiable) if is_float(x) else x for x in arguments
        ]
        torch.library.opcheck(operator, copies)
    return {operator.name().split("::")[1] for operator, *_ in seen}


DIFFERENTIABLE = {
    "forward_backward",
    "svar_posterior",
    "conv_relu_mean",
    "segment_stats",
    "encoder_stage",
    "attention",
    "batch_norm",
    "cbam",
    "conv1d",
    "max_pool1d",
    "squeeze_excitation",
}


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
