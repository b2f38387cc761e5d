import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import rainbow
from rainbow.agent.extras.conservative import Conservative
from rainbow.runs.folder import RunFolder
from tests.data.logs import ENV, logged_rows, write_table
from tests.data.test_reading import WORDS, changed
from tests.envs.vectors import assert_are_windows
from tests.runs import flags, outcome, weights
from tests.training.test_resume import stop_at

ROWS = logged_rows(seed=5)
ALONE = {"device": "cpu", "threads": 1, "steps": 120, "hidden_units": 8, "batch_size": 8, "log_every": 20}
BESIDE = ALONE | {"env": ENV, "learning_starts": 20, "updates_per_period": 1, "replay_capacity": 30, "eval_episodes": 2}
FIXED = {"n_step": 3, "discount": 0.5, "value_min": 0, "value_max": 12}


@pytest.fixture
def log(tmp_path):
    return write_table(tmp_path / "log.csv", ROWS)


def train(folder, **settings):
    return rainbow.train(**settings, run_dir=folder, quiet=True)


def is_logged(observations):
    return np.isin(observations[:, -1, 0], [row[1] for row in ROWS])


def test_the_log_keeps_its_share_of_each_batch_long_after_the_replay_has_wrapped(tmp_path, log, batches):
    train(tmp_path / "run", data=log, log_share=0.25, **BESIDE | FIXED)
    assert len(batches) == 100 and assert_are_windows(batches, 3, 0.5).all()
    assert all(is_logged(batch.obs).tolist() == [True] * 2 + [False] * 6 for batch in batches)


def test_alone_it_never_learns_from_what_it_holds_out(tmp_path, log, batches):
    result = train(tmp_path / "run", data=log, **ALONE | FIXED)
    episodes = {row[1]: row[0] for row in ROWS}
    learned = {episodes[token] for batch in batches for token in batch.obs[:, -1, 0]}
    assert assert_are_windows(batches, 3, 0.5).all() and set(range(30)) - learned == {5, 15, 25}
    held = [row for row in ROWS if row[0] in (5, 15, 25) and row[4]]
    chosen = result.policy.act(np.array([[row[1:4]] for row in held], float))
    assert result.agreement["share"] == np.mean(chosen == [row[4] for row in held]) and result.evaluation is None


@pytest.mark.parametrize("settings", [ALONE, BESIDE, BESIDE | {"memory": "gru"}], ids=["alone", "beside", "memory"])
def test_a_stopped_run_ends_like_an_undisturbed_one_also_after_its_log_has_moved(tmp_path, log, settings):
    whole = train(tmp_path / "whole", data=log, **settings)
    stop_at(70, tmp_path / "stopped", data=log, **settings)
    (tmp_path / "moved").mkdir()
    resumed = train(tmp_path / "stopped", data=log.rename(tmp_path / "moved" / "log.csv"), **settings)
    assert weights(whole.run_dir) == weights(resumed.run_dir) and whole.agreement == resumed.agreement
    assert "env" not in settings or outcome(whole.run_dir) == outcome(resumed.run_dir)


def test_the_overlapped_engine_takes_a_log_and_resumes_exactly(tmp_path, log, as_on_a_gpu):
    train(tmp_path / "whole", data=log, **BESIDE)
    stop_at(70, tmp_path / "stopped", data=log, **BESIDE)
    train(tmp_path / "stopped", data=log, **BESIDE)
    assert outcome(tmp_path / "whole") == outcome(tmp_path / "stopped")
    assert train(tmp_path / "alone", data=log, **ALONE).agreement
    assert "cuda-graphs" in (tmp_path / "alone" / "run.json").read_text()


@pytest.mark.parametrize("settings", [ALONE, BESIDE], ids=["alone", "beside"])
def test_a_changed_log_is_refused_and_one_saved_otherwise_is_not(tmp_path, log, settings):
    stop_at(70, tmp_path / "run", data=log, **settings)
    write_table(log, [[*ROWS[0][:5], 9, 0], *ROWS[1:]])
    with pytest.raises(rainbow.BadInput, match="is not the log that"):
        train(tmp_path / "run", data=log, **settings)
    write_table(log, ROWS, delimiter=";")
    assert train(tmp_path / "run", data=log, **settings).steps == 120


