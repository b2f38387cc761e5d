"""What a sweep is told of the machines that its jobs run on."""

from typing import NamedTuple

from rainbow.runs.machine import Limits


class Placement(NamedTuple):
    """Where and how the unfinished jobs run."""

    limits: Limits | None  # of each job; None: an equal share of its Dask worker's cores
    jobs_at_once: int | None  # None: as many as the cluster takes
    gpus: int  # to deal the jobs out among
    description: str
