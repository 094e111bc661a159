import numpy as np
import pytest
import torch

import physio_ext as px
from physio_ext.evaluation import plot_attention_map
from physio_ext.evaluation.plots import png_bytes

WAVEFORMS = torch.randn(3, 2, 200)
MAP = px.nn.AttentionMap(channels=torch.rand(3, 8), positions=torch.rand(3, 25), pairs=None)


def test_the_chosen_windows_map_is_stretched_over_its_waveforms():
    figure = plot_attention_map(WAVEFORMS, MAP, index=1, rate=100, names=["ECG", "PPG"])
    *waves, gates, _ = figure.axes
    assert [ax.get_ylabel() for ax in waves] == ["ECG", "PPG"]
    for ax, wave in zip(waves, WAVEFORMS[1], strict=True):
        np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[np.arange(200) / 100, wave])
        np.testing.assert_allclose(ax.images[0].get_array()[0], MAP.positions[1])
        assert tuple(ax.images[0].get_extent()[:2]) == (0, 2)
    np.testing.assert_allclose([bar.get_height() for bar in gates.patches], MAP.channels[1])


@pytest.mark.parametrize(
    ("attention", "shaded", "bars"), [("se", 0, 64), ("nl", 2, 0), ("cbam", 2, 64)]
)
def test_draws_the_parts_that_each_block_has(attention, shaded, bars):
    net = px.models.create("resnet", attention, depth=2)
    figure = plot_attention_map(WAVEFORMS, net.explain(WAVEFORMS)["attention2"])
    assert sum(len(ax.images) for ax in figure.axes) == shaded
    assert sum(len(ax.patches) for ax in figure.axes) == bars
    assert png_bytes(figure).startswith(b"\x89PNG")


def test_takes_one_window_or_one_waveform_with_or_without_a_gradient():
    for waveforms, n in (WAVEFORMS[0].clone().requires_grad_(), 2), (WAVEFORMS[0, 0].numpy(), 1):
        assert sum(len(ax.lines) for ax in plot_attention_map(waveforms, MAP).axes) == n


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"attention_map": {"attention2": MAP}}, TypeError, "one block's map.*got dict"),
        ({"waveforms": WAVEFORMS[:2]}, ValueError, r"must be \[3, C, L\].*got \[2, 2, 200\]"),
        ({"index": 3}, IndexError, "outside the map's batch of 3"),
        ({"names": ["ECG"]}, ValueError, "must name 2 waveforms"),
        ({"rate": 0}, ValueError, "rate must be positive"),
    ],
)
def test_wrong_arguments_are_named(given, error, message):
    with pytest.raises(error, match=message):
        plot_attention_map(**{"waveforms": WAVEFORMS, "attention_map": MAP} | given)