def test_alone_it_says_that_no_score_was_measured_and_is_scored_later(tmp_path, log, command, refusal):
    said = command("train", "--data", log, *flags(ALONE), "--run-dir", tmp_path / "run")
    assert "No score was measured" in said and "On 3 held-out episode(s)" in said
    assert "--env" in refusal("evaluate", tmp_path / "run")
    assert json.loads(command("evaluate", tmp_path / "run", "--env", ENV, "--json"))["mean"] > 0
    assert "done" in command("status", tmp_path / "run") and "plot.png" in command("plot", tmp_path / "run")


def test_a_policy_of_words_answers_in_words_and_is_told_their_order_to_be_scored(tmp_path, command):
    log = write_table(tmp_path / "log.csv", changed(4, WORDS.get, ROWS))
    policy = train(tmp_path / "run", data=log, **ALONE).policy
    assert policy.player().act([5, 4, 0]) in ("stay", "go left", "go right")
    with pytest.raises(rainbow.BadInput, match="--action-names"):
        rainbow.evaluate(tmp_path / "run", env=ENV)

    played = []

    class Noting(gymnasium.Wrapper):
        def step(self, action):
            played.append((self.unwrapped.observe(), action))
            return self.env.step(action)

    names = ["stay", "go left", "go right"]
    rainbow.evaluate(policy, env=lambda: Noting(gymnasium.make(ENV)), action_names=names, baselines=False, episodes=3)
    assert all(names[action - 1] == policy.player().act(observation) for observation, action in played[-5:])

    command("export", tmp_path / "run", "--out", tmp_path / "model.onnx")
    session, stacks = onnxruntime.InferenceSession(tmp_path / "model.onnx"), np.array([[[5.0, 4, 0]]])
    kind = np.float64 if "double" in session.get_inputs()[0].type else np.float32
    assert np.allclose(session.run(None, {"stacks": stacks.astype(kind)})[0], policy.q_values(stacks), atol=1e-3)


def test_it_stays_with_what_the_log_supports_and_takes_the_better_of_that(tmp_path):
    """In state 0 the log has only action 0, which costs. In state 1 it mostly has 0, and the rarer 1 pays more."""
    steps = [(0, 0, -1)] * 10 + [(1, 0, 0)] * 7 + [(1, 1, 1)] * 3 + [(2, 2, 1)] * 10
    rows = [[episode, *steps[episode % 30 * 7 % 30], 1] for episode in range(290)]
    log = write_table(tmp_path / "log.csv", rows, ["episode", "state", "action", "reward", "terminated"])
    states = np.arange(3.0).reshape(3, 1, 1)
    assert train(tmp_path / "run", data=log, steps=600, threads=1).policy.act(states).tolist() == [0, 1, 2]


def test_the_penalty_is_that_of_cql_on_the_logs_samples_alone(tmp_path, log):
    network = train(tmp_path / "run", data=log, **ALONE | FIXED).policy.network
    outputs, actions = torch.randn(4, 3, 51, generator=torch.Generator().manual_seed(0)), torch.tensor([2, 0, 1, 1])
    batch = type("Batch", (), {"actions": actions, "allowed": None})
    values, temperature = network.q_head.q_values(outputs).numpy() / 12, 0.01
    by_hand = [
        temperature * np.log(np.exp(values[row] / temperature).sum()) - values[row, actions[row]] for row in (0, 1)
    ]
    assert Conservative(0.5, 2)(network, batch, outputs).tolist() == pytest.approx(
        [*0.5 * np.array(by_hand), 0, 0], 1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--game", "pong"], "not for --game"),
        (["--eval-episodes", "3"], "add --env"),
        (["--num-envs", "4"], "num-envs"),
    ],
)
def test_what_cannot_go_with_a_log_is_refused(tmp_path, log, refusal, arguments, says):
    assert says in refusal("train", "--data", log, *arguments, "--run-dir", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_sweep_learns_from_a_log(tmp_path, log, command):
    settings = {name: value for name, value in BESIDE.items() if name != "env"}
    command("sweep", "--envs", ENV, "--data", log, "--seeds", 1, *flags(settings), "--out", tmp_path / "out")
    (folder,) = (tmp_path / "out").glob("*/*-seed1")
    assert RunFolder(folder).read_config().log_share == 0.5 and "Steps-v0" in command("compare", tmp_path / "out")
