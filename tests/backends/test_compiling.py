import numpy as np
import pytest
import torch

import rainbow
from rainbow.agent.batches import dummy_batch
from rainbow.backends.torch_compile import compile_learner
from rainbow.runs.folder import RunFolder
from tests import parts
from tests.agent.builders import flat_state, plain_backend, random_batch, same_state, update
from tests.runs import VECTORS

pytestmark = pytest.mark.slow


@pytest.fixture
def backend(monkeypatch):
    """The real one takes a minute and a C++ compiler; the `gpu` check uses it."""

    def use(chosen):
        torch.compiler.reset()
        monkeypatch.setattr(torch, "compile", lambda work, real=torch.compile, **_: real(work, backend=chosen))

    return use


def test_a_compiled_learner_follows_a_plain_one_with_a_users_parts(backend):
    backend("aot_eager")
    backend, plain = plain_backend(**parts.ALL), plain_backend(**parts.ALL)
    compile_learner(backend, num_envs=2)
    assert backend.learner.is_compiled and same_state(backend, plain)
    for seed in range(3):
        batch, future = dummy_batch(plain.learner.online, 5, 5, np.random.default_rng(seed))
        assert np.array_equal(backend.act(batch.obs[:2]), plain.act(batch.obs[:2]))
        for each in (backend, plain):
            update(each, batch, future)
    expected = flat_state(plain)
    for name, array in flat_state(backend).items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-4, atol=1e-6)


def no_compiler(graph, inputs):
    raise RuntimeError("no working C++ compiler")


def wrong_compiler(graph, inputs):
    return lambda *arguments: [each * 2 for each in graph(*arguments)]


@pytest.mark.parametrize(("compiler", "reason"), [(no_compiler, "no_compiler"), (wrong_compiler, "differs")])
def test_a_bad_compiler_costs_a_warning(backend, compiler, reason):
    backend(compiler)
    backend, plain = plain_backend(), plain_backend()
    with pytest.warns(UserWarning, match=f"without torch.compile.*{reason}"):
        compile_learner(backend, num_envs=2)
    for each in (backend, plain):
        update(each, random_batch(0))
    assert not backend.learner.is_compiled and same_state(backend, plain)


def test_a_compiled_run_goes_on_without_the_compiler(backend, tmp_path):
    backend("aot_eager")
    for steps, compiled in ((100, True), (200, False)):
        result = rainbow.train(**VECTORS | {"steps": steps}, compile=compiled, run_dir=tmp_path, quiet=True)
        assert (result.steps, RunFolder(tmp_path).read_record()["compiled"]) == (steps, compiled)
