"""Taking some of many windows. Neighbours are much alike, so little is lost."""

import numpy as np


def spread_rows(size: int, most: int) -> np.ndarray:
    """At most so many of the row numbers below `size`, evenly spread."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.intp)
