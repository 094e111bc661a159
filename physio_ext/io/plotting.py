"""A record's channels against time, with what the quality mask would remove."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from physio_ext.io.channels import ALIASES
from physio_ext.io.record import Record
from physio_ext.io.signal import Signal, is_wave

MAX_PANELS = 16
_COLUMNS = 2000  # A longer signal is drawn as the range of each of this many stretches.
_KEPT, _MASKED = "#1f5fa8", "#d9531e"


def plot_record(record: Record, faults: Mapping[str, np.ndarray], title: str) -> Figure:
    """One panel for each channel with readings, the standard ones first."""
    names = [name for name, signal in record.items() if not np.isnan(signal.values).all()]
    names = sorted(names, key=lambda name: name not in ALIASES.values())[:MAX_PANELS]
    if len(names) < len(record):
        title += f"\n{len(names)} of {len(record)} channels; the rest are empty or do not fit"
    unit, scale = next(
        (each for each in [("Hours", 3600), ("Minutes", 60)] if record.duration > 3 * each[1]),
        ("Seconds", 1),
    )
    figure = Figure(figsize=(12, 1.2 + 1.25 * len(names)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = figure.subplots(max(len(names), 1), squeeze=False, sharex=True)[:, 0]
    for ax, name in zip(axes, names, strict=False):
        signal = record[name]
        masked = faults[name] > 0 if name in faults else np.zeros(len(signal), bool)
        _draw(ax, signal, ~masked, scale, _KEPT, "kept")
        if masked.any():
            _draw(ax, signal, masked, scale, _MASKED, "masked")
            ax.legend(loc="lower right", bbox_to_anchor=(1, 0.95), ncols=2, frameon=False,
                      fontsize=8, borderaxespad=0)  # fmt: skip
        label = name if name == signal.source_name else f"{name} ({signal.source_name})"
        ax.set_title(label, loc="left", fontsize=10, parse_math=False)
        ax.set_ylabel(signal.unit, parse_math=False)
        ax.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel(unit)
    if record.duration:
        margin = record.duration / scale / 200
        axes[-1].set_xlim(-margin, record.duration / scale + margin)
    return figure


def _draw(
    ax: Axes, signal: Signal, shown: np.ndarray, scale: float, colour: str, label: str
) -> None:
    values = np.where(shown, signal.values, np.nan)
    if signal.rate is not None and is_wave(signal.rate) and len(values) > 10 * _COLUMNS:
        starts = np.linspace(0, len(values), _COLUMNS, endpoint=False).astype(np.intp)
        low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        ax.fill_between(starts / signal.rate / scale, low, high, color=colour, lw=0.8, label=label)
    else:
        style = "-" if is_wave(signal.rate) else "."
        size = 2 if np.count_nonzero(values == values) > 300 else 5
        times = signal.times / scale
        ax.plot(times, values, style, color=colour, lw=0.7, ms=size, label=label, rasterized=True)
