"""MVHA on 15 minutes of 125 Hz ECG and four 1 Hz numerics."""

from functools import partial

import torch

import harness
import network_cases
import physio_ext as px


def case(batch: int, training: bool, device: str = "cpu") -> harness.Case:
    torch.manual_seed(0)
    # No dropout, so that the contenders' outputs can be compared. It acts on 218 numbers a window.
    network = px.models.MVHA(dropout=0).to(device)
    signals = {
        name: torch.randn(batch, length, device=device) for name, length in network.lengths.items()
    }
    return network_cases.case(network, (signals,), training)


if __name__ == "__main__":
    harness.main(
        "mvha",
        {
            f"{'Training step' if training else 'Evaluation'}, batch {batch}": partial(
                case, batch, training
            )
            for training, batch in ((True, 128), (True, 16), (False, 128), (False, 1))
        },
    )
