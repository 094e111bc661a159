"""What `fit` adds to bare training steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

import harness
import physio_ext as px
from physio_ext.training import binary_cross_entropy, fit

ROUNDS = 9
ADAM = partial(torch.optim.Adam, fused=True)
CHANNELS = "hr", "sbp", "dbp", "map"


class Windows:
    """Arrays behind `batch`, as a cohort gives them."""

    def __init__(self, size: int, pack: Callable[[Any], Any]) -> None:
        random = np.random.default_rng(0)
        self.x = random.standard_normal((size, len(CHANNELS), 30), np.float32)
        self.static = random.standard_normal((size, 4), np.float32)
        self.y = (self.x[:, 0, 0] > 0).astype(np.float32)
        self.pack = pack

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> Any:
        return (self.pack(self.x[rows]), self.static[rows]), self.y[rows]

    batch = __getitem__

    def tensors(self, rows: slice) -> Any:
        x, static, y = (torch.from_numpy(a[rows]) for a in (self.x, self.static, self.y))
        return (self.pack(x), static), y


class Tiny(nn.Linear):
    def __init__(self) -> None:
        super().__init__(4, 1)

    def forward(self, x: Any, static: Any = None) -> Any:
        return super().forward(x[..., -1])[:, 0]


def by_name(x: Any) -> dict[str, Any]:
    return {name: x[:, i] for i, name in enumerate(CHANNELS)}


def row(title: str, net: nn.Module, data: Windows, steps: int) -> dict[str, Any]:
    size = len(data) // steps
    batches = [data.tensors(slice(i, i + size)) for i in range(0, len(data), size)]

    def bare() -> None:
        optimizer = ADAM(net.train().parameters())
        for inputs, targets in batches:
            optimizer.zero_grad()
            binary_cross_entropy(net(*inputs), targets).backward()
            optimizer.step()

    run = partial(fit, net, optimizer=ADAM, batch_size=size, max_epochs=1, device="cpu")
    calls: dict[str, Callable[[], Any]] = {
        "Bare step": bare,
        "Added: tensors": partial(run, data.tensors(slice(None))),
        "`batch`": partial(run, data),
        "`batch` and `average`": partial(run, data, average=0.999),
    }
    # In turns, so that a drift in the machine's speed falls on all alike.
    seconds = np.array([list(map(harness.CPU.seconds, calls.values())) for _ in range(ROUNDS + 1)])
    ms = seconds[1:] / steps * 1e3
    base = np.median(ms[:, 0])
    ms[:, 1:] -= ms[:, :1]
    cells = {f"{name}, ms": f"{x:.2f}" for name, x in zip(calls, np.median(ms, 0), strict=True)}
    return {"Model": title, "Steps": steps, **cells, "Allowed, ms": f"{max(base / 10, 1):.2f}"}


if __name__ == "__main__":
    torch.manual_seed(0)
    resnet = px.models.create("resnet", "nl", in_channels=4, length=30)
    mvha = px.models.MVHA(
        dict.fromkeys(CHANNELS, 1 / 60), segment_seconds=300, n_segments=6, n_static=4
    )
    harness.record(
        "training_loop",
        [
            row("Linear, batch 128", Tiny(), Windows(128, lambda x: x), 1),
            row("Linear, batch 128", Tiny(), Windows(128 * 200, lambda x: x), 200),
            row("ResNet-NL, 128 × 4 × 30", resnet, Windows(128 * 20, lambda x: x), 20),
            row("MVHA, 128 × 4 × 30", mvha, Windows(128 * 40, by_name), 40),
        ],
    )
