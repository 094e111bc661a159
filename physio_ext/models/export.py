"""Saving a network as an ONNX file."""

import inspect
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from physio_ext import ops
from physio_ext.models.modes import evaluating

Input = Tensor | Mapping[str, Tensor] | None

# Beyond this, torch's exporter moves the weights to a second file, to stay under protobuf's 2 GiB.
_MOST_BYTES = 1536 * 2**20


def export_onnx(
    net: nn.Module, example_inputs: Input | Sequence[Input], path: str | PathLike[str]
) -> Path:
    """Write `net` as one ONNX file, which runs on any batch size and without physio_ext.

    It holds what the reference backend computes in evaluation mode. The network is left as it was.
    The inputs are named after `forward`'s arguments, such as "waveforms" and "static", or after a
    dict's keys. The output is "output". Every size but the batch's is fixed at the example's.

    Args:
        net: a network of `px.models`, or one's own with `px.nn`'s blocks.
        example_inputs: a tuple of `net`'s arguments, or its only one. Each tensor's first axis is
            the batch.
        path: the file to write.
    """
    missing = [package for package in ("onnx", "onnxscript") if find_spec(package) is None]
    if missing:
        raise ImportError(
            f"export_onnx needs {' and '.join(missing)}: run `pip install onnx onnxscript`"
        )
    if not isinstance(net, nn.Module):
        raise TypeError(f"net must be a torch.nn.Module, not {type(net).__name__}")
    size = sum(tensor.nbytes for tensor in (*net.parameters(), *net.buffers()))
    if size > _MOST_BYTES:
        raise ValueError(
            f"the weights take {size >> 20:,} MiB, and one ONNX file holds {_MOST_BYTES >> 20:,}"
        )
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to write {path.name} in")

    given = example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,)
    with evaluating(net), ops.backend("reference"), torch.no_grad():
        net(*given)  # so that a wrong input gets the network's own message, not the tracer's
        flat = _FlatInputs(net, given).eval()
        # A batch of one would be traced as a constant.
        examples = tuple(torch.cat([x[:1], x[:1]]) for x in flat.examples.values())
        # The exporter finds that the other batch axes equal the first, and warns if they are named.
        batches = [torch.export.Dim("batch"), *[torch.export.Dim.DYNAMIC] * (len(examples) - 1)]
        torch.onnx.export(
            flat,
            examples,
            path,
            input_names=list(flat.examples),
            output_names=["output"],
            dynamic_shapes=(tuple({0: batch} for batch in batches),),
            external_data=False,
            dynamo=True,
            verbose=False,
        )
    return path


class _FlatInputs(nn.Module):
    """A network that takes its tensors in a row, as an ONNX graph does."""

    def __init__(self, net: nn.Module, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.net = net
        self.arguments = inspect.signature(net.forward).bind(*arguments).arguments
        self.examples: dict[str, Tensor] = {}
        for argument, value in self.arguments.items():
            if value is None:
                continue
            for name, x in value.items() if isinstance(value, Mapping) else [(argument, value)]:
                if not isinstance(x, Tensor):
                    raise TypeError(f"{name} must be a tensor, not {type(x).__name__}")
                if x.ndim == 0 or len(x) == 0:
                    raise ValueError(f"{name} must hold a batch, but its shape is {list(x.shape)}")
                if name in self.examples:
                    raise ValueError(f"two inputs are named {name!r}")
                self.examples[name] = x

    def forward(self, *tensors: Tensor) -> Any:
        named = dict(zip(self.examples, tensors, strict=True))
        return self.net(
            *(
                {key: named[key] for key in value}
                if isinstance(value, Mapping)
                else named.get(name)
                for name, value in self.arguments.items()
            )
        )
