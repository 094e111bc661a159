"""From physical units to what a network takes, by statistics of the training patients alone."""

from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from physio_ext.cohorts import STATIC, Cohort
from physio_ext.cohorts.inputs import Inputs
from physio_ext.cohorts.thinning import spread_rows

_SAMPLES_MEASURED = 2**25
_SAMPLES_A_BATCH = 2**20


class Scaler(nn.Module):
    """Standardises each channel and static input, and gives a network's output its unit back.

    An input that never varied in training becomes 0, since the network has learned nothing of it.
    Gaps stay NaN, and an unknown static input takes the training mean.
    """

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.channels = tuple(inputs.lengths)
        self.means = nn.Buffer(torch.zeros(len(self.channels) + len(STATIC)))
        self.gains = nn.Buffer(torch.ones(len(self.channels) + len(STATIC)))
        self.output_offset = nn.Buffer(torch.zeros(()))
        self.output_scale = nn.Buffer(torch.ones(()))

    def fit(self, train: Cohort) -> Self:
        moments = {name: _Moments() for name in self.channels}
        for signals in spread_batches(train, _SAMPLES_MEASURED):
            for name, values in signals.items():
                moments[name].add(values)
        for name in STATIC:
            moments[f" {name}"] = _Moments().add(train.records[name].to_numpy())
        self.means.copy_(torch.tensor([each.mean for each in moments.values()]))
        self.gains.copy_(torch.tensor([each.sd and 1 / each.sd for each in moments.values()]))
        labels = train.windows["label"].to_numpy()
        if train.task.is_regression:
            self.output_offset.fill_(labels.mean())
            self.output_scale.fill_(labels.std() or 1)
        else:  # Starting at the base rate, no epoch goes into learning it.
            self.output_offset.fill_(np.log(labels.sum() / (1 - labels).sum()))
        return self

    @property
    def static_used(self) -> list[str]:
        """The static inputs that affect a score."""
        return [name for name, gain in zip(STATIC, self.gains[-len(STATIC) :], strict=True) if gain]

    def forward(
        self, signals: Mapping[str, Tensor], static: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        n = len(self.channels)
        scaled = {
            name: (signals[name] - self.means[i]).mul_(self.gains[i])
            for i, name in enumerate(self.channels)
        }
        return scaled, ((static - self.means[n:]) * self.gains[n:]).nan_to_num()

    def restore(self, outputs: Tensor) -> Tensor:
        """Logits, or values in the label's unit."""
        return outputs * self.output_scale + self.output_offset


def spread_batches(cohort: Cohort, samples: int) -> Iterator[dict[str, np.ndarray]]:
    """The signals of evenly spread windows that hold about this many samples, in small batches."""
    size = sum(cohort.inputs.lengths.values())
    rows = spread_rows(len(cohort), max(samples // size, 1))
    for part in np.array_split(rows, min(len(rows) * size // _SAMPLES_A_BATCH + 1, len(rows))):
        yield cohort.batch(part)[0][0]


class _Moments:
    def __init__(self) -> None:
        self._origin = self._sum = self._squares = 0.0
        self._count = 0

    def add(self, values: np.ndarray) -> Self:
        known = values[values == values].astype(np.float64)
        if len(known) and not self._count:
            self._origin = known[0]  # So that a constant has exactly no variance.
        known -= self._origin
        self._count += len(known)
        self._sum += known.sum()
        self._squares += np.square(known).sum()
        return self

    @property
    def mean(self) -> float:
        return self._origin + self._sum / max(self._count, 1)

    @property
    def sd(self) -> float:
        return max(self._squares / max(self._count, 1) - (self.mean - self._origin) ** 2, 0) ** 0.5
