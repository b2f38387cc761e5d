import subprocess
import sys
import textwrap
from contextlib import closing

import numpy as np
import psutil
import pytest

from rainbow.envs.group import IDLE
from rainbow.envs.source import EnvSource
from rainbow.envs.stacks import StackedPool
from rainbow.errors import RunFailure
from rainbow.replay import ReplayMemory
from rainbow.settings.config import EnvSettings

SOURCE = EnvSource(EnvSettings(game="breakout", sticky_actions=0.25, max_episode_frames=300))


def started(count, workers=0):
    pool = StackedPool(SOURCE, count, history=4, workers=workers)
    pool.reset({row: row for row in range(count)})
    return closing(pool)


def play(pool, steps):
    for actions in np.random.default_rng(0).integers(4, size=(steps, len(pool.stacks))):
        seen = pool.stacks.copy()
        pool.send(actions)
        yield seen, pool.collect().copy()


@pytest.mark.slow
def test_a_worker_is_busy_until_it_has_played_its_step():
    with started(2, workers=2) as pool:
        held = psutil.Process(pool._pool._workers[0]._process.pid)
        held.suspend()
        pool.send(np.zeros(2, int))
        pool._pool._workers[1].connection.poll(None)
        while_held = pool._pool.busy_workers()
        held.resume()
        pool._pool._workers[0].connection.poll(None)
        assert (while_held, pool._pool.busy_workers()) == (1, 0)


def test_replay_rebuilds_the_stacks_that_the_policy_saw():
    memory, seen, ends = ReplayMemory(1000, num_envs=2, priority_exponent=0), [], np.zeros(2)
    with started(2) as pool:
        for stacks, step in play(pool, 200):
            names = ("action", "reward", "terminated", "truncated", "final_frame", "life_lost")
            memory.add(stacks[:, -1], *(step[name] for name in names))
            seen += list(stacks)
            ends += step["truncated"].sum(), step["life_lost"].sum()
    batch = memory.sample(800)
    assert ends.all() and len(set(batch.ids)) >= 394
    assert np.array_equal(batch.obs, np.array(seen)[batch.ids])


def test_three_lives_are_one_game_with_one_score():
    class ThreeLives:
        steps = 0

        def reset(self, seed):
            return 0, {}

        def step(self, action):
            self.steps += 1
            life_lost = self.steps % 2 == 0
            return 0, 20 if life_lost else 10, self.steps == 6, False, {"life_lost": life_lost, "episode_frames": 0}

    pool = StackedPool(SOURCE, 1, history=4)
    pool._pool._local.envs[0] = ThreeLives()
    assert [step["score"][0] for _, step in play(pool, 8) if step["terminated"][0]] == [90]


def test_an_idle_environment_does_not_move():
    with started(2) as pool:
        frames = []
        for actions in ([0, 0], [IDLE, 0]):
            pool.send(np.array(actions))
            frames.append(pool.collect()["episode_frames"].copy())
    assert (frames[1] - frames[0]).tolist() == [0, 4]


@pytest.mark.slow
def test_workers_change_nothing_and_load_no_torch():
    with started(3) as local, started(3, workers=2) as remote:
        for (stacks, step), (remote_stacks, remote_step) in zip(play(local, 120), play(remote, 120), strict=True):
            assert np.array_equal(stacks, remote_stacks) and np.array_equal(step, remote_step)
        if sys.platform == "linux":
            libraries = " ".join(
                each.path for each in psutil.Process(remote._pool._workers[0]._process.pid).memory_maps()
            )
            assert "ale_py" in libraries and "libtorch" not in libraries


@pytest.mark.slow
@pytest.mark.slow
def test_a_scripts_own_environment_reaches_workers_from_a_multiprocessing_child(tmp_path):
    script = """
        import concurrent.futures, multiprocessing, gymnasium
        from rainbow.envs.stacks import StackedPool, EnvSource
        from rainbow.settings.config import EnvSettings

        def make():
            return gymnasium.make("CartPole-v1")

        def start():
            StackedPool(EnvSource(EnvSettings(env="own"), make), count=1, history=1, workers=1).reset({0: 0})

        if __name__ == "__main__":
            concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")).submit(start).result()
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True)


@pytest.mark.slow
def test_a_dead_worker_is_an_error():
    with started(2, workers=2) as pool, pytest.raises(RunFailure, match="died"):
        pool._pool._workers[1]._process.kill()
        list(play(pool, 5))


@pytest.mark.slow
def test_workers_end_when_the_parent_is_killed():
    program = "from tests.envs.test_pool import *\npool = started(2, workers=2)\nprint(flush=True)\ninput()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        workers = psutil.Process(parent.pid).children()
        parent.kill()
        parent.stdout.read()  # returns once the workers, which share the pipe, are gone too
    _, left = psutil.wait_procs(workers, timeout=5)
    assert len(workers) == 2 and all(worker.status() == psutil.STATUS_ZOMBIE for worker in left)
