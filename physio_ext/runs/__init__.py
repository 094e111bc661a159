"""From a cohort to trained models and their report."""

from physio_ext.runs.commands import Run, evaluate, train

__all__ = ["Run", "evaluate", "train"]
