"""Inference with a small bidirectional LSTM."""

from torch import Tensor

from physio_ext import reference
from physio_ext.ops.backends import uses_reference
from physio_ext.ops.checks import check_leading, check_like, check_tensors
from physio_ext.ops.native import define, launch


def bidirectional_lstm(x: Tensor, parameters: Tensor, units: int, layers: int) -> Tensor:
    """The output [B,M,2 × units] of a bidirectional `nn.LSTM` on x [B,M,C]; no gradients.

    `parameters` is all of the module's, biases included, flattened and joined in its own order.
    """
    check_tensors(x=x, parameters=parameters)
    if uses_reference(x):
        return reference.bidirectional_lstm(x, parameters, units, layers)
    return _forward(x, parameters, units, layers)


def _allocate(x: Tensor, parameters: Tensor, units: int, layers: int) -> Tensor:
    batch, length, channels = check_leading("x", x, "BMC")
    if units < 1 or layers < 1 or length == 0:
        raise ValueError(
            f"units, layers and x's length must be positive: {units}, {layers}, {length}"
        )
    rows = channels + (layers - 1) * 2 * units + layers * (units + 2)
    check_like("parameters", parameters, (8 * units * rows,), x)
    return x.new_empty(batch, length, 2 * units)


def _compute(output: Tensor, x: Tensor, parameters: Tensor, units: int, layers: int) -> None:
    launch("lstm", layers, x=x, parameters=parameters.contiguous(), output=output)


_forward = define(
    "bidirectional_lstm(Tensor x, Tensor parameters, int units, int layers) -> Tensor",
    _allocate,
    _compute,
)
