"""The papers' protocols. A study loads on first use, so that reading its options costs nothing."""

from physio_ext.lazy import loader

__all__ = ["attention", "demo", "mvha", "svar_cnn"]
__getattr__ = loader(__name__, dict.fromkeys(__all__))
