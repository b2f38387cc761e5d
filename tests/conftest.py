import copy
import gc
import math
import os

import pytest
import torch

import rainbow
from rainbow.cli.main import main
from rainbow.training.engines.feed import Feed
from rainbow.training.planning import cores, plan, timing
from tests.backends.fake_graphs import FakeCuda
from tests.runs import TINY

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
# No test may reach a tracker's servers.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MLFLOW_DISABLE_TELEMETRY="true")
torch.set_num_threads(1)
os.fsync = os.fstat  # no test cuts the power, so none waits for the disk; a bad descriptor is still an error
timing._STEPS_WORTH_TIMING = math.inf  # plans are not timed, but in test_minutes.py
gc.set_threshold(50_000)  # at Python's 700, the collector keeps walking through all that the libraries hold


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run with the settings TINY. Do not change it."""
    return rainbow.train(**TINY, run_dir=tmp_path_factory.mktemp("tiny") / "run", quiet=True).run_dir


@pytest.fixture
def command(capsys):
    """Runs a command that must succeed, and returns what it printed."""

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert code == 0, printed.err
        return printed.out

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail with one line, and returns that line."""

    def run(*arguments, code=2):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == code
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.fixture
def fake_cuda(monkeypatch):
    gc.freeze()  # each capture collects garbage, which is slow if it has to search all that the suite has imported
    yield FakeCuda(monkeypatch)
    gc.unfreeze()


@pytest.fixture
def as_on_a_gpu(fake_cuda, monkeypatch):
    """Runs on the CPU take the backend, the engine and the frame store that a GPU's would."""
    choose, estimate = plan.choose_backend, cores.estimate
    monkeypatch.setattr(
        plan, "choose_backend", lambda config, layout, _, hazard: choose(config, layout, torch.device("cuda"), hazard)
    )
    monkeypatch.setattr(
        cores,
        "estimate",
        lambda config, *rest: estimate(config, *rest)._replace(storage="raw" if config.data else "device"),
    )


@pytest.fixture
def batches(monkeypatch):
    """All that runs in this process learn from."""
    seen, sample = [], Feed.sample

    def sample_and_keep(*arguments):
        batch, future = sample(*arguments)
        seen.append(copy.deepcopy(batch))
        return batch, future

    monkeypatch.setattr(Feed, "sample", sample_and_keep)
    return seen
