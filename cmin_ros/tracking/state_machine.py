"""The tracking state, and the history of the track that the search policy and the match prior depend on."""

from dataclasses import dataclass
from enum import Enum, auto

from cmin_ros.matching.match import Match
from cmin_ros.matching.verification.confidence_model import ACCEPT_LOG_ODDS
from cmin_ros.tracking.estimate import TrackingState
from cmin_ros.tracking.search_policy import SEARCH_POLICY, SearchMode

NEAR_MATCH_LOG_ODDS = ACCEPT_LOG_ODDS / 2  # chosen: a rejected match above it does not indicate a wrong map


class PositionSource(Enum):
    """What the filter's position derives from."""

    INITIAL_POSITION = auto()  # an unverified start
    NEW_HYPOTHESIS = auto()  # a result of the relocalizer, applied for the current frame
    MATCH = auto()  # a fix, or an earlier result of the relocalizer


@dataclass
class TrackingStateMachine:
    """The state after a frame is the first of these that applies.

    tracking: The frame's match was accepted and does not conflict with odometry, or optical flow connects the frame
        to such a match within tracking.map_interval_s.
    coasting: Odometry or the velocity input connects the frame to a fix, within the limits of sigma and time.
    searching: There has been no position since the start, and less than one cycle of searches has failed.
    lost: Otherwise.
    """

    state: TrackingState = "searching"
    position_source: PositionSource = PositionSource.INITIAL_POSITION
    failure_count: int = 0  # failed searches since the last fix or reinitialization
    low_score_count: int = 0  # those of them whose best match was below NEAR_MATCH_LOG_ODDS
    searches_since_exhaustive: int = 0  # not reset by a hypothesis, so that wrong ones cannot suppress that search
    search_count: int = 0  # since the start

    @property
    def has_position(self) -> bool:
        return self.state in ("tracking", "coasting")

    @property
    def is_initialized(self) -> bool:
        return self.position_source is not PositionSource.INITIAL_POSITION

    def reset_history(self, position_source: PositionSource) -> None:
        self.position_source, self.failure_count, self.low_score_count = position_source, 0, 0

    def begin_frame(self) -> None:
        if self.is_initialized:
            self.position_source = PositionSource.MATCH

    def record_search(self, mode: SearchMode) -> None:
        self.search_count += 1
        if mode is SearchMode.EXHAUSTIVE:
            self.searches_since_exhaustive = 0
        elif mode in (SearchMode.FULL_WINDOW, SearchMode.MAX_RADIUS):
            self.searches_since_exhaustive += 1

    def record_fix(self) -> None:
        self.reset_history(PositionSource.MATCH)
        self.searches_since_exhaustive = 0

    def record_failure(self, match: Match | None) -> None:
        self.failure_count += 1
        self.low_score_count += match is None or match.log_odds < NEAR_MATCH_LOG_ODDS

    def update_state(self, has_fix: bool, can_coast: bool) -> None:
        if has_fix or can_coast:
            self.state = "tracking" if has_fix else "coasting"
        elif self.state != "searching" or self.failure_count >= SEARCH_POLICY.wide_search_interval:
            self.state = "lost"
