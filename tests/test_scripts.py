"""Each script is run for real, at a tiny size. What it would start as a process runs here where it can."""

import importlib
import io
import json
import math
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import pytest
import torch
from PIL import Image

import rainbow
from rainbow.agent.policy_file import read_policy_file, shipped_agents
from rainbow.cli.main import main
from rainbow.envs.process import child_environment
from rainbow.runs.baseline_file import store_baselines
from rainbow.runs.folder import RunFolder
from rainbow.runs.request import resolve
from rainbow.settings.config import Config
from tests.runs import flags

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
TRAINED = ROOT / "tests" / "formats" / "trained" / "space_invaders.safetensors"
SMALL = {"num_envs": 1, "threads": 1, "hidden_units": 16, "batch_size": 4, "replay_capacity": 1600}


@pytest.fixture
def script(monkeypatch):
    """Imports a script, and replaces the constants that are given."""
    monkeypatch.syspath_prepend(ROOT / "scripts")

    def load(name, **constants):
        module = importlib.import_module(name)
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
        return module

    return load


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs a script's command line, and returns the JSON that it wrote to --out."""

    def figures(module, *arguments, out=tmp_path / "out.json"):
        monkeypatch.setattr("sys.argv", [module.__file__, *map(str, arguments), *(["--out", str(out)] if out else [])])
        module.main()
        return json.loads(out.read_text()) if out and out.is_file() else None

    return figures


def in_this_process(program):
    """In place of `subprocess`: `program` gets each command's words after the first two, and runs to its end."""

    class Ended:
        def __init__(self, command, **options):
            with redirect_stderr(io.StringIO()) as printed:
                try:
                    self.returncode = program([str(word) for word in command[2:]])
                except SystemExit as ending:
                    self.returncode = ending.code
            self.stderr = io.StringIO(printed.getvalue())

        def wait(self):
            return self.returncode

        def __enter__(self):
            return self

        def __exit__(self, *error):
            return False

    return SimpleNamespace(Popen=Ended, DEVNULL=subprocess.DEVNULL, PIPE=subprocess.PIPE)


def are_positive(figures):
    return bool(figures) and all(0 < figure < math.inf for figure in figures.values())


def test_every_script_has_a_test():
    names = {path.stem for path in (ROOT / "scripts").glob("*.py")} - {"measuring"}  # which the others use
    assert {name for name in names if not any(test.startswith(f"test_{name}") for test in globals())} == set()


def test_atari_100k_tables_are_those_of_the_results_page(script, run, capsys):
    run(script("atari_100k_tables"), ROOT / "results" / "fast-100k", out=None)
    aggregates, games = capsys.readouterr().out.split("\n\n")
    page = (ROOT / "results" / "README.md").read_text(encoding="utf-8")
    assert aggregates in page and games in page


def test_baselines(script, run, tmp_path):
    (tmp_path / "out.json").write_text('{"earlier": {}}')
    figures = run(script("baselines"), "pong", "--episodes", 1)
    assert figures["earlier"] == {} and figures["pong"]["held"] == -21 and -21 <= figures["pong"]["random"] < -15


