import copy
import random

import pytest
import torch
from torch import nn

import physio_ext as px
from kernel_cases import assert_accurate, check_operators, drawer, strided, threads
from physio_ext.nn import SegmentEncoder
from physio_ext.nn.segment_encoder import _as_layers


def random_case(seed):
    """Within the paper's ranges: 1-5 layers, 8-64 filters, kernels 2-10, stride 1 or 2."""
    draw = random.Random(seed)
    depth = seed % 5 + 1
    kernels, strides = ([draw.randint(*span) for _ in range(depth)] for span in ((2, 10), (1, 2)))
    filters = [draw.choice([8, 9, 16, 31, 64]) for _ in range(depth)]
    length = px.ops.shortest_segment(kernels, strides) + draw.randint(0, 300)
    return kernels, filters, strides, draw.choice([3, 7, 9]), length


# Kernels, filters, strides, segments, samples.
SMALL = [([2], 2, 1, 3, 7), ([3, 2], 2, [2, 1], 3, 21), ([2, 3, 1], [2, 3, 1], [1, 2, 3], 2, 45)]
CASES = [
    *SMALL,
    ([10, 5, 3], 8, 1, 17, 1003),
    ([10, 5, 3], 8, 2, 15, 1500),
    ([5, 2], 8, 1, 1100, 60),
    ([5, 2], 8, 1, 8, 10),
    ([1], 8, 1, 5, 2),
    ([12, 60], 3, [3, 1], 1, 800),
    *map(random_case, range(10)),
    ([23], 9, 1, 2, 2500),
    ([3, 2], 3, [1, 5], 2, 6000),
    ([2, 3], [131, 130], 1, 2, 90),
]


def make(case, dtype=torch.float64):
    """An encoder whose norms have weights of either sign and of zero, and its input."""
    torch.manual_seed(0)
    encoder = SegmentEncoder(*case[:3])
    with torch.no_grad():
        for norm in encoder.layers[1::4]:
            norm.weight.normal_()[2:3] = 0
            norm.bias.normal_(0.3, 0.3)
            norm.running_mean.normal_(0, 0.2)
            norm.running_var.uniform_(0.5, 2)
    return encoder.to(dtype), drawer(0)(*case[3:]).float().to(dtype)


def step(encoder, backend="native", input_gradient=False):
    """A function of the input that gives the output, every gradient and every buffer."""

    def run(x, fill=None):
        module = copy.deepcopy(encoder).to(x.dtype)
        x = x.detach().requires_grad_(input_gradient)
        with px.backend(backend):
            output = module(x, fill)
        weights = drawer(1)(*output.shape).float().to(x.dtype)
        leaves = [*module.parameters(), *[x] * input_gradient]
        return [output.detach(), *torch.autograd.grad(output, leaves, weights), *module.buffers()]

    return run


@pytest.mark.gpu
@pytest.mark.parametrize("input_gradient", [False, True])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_equals_the_plain_modules_in_float64(case, training, input_gradient, isa):
    encoder, x = make(case)
    found, expected = (
        step(encoder.train(training), b, input_gradient)(x) for b in ("native", "reference")
    )
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.gpu
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("case", CASES[:8], ids=str)
def test_float32_is_as_accurate_as_the_plain_modules(case, training, isa):
    encoder, x = make(case, torch.float32)
    encoder.train(training)
    assert_accurate(step(encoder), step(encoder, "reference"), {"x": strided(x)}, floor=512)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["flat", "constant", "offset", "gaps"])
def test_awkward_signals(kind, isa):
    encoder, x = make(CASES[3], torch.float32)
    arguments = {"x": x}
    if kind == "flat":
        x[:, 200:700] = x[:, 200:201]
    elif kind == "constant":
        x.fill_(1.5)
    elif kind == "offset":
        x += 100
    else:
        x[0], x[3, 100:400] = torch.nan, torch.nan
        arguments["fill"] = torch.arange(17) / 8
    assert_accurate(step(encoder), step(encoder, "reference"), arguments, floor=512)


@pytest.mark.gpu
def test_without_a_fill_nan_reaches_its_own_segment(isa):
    encoder, x = make(CASES[3])
    x[4, 500] = torch.nan
    assert encoder.eval()(x).isnan().all(1).tolist() == [n == 4 for n in range(17)]


@pytest.mark.gpu
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("case", SMALL, ids=str)
def test_gradcheck(case, training):
    encoder, x = make(case)
    for norm in encoder.layers[1::4]:
        norm.weight.data[2:3] = 0.5  # pooling has a kink at 0
    encoder.train(training)
    # gradcheck perturbs the parameters in place.
    assert torch.autograd.gradcheck(lambda *_: encoder(x), list(encoder.parameters()))
    assert torch.autograd.gradcheck(encoder, x.requires_grad_())


