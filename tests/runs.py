"""A run small enough for tests, and ways to look at what a run left."""

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from rainbow.agent.policy_file import read_policy_file
from rainbow.runs.records import read_lines

# Wraps the replay, copies the target, cuts games at the cap and evaluates twice, in about a second.
TINY = {
    "game": "space_invaders",
    "preset": "smoke",
    "device": "cpu",
    "threads": 1,
    "steps": 400,
    "learning_starts": 100,
    "update_period_steps": 4,
    "target_period_updates": 25,
    "replay_capacity": 150,
    "hidden_units": 32,
    "batch_size": 8,
    "sticky_actions": 0.25,
    "max_episode_frames": 500,
    "eval_every": 200,
    "eval_episodes": 1,
    "log_every": 50,
    "checkpoint_every": 1000,
}
# Ten lines of metrics and two evaluations, in a fraction of a second.
VECTORS = {
    "env": "CartPole-v1",
    "preset": "classic-control",
    "device": "cpu",
    "threads": 1,
    "steps": 200,
    "learning_starts": 40,
    "target_period_updates": 7,
    "n_step": 3,
    "hidden_units": 16,
    "batch_size": 8,
    "eval_every": 100,
    "eval_episodes": 2,
    "log_every": 20,
}
MACHINE_DEPENDENT = ("steps_per_second", "memory_gb", "replay_gb")


def flags(settings):
    words = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        words += [f"--{flag}" if value else f"--no-{flag}"] if isinstance(value, bool) else [f"--{flag}", str(value)]
    return words


def weights(path):
    return {name: array.tobytes() for name, array in read_policy_file(path).weights.items()}


def tensorboard_scalars(run_dir):
    events = [
        event for path in (run_dir / "tensorboard").iterdir() for event in LegacyEventFileLoader(str(path)).Load()
    ]
    return [(event.step, value.tag, value.simple_value) for event in events for value in event.summary.value]


def outcome(run_dir):
    """Everything that must be the same however often the run was stopped."""
    metrics = read_lines(run_dir / "metrics.jsonl")
    return {
        "policy": weights(run_dir),
        "best": weights(run_dir / "best.safetensors"),
        "metrics": [{name: line[name] for name in line if name not in MACHINE_DEPENDENT} for line in metrics],
        "evaluations": read_lines(run_dir / "evaluations.jsonl"),
        "tensorboard": [scalar for scalar in tensorboard_scalars(run_dir) if scalar[1] not in MACHINE_DEPENDENT],
    }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def flip_a_bit(path, position=-1):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def by_series(run_dir):
    """TensorBoard's one file has the evaluations wherever they arrived among the metrics."""
    found = outcome(run_dir)
    return found | {"tensorboard": sorted(found["tensorboard"], key=lambda scalar: scalar[1])}
