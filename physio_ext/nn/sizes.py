"""The check of a module's whole-number settings."""

from numbers import Integral


def check_size(name: str, size: int, least: int = 1) -> int:
    """`size` as a plain int, which a NumPy integer is not."""
    if not isinstance(size, Integral):
        raise TypeError(f"{name} must be an integer, got {size!r}")
    if size < least:
        raise ValueError(f"{name} must be at least {least}, got {size}")
    return int(size)
