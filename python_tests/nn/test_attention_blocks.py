import copy

import pytest
import torch
from torch import nn

import physio_ext as px
from kernel_cases import check_operators, drawer
from network_calls import LAYOUTS
from physio_ext.nn.fusing import convolve, pool

BLOCKS = [px.nn.SqueezeExcitation, px.nn.CBAM, px.nn.NonLocal, px.nn.MultiHeadSelfAttention]
ON_GPU_TOO = [pytest.param(kind, marks=pytest.mark.gpu) for kind in BLOCKS]
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def make(kind, channels):
    torch.manual_seed(0)
    block = kind(channels).double()
    if kind is px.nn.NonLocal:
        nn.init.normal_(block.norm.weight)
    return block


def outcome(block, x, backend="native", run=None):
    """The output, every gradient and every buffer, from a copy of the block."""
    block, x = copy.deepcopy(block), x.detach().requires_grad_()
    with px.backend(backend):
        output = (run or nn.Module.__call__)(block, x)
    weights = drawer(1)(*output.shape).to(output.dtype)
    found = torch.autograd.grad(output, [x, *block.parameters()], weights)
    return [output, *found, *block.buffers()]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 1, 1), (1, 7, 9), (3, 33, 15), (2, 64, 65)])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("kind", BLOCKS)
def test_both_backends_agree(kind, training, shape, layout):
    block, x = make(kind, shape[1]).train(training), LAYOUTS[layout](drawer(0)(*shape))
    found = outcome(block, x)
    torch.testing.assert_close(found, outcome(block, x, "reference"))
    assert found[0].is_contiguous() or not x.is_contiguous()


@pytest.mark.parametrize("kind", BLOCKS)
def test_an_empty_batch_trains(kind):
    block, x = make(kind, 8), drawer(0)(0, 8, 9)
    torch.testing.assert_close(outcome(block, x), outcome(block, x, "reference"))


@pytest.mark.parametrize("kind", ON_GPU_TOO)
def test_compiling_breaks_no_graph(kind):
    block, x = make(kind, 8), drawer(0)(2, 8, 9)

    def compiled(block, x):
        torch.compiler.reset()
        return torch.compile(block, fullgraph=True, backend="aot_eager")(x)

    torch.testing.assert_close(outcome(block, x, run=compiled), outcome(block, x))


@pytest.mark.parametrize("kind", BLOCKS)
def test_under_autocast_the_kernels_run_in_float32(kind):
    block, x = make(kind, 8).float(), drawer(0)(2, 8, 9).bfloat16()
    with torch.autocast("cpu"):
        found = outcome(block, x)
    expected = outcome(block, x.float())
    torch.testing.assert_close([found[0], *found[2:]], [expected[0], *expected[2:]])
    assert found[1].dtype == torch.bfloat16


@pytest.mark.parametrize("kind", BLOCKS)
def test_a_half_precision_block_runs_its_modules(kind):
    block, x = make(kind, 8).bfloat16(), drawer(0)(2, 8, 9).bfloat16()
    with torch.autocast("cpu"):
        assert outcome(block, x)[0].isfinite().all()
    assert torch.equal(outcome(block, x)[0], outcome(block, x, "reference")[0])


@pytest.mark.parametrize("kind", BLOCKS)
def test_a_hook_on_any_child_is_called(kind):
    block, x = make(kind, 8), drawer(0)(2, 8, 9)
    expected = block(x)
    for child in block.children():
        calls = []
        with child.register_forward_hook(lambda *_, calls=calls: calls.append(1)):
            torch.testing.assert_close(block(x), expected)
        assert calls


@pytest.mark.parametrize("kind", BLOCKS)
def test_an_in_place_relu_may_follow(kind):
    block, x = make(kind, 8), LAYOUTS["last"](drawer(0)(2, 8, 9))
    found = outcome(block, x, run=lambda block, x: block(x).relu_())
    torch.testing.assert_close(found, outcome(block, x, run=lambda block, x: block(x).relu()))


def test_the_maps_of_the_gates_give_the_output():
    x = drawer(0)(2, 8, 9)
    se, cbam = make(px.nn.SqueezeExcitation, 8), make(px.nn.CBAM, 8)
    torch.testing.assert_close(se(x), x * se.attention_map(x).channels[:, :, None])
    channels, positions, _ = cbam.attention_map(x)
    torch.testing.assert_close(cbam(x), x * channels[:, :, None] * positions[:, None])


def test_multi_head_attention_and_its_map_equal_torchs():
    block, x = make(px.nn.MultiHeadSelfAttention, 8), drawer(0)(2, 8, 9)
    rival = nn.MultiheadAttention(8, 4, batch_first=True).double()
    for theirs, ours in zip(rival.parameters(), block.parameters(), strict=True):
        theirs.data = ours.data.view_as(theirs)
    output, weights = rival(x.mT, x.mT, x.mT, average_attn_weights=False)
    torch.testing.assert_close(block(x), output.mT)
    _, positions, pairs = block.attention_map(x)
    torch.testing.assert_close([pairs, positions], [weights, weights.mean((1, 2))])


def test_non_local_starts_as_the_identity_and_then_follows_its_paper():
    x = drawer(0)(2, 8, 9)
    assert torch.equal(px.nn.NonLocal(8).double()(x), x)
    block = make(px.nn.NonLocal, 8)
    theta, phi, g = block.qkv(x).chunk(3, 1)
    weights = torch.einsum("bci,bcj->bij", theta, phi).softmax(2)
    torch.testing.assert_close(block(x), x + block.norm(block.output(g @ weights.mT)))
    torch.testing.assert_close(block.attention_map(x).pairs[:, 0], weights)


@pytest.mark.parametrize("kind", BLOCKS)
def test_bad_sizes_are_named(kind):
    with pytest.raises(ValueError, match="channels must be at least 1"):
        kind(0)
    with pytest.raises(ValueError, match=r"must have shape \[B,8,L\].*not \[2, 9, 8\]"):
        kind(8)(torch.zeros(2, 9, 8))


@pytest.mark.parametrize(
    ("conv", "norm"),
    [
        (nn.Conv1d(4, 4, 3, padding=1, bias=False), nn.BatchNorm1d(4, momentum=None)),
        (nn.Conv1d(4, 4, 3, padding=2, dilation=2), nn.BatchNorm1d(4)),
        (nn.Conv1d(4, 4, 3, padding="same"), nn.BatchNorm1d(4, affine=False)),
        (nn.Conv1d(4, 4, 1, groups=2), nn.GroupNorm(2, 4)),
        (nn.Conv1d(4, 4, 3, padding=1, padding_mode="reflect"), nn.Identity()),
        (nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 1)), nn.Identity()),
        (nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4, track_running_stats=False)),
    ],
)
@pytest.mark.parametrize("training", [True, False])
def test_fusing_computes_what_the_modules_would(conv, norm, training):
    layers, x = nn.Sequential(conv, norm).double().train(training), drawer(0)(2, 4, 9)
    found = outcome(layers, x, run=lambda layers, x: convolve(x, *layers, residual=x, relu=True))
    expected = outcome(layers, x, run=lambda layers, x: (layers(x) + x).relu())
    torch.testing.assert_close(found, expected)


def test_only_plain_pooling_is_fused():
    x = drawer(0)(2, 4, 9)
    for layer, fused in (nn.MaxPool1d(3), {"max_pool1d"}), (nn.MaxPool1d(2, dilation=2), set()):
        assert check_operators(lambda layer=layer: pool(x, layer)) == fused
        assert torch.equal(pool(x, layer), layer(x))
