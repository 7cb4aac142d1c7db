"""Concurrent calls."""

import contextvars
import threading

import pytest

from cmin_ros.common.parallel import limit_thread_count, map_concurrently, run_concurrently


@pytest.mark.parametrize("count", [0, 1, 9])
def test_results_keep_the_order_of_the_items(count):
    assert map_concurrently(str, range(count)) == [str(index) for index in range(count)]


def test_limit_of_one_keeps_the_calls_on_the_calling_thread():
    context = contextvars.copy_context()
    context.run(limit_thread_count, 1)
    assert context.run(run_concurrently, threading.get_ident, threading.get_ident) == [threading.get_ident()] * 2


def test_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_concurrently(lambda: 1, lambda: 1 / 0)
