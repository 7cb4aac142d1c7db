"""Concurrent execution of independent calls that release the GIL, such as those of the network."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

MAX_THREAD_COUNT = 4  # chosen: each thread holds the activations of one image, about 30 MB for a map tile
_max_thread_count = ContextVar("max_thread_count", default=MAX_THREAD_COUNT)


def map_concurrently(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Return `function` of each item, in order, computed on up to one thread per core.

    The threads are created for each call, so they inherit the caller's priority, and none exists at a later fork.
    """
    if (thread_count := min(len(items), len(os.sched_getaffinity(0)), _max_thread_count.get())) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count, "cmin-parallel") as executor:
        return list(executor.map(function, items))


def limit_thread_count(thread_count: int) -> None:
    """Limit the later calls of `map_concurrently` that the current thread makes."""
    _max_thread_count.set(thread_count)


def run_concurrently(*functions: Callable[[], _Result]) -> list[_Result]:
    """Return the result of each of `functions`, as `map_concurrently` does."""
    return map_concurrently(lambda function: function(), functions)
