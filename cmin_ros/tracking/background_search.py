"""Execution of map searches on a worker thread, so that a slow one does not delay the next frame's estimate."""

import copy
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from cmin_ros.common.parallel import MAX_THREAD_COUNT, limit_thread_count
from cmin_ros.matching.match import Match
from cmin_ros.matching.matcher import Matcher
from cmin_ros.tracking.map_search import MapSearch


@dataclass(frozen=True)
class BackgroundSearchConfig:
    """All values are chosen.

    Timeouts are in units of the time that a frame takes before its search, so that they scale with the CPU. That is the
    minimum over `history_frames`, since a background search slows the frames that run beside it.
    """

    timeout_factor: float = 1.0  # a normal search takes about a fifth of this
    idle_timeout_factor: float = 2.0  # of the later frames without a position, which would otherwise use a core
    history_frames: int = 32
    poll_interval_s: float = 0.005


BACKGROUND_SEARCH = BackgroundSearchConfig()


class SearchTimeoutError(Exception):
    """The search continues in the background."""


class SearchRunner:
    """Run one search at a time, and stop waiting for it after its timeout if a newer frame is waiting.

    After a slow search with an accepted match, the next one has no timeout. Otherwise a track whose every search is
    slow would never publish a fix.

    Attributes:
        has_newer_frame: Returns whether a frame is waiting. If it is None, searches run on the caller's thread.
    """

    def __init__(self) -> None:
        self.has_newer_frame: Callable[[], bool] | None = None
        self._executor = ThreadPoolExecutor(1, "cmin-search")
        self._pending: tuple[MapSearch, Future[Match | None]] | None = None
        self._expects_slow_match = False
        self._frame_durations_s: deque[float] = deque(maxlen=BACKGROUND_SEARCH.history_frames)

    @property
    def is_busy(self) -> bool:
        return self._pending is not None

    def run_search(self, search: MapSearch, matcher: Matcher, is_cpu_shared: bool) -> Match | None:
        """Return the result of `search`. After a SearchTimeoutError, `search.track` is read-only until popped.

        With `is_cpu_shared`, the worker uses one core, so that it does not starve the relocalizer's process.
        """
        if self.has_newer_frame is None:
            return search.find_match(matcher)
        self._frame_durations_s.append(sum(matcher.timer.durations_ms.values()) / 1e3)
        self._executor.submit(limit_thread_count, 1 if is_cpu_shared else MAX_THREAD_COUNT)
        future = self._executor.submit(search.find_match, copy.copy(matcher))  # the copy keeps this frame's timer
        is_slow = not wait([future], BACKGROUND_SEARCH.timeout_factor * min(self._frame_durations_s)).done
        if is_slow and not (self._expects_slow_match or self._wait_for_result(future)):
            self._pending = search, future
            raise SearchTimeoutError
        return self._get_result(future, is_slow)

    def pop_result(self, is_blocking: bool) -> tuple[MapSearch, Match | None] | None:
        """Return the search that timed out and its result, if it has finished. Raises what the search raised.

        With `is_blocking`, first wait until it finishes, or until the idle timeout has passed and a newer frame is
        waiting.
        """
        if self._pending is None:
            return None
        search, future = self._pending
        if is_blocking:
            wait([future], BACKGROUND_SEARCH.idle_timeout_factor * min(self._frame_durations_s))
            self._wait_for_result(future)
        if not future.done():
            return None
        self._pending = None
        return search, self._get_result(future, is_slow=True)

    def discard_result(self) -> None:
        self._pending, self._expects_slow_match = None, False

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _get_result(self, future: Future[Match | None], is_slow: bool) -> Match | None:
        match = future.result()
        self._expects_slow_match = is_slow and match is not None and match.is_accepted
        return match

    def _wait_for_result(self, future: Future[Match | None]) -> bool:
        """Return true when `future` is done, or false as soon as a newer frame is waiting."""
        while not future.done():
            if self.has_newer_frame and self.has_newer_frame():
                return False
            wait([future], BACKGROUND_SEARCH.poll_interval_s)
        return True
