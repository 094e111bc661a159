"""The convolutional half of the SVAR-CNN."""

import copy

from torch import Tensor, nn

from physio_ext import ops
from physio_ext.models.outputs import squeeze_lone
from physio_ext.nn.initialisation import uniform
from physio_ext.nn.sizes import check_size


class SVARCNN(nn.Module):
    """One convolution over a switching VAR's mode marginals, then a logistic output.

    From "Patient Prognosis from Vital Sign Time Series: Combining Convolutional Neural Networks
    with a Dynamical Systems Approach", sections 2.3 and 2.4. The defaults are the paper's: a
    20 × 20 kernel and 12 hidden units, which is 4,812 convolution parameters.

    The input is ``[B, n_modes, L]`` with ``L >= width``. The output is a logit, ``[B]``, or
    ``[B, n_init]`` for several initialisations. These members share no parameter: the first axis
    of every parameter is the member.

    Departures from the paper:

    - Its "fully connected" kernel spans every mode, so it is written as a 1-D convolution with
      the modes as channels. The order of the modes therefore cannot change what it can learn.
    - It names no activation, pooling or output. We use ReLU, the mean over time and one logit,
      which add only 13 parameters for a cohort of a few hundred patients.
    - It trains its 30 initialisations one by one. Here they are one wide convolution, which
      computes the same and reads the input once.
    """

    def __init__(
        self, n_modes: int = 20, n_filters: int = 12, width: int = 20, n_init: int = 1
    ) -> None:
        super().__init__()
        n_modes, n_filters = check_size("n_modes", n_modes), check_size("n_filters", n_filters)
        width, n_init = check_size("width", width), check_size("n_init", n_init)
        self.conv_weight = uniform(n_init, n_filters, n_modes, width, fan_in=n_modes * width)
        self.conv_bias = uniform(n_init, n_filters, fan_in=n_modes * width)
        self.output_weight = uniform(n_init, n_filters, fan_in=n_filters)
        self.output_bias = uniform(n_init, fan_in=n_filters)

    @property
    def n_init(self) -> int:
        """The number of members."""
        return self.conv_weight.shape[0]

    def forward(self, marginals: Tensor) -> Tensor:
        n_init, n_filters, n_modes, width = self.conv_weight.shape
        if marginals.ndim != 3 or marginals.shape[1] != n_modes or marginals.shape[2] < width:
            raise ValueError(
                f"marginals must be [B, {n_modes}, L] with L >= {width}, "
                f"got {list(marginals.shape)}"
            )
        weight, bias = self.conv_weight.flatten(0, 1), self.conv_bias.flatten()
        hidden = ops.conv_relu_mean(marginals, weight, bias)  # H = g(W * Z), pooled
        logits = (hidden.unflatten(1, (n_init, n_filters)) * self.output_weight).sum(-1)
        return squeeze_lone(logits + self.output_bias)

    def member(self, index: int) -> "SVARCNN":
        """A copy of one initialisation, as a model of its own."""
        if not 0 <= index < self.n_init:
            raise IndexError(f"index must be between 0 and {self.n_init - 1}, got {index}")
        single = copy.deepcopy(self)
        for name, parameter in self.named_parameters():
            setattr(single, name, nn.Parameter(parameter[index : index + 1].detach().clone()))
        return single

    def extra_repr(self) -> str:
        n_init, n_filters, n_modes, width = self.conv_weight.shape
        return f"{n_modes=}, {n_filters=}, {width=}, {n_init=}"
