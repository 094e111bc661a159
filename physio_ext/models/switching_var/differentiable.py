"""A switching VAR as a module, for gradient descent."""

from math import exp

import torch
from torch import Tensor, nn

from physio_ext import ops
from physio_ext.models.switching_var.estimator import SwitchingVAR

# Wherever an optimiser goes, these keep covariances finite and positive definite in float32.
_LARGEST_LOG = 20.0
_RIDGE = 1e-6


class DifferentiableVAR(nn.Module):
    """Maps series [B,T,D] to smoothed marginals [B,T,K]. Any finite parameters are valid.

    They are in units of each channel's typical noise, so one learning rate suits any signal.
    `factors` holds the covariances' Cholesky factors, with logarithms on the diagonal.
    """

    def __init__(self, channels: int, modes: int, order: int, intercepts: bool) -> None:
        super().__init__()
        self.unit = nn.Buffer(torch.ones(channels))
        self.coefficients = nn.Parameter(torch.zeros(modes, order, channels, channels))
        self.factors = nn.Parameter(torch.zeros(modes, channels, channels))
        self.transition_logits = nn.Parameter(torch.zeros(modes, modes))
        self.initial_logits = nn.Parameter(torch.zeros(modes))
        self.intercepts = nn.Parameter(torch.zeros(modes, channels)) if intercepts else None

    def forward(self, y: Tensor) -> Tensor:
        return ops.svar_posterior(
            y / self.unit,
            self.coefficients,
            self.covariances(),
            self.transition_logits.softmax(1),
            self.initial_logits.softmax(0),
            intercepts=self.intercepts,
        ).marginals

    def covariances(self) -> Tensor:
        """[K,D,D], for the series divided by `unit`."""
        logs = self.factors.diagonal(0, 1, 2).clamp(-_LARGEST_LOG, _LARGEST_LOG)
        below = self.factors.tril(-1).clamp(-exp(_LARGEST_LOG), exp(_LARGEST_LOG))
        factors = below + logs.exp().diag_embed()
        # Not a matrix product, which autocast would round to half precision.
        products = (factors[:, :, None] * factors[:, None]).sum(3)
        return products + _RIDGE * products.diagonal(0, 1, 2).diag_embed()

    @torch.no_grad()
    def adopt(self, svar: SwitchingVAR) -> None:
        """Take a fitted estimator's parameters."""
        model = svar._parameters()
        if model.coefficients.shape != self.coefficients.shape:
            raise ValueError(
                f"svar's [modes, order, channels] are {list(model.coefficients.shape[:3])}, "
                f"but the network's are {list(self.coefficients.shape[:3])}"
            )
        if model.intercepts is not None and self.intercepts is None:
            raise ValueError("svar has intercepts, so build the network with intercepts=True")
        unit = model.typical_noise()
        coefficients, covariances, transition, initial, intercepts = (
            torch.zeros(()) if array is None else torch.tensor(array)
            for array in model.converted(1 / unit)
        )
        factors = torch.linalg.cholesky(covariances)
        factors.diagonal(0, 1, 2).log_()
        self.unit.copy_(torch.from_numpy(unit))
        self.coefficients.copy_(coefficients)
        self.factors.copy_(factors)
        for logits, shares in (self.transition_logits, transition), (self.initial_logits, initial):
            logits.copy_(shares.clamp(min=1e-300).log())
        if self.intercepts is not None:
            self.intercepts.copy_(intercepts)
