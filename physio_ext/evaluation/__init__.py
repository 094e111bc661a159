"""Metrics, baselines, figures and the report."""

from physio_ext.evaluation.agreement import Agreement, bland_altman, trend_agreement
from physio_ext.evaluation.alarms import Replay, replay_alarms
from physio_ext.evaluation.baselines import fit_baselines
from physio_ext.evaluation.metrics import auprc, auroc, auroc_interval
from physio_ext.evaluation.odds import mode_odds_ratios
from physio_ext.evaluation.plots import plot_attention, plot_attention_map, plot_marginals
from physio_ext.evaluation.report import OUTPUTS, Report, make_report
from physio_ext.evaluation.risks import net_benefit
from physio_ext.evaluation.scored import Scored, Scores

__all__ = [
    "OUTPUTS",
    "Agreement",
    "Replay",
    "Report",
    "Scored",
    "Scores",
    "auprc",
    "auroc",
    "auroc_interval",
    "bland_altman",
    "fit_baselines",
    "make_report",
    "mode_odds_ratios",
    "net_benefit",
    "plot_attention",
    "plot_attention_map",
    "plot_marginals",
    "replay_alarms",
    "trend_agreement",
]
