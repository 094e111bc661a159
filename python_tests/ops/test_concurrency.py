"""The kernels among threads, worker processes and signals."""

import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import physio_ext as px
from kernel_cases import threads
from kernel_results import Results

ALL = Results()


def test_python_threads_get_what_one_gets():
    expected = list(ALL)
    with threads(2), ThreadPoolExecutor(4) as pool:
        # Each kernel in every thread at once, and then different kernels side by side.
        order = [*sorted([*range(len(ALL))] * 4), *[*range(len(ALL))] * 4]
        found = list(pool.map(ALL.__getitem__, order))
    torch.testing.assert_close(found, [expected[index] for index in order])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_loaders_workers_get_what_the_parent_gets(start):
    with threads(2):
        expected = list(ALL)
        loader = DataLoader(ALL, None, num_workers=1, multiprocessing_context=start, timeout=120)
        torch.testing.assert_close(list(loader), expected)


def deviations(x):
    return px.ops.segment_stats(torch.from_numpy(x), 100).sd.numpy()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    x = np.random.default_rng(0).normal(size=(64, 10_000))
    with threads(2):
        expected = deviations(x)
        if not (pid := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            try:
                os._exit(int((deviations(x) != expected).any()))
            finally:
                os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0


def test_ctrl_c_ends_a_fit_and_leaves_the_model_as_it_was():
    series = np.random.default_rng(0).normal(size=(32, 2000, 1))
    model = px.models.SwitchingVAR(8, max_iter=2, tol=0, random_state=0).fit(series)
    score = model.score(series)
    ctrl_c = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        ctrl_c.start()
        with pytest.raises(KeyboardInterrupt):
            model.set_params(max_iter=10**6).fit(series)
    finally:
        ctrl_c.cancel()
        signal.signal(signal.SIGINT, before)
    assert model.score(series) == score


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_kernels_share_torchs_openmp_runtime():
    """In a new process, since scikit-learn brings a runtime of its own."""
    program = (
        "import physio_ext.ops, torch; physio_ext.ops.segment_stats(torch.ones(64, 9999), 9);"
        "print(open('/proc/self/maps').read())"
    )
    maps = subprocess.check_output([sys.executable, "-P", "-c", program], text=True)
    assert len(set(re.findall(r"\S*/lib[gi]?omp\S*", maps))) == 1
