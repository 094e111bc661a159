"""nn.SegmentEncoder at the corners of the ranges that the MVHA paper explores."""

from functools import partial

import torch

import harness
import network_cases
import physio_ext as px

# Segments, samples, kernels, filters, stride. 240 segments are a batch of 16 windows.
SHAPES = [
    (240, 7500, (10, 5, 3), 8, 2),
    (240, 7500, (2,), 8, 1),
    (60, 7500, (10,) * 5, 64, 2),
    (15, 7500, (10, 10), 64, 1),
    (240, 60, (5, 2), 8, 1),
    (240, 60, (10, 10), 64, 1),
    (240, 60, (2,) * 4, 64, 1),
]


def case(shape: tuple[int, int, tuple[int, ...], int, int], training: bool) -> harness.Case:
    torch.manual_seed(0)
    return network_cases.case(px.nn.SegmentEncoder(*shape[2:]), (torch.randn(shape[:2]),), training)


def label(shape: tuple[int, int, tuple[int, ...], int, int], training: bool) -> str:
    segments, length, kernels, filters, stride = shape
    layers = f"kernels {'/'.join(map(str, kernels))}, {filters} filters, stride {stride}"
    return f"{'Training' if training else 'Evaluation'}, {segments} × {length:,}, {layers}"


if __name__ == "__main__":
    cases = [(shape, training) for training in (True, False) for shape in SHAPES]
    harness.main("segment_encoder", {label(*given): partial(case, *given) for given in cases})
