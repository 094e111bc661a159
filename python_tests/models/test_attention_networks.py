import copy
import itertools
import math
import re

import pytest
import torch
from torch import nn

import physio_ext as px
from physio_ext.models import create
from physio_ext.models.transformer import GRID

CNNS = ["vgg", "resnet", "inception"]
THIRTEEN = [*itertools.product(CNNS, [None, "se", "nl", "cbam"]), ("transformer", None)]
# Each trunk and each block once.
FOUR = [("vgg", "cbam"), ("resnet", "nl"), ("inception", "se"), ("transformer", None)]
LENGTH = 75

TABLE_A1 = {
    "resnet": [26_048, 51_008, 134_080, 233_152, 563_136, 957_888, 2_273_216, 3_849_152],
    "inception": [
        *(117_744, 297_584, 538_592, 806_504, 1_089_280),
        *(1_404_864, 1_884_096, 2_538_432, 3_417_264),
    ],
    # As printed, less a misprinted million in the first, and with the last one's output layer.
    "vgg": [192_128_065 - 10**6, 189_891_329, 130_614_785, 90_639_361, 40_567_296 + 4_097],
}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def size(module):
    return sum(p.numel() for p in module.parameters())


def outline(*arguments, **settings):
    """A network without storage for its weights."""
    with torch.device("meta"):
        return create(*arguments, **settings)


def small(name, attention=None, **settings):
    """A network for short windows, whose norms are not at their neutral starting values."""
    net = create(name, attention, length=LENGTH, **settings)
    for module in net.modules():
        if isinstance(module, nn.BatchNorm1d | nn.LayerNorm):
            nn.init.uniform_(module.weight, 0.5, 1)
            nn.init.uniform_(module.bias, -0.2, 0.2)
    return net


def inputs(batch=3, dtype=torch.float32):
    return torch.randn(batch, 2, LENGTH, dtype=dtype), torch.randn(batch, 4, dtype=dtype)


def blocks(net):
    return [name for name, _ in net.features.named_children() if name.startswith("attention")]


@pytest.mark.parametrize("name", CNNS)
def test_every_level_has_the_parameter_count_of_table_a1(name):
    nets = [outline(name, n_static=0, depth=n + 1) for n in range(len(TABLE_A1[name]))]
    assert [size(net if name == "vgg" else net.features) for net in nets] == TABLE_A1[name]


def test_the_defaults_are_the_papers():
    assert [outline(name).depth for name in CNNS] == [5, 6, 4]
    assert size(outline("vgg")) - size(outline("vgg", n_static=0)) == 4 * 4096
    shapes = {"vgg": (512, 9), "resnet": (256, 125), "inception": (512, 125)}
    for name, shape in (shapes | {"transformer": (32, 2000)}).items():
        with px.backend("reference"):
            assert outline(name).features(torch.empty(2, 2, 2000, device="meta")).shape[1:] == shape


def test_the_manual_has_the_true_parameter_counts(checkout):
    manual = (checkout / "docs/attention-networks.md").read_text()
    for name in *CNNS, "transformer":
        row = re.search(rf"^\| `{name}` \|.*", manual, re.MULTILINE)[0]
        counts = [size(outline(*each)) for each in THIRTEEN if each[0] == name]
        assert re.findall(r"\d+(?:,\d{3})+", row) == [f"{count:,}" for count in counts]


