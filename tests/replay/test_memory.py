import copy

import numpy as np
import pytest
import torch

from rainbow.errors import DamagedFile
from rainbow.replay import ReplayMemory, tree
from rainbow.replay.memory import Horizon
from tests.replay.reference import ReferenceReplay, random_steps
from tests.runs import flip_a_bit


def small(**options):
    return ReplayMemory(**{"capacity": 50, "frame_shape": (1,), "history": 1, "n_step": 1} | options)


def add(memory, state, reward=0.0, terminated=False, truncated=False, final=0):
    memory.add([[state]], [0], [reward], [terminated], [truncated], [[final]])


def priorities(memory):
    leaves = tree.leaves(memory._tree)[:, tree.SUM]
    return {id: leaves[id % len(leaves)] for id in memory.held_ids() if leaves[id % len(leaves)] > 0}


def with_losses(*losses, **options):
    memory = small(**options)
    for state in range(len(losses)):
        add(memory, state, terminated=True)
    memory.update_priorities(range(len(losses)), losses)
    return memory


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_the_reference_over_several_wraps(seed):
    generator = np.random.default_rng(seed)
    history, n_step, num_envs = (int(generator.integers(1, most + 1)) for most in (5, 6, 4))
    capacity = (history + n_step) * num_envs + int(generator.choice([0, generator.integers(40)]))
    shared = (history, n_step, 0.9, generator.choice([0.0, 0.5, 1.0]), num_envs)
    memory = ReplayMemory(capacity, (2, 2), *shared, storage=["raw", "compressed"][seed % 2], seed=seed)
    reference, stale_ids = ReferenceReplay(capacity, *shared), []
    future_steps = 1 + seed % 8
    for arguments in random_steps(generator, num_envs, max(70, 3 * capacity // num_envs)):
        memory.add(*arguments)
        reference.add(*arguments)
        assert priorities(memory) == pytest.approx(reference.priorities)
        if not reference.priorities:
            with pytest.raises(ValueError, match="nothing can be sampled"):
                memory.sample(1)
            continue
        horizon = Horizon(int(generator.integers(1, n_step + 1)), 0.6) if generator.random() < 0.5 else None
        batch = memory.sample_into(None, 6, 0.7, horizon) if horizon else memory.sample(6, beta=0.7)
        sampled = copy.copy(reference)
        sampled.n_step, sampled.discount = horizon or (n_step, 0.9)
        for row, id in enumerate(batch.ids):
            window = sampled.window(id)
            assert np.array_equal(batch.obs[row], window.obs) and np.array_equal(batch.next_obs[row], window.next_obs)
            assert batch.actions[row] == window.action
            assert (batch.returns[row], batch.discounts[row]) == pytest.approx(
                (window.total, window.discount), abs=1e-5
            )
        future = memory.future(batch.ids, future_steps)
        for row, id in enumerate(batch.ids):
            np.testing.assert_equal([column[row] for column in future], reference.future(id, future_steps))
        chances = np.array([reference.priorities[id] for id in batch.ids]) / sum(reference.priorities.values())
        weights = (len(reference.priorities) * chances) ** -0.7
        assert batch.weights == pytest.approx(weights / weights.max())
        stale_ids.append(batch.ids[:2])
        ids, losses = stale_ids[generator.integers(len(stale_ids))], generator.exponential(3, 2)
        exponent = generator.uniform(0.3, 1.5) if reference.exponent and generator.random() < 0.1 else None
        for each in (memory, reference):
            each.update_priorities(ids, losses)
            if exponent:
                each.use_exponent(exponent)


@pytest.mark.parametrize(
    ("ending", "bootstraps"),
    [
        ("terminated", [(0.125, 3), (0.125, 4), (0, 0), (0, 0), (0, 0)]),
        ("truncated", [(0.125, 3), (0.125, 4), (0.125, 5), (0.25, 5), (0.5, 5)]),
    ],
)
def test_worked_example_of_a_game_end(ending, bootstraps):
    memory = small(n_step=3, discount=0.5)
    for state in range(5):
        add(memory, state, reward=state + 1, final=5, **{ending: state == 4})
    batch = memory.sample(5)
    order = batch.obs.ravel().argsort()
    assert batch.returns[order].tolist() == [2.75, 4.5, 6.25, 6.5, 5]
    assert list(zip(batch.discounts[order], batch.next_obs.ravel()[order], strict=True)) == bootstraps


def test_the_future_stops_where_a_game_was_abandoned():
    memory = small()
    for state in range(1, 7):
        if state == 4:
            memory.abandon_episodes()
        add(memory, state, reward=state)
    future = memory.future(np.array([0]), 5)
    assert future.obs.ravel().tolist() == [2, 3, 0, 0, 0] and future.mask.tolist() == [[1, 1, 0, 0, 0]]
    assert (future.rewards.tolist(), future.mask.dtype) == ([[1, 2, 0, 0, 0]], np.float32)


def test_a_new_exponent_applies_to_the_priorities_held_and_is_part_of_the_state():
    memory, loaded = with_losses(1, 4, 9), small()
    memory.use_exponent(1.0)
    loaded.load_state_dict(memory.state_dict())
    for each in (memory, loaded):
        each.update_priorities([0], [2])
        add(each, 3, terminated=True)
        assert priorities(each) == pytest.approx({0: 2, 1: 4, 2: 9, 3: 9})


def test_worked_example_of_priorities():
    memory = with_losses(1, 4, 9, 16)
    batch = memory.sample(1000, beta=0.4)
    assert np.bincount(batch.ids).tolist() == [100, 200, 300, 400]
    assert [batch.weights[batch.ids == id][0] for id in range(4)] == pytest.approx(
        [1, 0.7579, 0.6444, 0.5743], abs=5e-5
    )
    add(memory, 4, terminated=True)
    assert priorities(memory)[4] == 4


def test_entry_priority_falls_when_the_outlier_is_rescored():
    memory = with_losses(1, 100)
    add(memory, 2, terminated=True)
    memory.update_priorities([1], [4])
    add(memory, 3, terminated=True)
    assert priorities(memory) == {0: 1, 1: 2, 2: 10, 3: 2}


def test_exponent_zero_is_uniform():
    batch = with_losses(1, 4, 9, 16, priority_exponent=0).sample(400, beta=1)
    assert np.bincount(batch.ids).tolist() == [100] * 4 and (batch.weights == 1).all()


@pytest.mark.parametrize(("id", "loss"), [(1, np.nan), (1, np.inf), (1, -np.inf), (1, -0.01), (2, 1), (-1, 1)])
def test_a_bad_update_changes_nothing(id, loss):
    memory = with_losses(1, 4)
    with pytest.raises(ValueError, match="losses are finite"):
        memory.update_priorities([0, id], [25, loss])
    assert priorities(memory) == {0: 1, 1: 2}


def test_a_loss_of_zero_stays_sampleable():
    assert set(with_losses(0, -1e-7).sample(10).ids) == {0, 1}


def test_a_loss_with_a_graph_leaves_no_tensor():
    memory = with_losses(1, 1)
    memory.update_priorities(np.array([0, 1]), torch.tensor([2.0, 3.0], requires_grad=True) ** 2)
    assert priorities(memory) == {0: 2, 1: 3}
    assert not any(isinstance(value, torch.Tensor) for value in vars(memory).values())


def test_a_batch_is_not_changed_by_later_calls():
    memory = with_losses(1, 1, capacity=2)
    batch = memory.sample(2)
    add(memory, 9, terminated=True)
    memory.sample(2)
    assert sorted(batch.obs.ravel()) == [0, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"capacity": 13, "history": 4, "n_step": 3, "num_envs": 2},
        {"n_step": 0},
        {"history": 0},
        {"discount": np.nan},
        {"priority_exponent": -1},
        {"storage": "zip"},
        {"frame_dtype": object},
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        small(**options)


@pytest.mark.parametrize(
    "change",
    [
        {"frames": [1]},
        {"frames": [[0.5]]},
        {"frames": [[256]]},
        {"actions": [-1]},
        {"actions": [1.5]},
        {"rewards": [np.nan]},
        {"truncated": [True]},
    ],
)
def test_a_bad_step_is_refused_whole(change):
    memory, step = small(), {"frames": [[1]], "actions": [0], "rewards": [0], "terminated": [0], "truncated": [0]}
    with pytest.raises(ValueError, match=next(iter(change))):
        memory.add(**step | change)
    assert len(memory) == 0


@pytest.mark.parametrize("storage", ["raw", "compressed"])
def test_float_frames_of_any_shape(storage):
    memory = small(frame_shape=(3,), frame_dtype=np.float32, storage=storage)
    frames = np.random.default_rng(0).normal(size=(45, 3)).astype(np.float32)
    for frame in frames:
        memory.add([frame], [0], [0], [False], [False])
    batch = memory.sample(44)
    assert np.array_equal(batch.obs[:, 0], frames[batch.ids]) and np.array_equal(
        batch.next_obs[:, 0], frames[batch.ids + 1]
    )


def test_raw_frames_take_at_most_7200_bytes_a_transition():
    memory = ReplayMemory(capacity=100)
    for _ in range(100):
        memory.add(np.zeros((1, 84, 84), np.uint8), [0], [0], [False], [False])
    assert 84 * 84 < memory.nbytes / 100 <= 7200


@pytest.mark.parametrize(("saved", "loaded"), [("raw", "compressed"), ("compressed", "raw"), ("compressed", None)])
@pytest.mark.parametrize("steps_before", [0, 7, 90])
def test_a_loaded_memory_goes_on_like_the_saved_one(tmp_path, saved, loaded, steps_before):
    memory = ReplayMemory(101, (2, 2), num_envs=3, storage=saved)
    steps = list(random_steps(np.random.default_rng(3), 3, steps_before + 50))
    for index, step in enumerate(steps[:steps_before]):
        memory.add(*step)
        memory.update_priorities([index * 2], [index % 7])
    memory.save(tmp_path)
    memory.save(tmp_path)
    twin = ReplayMemory.load(tmp_path, storage=loaded)
    for index, step in enumerate(steps[steps_before:], steps_before):
        memory.add(*step)
        twin.add(*step)
        if index >= 3:
            assert all(map(np.array_equal, memory.sample(16), twin.sample(16)))


def test_a_damaged_save_is_refused(tmp_path):
    with_losses(1, 2).save(tmp_path)
    flip_a_bit(next(tmp_path.glob("frames-*")))
    with pytest.raises(DamagedFile, match="checksum"):
        ReplayMemory.load(tmp_path)
