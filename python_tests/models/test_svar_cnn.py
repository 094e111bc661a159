import pytest
import torch
from torch import nn

from physio_ext.models.svar_cnn import SVARCNN
from physio_ext.training import seeded


@pytest.mark.parametrize("n_init", [1, 30])
def test_a_member_has_4812_convolution_parameters(n_init):
    net = SVARCNN(n_init=n_init)
    assert net.conv_weight.numel() + net.conv_bias.numel() == 4812 * n_init
    assert sum(p.numel() for p in net.parameters()) == (4812 + 13) * n_init


@pytest.mark.parametrize("batch", [1, 5])
def test_only_several_initialisations_add_an_axis(batch):
    x = torch.zeros(batch, 20, 30)
    assert SVARCNN()(x).shape == (batch,)
    assert SVARCNN(n_init=3)(x).shape == (batch, 3)


@pytest.mark.parametrize("length", [5, 6, 33])
def test_each_member_equals_plain_layers(length):
    with seeded(0):
        net, x = SVARCNN(4, 3, 5, n_init=3), torch.rand(7, 4, length)
    for i in range(3):
        conv, dense = nn.Conv1d(4, 3, 5), nn.Linear(3, 1)
        conv.load_state_dict({"weight": net.conv_weight[i], "bias": net.conv_bias[i]})
        dense.load_state_dict(
            {"weight": net.output_weight[i, None], "bias": net.output_bias[i, None]}
        )
        expected = dense(conv(x).relu().mean(-1))[:, 0]
        torch.testing.assert_close(net(x)[:, i], expected)
        torch.testing.assert_close(net.member(i)(x), expected)


def test_a_member_is_a_copy_that_loads_into_a_single_model():
    with seeded(0):
        net = SVARCNN(n_init=2)
    member = net.member(1)
    SVARCNN().load_state_dict(member.state_dict())
    nn.init.zeros_(member.conv_weight)
    assert net.conv_weight[1].any()
    assert (net.n_init, member.n_init) == (2, 1)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="n_init must be at least 1, got 0"):
        SVARCNN(n_init=0)
    with pytest.raises(ValueError, match=r"marginals must be \[B, 20, L\] with L >= 20"):
        SVARCNN()(torch.zeros(2, 20, 19))
    with pytest.raises(ValueError, match=r"got \[2, 480, 20\]"):
        SVARCNN()(torch.zeros(2, 480, 20))
    with pytest.raises(IndexError, match="index must be between 0 and 1, got 2"):
        SVARCNN(n_init=2).member(2)
