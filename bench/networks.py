"""The attention study's networks on 20 s of two 100 Hz waveforms, with attention at 50%."""

from functools import partial

import torch

import harness
import network_cases
import physio_ext as px

NETWORKS = {
    "ResNet-NL": ("resnet", "nl"),
    "VGG-CBAM": ("vgg", "cbam"),
    "Inception-SE": ("inception", "se"),
    "Transformer": ("transformer", None),
}


def case(name: str, batch: int, training: bool) -> harness.Case:
    torch.manual_seed(0)
    network = px.models.create(*NETWORKS[name])
    inputs = torch.randn(batch, 2, 2000), torch.randn(batch, 4)
    return network_cases.case(network, inputs, training, learning_rate=1e-5)


if __name__ == "__main__":
    jobs = {"training step": (128, True), "one window": (1, False)}
    harness.main(
        "networks",
        {
            f"{name}, {job}": partial(case, name, *arguments)
            for job, arguments in jobs.items()
            for name in NETWORKS
        },
    )
