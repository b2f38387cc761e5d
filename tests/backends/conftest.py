import gc

import pytest

from tests.backends.fake_graphs import FakeCuda


@pytest.fixture
def fake_cuda(monkeypatch):
    gc.freeze()  # each capture collects garbage, which is slow if it has to search all that the suite has imported
    yield FakeCuda(monkeypatch)
    gc.unfreeze()
