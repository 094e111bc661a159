"""Every operator, block and network against the reference backend, on inputs of seven kinds.

The sizes are none of those in the other benchmarks. A cell is the speed-up without gradients, and
then with the backward pass.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import harness
import physio_ext as px
from physio_ext.doctor import CHECKS

Shapes = list[tuple[int, ...]]
_SECONDS, _LEAST_ROUNDS = 0.25, 2


class Kind(NamedTuple):
    batch: Callable[[int], int] = lambda usual: usual
    length: Callable[[int], int] = lambda usual: usual
    strided: bool = False
    dtype: torch.dtype = torch.float32
    threads: int = torch.get_num_threads()


KINDS = {
    "Usual": Kind(),
    "Batch 1": Kind(batch=lambda usual: 1),
    "Odd length": Kind(length=lambda usual: usual // 3 | 1),
    "Strided": Kind(strided=True),
    "float64": Kind(dtype=torch.float64),
    "One thread": Kind(threads=1),
    "Ten times": Kind(batch=lambda usual: 10 * usual),
}


class Subject(NamedTuple):
    function: Any  # or `Sized`
    batch: int
    length: int
    shapes: Callable[[int, int], Shapes]  # the first is the signal
    differentiable: bool = True


def operators() -> Iterator[tuple[str, Subject]]:
    """The doctor's calls, at other sizes."""
    ops, checks = px.ops, {check.name: check for check in CHECKS}

    def chain(operator: Callable[..., Any]) -> Callable[..., Any]:
        return lambda logs, a, b: operator(logs, a.softmax(1), b.softmax(0))

    def svar(operator: Callable[..., Any]) -> Callable[..., Any]:
        def call(y: Tensor, weights: Tensor, logs: Tensor, a: Tensor, b: Tensor) -> Any:
            return operator(y, weights / 4, logs.exp().diag_embed(), a.softmax(1), b.softmax(0))

        return call

    for name in "forward_backward", "forward_filter", "viterbi":
        yield name, Subject(
            chain(getattr(ops, name)), 12, 200, lambda b, n: [(b, n, 7), (7, 7), (7,)],
            checks[name].differentiable,
        )  # fmt: skip
    for name in "svar_posterior", "svar_filter", "svar_viterbi", "svar_statistics":
        yield name, Subject(
            svar(getattr(ops, name)), 12, 200,
            lambda b, n: [(b, n, 3), (7, 2, 3, 3), (7, 3), (7, 7), (7,)],
            checks[name].differentiable,
        )  # fmt: skip

    dense: Shapes = [(3, 20), (3,), (20, 3), (20,)]
    others: dict[str, Shapes] = {
        "squeeze_excitation": dense,
        "cbam": [*dense, (1, 2, 7), (1,)],
        "conv1d": [(44, 20, 3), (44,)],
        "batch_norm": [(20,), (20,)],
        "max_pool1d": [],
        "conv_relu_mean": [(44, 20, 6), (44,)],
    }
    for name, rest in others.items():
        yield name, Subject(checks[name].function, 24, 600, _signal(20, rest))
    yield "segment_stats", Subject(
        lambda x: ops.segment_stats(x, x.shape[1] // 9), 24, 400, lambda b, n: [(b, 9 * n)]
    )  # fmt: skip
    yield "attention", Subject(ops.attention, 6, 300, lambda b, n: [(b, 3, n, 12)] * 3)
    yield "bidirectional_lstm", Subject(
        checks["bidirectional_lstm"].function, 24, 20, lambda b, n: [(b, n, 5), (352,)], False
    )  # fmt: skip


def _signal(channels: int, rest: Shapes | None = None) -> Callable[[int, int], Shapes]:
    return lambda batch, length: [(batch, channels, length), *(rest or [])]


class Named(nn.Module):
    """An MVHA on one tensor: a wave, and every 50th of its samples as a numeric."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.net = px.models.MVHA({"ecg": 50, "hr": 1}, length, 7)

    def forward(self, x: Tensor) -> Tensor:
        return self.net({"ecg": x, "hr": x[:, ::50]})


class Sized(NamedTuple):
    make: Callable[[int], nn.Module]  # from the length


def _block(name: str, length: int) -> nn.Module:
    return getattr(px.nn, name)(48)


def modules() -> Iterator[tuple[str, Subject]]:
    blocks = "SqueezeExcitation", "CBAM", "NonLocal", "MultiHeadSelfAttention"
    for name in blocks:
        yield name, Subject(Sized(partial(_block, name)), 12, 300, _signal(48))
    yield (
        "SegmentEncoder",
        Subject(Sized(lambda n: px.nn.SegmentEncoder([7, 4], 12)), 12, 900, _signal(5)),
    )
    yield "MVHA", Subject(Sized(Named), 6, 40, lambda b, n: [(b, 350 * n)])
    yield "SVARCNN", Subject(Sized(lambda n: px.models.SVARCNN(9, 12, 11)), 24, 300, _signal(9))
    for trunk, block in (
        ("vgg", "se"),
        ("resnet", "cbam"),
        ("inception", "nl"),
        ("transformer", None),
    ):

        def make(length: int, trunk: str = trunk, block: str | None = block) -> nn.Module:
            return px.models.create(trunk, block, in_channels=3, length=length, n_static=0)

        yield f"{trunk}-{block}" if block else trunk, Subject(Sized(make), 4, 700, _signal(3))


def speedup(subject: Subject, kind: Kind, backward: bool) -> float:
    torch.manual_seed(0)
    torch.set_num_threads(kind.threads)
    length = kind.length(subject.length)
    shapes = subject.shapes(kind.batch(subject.batch), length)
    inputs = [torch.randn(shape, dtype=kind.dtype) for shape in shapes]
    if kind.strided:
        inputs[0] = inputs[0].repeat_interleave(2, -1)[..., ::2]
    functions, leaves = [subject.function] * 2, [inputs] * 2
    if isinstance(subject.function, Sized):
        module = subject.function.make(length).to(kind.dtype).train(backward)
        functions = [module, deepcopy(module)]
        # A block passes gradients on, and a network or an encoder reads a recording.
        passed_on = inputs if shapes[0][1] == 48 else []
        leaves = [[*each.parameters(), *passed_on] for each in functions]
    for leaf in leaves[0]:
        leaf.requires_grad_(backward)

    def call(which: int) -> Tensor:
        with px.backend("reference") if which else nullcontext(), torch.set_grad_enabled(backward):
            outputs = functions[which](*inputs)
            first = outputs if isinstance(outputs, Tensor) else outputs[0]
            if backward:
                torch.autograd.grad(first, leaves[which], first.detach(), allow_unused=True)
        return first.detach()

    results = []
    for which in 0, 1:
        torch.manual_seed(0)  # for dropout
        results.append(call(which).double())
    torch.testing.assert_close(*results, rtol=0, atol=2e-3 * results[1].abs().max().item())
    # In turns, so that a drift in the machine's speed falls on both alike.
    rounds: list[list[float]] = []
    while len(rounds) < _LEAST_ROUNDS or np.sum(rounds) < _SECONDS:
        rounds.append([harness.CPU.seconds(partial(call, which)) for which in (0, 1)])
    ours, theirs = np.median(rounds, 0)
    return theirs / ours


def row(name: str, subject: Subject) -> dict[str, str]:
    passes = [False, True][: 1 + subject.differentiable]
    cells = {
        title: " / ".join(f"{speedup(subject, kind, backward):.1f}" for backward in passes)
        for title, kind in KINDS.items()
    }
    print(name, *cells.values(), sep=" | ", flush=True)
    return {"Name": f"`{name}`", **cells}


if __name__ == "__main__":
    only = "".join(sys.argv[1:2])  # a pattern; with one, nothing is recorded
    rows = [row(*each) for each in (*operators(), *modules()) if re.search(only, each[0])]
    if not only:
        harness.record("awkward", rows)
