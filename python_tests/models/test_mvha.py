import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import physio_ext as px
from physio_ext.models import MVHA
from physio_ext.models.mvha import VARIANTS

RATES = {"ecg": 4, "hr": 0.5, "spo2": 0.2}


def windows(network, batch, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {name: torch.randn(batch, n, generator=generator) for name, n in network.lengths.items()}


def planted(network, batch, kind, seed):
    """Simulated noise; in every other window, one minute of one channel has a burst or a drift."""
    signals, labels = windows(network, batch, seed), torch.arange(batch) % 2
    generator = torch.Generator().manual_seed(seed)
    channels = torch.randint(len(signals), (batch,), generator=generator)
    minutes = torch.randint(15, (batch,), generator=generator)
    for window in labels.nonzero()[:, 0]:
        minute = signals[network.channels[channels[window]]][window].view(15, -1)[minutes[window]]
        minute.mul_(4) if kind == "burst" else minute.add_(torch.linspace(0, 6, len(minute)))
    return signals, labels.float()


def train(network, signals, labels, epochs):
    optimizer, losses = torch.optim.Adam(network.parameters(), 0.002), []
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(32):
            logits = network({name: x[rows] for name, x in signals.items()})
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def test_the_docstring_has_the_true_parameter_count():
    network = MVHA()
    assert network.lengths == {
        "ecg": 112_500,
        "hr": 900,
        "pulse": 900,
        "resp_rate": 900,
        "spo2": 900,
    }
    assert f"has {sum(p.numel() for p in network.parameters()):,} parameters" in MVHA.__doc__
    assert sum(p.numel() for p in network.lstms[0].parameters()) == 16_128


@pytest.mark.parametrize("kind", ["burst", "drift"])
def test_learns_a_change_planted_in_one_minute_of_one_channel(kind):
    torch.manual_seed(0)
    network = MVHA(RATES)
    train(network, *planted(network, 1024, kind, seed=1), epochs=6)
    signals, labels = planted(network, 400, kind, seed=2)
    assert roc_auc_score(labels, network.eval()(signals).detach()) > 0.95


def test_training_curves_agree_on_the_two_backends():
    torch.manual_seed(0)
    start, curves = MVHA(RATES), []
    data = planted(start, 256, "burst", seed=1)
    for backend in "native", "reference":
        torch.manual_seed(1)
        with px.backend(backend):
            curves.append(train(copy.deepcopy(start), *data, epochs=3))
    assert curves[0] == pytest.approx(curves[1], abs=2e-3)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.gpu] * (name == "mvha")) for name in VARIANTS]
)
def test_every_variant_agrees_on_the_two_backends_despite_gaps(name, training):
    torch.manual_seed(0)
    start = MVHA.variant(name, RATES, n_static=2, dropout=0).double().train(training)
    signals = {channel: x.double() for channel, x in windows(MVHA(RATES), 4).items()}
    signals["ecg"][0, -700:-100] = signals["hr"][1] = signals["spo2"][2, ::2] = torch.nan
    for x in signals.values():
        x[3] = torch.nan
    static, results = torch.tensor([[1, torch.nan]] * 4).double(), []
    for backend in "native", "reference":
        network, inputs = copy.deepcopy(start), copy.deepcopy(signals)
        leaves = [*network.parameters(), inputs["ecg"].requires_grad_(not training)][
            : -1 if training else None
        ]
        with px.backend(backend):
            with torch.no_grad():
                plain = network(inputs, static)
            score = network(inputs, static)
        results.append([plain, score, *torch.autograd.grad(score.sum(), leaves)])
    assert all(x.isfinite().all() for x in results[0])
    torch.testing.assert_close(*results)


def test_baselines_have_just_their_own_parts():
    def parts(name):
        kinds = {type(module).__name__ for module in MVHA.variant(name).modules()}
        return [kind in kinds for kind in ("LSTM", "FluctuantAttention", "TrendAttention")]

    assert {name: parts(name) for name in VARIANTS} == {
        "cnn": [False, False, False],
        "cnn-lstm": [True, False, False],
        "cnn-fattn": [False, True, False],
        "clstm-fattn": [True, True, False],
        "clstm-tattn": [True, False, True],
        "mvha": [True, True, True],
    }


def test_the_cnn_baseline_reads_the_last_minute_of_ecg():
    network = MVHA.variant("cnn", {"ppg": 8, "ecg": 4}).eval()
    ecg = windows(network, 2)["ecg"].requires_grad_()
    network({"ecg": ecg}).sum().backward()
    assert not ecg.grad[:, :-240].any()
    assert ecg.grad[:, -240:].any()


