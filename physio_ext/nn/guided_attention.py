"""MVHA's two attention blocks, which score learned features beside a statistic of the signal."""

import torch
from torch import Tensor, nn

from physio_ext.nn.initialisation import uniform


class _GuidedAttention(nn.Module):
    """softmax(V' tanh(W' [features; statistic] + b)), with a W, b and V for each of `groups`."""

    def __init__(self, features: int, hidden: int, literal: bool, groups: tuple[int, ...]) -> None:
        super().__init__()
        self.n_features, self.literal = features, literal
        self.weight = uniform(*groups, features + 1, hidden, fan_in=features + 1)
        self.bias = uniform(*groups, 1, hidden, fan_in=features + 1)
        self.vector = uniform(*groups, hidden, 1, fan_in=hidden)

    def forward(self, features: Tensor, statistic: Tensor) -> Tensor:
        if features.shape != (*statistic.shape, self.n_features):
            raise ValueError(
                f"features must be [...,{self.n_features}] and the statistic [...], "
                f"not {list(features.shape)} and {list(statistic.shape)}"
            )
        joined = torch.cat([features, statistic.nan_to_num().unsqueeze(-1)], -1)
        hidden = joined @ self.weight + self.bias
        scores = ((hidden if self.literal else hidden.tanh()) @ self.vector).squeeze(-1)
        # Finite, so that the weights are even when everything is missing.
        return scores.masked_fill(statistic.isnan(), torch.finfo(scores.dtype).min).softmax(-1)


class FluctuantAttention(_GuidedAttention):
    """Equation 12: weights [...,M] of segments, from their features [...,M,U] and SDs [...,M].

    The weights sum to 1, and a segment whose SD is NaN gets none. `literal` leaves out the tanh, as
    the printed equation does; then the features and the SD cannot interact. With `channels`, the
    axis before M is that many channels, each with parameters of its own.
    """

    def __init__(
        self, features: int, hidden: int = 8, *, literal: bool = False, channels: int | None = None
    ) -> None:
        super().__init__(features, hidden, literal, () if channels is None else (channels,))


class TrendAttention(_GuidedAttention):
    """Equation 14: weights [...,C] of channels, from their features [...,C,I] and trends [...,C].

    The weights sum to 1, and a channel whose trend is NaN gets none. `literal` is as in
    `FluctuantAttention`.
    """

    def __init__(self, features: int, hidden: int = 2, *, literal: bool = False) -> None:
        super().__init__(features, hidden, literal, ())
