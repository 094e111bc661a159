"""Figures. They are made without pyplot, so no window opens and no global state changes."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure


def plot_marginals(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    mode_labels: Sequence[str],
    title: str,
    step: float | None = None,
) -> Figure:
    """Mode probabilities against time: one column a group, one panel a record.

    Args:
        groups: For each group's name, the ``[T, K]`` marginals of its records by name.
        mode_labels: One label a mode, from the top row down.
        title: The figure's heading.
        step: Seconds between samples, if known.
    """
    n_rows, n_modes = max(map(len, groups.values())), len(mode_labels)
    panel_height = np.clip(0.6 + 0.11 * n_modes, 1.5, 5)
    figure = Figure(figsize=(11, 0.8 + n_rows * panel_height), layout="constrained")
    axes = figure.subplots(n_rows, len(groups), squeeze=False, sharex=True, sharey=True)
    unit, scale = ("Steps", 1.0) if step is None else ("Hours", step / 3600)
    longest = max(len(marginals) for records in groups.values() for marginals in records.values())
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
    figure.supylabel("Mode (odds ratio)", fontsize=10)
    figure.suptitle(title, parse_math=False)
    return figure


def png_bytes(figure: Figure) -> bytes:
    """``figure`` as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()
