"""Running an `nn.LSTM` on the quickest route."""

import torch
from torch import Tensor, nn

from physio_ext import ops
from physio_ext.nn.fusing import is_plain

# Beyond this many units, torch's matrix products beat the kernel.
_MOST_UNITS = 32


def lstm_outputs(lstm: nn.LSTM, x: Tensor) -> Tensor:
    """`lstm(x)[0]`. Without gradients, a small bidirectional LSTM runs in one kernel."""
    if x.is_cpu and torch.is_autocast_enabled("cpu"):
        # Many processors have no bfloat16 LSTM, and torch then raises.
        with torch.autocast("cpu", enabled=False):
            return lstm_outputs(lstm, x if x.dtype == torch.float64 else x.float())
    if (
        torch.is_grad_enabled()
        or ops.uses_reference(x)
        or not is_plain(lstm, nn.LSTM)
        or not (lstm.bidirectional and lstm.batch_first and lstm.bias)
        or lstm.proj_size
        or lstm.dropout
        or lstm.hidden_size > _MOST_UNITS
    ):
        return lstm(x)[0]
    parameters = torch._utils._flatten_dense_tensors(
        [lstm._parameters[name] for name in lstm._flat_weights_names]
    )
    return ops.bidirectional_lstm(x, parameters, lstm.hidden_size, lstm.num_layers)
