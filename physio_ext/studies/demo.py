"""From simulated raw files, through one model of each paper, to one report."""

from pathlib import Path
from tempfile import TemporaryDirectory

from physio_ext.cohorts import build, simulate_recordings
from physio_ext.cohorts.simulator import MARKER
from physio_ext.evaluation import OUTPUTS
from physio_ext.files import check_folder
from physio_ext.runs import Run, train
from physio_ext.runs.commands import PathLike

MODELS = ("resnet-nl", "mvha", "svar-cnn")


def run(
    out: PathLike, n_patients: int = 50, max_epochs: int = 8, progress: bool | None = None
) -> Run:
    """Predict hypotension from 20 s of PPG and arterial pressure. Running it again resumes."""
    out = Path(out).expanduser()
    check_folder(out, OUTPUTS)
    recordings = out / "recordings"
    if not (recordings / MARKER).exists():
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".physio-ext-", dir=out) as staging:
            simulate_recordings(Path(staging, "new"), n_patients, 60, format="mimic4")
            Path(staging, "new").rename(recordings)
    cohort = build(
        "hypotension",
        recordings,
        out / "cohort",
        clinical=recordings / "clinical",
        channels="ppg,abp",
        rate=20,
        progress=progress,
    )
    return train(
        cohort, MODELS, out, test=0.3, batch_size=32, max_epochs=max_epochs, progress=progress
    )
