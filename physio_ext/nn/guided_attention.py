"""MVHA's two attention blocks, which score learned features beside a statistic of the signal."""

import torch
from torch import Tensor, nn


class _GuidedAttention(nn.Module):
    def __init__(self, features: int, hidden: int, literal: bool) -> None:
        super().__init__()
        self.mix = nn.Linear(features + 1, hidden)
        self.activation = nn.Identity() if literal else nn.Tanh()
        self.score = nn.Linear(hidden, 1, bias=False)

    def forward(self, features: Tensor, statistic: Tensor) -> Tensor:
        if features.shape != (*statistic.shape, self.mix.in_features - 1):
            raise ValueError(
                f"features must be [...,{self.mix.in_features - 1}] and the statistic [...], "
                f"not {list(features.shape)} and {list(statistic.shape)}"
            )
        missing = statistic.isnan()
        joined = torch.cat([features, statistic.masked_fill(missing, 0).unsqueeze(-1)], -1)
        scores = self.score(self.activation(self.mix(joined))).squeeze(-1)
        # Finite, so that the weights are even when everything is missing.
        return scores.masked_fill(missing, torch.finfo(scores.dtype).min).softmax(-1)


class FluctuantAttention(_GuidedAttention):
    """Equation 12: weights [...,M] of segments, from their features [...,M,U] and SDs [...,M].

    The weights sum to 1, and a segment whose SD is NaN gets none. `literal` leaves out the tanh, as
    the printed equation does; then the features and the SD cannot interact.
    """

    def __init__(self, features: int, hidden: int = 8, *, literal: bool = False) -> None:
        super().__init__(features, hidden, literal)


class TrendAttention(_GuidedAttention):
    """Equation 14: weights [...,C] of channels, from their features [...,C,I] and trends [...,C].

    The weights sum to 1, and a channel whose trend is NaN gets none. `literal` is as in
    `FluctuantAttention`.
    """

    def __init__(self, features: int, hidden: int = 2, *, literal: bool = False) -> None:
        super().__init__(features, hidden, literal)
