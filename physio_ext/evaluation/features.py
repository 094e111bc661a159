"""Summaries of input windows, for gradient boosting. A summary of no samples is NaN."""

import numpy as np

# Long enough to hold a whole beat at 30 a minute.
_BLOCK_SECONDS = 2


def series_features(values: np.ndarray, n_spans: int = 5) -> np.ndarray:
    """The features ``[F, B]`` of ``values[B, L]``, whose last sample is the newest.

    They are the last known value, the latest changes and the share known, then six summaries of
    each of ``n_spans`` trailing spans, from 3 samples to all of them in equal ratios.
    """
    # With time first, each reduction adds whole rows, which is several times faster.
    values = np.ascontiguousarray(values.T[::-1], np.float32)
    length, known, columns = len(values), ~np.isnan(values), np.arange(values.shape[1])
    last = values[known.argmax(0), columns]
    # Measured from the last value, a large level costs the variance no precision.
    above = np.where(known, values - last, 0)
    features = [last, *(last - values[1:3]), known.mean(0)]
    for span in np.unique(np.geomspace(min(3, length), length, n_spans).round().astype(int)):
        part, count = above[:span], known[:span].sum(0, np.float32)
        count[count == 0] = np.nan
        mean = part.sum(0) / count
        sd = np.sqrt(np.maximum(np.einsum("tb,tb->b", part, part) / count - mean**2, 0))
        first = values[span - 1 - known[:span][::-1].argmax(0), columns]
        low, high = np.fmin.reduce(values[:span]), np.fmax.reduce(values[:span])
        features += [last + mean, sd, low, high, -mean, last - first]
    return np.array(features, np.float32)


def wave_features(values: np.ndarray, rate: float) -> np.ndarray:
    """``series_features`` of a wave's level, size, shape and beat count in blocks of 2 s."""
    size = int(np.clip(round(_BLOCK_SECONDS * rate), 1, values.shape[1]))
    blocks = values[:, values.shape[1] % size :].reshape(len(values), -1, size)
    level = blocks.mean(2)
    centred = blocks - level[..., None]
    squares, top = centred * centred, centred.max(2)
    sd = np.sqrt(squares.mean(2))
    scale = np.where(sd > 0, sd, np.nan)
    skew = np.einsum("bms,bms->bm", squares, centred) / size / scale**3
    roughness = np.abs(np.diff(blocks)).sum(2) / size / scale
    is_high = centred > top[..., None] / 2
    beats = np.where(sd > 0, (is_high[..., 1:] > is_high[..., :-1]).sum(2), np.nan)
    series = level, sd, top - centred.min(2), skew, roughness, beats
    return np.concatenate([series_features(one, n_spans=2) for one in series])
