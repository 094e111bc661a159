"""The whole SVAR-CNN as one network."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from physio_ext.models.svar_cnn import SVARCNN
from physio_ext.models.switching_var import SwitchingVAR
from physio_ext.models.switching_var.differentiable import DifferentiableVAR
from physio_ext.nn.sizes import check_size

# A mode that is all but unused in training must not be magnified into the largest input.
_LEAST_SCALE = 0.01
_STEPS_AT_ONCE = 1 << 18


class EndToEndSVARCNN(nn.Module):
    """A switching VAR whose smoothed marginals feed an `SVARCNN`, with gradients through both.

    From "Patient Prognosis from Vital Sign Time Series: Combining Convolutional Neural Networks
    with a Dynamical Systems Approach". The input is `y` [B,n_channels,L], with NaN for gaps, and
    `static` [B,n_static]. The output is a logit or a value, [B]. The CNN reads the marginals of the
    `last` steps, and `width` is cut to at most that; for short windows give their length as `last`.

    Build it, `adopt` a fitted `SwitchingVAR`, and train. The switching VAR starts frozen.

    Departures from the paper:

    - It keeps the modes as EM left them. `fine_tune` lets the outcome move them.
    - Each mode's marginal is centred and scaled, so that a rare mode is learned as fast as others.
    - It has no static features. Here they join the output linearly, and NaN counts as 0.
    """

    def __init__(
        self,
        n_channels: int = 1,
        n_modes: int = 20,
        order: int = 3,
        n_filters: int = 12,
        width: int = 20,
        n_static: int = 0,
        last: int = 480,
        *,
        intercepts: bool = False,
    ) -> None:
        super().__init__()
        self.n_channels = check_size("n_channels", n_channels)
        self.n_static = check_size("n_static", n_static, least=0)
        self.last = check_size("last", last)
        order = check_size("order", order, least=0)
        self.cnn = SVARCNN(n_modes, n_filters, min(width, last))
        self.svar = DifferentiableVAR(n_channels, n_modes, order, intercepts)
        self.centre = nn.Buffer(torch.zeros(n_modes, 1))
        self.scale = nn.Buffer(torch.ones(n_modes, 1))
        self.static_weight = nn.Parameter(torch.zeros(n_static)) if n_static else None
        self.fine_tune(False)

    def forward(self, y: Tensor, static: Tensor | None = None) -> Tensor:
        score = self.cnn((self._recent(y) - self.centre) / self.scale)
        if static is None and self.static_weight is None:
            return score
        if static is None or static.shape != (len(y), self.n_static):
            got = None if static is None else list(static.shape)
            raise ValueError(f"static must be [{len(y)}, {self.n_static}], got {got}")
        if self.static_weight is None:
            return score
        return score + static.nan_to_num() @ self.static_weight

    def marginals(self, y: Tensor) -> Tensor:
        """Each step's mode probabilities [B,n_modes,L], given the whole window."""
        if y.ndim != 3 or y.shape[1] != self.n_channels:
            raise ValueError(f"y must be [B, {self.n_channels}, L], got {list(y.shape)}")
        return self.svar(y.mT).mT

    def fine_tune(self, enabled: bool = True) -> Self:
        """Let the switching VAR's parameters be trained, or freeze them."""
        self.svar.requires_grad_(enabled)
        return self

    @torch.no_grad()
    def adopt(self, svar: SwitchingVAR, y: Tensor | np.ndarray) -> Self:
        """Take a fitted estimator's parameters, and scale its marginals on training windows `y`."""
        self.svar.adopt(svar)
        y = torch.as_tensor(y)
        if y.numel() == 0:
            raise ValueError(f"y is empty: its shape is {list(y.shape)}")
        sums = self.centre.new_zeros(2, *self.centre.shape, dtype=torch.float64)
        for windows in y.split(max(_STEPS_AT_ONCE // y.shape[-1], 1)):
            recent = self._recent(windows.to(self.centre)).double()
            sums += torch.stack([x.mean(2, keepdim=True).sum(0) for x in (recent, recent**2)])
        mean, square = sums / len(y)
        self.centre.copy_(mean)
        self.scale.copy_((square - mean**2).clamp(min=_LEAST_SCALE**2).sqrt())
        return self

    def extra_repr(self) -> str:
        return f"n_static={self.n_static}, last={self.last}"

    def _recent(self, y: Tensor) -> Tensor:
        return self.marginals(y)[..., -self.last :]
