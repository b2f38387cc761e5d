"""The measurements of gpu_check.py, which judges them. Each takes a device and an empty folder.

A part returns its figures, or yields the name and figures of one case after another, which are saved as they come.
"""

import json
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import benchmark_pool
import measuring
import numpy as np
import torch
from peers import pfrl_contender
from safetensors.numpy import load_file

import rainbow
from rainbow.agent.batches import dummy_batch, dummy_stacks
from rainbow.backends.cuda.device_frames import DeviceFrames
from rainbow.backends.devices import describe_device, find_device
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import read_lines
from rainbow.runs.request import resolve
from rainbow.settings.presets import presets
from rainbow.settings.values import as_flag

BRIEF = {"game": "pong", "num_envs": 8, "learning_starts": 640, "replay_capacity": 100_000, "eval_episodes": 0}
PAPER_CASES = [
    {"compile": False},
    {"compile": True},
    {"compile": False, "tf32": False},
    {"compile": False, "tf32": False, "num_envs": 1},
    {"compile": False, "replay_storage": "raw"},
    {"fast_path": False},
]
PAPER_STEPS = 240_000  # up to the first evaluation
FAST_GPU = {"preset": "fast-gpu", "sticky_actions": 0.25}


def hardware(device, folder):
    return measuring.hardware() | {"device": describe_device(find_device(device))}


