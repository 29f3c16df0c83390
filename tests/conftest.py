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


@pytest.fixture(params=["eager", "in-memory", "streaming"])
def engine(request):
    return Engine(request.param)