def test_opcheck():
    encoder, x = make(SMALL[2])
    checked = check_operators(lambda: step(encoder, input_gradient=True)(x))
    assert checked == {"encoder_stage", "encoder_stage_backward"}
    with torch.no_grad():
        assert "window_moments" in check_operators(lambda: encoder(x), differentiate=False)


def test_compiles_without_a_graph_break():
    encoder, x = make(SMALL[2])
    expected = step(encoder)(x)
    encoder.compile(fullgraph=True, backend="aot_eager")
    output = encoder(x)
    gradients = torch.autograd.grad(
        output, list(encoder.parameters()), drawer(1)(2, 1).float().double()
    )
    torch.testing.assert_close([output, *gradients, *encoder.buffers()], expected)


def test_the_reference_function_equals_the_modules():
    encoder, x = make(CASES[3])
    layers = _as_layers(list(encoder.layers))
    torch.testing.assert_close(px.reference.encode_segments(x, layers), encoder(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda layers: layers[1].eval(),
        lambda layers: layers[5].eval(),
        lambda layers: setattr(layers[2], "forward", torch.tanh),
        lambda layers: setattr(layers[5], "momentum", None),
        lambda layers: layers.__setitem__(2, nn.GELU()),
        lambda layers: layers.__setitem__(3, nn.MaxPool1d(3)),
        lambda layers: layers.__setitem__(4, nn.Conv1d(8, 8, 5, padding=2)),
        lambda layers: layers.__setitem__(1, nn.BatchNorm1d(8, track_running_stats=False)),
        lambda layers: layers[4].register_forward_hook(lambda module, inputs, output: output.abs()),
        lambda layers: nn.utils.parametrizations.weight_norm(layers[0]),
        lambda layers: nn.SyncBatchNorm.convert_sync_batchnorm(layers).eval(),
    ],
)
def test_changes_to_the_child_modules_take_effect(change):
    encoder, x = make(CASES[3])
    change(encoder.layers)
    torch.testing.assert_close(step(encoder)(x), step(encoder, "reference")(x))


def test_backward_uses_the_instruction_set_of_its_forward_pass():
    encoder, x = make(CASES[3])
    with px.ops.use_instruction_set("baseline"):
        first = encoder(x).sum()
    found, expected = (
        torch.autograd.grad(y, list(encoder.parameters())) for y in (first, encoder(x).sum())
    )
    torch.testing.assert_close(found, expected)


def test_results_do_not_depend_on_the_number_of_threads():
    encoder, x = make(CASES[5], torch.float32)
    results = []
    for count in 1, 3:
        with threads(count):
            results.append(step(encoder)(x))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.gpu
def test_any_leading_axes_and_autocast():
    encoder, x = make(CASES[6], torch.float32)
    expected = encoder.eval()(x)
    torch.testing.assert_close(encoder(x.view(2, 4, 10)), expected.view(2, 4, 8))
    torch.testing.assert_close(encoder(x[0]), expected[0])
    assert encoder(x[:0]).shape == (0, 8)
    with torch.autocast("cpu"):
        found = encoder(x.bfloat16())
    torch.testing.assert_close(found, encoder(x.bfloat16().float()))


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_short_segment_names_the_minimum(backend):
    with (
        px.backend(backend),
        pytest.raises(ValueError, match=r"32 samples, .* too short.* need 33"),
    ):
        SegmentEncoder()(torch.zeros(4, 32))


@pytest.mark.gpu_only
@pytest.mark.parametrize(("dtype", "widest"), [(torch.float32, 512), (torch.float64, 256)], ids=str)
def test_a_layer_beyond_shared_memory_is_refused(dtype, widest):
    encoder, x = make(([2, 10], widest, 1, 1, 23), dtype)
    encoder.eval()
    with torch.no_grad():
        torch.testing.assert_close(encoder(x), encoder.layers(x[:, None]).sum(2))
    encoder, x = make(([2, 10], 2 * widest, 1, 1, 23), dtype)
    with pytest.raises(ValueError, match=f"{2 * widest} filters is too large"):
        encoder(x)


def test_bad_arguments():
    with pytest.raises(ValueError, match="filters must be a positive integer for each layer"):
        SegmentEncoder([3, 3], [8])
    with pytest.raises(ValueError, match="kernels must be"):
        SegmentEncoder([])
    with pytest.raises(TypeError, match=r"layers\[0\].weight must be torch.float64"):
        SegmentEncoder()(torch.zeros(4, 60).double())
    with pytest.raises(ValueError, match="fill"):
        SegmentEncoder()(torch.zeros(4, 60), torch.zeros(3))
