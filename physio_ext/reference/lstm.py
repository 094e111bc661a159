"""A stack of bidirectional LSTM layers."""

import torch
from torch import Tensor


def bidirectional_lstm(x: Tensor, parameters: Tensor, units: int, layers: int) -> Tensor:
    for _ in range(layers):
        halves = []
        for backwards in False, True:
            sizes = [4 * units * x.shape[2], 4 * units * units, 4 * units, 4 * units]
            *own, parameters = parameters.split([*sizes, len(parameters) - sum(sizes)])
            half = _one_direction(x.flip(1) if backwards else x, units, *own)
            halves.append(half.flip(1) if backwards else half)
        x = torch.cat(halves, 2)
    return x


def _one_direction(x: Tensor, units: int, *parameters: Tensor) -> Tensor:
    input_weights, hidden_weights, *biases = parameters
    hidden = cell = x.new_zeros(len(x), units)
    outputs = []
    for step in (x @ input_weights.view(4 * units, -1).T + sum(biases)).unbind(1):
        i, f, g, o = (step + hidden @ hidden_weights.view(4 * units, -1).T).chunk(4, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        hidden = o.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs, 1)
