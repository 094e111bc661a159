import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import physio_ext as px
import rank_cases
from physio_ext.training import ranks
from small_cohorts import patients
from training_cases import assert_same_run


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Each of two ranks' results, and what they printed."""
    folder = tmp_path_factory.mktemp("ranks")
    px.cohorts.build("hypotension", patients(10, 120), folder / "cohort", channels="map")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    done = subprocess.run(
        [*command, rank_cases.__file__, folder],
        cwd=folder,
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    first, second = (torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(2))
    return first, second, done.stderr, folder


def test_two_ranks_give_one_ranks_results(launch):
    alone = rank_cases.like_one_process()
    assert alone["uneven"]["stopped_early"]
    for job, results in alone.items():
        for name, expected in results.items():
            if name != "seconds" and expected is not None:
                tolerance = 1e-9 if job.startswith("em") else 1e-5
                found, label = launch[0][job][name], f"{job}: {name}"
                np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=label)


def test_train_on_two_ranks_gives_one_ranks_scores_and_report(launch):
    for name, scores in rank_cases.trained_runs(launch[3]).items():
        np.testing.assert_allclose(launch[1]["runs"][name], scores, atol=1e-3)
        assert (launch[3] / f"{name} on 2" / "report.html").exists()


def test_the_ranks_end_with_the_same_weights_histories_and_errors(launch):
    np.testing.assert_equal(launch[0], launch[1])


def test_the_ranks_fail_together(launch):
    messages = "training loss is not", "validation loss is not", "differs in seed", "same series"
    for error, message in zip(launch[1]["errors"], messages, strict=True):
        assert message in error


def test_two_ranks_resume_exactly(launch):
    assert launch[0]["checkpoint left"]
    assert_same_run(launch[0]["resumed"], launch[0]["uninterrupted"])


def test_only_one_rank_reports(launch):
    assert launch[2].count("epoch 1:") == 1


def test_other_launchers_variables_make_no_ranks(monkeypatch):
    for name in "RANK", "WORLD_SIZE", "SLURM_PROCID", "SLURM_NTASKS":
        monkeypatch.setenv(name, "3")
    ranks.join()
    ranks.barrier()
    assert (ranks.rank(), ranks.world_size(), torch.distributed.is_initialized()) == (0, 1, False)


def test_distributed_em_under_torchrun_asks_for_the_group(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match=r"needs a process group; call .*join\(\) first"):
        rank_cases.modes(rank_cases.SERIES)
