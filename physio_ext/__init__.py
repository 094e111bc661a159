"""From bedside recordings to honestly evaluated early-warning models.

Submodules load on first use, so ``import physio_ext as px`` costs nothing.
"""

from importlib.util import find_spec

from physio_ext.lazy import loader

if find_spec(f"{__name__}._C") is None:
    raise ImportError(
        f"{__path__[0]} is physio_ext's source, and its kernels are not built. Python finds it "
        "before any installed copy when started in the checkout's root. Either run "
        "`pip install .` and start Python in another folder (or as `python -P`), or run "
        "`pip install -e .` to use the source in place."
    )

_SUBMODULES = (
    "cohorts",
    "evaluation",
    "io",
    "models",
    "nn",
    "ops",
    "reference",
    "runs",
    "studies",
    "training",
)
_HOMES = {
    "Cohort": "cohorts",
    "Predictor": "training",
    "Record": "io",
    "Signal": "io",
    "SwitchingVAR": "models",
    "backend": "ops",
    "evaluate": "runs",
    "export_onnx": "models",
    "read": "io",
    "read_table": "io",
    "train": "runs",
}
__all__ = [*_SUBMODULES, *_HOMES]
__getattr__ = loader(__name__, dict.fromkeys(_SUBMODULES) | _HOMES)


def __dir__() -> list[str]:
    return sorted(__all__)
