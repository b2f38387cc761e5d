from types import SimpleNamespace

import pytest
import torch

from rainbow.runs.request import resolve
from rainbow.training.planning import sizing
from rainbow.training.planning.cores import allot


@pytest.fixture
def share(monkeypatch):
    def on(cores, gigabytes, gpus=0, gpu_gigabytes=16, jobs=None, runs=20, **settings):
        monkeypatch.setattr(sizing.machine, "available_cores", lambda: cores)
        monkeypatch.setattr(sizing.machine, "available_ram", lambda: int(gigabytes * 1e9))
        monkeypatch.setattr(sizing, "find_device", lambda name: torch.device("cuda" if gpus else "cpu"))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        properties = SimpleNamespace(total_memory=gpu_gigabytes * 1e9)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
        config = resolve({"game": "pong", "num_envs": 1} | settings)[0]
        shared = sizing.share_machine([config] * runs, jobs)
        (size,) = sizing.rehearse_variants([config]).values()
        each = allot(config, sizing._source(config), size, sizing.find_device(""), shared.limits)
        return shared.jobs, each.threads, each.workers, each.evaluation.processes, each.footprint.storage

    return on


@pytest.mark.slow
def test_the_cluster_is_sized_to_the_machine(share):
    assert share(cores=8, gigabytes=500) == (8, 1, 0, 0, "raw")
    assert share(cores=8, gigabytes=500, threads=4) == (2, 4, 0, 0, "raw")
    assert share(cores=8, gigabytes=500, runs=4) == (4, 2, 0, 0, "raw")
    assert share(cores=8, gigabytes=32) == (8, 1, 0, 0, "compressed")
    assert share(cores=8, gigabytes=32, replay_storage="raw") == (3, 2, 0, 0, "raw")
    assert share(cores=32, gigabytes=500, gpus=2, num_envs=16, eval_every=0) == (4, 4, 7, 0, "raw")
    with pytest.raises(ValueError, match="use --jobs 3"):
        share(cores=8, gigabytes=32, jobs=8, replay_storage="raw")


@pytest.mark.slow
def test_frames_go_on_the_gpu_only_if_those_of_all_its_jobs_fit(share):
    assert share(cores=32, gigabytes=500, gpus=2, gpu_gigabytes=40)[::4] == (4, "device")
    assert share(cores=32, gigabytes=500, gpus=2, gpu_gigabytes=40, jobs=10)[::4] == (10, "raw")
    assert share(cores=32, gigabytes=500, gpus=1, preset="fast")[::4] == (2, "device")
    assert share(cores=32, gigabytes=500, gpus=1, gpu_gigabytes=8, preset="fast")[::4] == (2, "compressed")


@pytest.mark.slow
def test_evaluation_processes_come_out_of_a_jobs_share(share):
    assert share(cores=32, gigabytes=500, gpus=2, num_envs=16) == (4, 4, 5, 2, "raw")
    assert share(cores=8, gigabytes=500, eval_processes=3) == (2, 4, 0, 3, "raw")
    assert share(cores=32, gigabytes=50, gpus=2, num_envs=16, replay_storage="raw") == (4, 4, 7, 0, "raw")
    assert share(cores=32, gigabytes=45, gpus=2, num_envs=16, replay_storage="raw", eval_processes=2)[0] == 2
