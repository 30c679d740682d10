"""Work that limits BLAS, as sampling does, holds up no other thread and no forked child."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

import pytest

import bayesreg as br
from bayesreg.common import threads

ROWS = {"g": list("abc") * 4, "y": [1, 4, 7, 2, 4, 9, 0, 5, 8, 1, 3, 6]}
PATIENCE = 120  # Seconds. Only a deadlock takes this long.


def rows_fitted():
    return br.Model("y ~ (1 | g)").fit(ROWS).rows_used


@contextmanager
def limited_by_another_thread():
    inside, done = Event(), Event()

    def hold():
        with threads.one_blas_thread():
            inside.set()
            assert done.wait(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        holding = pool.submit(hold)
        inside.wait()
        try:
            yield
        finally:
            done.set()
    holding.result()


def test_a_fit_runs_meanwhile():
    with limited_by_another_thread():
        assert rows_fitted() == 12


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_child_forked_meanwhile_can_fit():
    with limited_by_another_thread(), multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(rows_fitted).get(PATIENCE) == 12


def test_overlapping_callers_leave_the_setting_as_it_was():
    blas = threads._blas()
    with ThreadPoolExecutor(1) as pool:  # A limit that outlives its thread binds no other.
        before = pool.submit(blas.limit, limits=2).result()
    try:
        with ExitStack() as last_to_leave, limited_by_another_thread():
            last_to_leave.enter_context(threads.one_blas_thread())
            assert {library["num_threads"] for library in blas.info()} == {1}
        assert {library["num_threads"] for library in blas.info()} == {2}
    finally:
        with before:
            pass
