"""Selection of the pyramid level."""

import numpy as np

from cmin_ros.matching.pyramid import PyramidLevelSelector


def test_delayed_selection_only_changes_to_a_prefetched_level():
    selector = PyramidLevelSelector()
    selector.select_level(3, allow_delay=False)
    for ideal_level in np.concatenate([np.linspace(3, -4, 25), np.linspace(-4, 2, 200)]):
        prefetched_levels = selector.level, selector.target_level
        assert selector.select_level(ideal_level, allow_delay=True) in prefetched_levels
        assert abs(selector.level - ideal_level) <= 2


def test_selector_ignores_oscillation_and_follows_a_step():
    selector = PyramidLevelSelector()
    assert {selector.select_level(0.5 + 0.2 * (-1) ** index, allow_delay=True) for index in range(50)} == {0}
    assert selector.select_level(5.2, allow_delay=True) == 5
    assert selector.select_level(6, allow_delay=False) == 6
