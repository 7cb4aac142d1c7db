"""A flight directory as an evaluation dataset."""

from cmin_ros.flights.folder import write_flight
from cmin_ros.simulation.flight import simulate
from helpers.evaluation import run_eval


def test_eval_flight_reports_acceptance_and_skips_unreadable_images(tmp_path, landscape, ground):
    directory = write_flight(tmp_path / "flight", simulate(ground, 3))
    (directory / "000001.jpg").write_text("not an image")
    report = run_eval("flight", directory, "--map", landscape.map)
    assert report["scored"] == 2
    assert report["skipped"] == 1
    assert report["figures"]["MA@10"] == 100
    assert report["figures"]["accepted"] == 100
    assert report["figures"]["accepted, over 50 m off"] == 0
