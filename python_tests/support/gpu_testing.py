"""Runs the tests that are marked `gpu` on the CUDA kernels, without changing them.

PHYSIO_EXT_GPU is `real`, or the path of the module that python_tests/emulator builds. Tests keep
their CPU tensors, which the operators take for CUDA ones; each launch copies them to the device and
back.
"""

import ctypes
import importlib.util
import os
import sys

import pytest
import torch

MODE = os.environ.get("PHYSIO_EXT_GPU", "")
EMULATED = MODE not in ("", "real")


def load_module():
    """Put the emulated build, or that named by PHYSIO_EXT_MODULE, in the place of physio_ext._C."""
    if path := MODE if EMULATED else os.environ.get("PHYSIO_EXT_MODULE"):
        spec = importlib.util.spec_from_file_location("physio_ext._C", path)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


def select(config, items):
    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        if "cuda_tensors" in marks:
            return MODE == "real"
        return bool(marks & {"gpu", "gpu_only"}) if MODE else "gpu_only" not in marks

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def redirect(monkeypatch: pytest.MonkeyPatch):
    """Returns the list to which each launch adds its binding's name."""
    from physio_ext.ops import gpu

    launches, real_launch = [], gpu.launch

    def launch(kernel, like, *options, **tensors):
        launches.append(kernel.__name__)
        with torch.utils._python_dispatch._disable_current_modes(), torch.no_grad():
            given = {name: x for name, x in tensors.items() if x is not None}
            if EMULATED:
                _emulate(kernel, options, given)
            else:
                _through_device(real_launch, kernel, options, given)

    monkeypatch.setattr(gpu, "launch", launch)
    monkeypatch.setattr(gpu, "holds", lambda tensor: tensor.is_cpu)
    monkeypatch.setattr(gpu, "_probe", lambda device: True)
    return launches


def _emulate(kernel, options, tensors):
    emulator, scratch = ctypes.PyDLL(MODE), []

    def on_device(tensor):
        storage = tensor.untyped_storage()
        emulator.add_device_memory(*map(ctypes.c_size_t, (storage.data_ptr(), storage.nbytes())))
        return tensor.data_ptr()

    def allocate(size):
        scratch.append(torch.full((size,), 255, dtype=torch.uint8))  # NaN, or -1
        return on_device(scratch[-1])

    try:
        for tensor in tensors.values():
            on_device(tensor)
        kernel((0, 0, allocate), *options, **tensors)
    finally:
        emulator.forget_device_memory()


def _through_device(launch, kernel, options, tensors):
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage() for x in tensors.values()}
    copies = {address: storage.cuda() for address, storage in storages.items()}
    moved = {
        name: torch.empty(0, dtype=x.dtype, device="cuda").set_(
            copies[x.untyped_storage().data_ptr()], x.storage_offset(), x.shape, x.stride()
        )
        for name, x in tensors.items()
    }
    launch(kernel, next(iter(moved.values())), *options, **moved)
    for address, storage in storages.items():
        storage.copy_(copies[address])
