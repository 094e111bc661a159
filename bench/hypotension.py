"""The three families on real ICU records: hypotension 5 minutes ahead, five folds by record.

It needs challenge2009 in the folder that PHYSIO_EXT_DATA names. The runs go to the folder given on
the command line, and resume there. It also draws docs/hypotension.png.
"""

import os
import sys
from pathlib import Path
from typing import Any

import harness
import physio_ext as px
from physio_ext.evaluation import charts
from physio_ext.evaluation.measures import written
from physio_ext.evaluation.plots import png_bytes

MODELS = "resnet-nl", "mvha", "svar-cnn"
CHANNELS = "hr,sbp,dbp,map"
RIVAL = "Gradient boosting"


def rows(channels: str, folder: Path, mask: bool = True) -> list[dict[str, Any]]:
    source = Path(os.environ["PHYSIO_EXT_DATA"], "challenge2009", "vitals.csv.gz")
    cohort = px.cohorts.build(
        "hypotension", source, folder / "cohort", channels=channels, mask=mask
    )
    run = px.train(cohort, MODELS if mask else MODELS[0], folder / "run", folds=5, progress=True)
    metrics = run.report.metrics
    if mask and "," in channels:
        picture = png_bytes(charts.discrimination(run.report.scored, metrics))
        (Path(__file__).parents[1] / "docs" / "hypotension.png").write_bytes(picture)

    def row(label: str) -> dict[str, Any]:
        found = (metrics["models"] | metrics["baselines"])[label]
        cells = {"Channels": f"`{channels}`" + ", `--no-mask`" * (not mask), "Model": label}
        for name in "auroc", "auprc":
            cells[name.upper()] = written(name, found[name])[0]
            cells[f"{name.upper()} less boosting's"] = ""
            if label in run.predictors:
                difference = written(name, metrics["differences"][label][RIVAL][name], signed=True)
                cells[f"{name.upper()} less boosting's"] = "{} ({})".format(*difference)
        own = folder / "run" / (label.lower() if mask else "")
        folds = own.glob("fold-*") if label in run.predictors else ()
        seconds = [px.Predictor.load(fold).provenance["seconds"] for fold in folds]
        return cells | {"Slowest fold, s": round(max(seconds)) if seconds else ""}

    return list(map(row, [*run.predictors, RIVAL, "Current MAP"]))


if __name__ == "__main__":
    out = Path(sys.argv[1])
    masked = rows(CHANNELS, out / "all") + rows("map", out / "map")
    harness.record("hypotension", masked + rows(CHANNELS, out / "unmasked", mask=False))