@pytest.mark.parametrize(("name", "attention"), THIRTEEN)
def test_every_network_agrees_on_the_two_backends(name, attention):
    start, (waveforms, static) = small(name, attention).double(), inputs(dtype=torch.float64)
    results = []
    for backend in "native", "reference":
        net, x = copy.deepcopy(start), waveforms.clone().requires_grad_()
        with px.backend(backend):
            output = net(x, static)
            output.square().sum().backward()
            with torch.no_grad():
                scored = net.eval()(x, static)
        gradients = {name: p.grad for name, p in net.named_parameters()}
        assert output.shape == scored.shape == (3,)
        assert x.grad.any()
        assert all(gradient is not None for gradient in gradients.values())
        results.append(
            {"output": output, "scored": scored, "x": x.grad}
            | dict(net.named_buffers())
            # The head is the same code on both, and VGG's is slow to compare.
            | {name: g for name, g in gradients.items() if name.startswith("features")}
        )
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("name", [*CNNS, "transformer"])
def test_learns_the_frequency_of_a_simulated_wave(name):
    frequencies = torch.rand(96)
    phases = (0.3 + 0.7 * frequencies[:, None, None]) * torch.arange(40) + 7 * torch.rand(96, 2, 1)
    waveforms, targets = phases.sin(), frequencies - 0.5
    net = create(name, length=40, n_static=0)
    optimizer = torch.optim.Adam(net.parameters(), 1e-4 if name == "vgg" else 1e-3, fused=True)
    for _ in range(50):
        rows = torch.randint(64, (16,))
        optimizer.zero_grad()
        nn.functional.mse_loss(net(waveforms[rows]), targets[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        error = nn.functional.mse_loss(net.eval()(waveforms[64:]), targets[64:])
    assert error < 0.3 * targets[64:].var()


@pytest.mark.parametrize(("name", "depth"), [("vgg", 5), ("inception", 9)])
def test_the_input_reaches_the_end_of_a_fresh_trunk_without_batch_norm(name, depth):
    with torch.no_grad():
        features = create(name, length=650, depth=depth).features(torch.randn(4, 2, 650))
    assert 0.05 < features.std(0).mean() < 20


@pytest.mark.parametrize(
    ("name", "depth", "half"),
    [("vgg", 5, [2, 4]), ("resnet", 6, [2, 4, 6]), ("inception", 4, [2, 4]), ("resnet", 1, [1])],
)
def test_attention_follows_the_given_fraction_of_the_levels(name, depth, half):
    for fraction, levels in (0, []), (0.5, half), (1, range(1, depth + 1)):
        net = outline(name, "se", fraction, depth=depth)
        assert blocks(net) == [f"attention{n}" for n in levels]
        names = [name for name, _ in net.features.named_children()]
        assert all(names[names.index(f"attention{n}") - 1] == f"level{n}" for n in levels)
    assert not blocks(outline(name, None, 1))


def test_the_transformer_trains_over_the_papers_whole_grid():
    waveforms = torch.randn(2, 2, 9)
    for values in itertools.product(*GRID.values()):
        sizes = dict(zip(GRID, values, strict=True))
        net = create("transformer", length=9, n_static=0, **sizes)
        net(waveforms).sum().backward()
        assert all(p.grad.isfinite().all() for p in net.parameters())
        maps = net.explain(waveforms)
        assert [m.pairs.shape for m in maps.values()] == [(2, sizes["heads"], 9, 9)] * net.depth
        assert net.depth == sizes["layers"]
        assert net.features.layer1.expand.weight.shape[:2] == (values[2], values[0])


@pytest.mark.parametrize("width", [6, 7])
def test_the_transformer_adds_sinusoidal_positions(width):
    stem = create("transformer", width=width).double().features.stem
    x = torch.randn(1, 2, 50, dtype=torch.float64)
    expected = [
        [(math.cos if c % 2 else math.sin)(t / 10_000 ** (c // 2 * 2 / width)) for t in range(50)]
        for c in range(width)
    ]
    torch.testing.assert_close(stem(x) - stem.conv(x), x.new_tensor([expected]))


@pytest.mark.parametrize("name", CNNS)
def test_the_named_minimum_length_is_exact_at_every_depth(name):
    for depth in range(1, len(TABLE_A1[name]) + 1):
        with pytest.raises(ValueError, match="minimum length is") as error:
            outline(name, length=1, depth=depth)
        least = int(str(error.value).split()[-1])
        with pytest.raises(ValueError, match=f"at depth {depth}: the minimum length is {least}$"):
            outline(name, length=least - 1, depth=depth)
        net = outline(name, length=least, depth=depth)
        with px.backend("reference"):
            features = net.features(torch.empty(1, 2, least, device="meta"))
        assert features.shape[2] == (1 if name == "vgg" else 2)


@pytest.mark.parametrize(
    ("name", "attention", "length", "depth"),
    [
        ("vgg", "cbam", 7, 1),
        ("vgg", "se", 100, 3),
        ("resnet", "nl", 5, 2),
        ("resnet", "cbam", 16, 4),
        ("inception", "nl", 9, 2),
        ("transformer", None, 1, 2),
    ],
)
def test_depth_adapts_to_a_short_input(name, attention, length, depth):
    net = create(name, attention, 1, in_channels=3, length=length, n_static=0, n_outputs=5)
    output = net(torch.randn(1, 3, length))
    output.sum().backward()
    assert net.depth == depth
    assert output.shape == (1, 5)
    assert all(p.grad.isfinite().all() for p in net.parameters())


@pytest.mark.parametrize("name", ["resnet", "inception", "transformer"])
def test_a_network_that_averages_over_time_takes_other_lengths(name):
    assert create(name, n_static=0)(torch.randn(2, 2, 33)).shape == (2,)


def test_static_features_change_only_their_own_windows_output():
    net, (waveforms, static) = small("resnet").eval(), inputs()
    changed = static.clone()
    changed[1] += 1
    assert (net(waveforms, static) != net(waveforms, changed)).tolist() == [False, True, False]


@pytest.mark.parametrize(("name", "attention"), FOUR)
def test_explain_gives_each_blocks_map_and_changes_nothing(name, attention):
    net, (waveforms, _) = small(name, attention), inputs()
    net.features[0].eval()
    state, modes = copy.deepcopy(net.features.state_dict()), [m.training for m in net.modules()]
    maps = net.explain(waveforms)
    assert [m.training for m in net.modules()] == modes
    torch.testing.assert_close(net.features.state_dict(), state, rtol=0, atol=0)
    assert list(maps) == (blocks(net) or ["layer1", "layer2"])

    seen = {}
    for key in maps:
        block = net.features.get_submodule(key if attention else f"{key}.attention")
        block.register_forward_pre_hook(
            lambda block, given, key=key: seen.update({key: block.attention_map(*given)})
        )
    net.eval().features(waveforms)
    torch.testing.assert_close(maps, seen)


@pytest.mark.parametrize(("name", "attention"), FOUR)
def test_grad_cam_hooks_see_a_convolutions_output_and_gradient(name, attention):
    net, given = small(name, attention).double().eval(), inputs(dtype=torch.float64)
    expected, cams, seen = net(*given), [], {}
    level = net.features.level2 if attention else net.features.layer2
    conv = [module for module in level.modules() if isinstance(module, nn.Conv1d)][-1]
    conv.register_forward_hook(lambda _, __, output: seen.update(output=output))
    conv.register_full_backward_hook(lambda _, __, gradients: seen.update(gradient=gradients[0]))
    for backend in "native", "reference":
        with px.backend(backend):
            output = net(*given)
            output.sum().backward()
        torch.testing.assert_close(output, expected)
        cams.append((seen.pop("gradient").mean(2, keepdim=True) * seen.pop("output")).sum(1))
    assert cams[0].any()
    torch.testing.assert_close(*cams)


@pytest.mark.parametrize(("name", "attention"), FOUR)
def test_compiles_without_a_graph_break(name, attention):
    net = small(name, attention, depth=3 if name == "resnet" else 1).double()
    given, results = inputs(dtype=torch.float64), []
    torch.compiler.reset()
    for call in net, torch.compile(net, fullgraph=True, backend="aot_eager"):
        output = call(*given)
        results.append((output, torch.autograd.grad(output.sum(), [*net.features.parameters()])))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("name", "attention"), FOUR)
def test_trains_under_autocast(name, attention):
    net, given = small(name, attention, depth=2), inputs()
    expected = net(*given)
    with torch.autocast("cpu", torch.bfloat16):
        output = net(*given)
    output.sum().backward()
    torch.testing.assert_close(output.float(), expected, rtol=0, atol=0.05)
    assert all(p.grad.isfinite().all() for p in net.features.parameters())


@pytest.mark.parametrize(
    ("name", "settings", "error", "message"),
    [
        ("alexnet", {}, ValueError, "name must be one of .*'transformer'.*not 'alexnet'"),
        ("resnet", {"attention": "msa"}, ValueError, "attention must be None or one of .*'cbam'"),
        ("resnet", {"fraction": 50}, ValueError, r"fraction must be one of \[0, 0.5, 1\], not 50"),
        ("resnet", {"depth": 9}, ValueError, "depth must be from 1 to 8, not 9"),
        ("vgg", {"depth": 0}, ValueError, "depth must be at least 1, got 0"),
        ("vgg", {"depth": 2.5}, TypeError, "depth must be an integer"),
        ("vgg", {"length": 6}, ValueError, "minimum length is 7"),
        ("vgg", {"length": 600, "depth": 5}, ValueError, "minimum length is 646"),
        ("resnet", {"length": 4}, ValueError, "minimum length is 5"),
        ("inception", {"length": 0}, ValueError, "minimum length is 9"),
        ("inception", {"in_channels": 0}, ValueError, "in_channels must be at least 1, got 0"),
        ("inception", {"n_static": -1}, ValueError, "n_static must be at least 0, got -1"),
        ("inception", {"n_outputs": 0}, ValueError, "n_outputs must be at least 1, got 0"),
        ("inception", {"heads": 2}, TypeError, "inception has no setting 'heads'"),
        ("transformer", {"head": 2}, TypeError, "no setting 'head'; .*'heads'"),
        ("transformer", {"heads": 0}, ValueError, "heads must be at least 1, got 0"),
        ("transformer", {"length": 0}, ValueError, "minimum length is 1"),
        ("transformer", {"attention": "se"}, ValueError, "has its own attention"),
        ("transformer", {"depth": 1, "layers": 2}, ValueError, "pass only one"),
    ],
)
def test_wrong_settings_are_named(name, settings, error, message):
    with pytest.raises(error, match=message):
        outline(name, **settings)


def test_wrong_inputs_are_named():
    net, (waveforms, static) = small("resnet"), inputs()
    for given, error, message in [
        ((waveforms.mT, static), ValueError, r"waveforms must be \[B,2,75\], not \[3, 75, 2\]"),
        ((waveforms[0], static), ValueError, r"waveforms must be \[B,2,75\], not \[2, 75\]"),
        ((waveforms[..., :16], static), ValueError, "16 samples, but the minimum length is 17"),
        ((waveforms.numpy(), static), TypeError, "waveforms must be a tensor, not ndarray"),
        ((waveforms.double(), static), TypeError, "waveforms is torch.float64, but the network"),
        ((waveforms,), ValueError, r"static is missing: pass \[B,4\], or build with n_static=0"),
        ((waveforms, static[:2]), ValueError, r"static must be \[3,4\].* not \[2, 4\]"),
        ((waveforms, static.long()), TypeError, "static is torch.int64"),
    ]:
        with pytest.raises(error, match=message):
            net(*given)
    with pytest.raises(ValueError, match="the network has n_static=0"):
        outline("resnet", n_static=0)(waveforms, static)
    with pytest.raises(ValueError, match="takes only the length=2000 that it was built for"):
        outline("vgg")(waveforms, static)
    with pytest.raises(ValueError, match="waveforms must be"):
        net.explain(waveforms[0])


def test_the_output_layer_can_be_replaced():
    net = small("resnet")
    net.head.output = nn.Identity()
    assert net(*inputs()).shape == (3, 128)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*deprecated")
def test_a_trace_gives_the_same_scores():
    net, given = small("resnet").eval(), inputs()
    torch.testing.assert_close(torch.jit.trace(net, given)(*given), net(*given))


@pytest.mark.parametrize(("name", "attention"), FOUR[1:])
def test_half_precision_weights_train_under_autocast(name, attention):
    net = small(name, attention).bfloat16()
    with torch.autocast("cpu"):
        output = net(*inputs(dtype=torch.bfloat16))
    output.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())