def test_benchmark_compare(script, run, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", child_environment()["PYTHONPATH"])
    module = script("benchmark_compare", ABLATIONS=["full", "no-priority"], EVALUATIONS=2, LONG_LOG=100)
    figures = run(module, "--games", 1, "--report", tmp_path / "report")
    assert figures["runs"] == 6 and are_positive(figures["report_100_lines"])
    assert "no-priority" in (tmp_path / "report" / "report.html").read_text(encoding="utf-8")


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the cores that a process may use")
def test_benchmark_cores(script, run):
    smaller = flags(SMALL | {"steps": 32, "learning_starts": 24, "log_every": 8, "update_period_steps": 4})
    commands = in_this_process(lambda words: main([*words[1:], *smaller, "--workers", "0", "--replay-storage", "raw"]))
    module = script("benchmark_cores", subprocess=commands, FAST_GAMES=["pong"], TURNS=1, EPISODES=1)
    figures = run(module)
    assert len(figures["steps_per_second"]) == 6 and are_positive(figures["steps_per_second"])
    assert 0 < figures["evaluation_seconds"]["emulating"] <= figures["evaluation_seconds"]["in all"]
    assert are_positive(run(module, "--fast")["steps_per_second"]["pong"])


def test_benchmark_host(script, run):
    module = script("benchmark_host", ROUNDS=3)
    cloudpickle.register_pickle_by_value(module)  # as a running script is sent, so that its workers load no torch
    figures = run(module, "--capacity", 320, "--turns", 2)["microseconds_a_round"]
    assert list(figures) == ["frames on the device", "frames in RAM"] and are_positive(figures)


def test_benchmark_learning(script, run, tmp_path):
    in_threads = {"ProcessPoolExecutor": lambda jobs, *_, **__: ThreadPoolExecutor(jobs)}
    module = script("benchmark_learning", BARE_STEPS=20, resolve=lambda given: resolve(given | SMALL), **in_threads)
    pong = run(module, "--games", "pong", "--minutes", 0.001, "--baseline-episodes", 1)["games"]["pong"]
    assert pong["rainbow, fast"]["steps"] > 0 and pong["rainbow, paper"]["steps"] > 0
    assert ("Stable-Baselines3 PPO" in pong) == bool(find_spec("stable_baselines3"))
    assert pong["baselines"]["held"] == -21 and Image.open(tmp_path / "out.png").width > 100


def test_benchmark_memory(script, run):
    module = script("benchmark_memory")
    smaller = flags(SMALL | {"log_every": 800, "max_episode_frames": 100})
    commands = in_this_process(lambda words: module.hurried_train(int(words[1]), [*words[2:], *smaller]))
    sizes = {
        "CAPACITY": 1600,
        "MOST_UNSAVED_STEPS": 400,
        "STEPS_A_ROUND": 800,
        "SIZED_STEPS": 200,
        "RECORDED_STEPS": 50,
    }
    script("benchmark_memory", subprocess=commands, GAMES=["pong"], NUM_ENVS=1, **sizes)
    assert 0 < run(module, "sizes")["compressed_gb_per_million"]["pong"] < 84 * 84 / 1000
    resumed = run(module, "saving", "--storage", "raw")["raw"]["resumed_for_one_per_cent_more"]
    assert 0 < resumed["share_of_frame_files_written"] <= 1 and resumed["steady_gb"] > 0
    growth = run(module, "growth", "--storage", "compressed")["compressed"]
    assert growth["resident_gb_when_full"] > 0 and growth["disk_gb"] > 0


def test_benchmark_pool(script, run):
    figures = run(script("benchmark_pool", ROUNDS=3, WARM_UP_ROUNDS=1), "--games", 4, "--groups", 2)
    assert are_positive({name: each for name, each in figures.items() if name != "hardware"})


def test_benchmark_replay(script, run):
    figures = run(script("benchmark_replay", SMALL=200, LARGE=400, RECORDED_STEPS=50, REPEATS=2))
    assert len(figures["microseconds"]) == 4 + bool(find_spec("cpprb")) and are_positive(figures["microseconds"])
    assert figures["raw_bytes_per_transition"] >= 84 * 84


def test_benchmark_small_tasks(script, run, tmp_path):
    in_threads = {"ProcessPoolExecutor": lambda jobs, *_, **__: ThreadPoolExecutor(jobs)}
    module = script("benchmark_small_tasks", EPISODES=2, TIMED_STEPS=40, **in_threads)
    cartpole = run(module, "--envs", "CartPole-v1", "--share", 0.012)["envs"]["CartPole-v1"]
    ours = cartpole["runs"]["rainbow, auto"]
    assert ours["steps"] > 0 and ours["score_by_second"][-1][1] >= 8 and are_positive(cartpole["steps_per_second"])
    assert ("Stable-Baselines3 PPO" in cartpole["runs"]) == bool(find_spec("stable_baselines3"))
    assert 8 <= cartpole["baselines"]["held"] <= 11 and Image.open(tmp_path / "out.png").width > 100


def test_benchmark_training(script, run):
    module = script("benchmark_training", WARM_UP_STEPS=40, SQUARE_SIDE=100)
    arguments = "--presets data-efficient --threads 1 --turns 2 --steps 4 --contenders rainbow pfrl tianshou"
    figures = run(module, *arguments.split())["data-efficient"]
    assert list(figures["ms_per_step_1_thread"]) == ["rainbow", *filter(find_spec, module.PEERS)]
    assert are_positive(figures["ms_per_step_1_thread"]) and figures["dense_ms"] > 0
    assert figures["stages_ms"].keys() == {*module.LEARNER_STAGES.values(), "replay", "emulator", "the rest"}


def test_cliffwalk(script, run, tmp_path):
    run(script("cliffwalk"), "--most-states", 3, "--seeds", 2, out=tmp_path)
    rows = [json.loads(line) for line in (tmp_path / "updates.jsonl").read_text().splitlines()]
    assert [(row["transitions"], len(row["prioritized"])) for row in rows] == [(6, 2), (14, 2)]
    assert Image.open(tmp_path / "cliffwalk.png").width > 100


def test_early_curves_gives_the_published_figures(script, run, tmp_path):
    published = ROOT / "results" / "paper-early"
    folder = shutil.copytree(published, tmp_path / "runs", ignore=shutil.ignore_patterns("curves.*"))
    run(script("early_curves"), folder, "--baselines", ROOT / "results" / "baselines.json", out=None)
    assert (folder / "curves.json").read_text() == (published / "curves.json").read_text()


def test_false_alarms(script, run):
    shares = run(script("false_alarms", SHAPES=[(1, 5)]), "--trials", 100)["false_alarm_share"]
    assert 0 < shares["1 game(s), 5 seeds"] <= 0.1


def test_gpu_check(script, run, tmp_path):
    with pytest.raises(SystemExit, match=r"^0$"):
        run(script("gpu_check"), "--device", "cpu", "--parts", "hardware")
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures["hardware"]["torch"].startswith(torch.__version__.split("+")[0]) and figures["faults"] == []


@pytest.mark.parametrize(
    ("part", "only_on_a_gpu"),
    [
        ("graph_against_eager", ["graphs are in use"]),
        ("checkpoint_on_a_cpu", []),
        ("own_torso", ["graphs are in use", "it compiles"]),
        ("compiling_paper", ["graphs are in use", "it compiles"]),
        ("paper_command", ["graphs are in use", "it compiles", "the frames are on the device"]),
        ("space_invaders", ["graphs are in use", "it compiles", "the frames are on the device", "it beats a human"]),
        ("paper_speeds", ["graphs are in use"]),
    ],
)
def test_gpu_parts_on_a_cpu(script, monkeypatch, tmp_path, part, only_on_a_gpu):
    """Each fails only the checks that need a GPU, compiling or a run of full length."""
    train, parts = rainbow.train, script("gpu_parts", PAPER_CASES=[SMALL | {"workers": 0}])
    brief = parts.BRIEF | SMALL | {"update_period_steps": 16, "learning_starts": 160}
    evaluation = {"eval_episodes": 1, "eval_frames": 0, "final_eval_episodes": 0} if part == "space_invaders" else {}
    brief |= {"log_every": 8, "update_period_steps": 4} if part in ("paper_command", "space_invaders") else {}

    def shorter(**settings):
        steps = 176 + settings["steps"] % 1000  # so that an extension by 64 steps is still one
        return train(**settings | brief | evaluation | {"steps": steps, "compile": False, "workers": 0})

    monkeypatch.setattr(parts, "BRIEF", brief)
    timed_for = parts.measuring.rounds_per_second
    monkeypatch.setattr(parts.measuring, "rounds_per_second", lambda trainer, seconds: timed_for(trainer, 0.01))
    monkeypatch.setattr(rainbow, "train", shorter)
    monkeypatch.syspath_prepend(ROOT)
    parts.save(getattr(parts, part)("cpu", tmp_path), tmp_path)
    check = script("gpu_check")
    expected = [f"{part}: it is not true that {claim}" for claim in only_on_a_gpu]
    assert check.faults(part, check.figures_so_far(tmp_path)) == expected


def test_peers_have_a_network_of_our_shape(script):
    ours = rainbow.load_policy(TRAINED)
    settings = ours.header.network
    theirs = script("peers").PeerNetwork(
        Config(torso=settings.torso, hidden_units=settings.hidden_units), 6, torch.nn.Linear
    )
    assert sum(each.numel() for each in theirs.torso.parameters()) == sum(
        each.numel() for each in ours.network.torso.parameters()
    )
    assert torch.allclose(theirs(torch.zeros(2, 4, 84, 84)).sum(2), torch.ones(2, 6))


def test_value_fit(script, run):
    figures = run(script("value_fit"), TRAINED, "--game", "space_invaders", "--episodes", 1)
    assert figures["mean_value"] > 0 and figures["mean_return"] > 0 and figures["correlation"] > 0


def test_benchmark_precision(script, run):
    options = "--presets", "smoke", "--device", "cpu", "--turns", 1, "--batch-size", 2
    seconds = run(script("benchmark_precision"), *options)["smoke"]
    assert list(seconds) == ["float32", "bf16"] and min(seconds.values()) > 0


def test_ship_agent(script, tmp_path, monkeypatch):
    module = script("ship_agent", EPISODES=2, SHIPPED_FOLDER=tmp_path)
    (out := tmp_path / "agents.json").write_text('{"earlier": {}}')
    policy = shipped_agents()["cartpole"]
    monkeypatch.setattr(sys, "argv", ["ship_agent.py", "pole", str(policy), "--preset", "mine", "--out", str(out)])
    module.main()
    evaluations, header = json.loads(out.read_text()), read_policy_file(tmp_path / "pole.safetensors").header
    assert list(evaluations) == ["earlier", "pole"] and evaluations["pole"]["scores"] == [500, 500]
    assert (header.preset, header.score) == ("mine", 500)


def test_ship_agent_takes_the_baselines_that_a_run_has(script, tiny_run, tmp_path):
    run = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    run.baselines.unlink(missing_ok=True)
    known = {"episodes": 1, "random": 1e6, "held": 2e6, "held_action": "FIRE"}
    store_baselines(run, run.final_evaluation()["protocol"], known)
    evaluation = script("ship_agent", EPISODES=1, SHIPPED_FOLDER=tmp_path).ship("tiny", run.path, None)
    assert (evaluation["baselines"], evaluation["beats_baselines"]) == (known, False)