def large_frame_store(device, folder):
    """A million frames, 7 GB: those at each end, and around the offsets where a 32-bit index would overflow."""
    capacity, shape, frame_bytes, device = 1_000_000, (84, 84), 84 * 84, find_device(device)
    store, generator = DeviceFrames(capacity, 8, shape, np.dtype(np.uint8), device), np.random.default_rng(0)
    first_ids = [4, 2**31 // frame_bytes - 4, 2**32 // frame_bytes - 4, capacity - 4]  # the last eight wrap around
    ids = np.add.outer(first_ids, np.arange(8))
    frames = generator.integers(256, size=(*ids.shape, frame_bytes), dtype=np.uint8)
    uploaded = generator.integers(256, size=(8, frame_bytes), dtype=np.uint8)
    for first_id, rows in zip(first_ids, frames, strict=True):
        store.write(first_id, rows)
    places = np.vstack([store.row_numbers(ids), store.upload(uploaded)])
    stacks = store.stacks(torch.from_numpy(places).to(device)).cpu().numpy().reshape(-1, frame_bytes)
    written = frames.reshape(-1, frame_bytes)
    return {
        "farthest_byte": places.max().item() * frame_bytes,
        "wrong_frames_in_a_batch": (stacks != np.vstack([written, uploaded])).any(1).sum().item(),
        "wrong_frames_in_a_checkpoint": (store.gather(ids.ravel()) != written).any(1).sum().item(),
    }


def gpu_tests(device, folder):
    files = [path for path in Path("tests").rglob("test_*.py") if "mark.gpu" in path.read_text(encoding="utf-8")]
    options = ["-m", "gpu", "-p", "no:cacheprovider", f"--junitxml={folder / 'tests.xml'}"]
    options += ["--numprocesses", "3"] if find_spec("xdist") else []
    subprocess.run([sys.executable, "-m", "pytest", *options, *files])
    cases = list(ElementTree.parse(folder / "tests.xml").iter("testcase"))
    failed = {
        case.get("name"): fault.get("message")[:300]
        for case in cases
        for fault in (*case.findall("failure"), *case.findall("error"))
    }
    skipped = sum(case.find("skipped") is not None for case in cases)
    return {"passed": len(cases) - len(failed) - skipped, "failed": failed, "skipped": skipped}


def graph_against_eager(device, folder):
    """The same 20 updates of `paper` on the same batches."""
    with ExitStack() as resources:
        settings = BRIEF | {"device": device, "workers": 0, "replay_storage": "raw"}
        configs = [resolve(settings | {"fast_path": on, "compile": False}).config for on in (True, False)]
        backends = [measuring.start_trainer(config, resources).engine.backend for config in configs]
        start, generator, losses = _weights(backends[0]), np.random.default_rng(0), []
        for _ in range(20):
            batch = dummy_batch(backends[0].learner.online, configs[0].batch_size, 0, generator)
            losses.append([backend.update(*batch).loss for backend in backends])
        graphs, eager = map(_weights, backends)
        return {
            "backends": [backend.name for backend in backends],
            "largest_loss_difference": np.abs(np.diff(losses)).max().item(),
            "weight_difference_over_change": (np.linalg.norm(graphs - eager) / np.linalg.norm(eager - start)).item(),
        }


def kill_and_resume(device, folder):
    """A run that is killed after a checkpoint, and evaluates beside training; and a whole one that does so in line."""
    settings = BRIEF | {"device": device, "steps": 12_000, "deterministic": True, "workers": 2, "checkpoint_every": 1}
    settings |= {"eval_every": 2000, "eval_episodes": 1, "eval_frames": 0, "max_episode_frames": 1200}
    whole, killed = RunFolder(folder / "whole"), RunFolder(folder / "killed")
    command = [sys.executable, "-m", "rainbow", "train", *_flags(settings).split()]
    uninterrupted = subprocess.Popen([*command, "--run-dir", whole.path, "--eval-processes", "0"])
    command += ["--run-dir", killed.path, "--eval-processes", "1"]
    process = subprocess.Popen(command)
    while process.poll() is None and (killed.read_record() or {}).get("step", 0) <= settings["eval_every"]:
        time.sleep(0.02)
    process.kill()
    process.wait()
    resumed_from = killed.read_record()["step"]
    subprocess.run(command, check=True)
    uninterrupted.wait()

    def contents(path):
        is_log = path.suffix == ".jsonl"
        return read_lines(path) if is_log else {name: each.tobytes() for name, each in load_file(path).items()}

    names = ["policy.safetensors", "best.safetensors", "evaluations.jsonl"]
    differing = [name for name in names if contents(whole.path / name) != contents(killed.path / name)]
    return {"steps": settings["steps"], "resumed_from": resumed_from, "files_that_differ": differing}


def checkpoint_on_a_cpu(device, folder):
    settings = BRIEF | {"run_dir": folder / "run", "keep_replay": True, "workers": 0, "threads": 1}
    run_dir = rainbow.train(**settings, steps=2000, device=device).run_dir
    there, here = (rainbow.load_policy(run_dir, each) for each in (device, "cpu"))
    stacks = dummy_stacks(here.network, (8,), np.random.default_rng(0))
    rainbow.train(**settings, steps=2064, device="cpu", fast_path=False)
    *_, before, after = read_lines(run_dir / "metrics.jsonl")
    return {
        "largest_q_difference": np.abs(there.q_values(stacks) - here.q_values(stacks)).max().item(),
        "updates_on_the_cpu": after["updates"] - before["updates"],
    }


def own_torso(device, folder):
    """With BatchNorm and dropout, under --compile, and in graphs."""
    torso = "examples.own_torso:torso"
    rainbow.train(**BRIEF, steps=2000, device=device, workers=0, torso=torso, compile=True, run_dir=folder / "run")
    record = RunFolder(folder / "run").read_record()
    evaluation = rainbow.evaluate(folder / "run", episodes=1, torso=torso, device="cpu", threads=1, baselines=False)
    return {"backend": record["learner"], "compiled": record["compiled"], "scores_on_the_cpu": evaluation["scores"]}


def two_job_sweep(device, folder):
    """Two seeds at once, which share the GPU if there is only one."""
    flags = _flags(BRIEF | {"device": device, "steps": 4000}).split()
    options = ["--seeds", "2", "--jobs", "2", "--no-baselines", "--out", folder / "sweep"]
    subprocess.run([sys.executable, "-m", "rainbow", "sweep", *flags, *options], check=True)
    records = [RunFolder(path.parent).read_record() for path in sorted(folder.rglob("run.json"))]
    return {
        "statuses": [record["status"] for record in records],
        "backends": [record["learner"] for record in records],
        "devices": [record["device"] for record in records],
    }


def compiling_paper(device, folder):
    return _compiles({"game": "space_invaders", "device": device})


def compiling_fast_gpu(device, folder):
    return _compiles(FAST_GPU | {"game": "space_invaders", "device": device})


def long_games(device, folder):
    """Episodes of 3,000 steps, where the replay holds 100 of each environment."""
    settings = {"env": "tests.envs.tasks:Inside-v0", "num_envs": 64, "replay_capacity": 6400, "steps": 100_000}
    result = rainbow.train(**settings, eval_every=0, eval_episodes=4, device=device, run_dir=folder / "run")
    return {"backend": RunFolder(result.run_dir).read_record()["learner"], "evaluation": result.evaluation["mean"]}


def emulators(device, folder):
    return benchmark_pool.measure()


def paper_command(device, folder):
    """The first steps of the default command, which compiles as the whole run would."""
    return _trained(
        {"game": "space_invaders", "steps": PAPER_STEPS, "compile": True, "eval_episodes": 0}, device, folder
    )


def space_invaders(device, folder):
    """Three minutes, at 20,000 steps a second."""
    return _trained(FAST_GPU | {"game": "space_invaders", "steps": 3_600_000}, device, folder)


def breakout(device, folder):
    return _trained(FAST_GPU | {"game": "breakout"}, device, folder)


def _compiles(settings):
    """Of the whole run. This also fills the compiler's cache for the parts that are timed."""
    started, config = time.monotonic(), resolve(settings | {"workers": 0, "replay_capacity": 100_000}).config
    with ExitStack() as resources:
        trainer = measuring.start_trainer(config, resources)
        figures = {"backend": trainer.engine.backend.name, "compiled": trainer.learner.is_compiled}
        return figures | {"seconds": round(time.monotonic() - started), "peak_gb_with_100k_frames": _peak_gb()}


def _peak_gb():
    return round(torch.cuda.max_memory_reserved() / 1e9, 2) if torch.cuda.is_available() else None


def _trained(settings, device, folder):
    """Training's time runs from the first line of metrics to the last, logs and checkpoints included."""
    times, started = [], time.monotonic()

    def note_the_time(event):
        if event.kind == "metrics" and "loss" in event.values:
            times.append((event.step, time.monotonic()))
        if event.kind == "evaluation":
            times.append((None, time.monotonic()))

    result = rainbow.train(
        **settings, device=device, keep_replay=False, callbacks=[note_the_time], run_dir=folder / "run"
    )
    (first_step, first), *_, (last_step, last) = (each for each in times if each[0])
    record = RunFolder(result.run_dir).read_record()
    return {
        "backend": record["learner"],
        "compiled": record["compiled"],
        "frames_on_the_device": record["replay_storage"] == "device",
        "peak_gb": _peak_gb(),
        "steps_per_second": round((last_step - first_step) / (last - first)),
        "seconds_before": round(first - started),
        "training_seconds": round(last - first),
        "evaluation_seconds": round(times[-1][1] - last),
        "evaluation": result.evaluation and result.evaluation["mean"],
        "training_scores": [line.get("score") for line in result.history[:: -(-len(result.history) // 30)]],
    }


def preset_speeds(device, folder):
    tasks = {preset: {"game": "space_invaders"} for preset in presets()}
    tasks["classic-control"] = {"env": "CartPole-v1"}
    tasks["minatar"] = {"env": "MinAtar/Breakout-v0" if find_spec("minatar") else "CartPole-v1"}
    return _speeds({preset: task | {"preset": preset, "device": device} for preset, task in tasks.items()})


def paper_speeds(device, folder):
    return _speeds({_flags(case): case | {"game": "space_invaders", "device": device} for case in PAPER_CASES})


def pfrl_speed(device, folder):
    """`paper`'s settings, with one environment."""
    if not find_spec("pfrl"):
        return {"installed": False}
    config = resolve(
        {"game": "space_invaders", "num_envs": 1, "learning_starts": 640, "replay_capacity": 100_000}
    ).config
    play = pfrl_contender(config, find_device(device))
    play(config.learning_starts + 100)
    return {"steps_per_second": round(100 / measuring.median_seconds(lambda: play(100), repeats=7))}


def _speeds(cases):
    for name, settings in cases.items():
        try:
            yield name, _speed(settings)
        except Exception as error:  # the other cases may still run
            yield name, {"error": f"{type(error).__name__}: {error}".splitlines()[0]}


def _speed(settings):
    """The median of five short turns just after warm-up, and then the stages of one more."""
    shortened = {"learning_starts": 640, "replay_capacity": 100_000, "steps": 1_000_000, "eval_episodes": 0}
    shortened |= {"learning_starts": 3000} if settings.get("preset") == "fast-gpu" else {}  # for its 240 games
    config = resolve({"compile": False} | settings | shortened).config
    with ExitStack() as resources:
        trainer = measuring.start_trainer(config, resources)
        while trainer.learner.updates < 20:
            trainer.play_round()
        rounds = statistics.median(measuring.rounds_per_second(trainer, 0.3) for _ in range(5))
        return {
            "backend": trainer.engine.backend.name,
            "compiled": trainer.learner.is_compiled,
            "steps_per_second": round(rounds * config.num_envs),
            "microseconds_a_round": measuring.round_by_stage(trainer, 0.5),
        }


def _flags(settings):
    return " ".join(as_flag(name, value) for name, value in settings.items())


def _weights(backend):
    return np.concatenate([each.ravel() for each in backend.learner.state_dict()["online"].values()])


def save(figures, folder):
    """Each line of the file adds to the figures before it."""
    additions = [figures] if isinstance(figures, dict) else ({name: case} for name, case in figures)
    for addition in additions:
        with (folder / "figures.jsonl").open("a") as file:
            file.write(json.dumps(addition) + "\n")


if __name__ == "__main__":
    part, device, folder = sys.argv[1:]
    save(globals()[part](device, Path(folder)), Path(folder))
