"""What a model attended to, or which modes it saw, in a few test patients."""

from collections.abc import Iterator

import numpy as np
import torch
from matplotlib.figure import Figure

from physio_ext import models
from physio_ext.cohorts import Cohort
from physio_ext.evaluation import plot_attention, plot_attention_map, plot_marginals
from physio_ext.training.features import stretched
from physio_ext.training.predictor import Predictor

_CAVEAT = "It shows where the model looked, which need not be what caused the outcome."


@torch.no_grad()
def explanations(
    label: str, predictor: Predictor, cohort: Cohort, scores: np.ndarray, n_models: int
) -> list[tuple[str, str, Figure]]:
    """Headings, captions and figures. A model with nothing to show gives none."""
    network, inputs = predictor.networks[0], predictor.task.inputs
    model, picked = network.model, list(_examples(cohort, scores))
    (signals, static), _ = cohort.batch([row for row, _, _ in picked])
    tensors = {name: torch.from_numpy(signals[name]) for name in inputs.lengths}
    arguments = network.arguments(tensors, torch.from_numpy(static))
    if isinstance(model, models.EndToEndSVARCNN):
        marginals = model.marginals(arguments[0]).mT.numpy()
        names = (f"{where} ({kind})" for _, kind, where in picked)
        groups = {"Record": dict(zip(names, marginals, strict=True))}
        modes = [str(mode) for mode in range(marginals.shape[2])]
        figure = plot_marginals(groups, modes, "", 1 / inputs.channels[0].rate, "Mode")
        caption = "How probable each mode of dynamics is through the window, in test patients."
        return [(f"Modes of {label}", caption, figure)]

    figures = []
    if isinstance(model, models.MVHA) and (model.fluctuant or model.trend):
        _, alpha, beta = model.explain(*arguments)
        seconds = inputs.window / model.n_segments
        for i in range(len(picked)):
            window = {name: signals[name][i] for name in model.channels}
            figures.append(plot_attention(window, alpha[i], beta[i], seconds))
    elif isinstance(model, models.WaveformNetwork):
        length = max(inputs.lengths.values())
        waves = torch.stack([stretched(values, length) for values in tensors.values()], 1)
        rate = length / inputs.window
        for i in range(len(picked)):
            # The first block has the finest positions.
            for found in list(model.explain(arguments[0][i : i + 1]).values())[:1]:
                figures.append(plot_attention_map(waves[i], found, rate=rate, names=list(tensors)))
    shown = zip(picked, figures[: 1 if n_models > 1 else None], strict=False)
    return [
        (f"Attention of {label}: {kind}", f"Record {where}. {_CAVEAT}", figure)
        for (_, kind, where), figure in shown
    ]


def _examples(cohort: Cohort, scores: np.ndarray) -> Iterator[tuple[int, str, str]]:
    """Rows of different patients where there are enough: each one's kind, and where it is."""
    windows = cohort.windows.assign(score=scores)
    if cohort.task.is_regression:
        ranked = windows.sort_values("label", kind="stable")
        wanted = {"a low reference": ranked, "a high reference": ranked[::-1]}
    else:
        ranked = windows.sort_values("score", ascending=False, kind="stable")
        positive, negative = (ranked[ranked["label"] == label] for label in (1, 0))
        wanted = {
            "the highest positive": positive,
            "the highest negative": negative,
            "the lowest positive": positive[::-1],
        }
    shown: list[str] = []
    for kind, rows in wanted.items():
        others = rows[~rows["patient"].isin(shown)]
        for row in (others if len(others) else rows)[:1].itertuples():
            shown.append(row.patient)
            yield (
                row.Index,
                kind,
                f"{row.record} at {row.time / 60:,.0f} min, score {row.score:.2f}",
            )
