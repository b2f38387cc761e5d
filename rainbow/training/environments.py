"""What the loop asks of its environments, whether they are local copies, workers or one vector environment."""

from typing import Any, Protocol

import numpy as np


class Environments(Protocol):
    frames: np.ndarray  # each one's newest

    def reset(self, seeds: dict[int, int]) -> None: ...

    def send(self, actions: np.ndarray, cuts: np.ndarray | bool = False) -> None: ...

    def busy_workers(self) -> int: ...

    def collect(self) -> np.ndarray:
        """Finish the step that `send` started. The result has a row of `table_dtype` for each environment."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Continue the saved episodes, or return the reason why they need a `reset`."""

    def close(self) -> None: ...
