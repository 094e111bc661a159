"""The shape of every network's output."""

from torch import Tensor


def squeeze_lone(outputs: Tensor) -> Tensor:
    """[B,1] as [B], and [B,n] as it is.

    A bare `squeeze` does the same, but exports to an ONNX graph that is invalid unless n is 1.
    """
    return outputs.squeeze(1) if outputs.shape[1] == 1 else outputs
