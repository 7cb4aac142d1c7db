"""The later verification stages, on simulated frames."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import rasterio

from cmin_ros.evaluation.datasets.flight import make_flight_task
from cmin_ros.matching.map_features import MapFeatureCache
from cmin_ros.matching.matcher import Matcher
from cmin_ros.matching.verification.confidence_model import ACCEPT_LOG_ODDS, ConfidenceModel
from cmin_ros.matching.verification.extraction import FeatureExtractor, compute_alignment_features
from cmin_ros.matching.verification.features import Features, Stage
from cmin_ros.model.dino_extractor import create_dino_loader
from cmin_ros.model.download import find_dino_weights
from cmin_ros.simulation.flight import simulate
from cmin_ros.tracking.preprocessing import FramePreprocessor
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.single_frame import create_single_frame_search
from helpers.fault_scenarios import write_modified_map


@pytest.fixture(scope="module")
def model(encoder):
    return ConfidenceModel(encoder.checkpoint.calibration)


@pytest.fixture
def match_frames(encoder, model):
    """A function that yields the matcher and a search for each of two simulated frames."""

    def generate_searches(imagery, ground):
        settings = Settings()
        with closing(MapFeatureCache(imagery, encoder)) as cache:
            for index, (frame, truth) in enumerate(simulate(ground, 2, rate_hz=0.3, height_m=80)):
                observation = FramePreprocessor(settings.terrain).preprocess_frame(frame)
                prior = make_flight_task(frame, imagery, truth, (index,)).prior
                yield (
                    Matcher(cache, model),
                    create_single_frame_search(observation, prior, settings),
                )

    return generate_searches


def test_fine_stage_separates_the_true_position_from_a_competitor(imagery, ground, model, match_frames):
    for matcher, search in match_frames(imagery, ground):
        match = matcher.match_coarse(search)
        competitor = match.competitors[0]
        features = Features(Stage.COARSE, {**match.features.values, **compute_alignment_features(competitor)})
        false_match = replace(match, candidate=competitor, features=features)
        true, false = (
            FeatureExtractor(one, matcher.map_features, lambda: None).get_features(Stage.DINO)
            for one in (match, false_match)
        )
        assert true.stage is Stage.FINE  # the last one without DINOv2
        assert true.values["fine_peak_to_max_sidelobe"] > false.values["fine_peak_to_max_sidelobe"]
        assert model.compute_log_odds(true) > ACCEPT_LOG_ODDS > model.compute_log_odds(false)


@pytest.mark.skipif(not find_dino_weights(""), reason="Run `cmin models --download`.")
def test_dino_stage_accepts_the_true_position(imagery, ground, model, match_frames):
    matcher, search = next(searches := match_frames(imagery, ground))
    with closing(searches):
        extractor = FeatureExtractor(matcher.match_coarse(search), matcher.map_features, create_dino_loader(""))
        features = extractor.get_features(Stage.DINO)
    assert features.stage is Stage.DINO
    assert model.compute_log_odds(features) > ACCEPT_LOG_ODDS


@pytest.mark.parametrize("noise_sigma", [3, 20])
def test_periodic_terrain_rejects_the_match(landscape, model, match_frames, tmp_path, noise_sigma):
    with rasterio.open(landscape.map) as source:
        period_px = round(90 / source.res[0])

    def write_periodic_map(name, sigma):
        def repeat_columns(pixels):
            pixels = pixels[..., np.arange(pixels.shape[-1]) % period_px]
            return np.random.default_rng(0).normal(pixels, sigma).clip(1, 255).astype(np.uint8)

        return write_modified_map(landscape.map, tmp_path / name, repeat_columns)

    with write_periodic_map("map.tif", noise_sigma) as imagery, write_periodic_map("scene.tif", 0) as scene:
        for matcher, search in match_frames(imagery, scene):
            match = matcher.find_match(search)
            assert model.predict_log_odds(match.features) > ACCEPT_LOG_ODDS  # only the margin rejects it
            assert not match.is_accepted


@pytest.mark.parametrize(("period_m", "expected_is_accepted"), [(60, False), (600, True)])
def test_twin_outside_the_window_rejects_an_ambiguous_match(
    landscape, encoder, tmp_path, period_m, expected_is_accepted
):
    with rasterio.open(landscape.map) as source:
        columns = np.arange(source.width) % round(period_m / source.res[0])
    ambiguous_model = ConfidenceModel({"coarse.bias": ACCEPT_LOG_ODDS, "fine.bias": ACCEPT_LOG_ODDS + 0.1})
    with (
        write_modified_map(landscape.map, tmp_path / "map.tif", lambda pixels: pixels[..., columns]) as imagery,
        closing(MapFeatureCache(imagery, encoder)) as cache,
    ):
        [(frame, truth)], settings = simulate(imagery, 1, height_m=80), Settings()
        search = create_single_frame_search(
            FramePreprocessor(settings.terrain).preprocess_frame(frame), truth, settings
        )
        matcher, search = Matcher(cache, ambiguous_model), replace(search, radius_limits_footprints=(0.3, 0.3))
        assert ambiguous_model.compute_log_odds(matcher.match_coarse(search).features) == ACCEPT_LOG_ODDS
        assert matcher.find_match(search).is_accepted == expected_is_accepted
