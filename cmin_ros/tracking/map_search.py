"""The map search of one frame of a track. It only reads the track, so it can run on another thread."""

import math
from dataclasses import dataclass
from functools import partial

from cmin_ros.matching.match import Match
from cmin_ros.matching.matcher import Matcher
from cmin_ros.matching.query_view import QueryView
from cmin_ros.matching.search_region import SearchRegion
from cmin_ros.tracking.match_prior import compute_prior_log_odds
from cmin_ros.tracking.preprocessing import Observation
from cmin_ros.tracking.search_policy import SearchMode, plan_search, select_last_stage
from cmin_ros.tracking.track import Track


@dataclass(frozen=True)
class MapSearch:
    track: Track  # after the frame's prediction and odometry
    observation: Observation
    view: QueryView
    region: SearchRegion

    def find_match(self, matcher: Matcher) -> Match | None:
        """Return the verified best match, or None if the map has no data in `region`."""
        state_machine, view, region, match = self.track.state_machine, self.view, self.region, None
        is_linked = self.track.is_linked_to_fix(self.observation)
        compute_prior = partial(
            compute_prior_log_odds, self.track.filter, state_machine, is_linked, self.observation.applied_tilt
        )
        if is_linked and not region.is_wide:  # the highest peak is then nearly always at the predicted pose
            match = matcher.find_decisive_match(region, view, compute_prior)
        last_stage = select_last_stage(is_linked, state_machine.failure_count)
        match = match or matcher.find_match(region, view, compute_prior, last_stage=last_stage)
        is_compass_untested = state_machine.search_count == 1 and region.heading_range < math.pi
        if is_compass_untested and match and not match.is_accepted and not view.is_too_small:
            retry = matcher.find_match(plan_search(region, 0, SearchMode.EXHAUSTIVE), None, compute_prior)
            return retry if retry and retry.is_accepted else match
        return match
