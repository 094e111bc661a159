"""The papers' protocols. A study loads on first use, so that reading its options costs nothing."""

from importlib import import_module
from types import ModuleType

__all__ = ["svar_cnn"]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
