import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

from rainbow.archive import read_archive, write_archive

DTYPES = ["bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (2, 3, 1)], ids=str)
def test_an_archive_holds_what_the_library_would_write(tmp_path, shape):
    rng, path = np.random.default_rng(0), tmp_path / "a.safetensors"
    arrays = {f"é/{dtype}": rng.integers(100, size=shape).astype(dtype).T for dtype in DTYPES}
    write_archive(path, "replay", {"note": "é"}, arrays)
    with safe_open(path, framework="numpy") as file:
        twin = safetensors.numpy.save({n: np.asarray(a, order="C") for n, a in arrays.items()}, file.metadata())
    assert dict(safetensors.deserialize(path.read_bytes())) == dict(safetensors.deserialize(twin))
    assert read_archive(path, "replay")[0] == {"note": "é"}


def test_writing_an_archive_copies_no_array(tmp_path):
    weights = np.zeros(1_000_000, np.float32)
    tracemalloc.start()
    write_archive(tmp_path / "a.safetensors", "replay", {}, {"weights": weights})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 4
