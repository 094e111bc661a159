"""Metrics, figures and reports."""

from physio_ext.evaluation.metrics import auroc, auroc_interval
from physio_ext.evaluation.odds import mode_odds_ratios
from physio_ext.evaluation.plots import plot_attention, plot_attention_map, plot_marginals

__all__ = [
    "auroc",
    "auroc_interval",
    "mode_odds_ratios",
    "plot_attention",
    "plot_attention_map",
    "plot_marginals",
]