@pytest.mark.parametrize(
    ("rates", "seconds", "kernels"),
    [
        ({"ppg": 62.4725}, 2, (10, 5, 3)),
        ({"ppg": 10}, 3, (10, 5)),
        ({"a.b": 1}, 60, (5, 2)),
        ({"map": 0.016666667}, 360, (5,)),
        ({"map": 1 / 60}, 180, (2,)),
        ({"map": 1 / 60}, 120, (1,)),
    ],
)
def test_the_encoder_fits_the_segment(rates, seconds, kernels):
    network = MVHA(rates, seconds, n_segments=6, n_outputs=3)
    assert network.encoders[0].kernels == kernels
    assert network(windows(network, 1)).shape == (1, 3)


def test_explain_gives_weights_that_skip_what_is_missing():
    network = MVHA(RATES).eval()
    signals = windows(network, 2)
    signals["hr"][0, 60:90] = signals["spo2"][1] = torch.nan
    score, alpha, beta = network.explain(signals)
    assert torch.equal(score, network(signals))
    torch.testing.assert_close(alpha.sum(2), torch.ones(2, 3))
    torch.testing.assert_close(beta.sum(1), torch.ones(2))
    assert (alpha == 0).nonzero().tolist() == [[0, 1, 2]]
    assert (beta == 0).nonzero().tolist() == [[1, 2]]

    figure = px.evaluation.plot_attention(
        {c: signals[c][0] for c in network.channels}, alpha[0], beta[0]
    )
    assert figure.axes[2].images[0].get_array().tolist() == [alpha[0, 1].tolist()]
    assert figure.axes[3].patches[0].get_width() == beta[0, 1]
    with pytest.raises(ValueError, match=r"alpha must be \[3, M\]"):
        px.evaluation.plot_attention(signals, alpha, beta)


def test_in_evaluation_a_window_does_not_depend_on_its_batch():
    network = MVHA(RATES).eval()
    signals = windows(network, 5)
    with torch.no_grad():
        alone = network({name: x[2:3] for name, x in signals.items()})
        torch.testing.assert_close(alone, network(signals)[2:3])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda s: s.pop("hr"), ValueError, "signals has no 'hr'"),
        (lambda s: s.update(hr=s["hr"][:, 1:]), ValueError, r"signals\['hr'\] must be \[B,450\]"),
        (lambda s: s.update(hr=s["hr"][:1]), ValueError, "with one B for all"),
        (lambda s: s.update(hr=s["hr"].double()), TypeError, r"signals\['hr'\] is torch.float64"),
        (lambda s: s.update(ecg=s["ecg"].numpy()), TypeError, r"signals\['ecg'\] must be a"),
        (lambda s: None, TypeError, r"static must be a \[B,2\] tensor"),
    ],
)
def test_bad_input(change, error, message):
    network = MVHA(RATES, n_static=2)
    signals = windows(network, 2)
    change(signals)
    with pytest.raises(error, match=message):
        network(signals)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MVHA({"map": 1 / 60}), "a segment of 'map' has 1 sample.*too short"),
        (lambda: MVHA({"map": 1 / 60}, 150), "has 2.5 sample.*whole number"),
        (lambda: MVHA({}), "rates names no channel"),
        (lambda: MVHA({"hr": 0}), r"rates\['hr'\] must be positive"),
        (lambda: MVHA(n_segments=0), "n_segments must be at least 1, got 0"),
        (lambda: MVHA(strides=0), "strides must be"),
        (lambda: MVHA.variant("lstm"), "name must be one of"),
    ],
)
def test_bad_setting(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_trains_under_autocast(backend):
    network = MVHA(RATES, filters=np.int64(8), strides=np.array([2, 1]), dropout=0)
    signals = {name: x.bfloat16() for name, x in windows(network, 4).items()}
    with px.backend(backend), torch.autocast("cpu"):
        score = network(signals).float()
    score.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    expected = network({name: x.float() for name, x in signals.items()})
    torch.testing.assert_close(score, expected, rtol=0, atol=0.03)


@pytest.mark.cuda_tensors
@pytest.mark.parametrize("autocast", [False, True])
def test_a_training_step_on_a_gpu_does_not_wait_for_it(autocast):
    network = MVHA(RATES, dropout=0)
    signals = windows(network, 4)
    network, signals = network.cuda(), {name: x.cuda() for name, x in signals.items()}
    with px.backend("reference"):
        expected = network(signals)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", enabled=autocast):
            score = network(signals).float()
        score.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    torch.testing.assert_close(score, expected, rtol=0, atol=0.03)
