import gc
import os

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import polars_outliers  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    if config.getoption("dist", None) == "load":  # as under `pytest -n`
        # Neighbouring tests stay in one worker, where they share fits, and no worker ends idle.
        config.option.dist = "worksteal"
        # The workers fill the cores already. Tests of threads ask for their own.
        for name in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS"):
            os.environ.setdefault(name, "1")


def pytest_collection_finish():
    """Spare the garbage collector the modules and tests, which all live to the end."""
    gc.freeze()


class Engine:
    """One kind of frame: how to make it from a DataFrame, and how to get a DataFrame back."""

    def __init__(self, name):
        self.name = name

    def frame(self, frame):
        return frame if self.name == "eager" else frame.lazy()

    def collect(self, frame):
        assert isinstance(frame, pl.DataFrame if self.name == "eager" else pl.LazyFrame)
        if self.name == "eager":
            return frame
        collected = frame.collect(engine=self.name)
        assert collected.schema == frame.collect_schema()
        return collected

    def collect_all(self, *frames):
        """Collect the parts of one result together, so that they share its fit."""
        if self.name == "eager":
            return list(map(self.collect, frames))
        collected = pl.collect_all(frames, engine=self.name)
        assert [part.schema for part in collected] == [frame.collect_schema() for frame in frames]
        return collected


@pytest.fixture(params=["eager", "in-memory", "streaming"])
def engine(request):
    return Engine(request.param)
