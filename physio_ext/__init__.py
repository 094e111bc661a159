"""From bedside recordings to honestly evaluated early-warning models.

Submodules load on first use, so ``import physio_ext as px`` costs nothing.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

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
    "studies",
    "training",
)
_HOMES = {
    "Cohort": "cohorts",
    "Record": "io",
    "Signal": "io",
    "SwitchingVAR": "models",
    "backend": "ops",
    "export_onnx": "models",
    "read": "io",
    "read_table": "io",
}
__all__ = [*_SUBMODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
