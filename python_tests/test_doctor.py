import pytest
import torch

import physio_ext as px
from kernel_cases import check_operators
from physio_ext import doctor


def test_it_prints_the_facts_and_passes_every_kernel(capsys):
    assert doctor.main() == 0
    report = capsys.readouterr().out
    assert f"instruction set     {px.ops.instruction_set()}" in report
    assert "CUDA architectures" in report
    assert report.count("ok ") >= len(doctor.CHECKS) * len(px.ops.instruction_sets())


@pytest.mark.parametrize("fault", [1.001, torch.nan])
def test_a_wrong_kernel_is_named(fault, monkeypatch, capsys):
    def wrong(x):
        return x if px.ops.uses_reference(x) else x * fault

    monkeypatch.setattr(doctor, "CHECKS", [doctor.Check("wrong_kernel", wrong, [(9,)])])
    assert doctor.main() == 1
    assert "wrong_kernel        WRONG" in capsys.readouterr().out


@pytest.mark.parametrize("check", doctor.CHECKS, ids=lambda check: check.name)
def test_each_check_reaches_a_kernel(check, monkeypatch):
    monkeypatch.setattr(torch.library, "opcheck", lambda *_: None)
    assert check_operators(lambda: doctor.error_of(check, "cpu", torch.float32))


@pytest.mark.gpu_only
@pytest.mark.parametrize("check", [c for c in doctor.CHECKS if c.route], ids=lambda c: c.name)
def test_the_cuda_kernels_pass(check, monkeypatch):
    # The tests' CPU tensors stand in for the GPU's.
    error_of = doctor.error_of
    monkeypatch.setattr(doctor, "error_of", lambda check, _, dtype: error_of(check, "cpu", dtype))
    passed, cell = doctor._verdict(check, "cuda:0")
    assert passed, cell
