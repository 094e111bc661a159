"""Figures. They are made without pyplot, so no window opens and no global state changes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike


def plot_marginals(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    mode_labels: Sequence[str],
    title: str,
    step: float | None = None,
    axis_label: str = "Mode (odds ratio)",
) -> Figure:
    """Mode probabilities against time: one column a group, one panel a record.

    Args:
        groups: For each group's name, the ``[T, K]`` marginals of its records by name.
        mode_labels: One label a mode, from the top row down.
        title: The figure's heading.
        step: Seconds between samples, if known.
        axis_label: Beside the modes' labels.
    """
    n_rows, n_modes = max(map(len, groups.values())), len(mode_labels)
    panel_height = np.clip(0.6 + 0.11 * n_modes, 1.5, 5)
    figure = Figure(figsize=(11, 0.8 + n_rows * panel_height), layout="constrained")
    axes = figure.subplots(n_rows, len(groups), squeeze=False, sharex=True, sharey=True)
    longest = max(len(marginals) for records in groups.values() for marginals in records.values())
    unit, scale = _time_unit(longest * step) if step else ("Steps", 1.0)
    scale *= step or 1
    for column, (group, records) in zip(axes.T, groups.items(), strict=True):
        for ax, (name, marginals) in zip(column, records.items(), strict=False):
            extent = (-len(marginals) * scale, 0, n_modes - 0.5, -0.5)
            image = ax.imshow(
                marginals.T, "Blues", vmin=0, vmax=1, aspect="auto", extent=extent,
                interpolation="nearest",
            )  # fmt: skip
            ax.set_title(f"{group}: {name}", fontsize=10, parse_math=False)
            ax.set_yticks(range(n_modes), mode_labels, fontsize=7, parse_math=False)
            ax.set_xlim(-longest * scale, 0)
        for ax in column[len(records) :]:
            ax.remove()
        column[len(records) - 1].tick_params(labelbottom=True)
    figure.colorbar(image, ax=figure.axes, label="Probability of the mode", shrink=0.6)
    figure.supxlabel(f"{unit} from the end of the series", fontsize=10)
    figure.supylabel(axis_label, fontsize=10)
    figure.suptitle(title, parse_math=False)
    return figure


def plot_attention(
    signals: Mapping[str, ArrayLike], alpha: ArrayLike, beta: ArrayLike, segment_seconds: float = 60
) -> Figure:
    """One window's signals over the weight of each segment, beside the weight of each channel.

    Args:
        signals: Each channel's ``[L]`` samples, in the order of ``MVHA.channels``.
        alpha: ``[C, M]``, one window of ``MVHA.explain``'s.
        beta: ``[C]``, likewise.
        segment_seconds: The length of a segment.
    """
    alpha, beta = _as_array(alpha), _as_array(beta)
    if alpha.ndim != 2 or len(alpha) != len(signals) or beta.shape != (len(signals),):
        raise ValueError(
            f"for one window of {len(signals)} signals, alpha must be [{len(signals)}, M] and beta "
            f"[{len(signals)}], got {list(alpha.shape)} and {list(beta.shape)}"
        )
    figure = Figure(figsize=(11, 0.9 + 1.2 * len(signals)), layout="constrained")
    axes = figure.subplots(len(signals), 2, sharex="col", squeeze=False, width_ratios=(8, 1))
    unit, second = _time_unit(alpha.shape[1] * segment_seconds)
    span = alpha.shape[1] * segment_seconds * second
    for (ax, bar), (name, signal), row, weight in zip(
        axes, signals.items(), alpha, beta, strict=True
    ):
        values = _as_array(signal)
        ax.plot(np.linspace(-span, 0, len(values)), values, color="0.15", linewidth=0.6)
        extent = (-span, 0, *ax.get_ylim())
        image = ax.imshow(
            row[None], "YlOrRd", vmin=0, vmax=max(alpha.max(), 3 / len(row)), alpha=0.7,
            aspect="auto", extent=extent, interpolation="nearest",
        )  # fmt: skip
        ax.set_ylabel(name, parse_math=False)
        bar.bar_label(bar.barh(0, weight, height=0.5, color="tab:blue"), fmt="%.2f", padding=3)
        bar.set(xlim=(0, 1), ylim=(-1, 1), yticks=[])
        bar.spines[["top", "right"]].set_visible(False)
    axes[-1, 0].set_xlabel(f"{unit} from the end of the window")
    axes[-1, 1].set_xlabel("Channel's weight")
    figure.colorbar(image, ax=axes[:, 0], label="Segment's weight", shrink=0.8, pad=0.01)
    return figure


def plot_attention_map(
    waveforms: ArrayLike,
    attention_map: Any,
    *,
    index: int = 0,
    rate: float | None = None,
    names: Sequence[str] | None = None,
) -> Figure:
    """One window's waveforms over a block's weight of each position, above its channel gates.

    The block's positions are stretched evenly over the window, and coloured from their least
    weight to their greatest. The gates are of the block's own channels, not of the waveforms. A
    part that the map lacks is left out.

    Args:
        waveforms: The batch ``[B, C, L]`` that was explained, or its window ``[C, L]`` or ``[L]``.
        attention_map: One of ``net.explain``'s maps, or a block's ``attention_map``.
        index: Which window of the batch.
        rate: The sampling rate in Hz, for an axis in seconds.
        names: One for each waveform.
    """
    waves, positions, gates = _one_window(waveforms, attention_map, index)
    names = [f"Waveform {n}" for n in range(len(waves))] if names is None else names
    if len(names) != len(waves):
        raise ValueError(f"names must name {len(waves)} waveforms, got {list(names)}")
    if rate is not None and not 0 < rate < np.inf:
        raise ValueError(f"rate must be positive, got {rate}")

    n_rows = len(waves) + (gates is not None)
    figure = Figure(figsize=(11, 0.8 + 1.5 * n_rows), layout="constrained")
    axes = figure.subplots(n_rows, squeeze=False)[:, 0]
    unit, second = _time_unit(waves.shape[1] / rate) if rate else ("Samples", 1.0)
    edges = np.arange(waves.shape[1] + 1) * second / (rate or 1)
    for ax, name, wave in zip(axes, names, waves, strict=False):
        ax.plot(edges[:-1], wave, color="0.15", linewidth=0.7)
        if positions is not None:
            image = ax.imshow(
                positions[None], "YlOrRd", alpha=0.6, aspect="auto",
                extent=(0, edges[-1], *ax.get_ylim()),
            )  # fmt: skip
        ax.set_xlim(0, edges[-1])
        ax.set_ylabel(name, parse_math=False)
        ax.tick_params(labelbottom=ax is axes[len(waves) - 1])
    axes[len(waves) - 1].set_xlabel(unit)
    if positions is not None:
        figure.colorbar(image, ax=axes[: len(waves)], label="Position's weight", pad=0.01)
    if gates is not None:
        axes[-1].bar(range(len(gates)), gates, width=0.8, color="tab:blue")
        axes[-1].set(xlim=(-0.5, len(gates) - 0.5), ylim=(0, 1))
        axes[-1].set(xlabel="The block's channel", ylabel="Gate")
        axes[-1].locator_params("x", integer=True)
    return figure


def _time_unit(span: float) -> tuple[str, float]:
    """The unit for an axis of this many seconds, and a second in it."""
    return (
        ("Seconds", 1.0)
        if span < 180
        else ("Minutes", 1 / 60)
        if span <= 7200
        else ("Hours", 1 / 3600)
    )


def _one_window(
    waveforms: ArrayLike, attention_map: Any, index: int
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """A window's waveforms ``[C, L]``, and its map's positions and channels."""
    parts = [getattr(attention_map, name, None) for name in ("positions", "channels")]
    sizes = [len(part) for part in parts if part is not None]
    if not sizes:
        raise TypeError(
            "attention_map must be one block's map, with positions or channels, such as "
            f"net.explain(waveforms)['attention2'], got {type(attention_map).__name__}"
        )
    if not -sizes[0] <= index < sizes[0]:
        raise IndexError(f"index {index} is outside the map's batch of {sizes[0]}")
    shape = np.shape(waveforms)
    if not 1 <= len(shape) <= 3 or 0 in shape or (len(shape) == 3 and shape[0] != sizes[0]):
        raise ValueError(f"waveforms must be [{sizes[0]}, C, L], [C, L] or [L], got {list(shape)}")
    window = cast(Any, waveforms)[index] if len(shape) == 3 else waveforms
    positions, gates = (None if part is None else _as_array(part[index]) for part in parts)
    return np.atleast_2d(_as_array(window)), positions, gates


def _as_array(values: Any) -> np.ndarray:
    """An array, or a tensor on any device and with any gradient, as floats."""
    return np.array(values.tolist() if hasattr(values, "tolist") else values, float)


def png_bytes(figure: Figure) -> bytes:
    """``figure`` as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()
