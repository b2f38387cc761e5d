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
import gymnasium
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


def test_results_page_rewrites_a_stale_table_and_nothing_else(script, run, tmp_path):
    def scores():
        yield ["Game", "Score"]
        yield ["pong", module.cell(-1234.56)]

    page = tmp_path / "page.md"
    module = script("results_page", PAGE=page, TABLES=[scores])
    page.write_text("Before\n<!-- table: scores -->\n| stale |\n<!-- end -->\nAfter\n")
    run(module, out=None)
    table = "| Game | Score |\n| --- | --- |\n| pong | \N{MINUS SIGN}1,234.6 |\n"
    assert page.read_text(encoding="utf-8") == f"Before\n<!-- table: scores -->\n{table}<!-- end -->\nAfter\n"
    page.write_text("A page without the table")
    with pytest.raises(SystemExit, match="table: scores"):
        run(module, out=None)


def test_benchmark_compare_cost(script, run, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", child_environment()["PYTHONPATH"])
    module = script("benchmark_compare", ABLATIONS=["full", "no-priority"], EVALUATIONS=2, LONG_LOG=100)
    figures = run(module, "cost", "--games", 1, "--report", tmp_path / "report")
    compared = (tmp_path / "report" / "runs.csv").read_text(encoding="utf-8").splitlines()[1:]
    assert figures["runs"] == len(compared) == 6 and are_positive(figures["report_100_lines"])


def test_benchmark_compare_false_alarms(script, run):
    shares = run(script("benchmark_compare", SHAPES=[(1, 5)]), "false-alarms", "--trials", 100)["false_alarm_share"]
    assert 0 < shares["1 game(s), 5 seeds"] <= 0.1


IN_THREADS = {"a_process_for_each_run": ThreadPoolExecutor}


def test_benchmark_learning_on_atari(script, run, tmp_path):
    module = script("benchmark_learning", BARE_STEPS=20, resolve=lambda given: resolve(given | SMALL), **IN_THREADS)
    pong = run(module, "atari", "--games", "pong", "--minutes", 1e-9, "--baseline-episodes", 1)["games"]["pong"]
    assert pong["rainbow, fast"]["steps"] == pong["rainbow, paper"]["steps"] == 1  # the time is up after one round
    assert ("Stable-Baselines3 PPO" in pong) == bool(find_spec("stable_baselines3"))
    assert pong["baselines"]["held"] == -21 and Image.open(tmp_path / "out.png").width > 100


def test_benchmark_learning_on_small_tasks(script, run, tmp_path):
    module = script("benchmark_learning", EPISODES=2, TIMED_STEPS=40, **IN_THREADS)
    cartpole = run(module, "small-tasks", "--envs", "CartPole-v1", "--share", 0.012)["envs"]["CartPole-v1"]
    assert cartpole["runs"]["rainbow, auto"]["steps"] == 1800
    assert list(cartpole["steps_per_second"]) == ["fast-cpu", "plain"] and are_positive(cartpole["steps_per_second"])
    assert ("Stable-Baselines3 PPO" in cartpole["runs"]) == bool(find_spec("stable_baselines3"))
    assert 8 <= cartpole["baselines"]["held"] <= 11 and Image.open(tmp_path / "out.png").width > 100


def test_benchmark_learning_scores_each_episode_up_to_its_own_end(script):
    def length(seed):
        env = gymnasium.make("CartPole-v1")
        env.reset(seed=seed)
        return next(step for step in range(1, 500) if env.step(0)[2])

    clock = script("benchmark_learning", EPISODES=5).TaskClock("CartPole-v1", 1)
    clock.score(lambda observations: [0] * len(observations))
    lengths = [length(seed) for seed in range(1000, 1005)]
    assert len(set(lengths)) > 1 and clock.curve[-1][1] == sum(lengths) / 5


def test_benchmark_pool(script, run):
    figures = run(script("benchmark_pool", ROUNDS=3, WARM_UP_ROUNDS=1), "--games", 4, "--groups", 2)
    assert are_positive({name: each for name, each in figures.items() if name != "hardware"})


def test_benchmark_replay_sampling(script, run):
    figures = run(script("benchmark_replay", SMALL=200, LARGE=400, PLAYED_STEPS=50, REPEATS=2), "sampling")
    assert len(figures["microseconds"]) == 4 + bool(find_spec("cpprb")) and are_positive(figures["microseconds"])
    assert 84 * 84 <= figures["raw_bytes_per_transition"] < 1.1 * 84 * 84


def test_benchmark_replay_memory(script, run):
    module = script("benchmark_replay")
    smaller = flags(SMALL | {"log_every": 800, "max_episode_frames": 100})
    commands = in_this_process(lambda words: module.hurried_train(int(words[1]), [*words[2:], *smaller]))
    sizes = {
        "CAPACITY": 1600,
        "MOST_UNSAVED_STEPS": 400,
        "STEPS_A_ROUND": 800,
        "SIZED_STEPS": 200,
        "RECORDED_STEPS": 50,
    }
    script("benchmark_replay", subprocess=commands, GAMES=["pong"], NUM_ENVS=1, **sizes)
    assert 0 < run(module, "sizes")["compressed_gb_per_million"]["pong"] < 84 * 84 / 1000
    resumed = run(module, "saving", "--storage", "raw")["raw"]["resumed_for_one_per_cent_more"]
    assert 0 < resumed["share_of_frame_files_written"] < 0.5 and resumed["steady_gb"] > 0
    growth = run(module, "growth", "--storage", "compressed")["compressed"]
    assert growth["resident_gb_when_full"] > 0 and growth["disk_gb"] > 0


def test_benchmark_training_steps(script, run):
    module = script("benchmark_training", WARM_UP_STEPS=40, SQUARE_SIDE=100)
    arguments = "steps --presets data-efficient --threads 1 --turns 2 --steps 4 --contenders rainbow pfrl tianshou"
    figures = run(module, *arguments.split())["data-efficient"]
    assert list(figures["ms_per_step_1_thread"]) == ["rainbow", *filter(find_spec, module.PEERS)]
    assert are_positive(figures["ms_per_step_1_thread"]) and figures["dense_ms"] > 0
    assert figures["stages_ms"].keys() == {*module.LEARNER_STAGES.values(), "replay", "emulator", "the rest"}


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the cores that a process may use")
def test_benchmark_training_cores(script, run):
    smaller = flags(SMALL | {"steps": 32, "learning_starts": 24, "log_every": 8, "update_period_steps": 4})
    commands = in_this_process(lambda words: main([*words[1:], *smaller, "--workers", "0", "--replay-storage", "raw"]))
    module = script("benchmark_training", subprocess=commands, FAST_GAMES=["pong"], TURNS=1, EPISODES=1)
    figures = run(module, "cores")
    assert len(figures["steps_per_second"]) == 6 and are_positive(figures["steps_per_second"])
    assert 0 < figures["evaluation_seconds"]["emulating"] < figures["evaluation_seconds"]["in all"]
    assert are_positive(run(module, "cores", "--fast")["steps_per_second"]["pong"])


def test_benchmark_training_variants(script, run):
    module = script("benchmark_training")
    speeds = run(module, "variants", "--presets", "auto", "--turns", 1)["steps_per_second"]["auto"]
    assert speeds.keys() == module.VARIANTS.keys() and are_positive(speeds)


def test_benchmark_training_precision(script, run, monkeypatch):
    module, precisions = script("benchmark_training"), []
    backend = module.PlainBackend
    monkeypatch.setattr(
        module, "PlainBackend", lambda each: precisions.append(each.settings.precision) or backend(each)
    )
    seconds = run(module, "precision", "--presets", "smoke", "--device", "cpu", "--turns", 1, "--batch-size", 2)[
        "smoke"
    ]
    assert precisions == 2 * list(seconds) == 2 * ["float32", "bf16"]


def test_benchmark_training_host(script, run):
    module = script("benchmark_training", ROUNDS=3)
    cloudpickle.register_pickle_by_value(module)  # as a running script is sent, so that its workers load no torch
    try:
        figures = run(module, "host", "--capacity", 320, "--turns", 2)["microseconds_a_round"]
    finally:
        cloudpickle.unregister_pickle_by_value(module)
    assert list(figures) == ["frames on the device", "frames in RAM"] and are_positive(figures)


def test_evidence_baselines(script, run, tmp_path):
    (tmp_path / "out.json").write_text('{"earlier": {}}')
    figures = run(script("evidence"), "baselines", "pong", "--episodes", 1)
    assert figures["earlier"] == {} and figures["pong"]["held"] == -21 and -21 <= figures["pong"]["random"] < -15


def test_evidence_cliffwalk(script, run, tmp_path):
    run(script("evidence"), "cliffwalk", "--most-states", 3, "--seeds", 2, out=tmp_path)
    rows = [json.loads(line) for line in (tmp_path / "updates.jsonl").read_text().splitlines()]
    assert [(row["transitions"], len(row["prioritized"])) for row in rows] == [(6, 2), (14, 2)]
    assert Image.open(tmp_path / "cliffwalk.png").width > 100


def test_evidence_early_curves_are_the_published_ones(script, run, tmp_path):
    published = ROOT / "results" / "paper-early"
    run(script("evidence"), "early-curves", published, "--baselines", published.parent / "baselines.json", out=tmp_path)
    assert (tmp_path / "curves.json").read_text() == (published / "curves.json").read_text()


def test_evidence_value_fit(script, run):
    figures = run(script("evidence"), "value-fit", TRAINED, "--game", "space_invaders", "--episodes", 1)
    assert figures["mean_value"] > 0 and figures["mean_return"] > 0 and figures["correlation"] > 0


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
    def shapes(network):
        return sorted(each.shape for name, each in network.named_parameters() if name.endswith("weight"))

    ours = rainbow.load_policy(TRAINED)
    config = Config(torso=ours.header.network.torso, hidden_units=ours.header.network.hidden_units)
    theirs = script("peers").PeerNetwork(config, 6, torch.nn.Linear)
    assert len(shapes(theirs)) > 4 and shapes(theirs) == shapes(ours.network)
    assert theirs(torch.zeros(2, 4, 84, 84)).shape == (2, 6, config.atoms)


def test_ship_agent(script, tmp_path, monkeypatch):
    module = script("ship_agent", EPISODES=2, SHIPPED_FOLDER=tmp_path)
    (out := tmp_path / "agents.json").write_text('{"earlier": {}}')
    policy = shipped_agents()["cartpole"]
    monkeypatch.setattr(sys, "argv", ["ship_agent.py", "pole", str(policy), "--preset", "mine", "--out", str(out)])
    module.main()
    evaluations, header = json.loads(out.read_text()), read_policy_file(tmp_path / "pole.safetensors").header
    assert list(evaluations) == ["earlier", "pole"] and evaluations["pole"]["scores"] == [500, 500]
    assert (header.preset, header.score) == ("mine", 500)


def test_the_shipped_pong_agent_wins_in_gymnasiums_own_environment(script):
    assert sum(script("ship_agent", GYMNASIUM_EPISODES=4).scores_in_gymnasium(rainbow.load_policy("pong"))) > 0


def test_ship_agent_takes_the_baselines_that_a_run_has(script, tiny_run, tmp_path):
    run = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    run.baselines.unlink(missing_ok=True)
    known = {"episodes": 1, "random": 1e6, "held": 2e6, "held_action": "FIRE"}
    store_baselines(run, run.final_evaluation()["protocol"], known)
    evaluation = script("ship_agent", EPISODES=1, SHIPPED_FOLDER=tmp_path).ship("tiny", run.path, None, None)
    assert (evaluation["baselines"], evaluation["beats_baselines"]) == (known, False)


def test_ship_agent_keeps_the_baselines_of_the_agent_it_replaces_only_on_the_same_task(script, tmp_path):
    known, policy = script("ship_agent").known_baselines, tmp_path / "policy.safetensors"
    replaced = {"game": "pong", "protocol": {"sticky_actions": 0.25, "seed": 1}, "baselines": {"random": -20}}
    assert known(replaced | {"protocol": {"sticky_actions": 0.25, "seed": 2}}, policy, replaced) == {"random": -20}
    assert not known(replaced | {"protocol": {"sticky_actions": 0, "seed": 1}}, policy, replaced)
    assert not known(replaced | {"game": "boxing"}, policy, replaced)
