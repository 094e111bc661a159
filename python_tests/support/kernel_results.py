"""A data set that runs the kernels. A spawned worker can import it, as it cannot a test file."""

import torch

from physio_ext import doctor


class Results(torch.utils.data.Dataset):
    """Each kernel's outputs and gradients, on seeded inputs."""

    def __len__(self):
        return len(doctor.CHECKS)

    def __getitem__(self, index):
        check, generator = doctor.CHECKS[index], torch.Generator().manual_seed(index)
        inputs = [torch.randn(shape, generator=generator).double() for shape in check.shapes]
        return doctor.results_of(check, inputs)
