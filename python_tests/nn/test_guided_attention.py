import pytest
import torch

from physio_ext.nn import FluctuantAttention, TrendAttention

BLOCKS = pytest.mark.parametrize("block", [FluctuantAttention, TrendAttention])


@BLOCKS
@pytest.mark.parametrize("literal", [False, True])
def test_follows_the_equation(block, literal):
    torch.manual_seed(0)
    attention, features, statistic = block(3, literal=literal), torch.randn(5, 3), torch.rand(5)
    w, b, v = attention.weight, attention.bias[0], attention.vector
    hidden = w.T @ torch.vstack([features.T, statistic]) + b[:, None]
    scores = (v.T @ (hidden if literal else hidden.tanh())).exp()[0]
    torch.testing.assert_close(attention(features, statistic), scores / scores.sum())


@BLOCKS
def test_what_is_missing_gets_no_weight(block):
    statistic = torch.tensor([[1, torch.nan, 2], [torch.nan] * 3])
    weights = block(4)(torch.ones(2, 3, 4), statistic)
    assert weights[0, 1] == 0
    torch.testing.assert_close(weights.sum(1), torch.ones(2))


@BLOCKS
def test_mismatched_shapes_are_named(block):
    with pytest.raises(ValueError, match=r"features must be \[...,4\]"):
        block(4)(torch.ones(2, 3, 5), torch.ones(2, 3))


def test_each_channel_has_its_own_parameters():
    torch.manual_seed(0)
    joint, alone = FluctuantAttention(4, channels=3), FluctuantAttention(4)
    alone.load_state_dict({name: values[1] for name, values in joint.state_dict().items()})
    features, sds = torch.randn(2, 3, 5, 4), torch.rand(2, 3, 5)
    torch.testing.assert_close(joint(features, sds)[:, 1], alone(features[:, 1], sds[:, 1]))
