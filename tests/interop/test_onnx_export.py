import json

import numpy as np
import onnxruntime
import pytest

import rainbow


def exported(command, run, path):
    command("export", run, "--out", path)
    return onnxruntime.InferenceSession(path)


@pytest.mark.slow
def test_an_atari_policy_takes_any_batch_of_uint8_stacks(tiny_run, tmp_path, command):
    session, policy = exported(command, tiny_run, tmp_path / "model.onnx"), rainbow.load_policy(tiny_run)
    for size in (1, 2, 33):
        stacks = np.random.default_rng(size).integers(256, size=(size, 4, 84, 84), dtype=np.uint8)
        q_values, probabilities = session.run(None, {"stacks": stacks})
        assert q_values == pytest.approx(policy.q_values(stacks), abs=1e-5)
        assert probabilities @ np.linspace(-10, 10, 51) == pytest.approx(q_values, abs=1e-5)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["game"], metadata["preprocessing"], metadata["history"]) == ("space_invaders", "standard", "4")
    assert json.loads(metadata["action_names"])[1] == "FIRE" and "INTER_AREA" in metadata["preprocessing_steps"]
    assert rainbow.__path__[0].encode() not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.slow
def test_a_scalar_policy_on_vectors(tmp_path, command):
    settings = {"preset": "classic-control", "steps": 60, "learning_starts": 50, "eval_episodes": 0}
    rainbow.train(env="CartPole-v1", **settings, distributional=False, dueling=False, run_dir=tmp_path, quiet=True)
    stacks = np.random.default_rng(0).standard_normal((7, 1, 4), np.float32)
    (q_values,) = exported(command, tmp_path, tmp_path / "model.onnx").run(None, {"stacks": stacks})
    assert q_values == pytest.approx(rainbow.load_policy(tmp_path).q_values(stacks), abs=1e-5)


def test_bad_input_is_refused(tiny_run, tmp_path, refusal, monkeypatch):
    assert "must end in .onnx" in refusal("export", tiny_run, "--out", tiny_run / "policy.safetensors")
    assert "is missing" in refusal("export", tmp_path, "--out", tmp_path / "model.onnx")
    monkeypatch.setattr("rainbow.interop.onnx_export.find_spec", lambda name: None)
    assert "the onnx extra" in refusal("export", tiny_run, "--out", tmp_path / "model.onnx")
