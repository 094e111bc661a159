from functools import partial

import pytest
import torch
from torch.nn.utils import parameters_to_vector, prune

from kernel_cases import DTYPES, assert_accurate, check_operators, strided
from physio_ext import ops, reference
from physio_ext.nn.lstm import lstm_outputs

# Batch, steps, channels, units, layers.
SHAPES = [(1, 1, 1, 1, 1), (0, 3, 2, 4, 2), (3, 15, 8, 16, 3), (2, 7, 64, 7, 2), (5, 4, 3, 17, 8)]


def make(shape):
    torch.manual_seed(0)
    return torch.nn.LSTM(*shape[2:], batch_first=True, bidirectional=True), 5 * torch.randn(
        shape[:3]
    )


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@torch.no_grad()
def test_the_reference_and_the_shortcut_equal_torchs_module(shape):
    lstm, x = make(shape)
    found = reference.bidirectional_lstm(x, parameters_to_vector(lstm.parameters()), *shape[3:])
    torch.testing.assert_close(found, lstm(x)[0])
    torch.testing.assert_close(lstm_outputs(lstm, x), lstm(x)[0])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@torch.no_grad()
def test_values_equal_the_reference(shape, dtype, isa):
    lstm, x = make(shape)
    x[:1] *= 1000  # saturates every gate
    arguments = {
        "x": strided(x.to(dtype)),
        "parameters": parameters_to_vector(lstm.to(dtype).parameters()),
    }
    native, plain = (
        partial(m.bidirectional_lstm, units=shape[3], layers=shape[4]) for m in (ops, reference)
    )
    assert_accurate(native, plain, arguments)


@torch.no_grad()
def test_nan_reaches_its_own_sequence_only(isa):
    lstm, x = make(SHAPES[2])
    x[1, 4, 0] = torch.nan
    assert lstm_outputs(lstm, x).isnan().flatten(1).all(1).tolist() == [False, True, False]


def test_opcheck():
    lstm, x = make(SHAPES[2])
    assert check_operators(torch.no_grad()(lambda: lstm_outputs(lstm, x))) == {"bidirectional_lstm"}


def test_the_wrong_number_of_parameters_is_named():
    with pytest.raises(ValueError, match=r"parameters must have shape \[16128\]"):
        ops.bidirectional_lstm(torch.zeros(1, 2, 8), torch.zeros(9), 16, 3)


@torch.no_grad()
def test_pruning_takes_effect_before_and_after_it_is_made_permanent():
    lstm, x = make(SHAPES[2])
    prune.l1_unstructured(lstm, "weight_ih_l0", 0.5)
    torch.testing.assert_close(lstm_outputs(lstm, x), lstm(x)[0])
    prune.remove(lstm, "weight_ih_l0")  # registers the weight again, last
    torch.testing.assert_close(lstm_outputs(lstm, x), lstm(x)[0])
