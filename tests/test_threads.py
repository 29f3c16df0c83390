import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import polars_outliers as po
from polars_outliers import _threads
from tests.tables import related


def limits():
    return {library.num_threads for library in _threads._blas().lib_controllers}


class Caller:
    """A thread of the user's, which stays alive between the steps that it is given."""

    def __init__(self, pool):
        self.pool, self.blocks = pool, ExitStack()

    def run(self, step):
        return self.pool.submit(step).result()

    def enter(self, block=_threads.one_blas_thread):
        self.run(lambda: self.blocks.enter_context(block()))

    def leave(self):
        self.run(self.blocks.close)


@pytest.fixture
def callers():
    """Two threads, while BLAS is at three threads and under no thread's control."""

    def in_passing(step):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(step).result()

    _threads._blas.cache_clear()
    with threadpool_limits():
        pass
    limit = in_passing(lambda: threadpool_limits(3, "blas"))
    if limits() != {3}:
        pytest.skip("this BLAS has no limit for the whole process")
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield Caller(first), Caller(second)
    in_passing(limit.restore_original_limits)


def test_overlapping_fits_give_the_threads_back_when_the_last_ends(callers):
    first, second = callers
    first.enter()
    second.enter()
    first.leave()
    assert limits() == {1}
    second.leave()
    assert limits() == {3}


def test_another_thread_can_set_limits_after_a_fit(callers):
    fitter, user = callers
    fitter.run(lambda: po.outforest(related(100), "a"))
    assert limits() == {3}
    user.enter(lambda: threadpool_limits(2, "blas"))
    assert limits() == {2}
    user.leave()


def test_a_limit_that_ended_during_a_fit_is_not_brought_back(callers):
    user, other = callers
    user.enter(lambda: threadpool_limits(2, "blas"))
    user.enter()
    other.enter()
    user.leave()
    other.leave()
    assert limits() == {3}


def test_a_limit_for_each_thread_is_given_back_to_each(callers, monkeypatch):
    class Mkl(threading.local):
        internal_api, threading_layer, num_threads = "mkl", "intel", 4

        def set_num_threads(self, count):
            self.num_threads = count

    controller = ThreadpoolController().select(user_api=[])
    controller.lib_controllers = [Mkl()]
    monkeypatch.setattr(_threads, "_blas", lambda: controller)
    for caller in callers:
        caller.enter()
        assert caller.run(limits) == {1}
    for caller in callers:
        caller.leave()
        assert caller.run(limits) == {4}


@pytest.mark.parametrize("n_threads", [2, 3, 9])
def test_jobs_keep_their_order_and_leave_no_thread(n_threads):
    before = threading.active_count()
    assert _threads.run_all(str, range(5), n_threads) == list("01234")
    assert threading.active_count() == before


def test_a_failure_stops_the_jobs_that_other_jobs_started():
    has_begun, done = threading.Event(), []

    def step(_):
        has_begun.set()
        done.append(time.sleep(0.01))

    def job(fails):
        if fails:
            has_begun.wait()
            raise KeyError("the first")
        _threads.run_all(step, range(1000), 2)

    with pytest.raises(KeyError, match="the first"):
        _threads.run_all(job, [True, False], 2)
    assert len(done) < 1000


def test_the_last_jobs_share_the_idle_threads():
    assert _threads.run_sharing(lambda _, n: n, range(6), 4) == [1, 1, 1, 1, 2, 2]
