"""Hosts with different CPUs may share one install, and so one folder of compiled kernels."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

TILE_ON_AN_AVX512_HOST = """
from llvmlite import binding
features = binding.get_host_cpu_features()
features["avx512f"] = True
binding.get_host_cpu_features = lambda: features
from rainbow.backends.cpu.products import TILE_COLUMNS
print(TILE_COLUMNS)
"""
CACHE_HITS = """
from rainbow.replay import tree
tree.entry_priority(tree.new_tree(2))
print(tree.entry_priority.stats.cache_hits.total())
"""


def printed(code, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    return int(subprocess.check_output([sys.executable, "-c", code], env=inherited | variables))


@pytest.mark.parametrize(("variables", "columns"), [({}, 32), ({"NUMBA_CPU_NAME": "generic"}, 16)])
def test_the_tile_follows_numbas_target_and_not_the_host(variables, columns):
    assert printed(TILE_ON_AN_AVX512_HOST, **variables) == columns


def test_each_kind_of_cpu_has_cache_files_of_its_own(tmp_path):
    targets = [{}, {"NUMBA_CPU_NAME": "generic"}, {}]
    assert [printed(CACHE_HITS, NUMBA_CACHE_DIR=str(tmp_path), **each) for each in targets] == [0, 0, 1]
    assert len(list(tmp_path.rglob("*entry_priority*.nbi"))) == 2
