"""Input past a limit is refused with the limit named, before it takes the memory that it asks for."""

import subprocess
import sys
from dataclasses import asdict
from functools import reduce

import gymnasium
import pytest
from gymnasium import spaces

import rainbow
from rainbow.archive import read_archive, write_archive
from rainbow.layout import Layout
from tests.envs.cases import NUMBER
from tests.runs import VECTORS, flags
from tests.study.builders import write_run

HEADER = "variant,game,seed,score\n"
CAPPED_AT_THE_ESTIMATE = """
import resource, sys, psutil
from rainbow.cli.main import main
from rainbow.training.planning import plan

def cap(spare):
    used = psutil.Process().memory_info()
    resource.setrlimit(resource.RLIMIT_AS, (used.vms - used.rss + spare,) * 2)

cap(10**10)
plan.check_fits = lambda footprint, *_: cap(footprint.ram_bytes)
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"atoms": "3e4", "batch_size": "1e4"}, "lower --batch-size, --atoms"),
        ({"batch_size": "2e9"}, "lower --batch-size, --atoms"),
        ({"hidden_units": "1e6"}, "--hidden-units"),
        ({"hidden_units": "1e18"}, "at most 1000000"),
    ],
)
def test_a_huge_network_or_update_is_refused(tmp_path, refusal, change, named):
    assert named in refusal("train", *flags(VECTORS | change), "--run-dir", tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
@pytest.mark.parametrize("change", [{"atoms": "3e4"}, {"batch_size": "3e5"}], ids=str)
def test_a_cap_on_memory_counts(tmp_path, change):
    train = [sys.executable, "-m", "rainbow", "train", *flags(VECTORS | change), "--run-dir", tmp_path]
    ended = subprocess.run(["sh", "-c", 'ulimit -v 6000000; exec "$@"', "sh", *train], capture_output=True, text=True)
    assert ended.returncode == 2 and float(ended.stderr.split("the limit is ")[1].split()[0]) < 6.15


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_a_short_run_finishes_under_the_lowest_cap_that_its_plan_accepts(tmp_path):
    settings = {"game": "pong", "steps": 120, "learning_starts": 100, "eval_episodes": 0, "device": "cpu", "workers": 0}
    train = [sys.executable, "-c", CAPPED_AT_THE_ESTIMATE, "train", *flags(settings), "--run-dir", tmp_path]
    ended = subprocess.run(train, capture_output=True, text=True, timeout=300)  # out of memory, a library may hang
    assert ended.returncode == 0, ended.stderr


def test_a_huge_sweep_is_refused(tmp_path, refusal):
    line = refusal("sweep", "--games", "pong", "--seeds", "1e7", "--out", tmp_path)
    assert "10,000,000 runs, and the limit is 100,000" in line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "named"),
    [
        (lambda: "a,pong,1,2\n" * 9_000_000, "limit of 50 MB"),
        (lambda: "a,pong,1,2\n" * 600_000, "limit of 500,000 lines"),
        (lambda: "a,pong,1,2\n" * 400_000, "limit of 100,000 runs"),
        (lambda: "".join(f"a,pong,{seed},2\n" for seed in range(1001)), "on one game, and the limit is 1,000"),
        (lambda: "".join(f"v{index},pong,1,2\n" for index in range(1001)), "variants, and the limit is 1,000"),
    ],
)
def test_a_huge_score_file_is_refused(tmp_path, refusal, rows, named):
    (tmp_path / "scores.csv").write_text(HEADER + rows())
    assert named in refusal("compare", tmp_path / "scores.csv")
    (tmp_path / "scores.csv").unlink()


NESTED = {
    "lists": "seed = " + "[" * 3000 + "]" * 3000,
    "shallower lists": "seed = " + "[" * 40 + "]" * 40,
    "inline tables": "seed = " + "{a = " * 3000 + "1" + "}" * 3000,
    "dotted key": "a." * 300_000 + "a = 1",
    "quoted header": "[" + '"a" . ' * 3000 + "a]",
}


@pytest.mark.parametrize("text", NESTED.values(), ids=NESTED)
def test_deep_toml_is_refused(tmp_path, refusal, text):
    (tmp_path / "deep.toml").write_text(text)
    assert "the limit is 32 levels" in refusal("train", "--config", tmp_path / "deep.toml")
    assert "the limit is 32 levels" in refusal("sweep", tmp_path / "deep.toml", "--out", tmp_path)


@pytest.mark.parametrize(
    ("network", "header", "named"),
    [
        ({"hidden_units": 10**6, "atoms": 10**6}, {}, "does not fit"),
        ({"hidden_units": 10**18}, {}, "at most 1000000"),
        ({"hidden_units": "32"}, {}, "hidden_units is text"),
        ({"history": -1}, {}, "at least 1"),
        ({}, {"layout": asdict(Layout.plain((10**9, 10**9)))}, "the limit is 100,000,000"),
        ({}, {"layout": asdict(Layout.plain((84.5, 84)))}, "not counts"),
    ],
)
def test_a_policys_header_is_checked_before_anything_is_built(tiny_run, tmp_path, refusal, network, header, named):
    stored, arrays = read_archive(tiny_run / "policy.safetensors", "policy")
    write_archive(tmp_path / "policy", "policy", stored | header | {"network": stored["network"] | network}, arrays)
    assert named in refusal("evaluate", tmp_path / "policy")


def test_links_that_loop_are_followed_once(tmp_path, command):
    root, elsewhere = tmp_path / "study", write_run(tmp_path / "other disk", seed=2)
    write_run(root)
    write_run(tmp_path / "not in the study", seed=3)
    links = {"a": ".", "b": ".", "pong/up": "..", "out": "..", "self": "self", "alias": "pong", "linked": elsewhere}
    for name, target in links.items():
        (root / name).symlink_to(target)
    names = [line.split()[0] for line in command("status", root).splitlines()[:-2]]
    assert names == ["linked", "pong/data-efficient-full-seed1"]
    assert "(2)" in command("compare", root)


def nested(depth):
    return reduce(lambda space, _: spaces.Tuple([space]), range(depth), spaces.Discrete(2))


@pytest.mark.parametrize(
    ("observations", "actions", "limit"),
    [
        (lambda: NUMBER, lambda: spaces.Discrete(10**9), "the limit is 100,000"),
        (lambda: spaces.Dict({str(key): NUMBER for key in range(2000)}), lambda: nested(0), "1,024 parts"),
        (lambda: spaces.Box(0, 255, (6000, 6000), "uint8"), lambda: nested(0), "the limit is 30,000,000"),
        (lambda: nested(33), lambda: nested(0), "observations are nested more than 32 deep"),
        (lambda: NUMBER, lambda: nested(300), "actions are nested more than 32 deep"),
    ],
)
def test_an_oversized_space_is_refused_before_a_reset(observations, actions, limit):
    def make():
        env = gymnasium.Env()
        env.observation_space, env.action_space = observations(), actions()
        return env

    with pytest.raises(rainbow.BadInput, match=limit):
        rainbow.train(env=make, dry_run=True)
