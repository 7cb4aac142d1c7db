"""Fitting and evaluation of the confidence model, on true and false matches in held-out scenes."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from cmin_ros.errors import InputError
from cmin_ros.matching.verification.cascade import CASCADE, run_cascade
from cmin_ros.matching.verification.confidence_model import ACCEPT_LOG_ODDS, ConfidenceModel
from cmin_ros.matching.verification.features import Features, Stage, list_calibration_keys
from cmin_ros.model.checkpoint import Checkpoint
from cmin_ros.model.dino_extractor import DinoFeatureExtractor, load_dino_extractor
from cmin_ros.model.encoder import Encoder
from cmin_ros.training.confidence.config import CALIBRATION
from cmin_ros.training.confidence.mosaics import generate_search_cases
from cmin_ros.training.confidence.samples import CalibrationSet, record_samples
from cmin_ros.training.config import TrainConfig
from cmin_ros.training.data.loader import get_worker_count, map_in_parallel
from cmin_ros.training.data.sources import load_held_out_scenes
from cmin_ros.training.scenes import SceneDataset

_log = logging.getLogger(__name__)

ProgressCallback = Callable[[Iterable, int], Iterable]  # wraps an iterable of the given length


@dataclass(frozen=True)
class CalibrationMetrics:
    """The cascade's log-odds for correct best matches, and for the best matches in negative windows."""

    view_count: int
    positive_log_odds: np.ndarray
    negative_log_odds: np.ndarray

    @property
    def true_positive_count(self) -> int:
        return int(sum(self.positive_log_odds >= ACCEPT_LOG_ODDS))

    @property
    def false_positive_count(self) -> int:
        return int(sum(self.negative_log_odds >= ACCEPT_LOG_ODDS))

    def __str__(self) -> str:
        return (
            f"Of {self.view_count} views, {len(self.positive_log_odds)} have a correct best match, and "
            f"{self.true_positive_count} are accepted. Of {len(self.negative_log_odds)} negative searches, "
            f"{self.false_positive_count} are accepted: their maximum log-odds are {self.negative_log_odds.max():.1f}, "
            f"and a fix requires {ACCEPT_LOG_ODDS:.1f}."
        )


def calibrate_checkpoint(
    checkpoint_path: Path,
    config: TrainConfig,
    data_directory: Path,
    view_count: int,
    seed: int,
    progress: ProgressCallback,
    dino_path: str = "",
) -> tuple[Checkpoint, CalibrationMetrics]:
    """Return the checkpoint with a new calibration and the same fingerprint, and that calibration's metrics."""
    encoder, held_out = Encoder(checkpoint_path, "cpu"), load_held_out_scenes(config, data_directory)
    calibration, metrics = fit_calibration(encoder, held_out, view_count, seed, progress, dino_path)
    return replace(encoder.checkpoint, calibration=calibration), metrics


def fit_calibration(
    encoder: Encoder, scenes: SceneDataset, view_count: int, seed: int, progress: ProgressCallback, dino_path: str = ""
) -> tuple[dict[str, float], CalibrationMetrics]:
    """Return new coefficients, and their metrics on the `view_count` views that they are fitted to."""
    dino = load_dino_extractor(dino_path)
    samples = collect_samples(encoder, None, scenes, view_count, seed, progress, dino)
    model = ConfidenceModel(calibration := fit_coefficients(samples))
    if model.last_stage < (Stage.DINO if dino else Stage.FINE):
        labels = _build_design_matrix(samples, stage := Stage(model.last_stage + 1))[1]
        _log.warning(
            "The %s verification stage is disabled for this checkpoint: calibration collected %d positive and %d "
            "negative ambiguous matches, and needs %d of each. Increase --views (currently %d).",
            *(stage.name.lower(), labels.sum(), (~labels).sum(), CALIBRATION.min_stage_sample_count, view_count),
        )
    return calibration, compute_calibration_metrics(samples, model)


def evaluate_calibration(
    encoder: Encoder,
    calibration: Mapping[str, float],
    scenes: SceneDataset,
    view_count: int,
    seed: int,
    progress: ProgressCallback,
    dino_path: str = "",
) -> CalibrationMetrics:
    """Return the metrics of `calibration`. The views depend on `seed`, but not on the weights."""
    model = ConfidenceModel(calibration)
    dino = load_dino_extractor(dino_path) if model.last_stage is Stage.DINO else None
    samples = collect_samples(encoder, model, scenes, view_count, seed, progress, dino)
    return compute_calibration_metrics(samples, model)


def collect_samples(
    encoder: Encoder,
    gating_model: ConfidenceModel | None,
    scenes: SceneDataset,
    view_count: int,
    seed: int,
    progress: ProgressCallback,
    dino: DinoFeatureExtractor | None = None,
) -> CalibrationSet:
    """Match `view_count` views on all CPU cores. The result does not depend on the number of cores.

    Without a `gating_model`, one is fitted to the samples so far, at `refit_mosaic_counts`.
    """
    samples, views_per_mosaic = CalibrationSet(), CALIBRATION.views_per_mosaic

    def process_mosaic(model: ConfidenceModel | None, first_view: int) -> CalibrationSet:
        rng, count = np.random.default_rng((seed, first_view)), min(views_per_mosaic, view_count - first_view)
        return record_samples(generate_search_cases(scenes, encoder.copy_to_cpu(), rng, count), model, dino)

    def process_mosaics(model: ConfidenceModel | None) -> Iterator[CalibrationSet]:
        refits = [] if model else [n * views_per_mosaic for n in CALIBRATION.refit_mosaic_counts]
        for start, end in pairwise((0, *(refit for refit in refits if refit < view_count), view_count)):
            if start and (samples.has_enough_positives or start >= CALIBRATION.min_views_before_abort):
                model = ConfidenceModel(fit_coefficients(samples))
            first_views = range(start, end, views_per_mosaic)
            worker_count = min(get_worker_count(), len(first_views))
            yield from map_in_parallel(
                partial(process_mosaic, model), first_views, worker_count if worker_count > 1 else 0
            )

    for mosaic_samples in progress(process_mosaics(gating_model), math.ceil(view_count / views_per_mosaic)):
        samples.add_samples(mosaic_samples)
    return samples


def compute_calibration_metrics(samples: CalibrationSet, model: ConfidenceModel) -> CalibrationMetrics:
    """Replay the verification cascade on the recorded samples."""

    def replay_cascade(features: Features) -> float:
        return model.compute_log_odds(run_cascade(features.limit_to, model))

    return CalibrationMetrics(
        samples.view_count,
        positive_log_odds=np.array([replay_cascade(features) for features in samples.positives]),
        negative_log_odds=np.array([replay_cascade(features) for features in samples.negatives]),
    )


def fit_coefficients(samples: CalibrationSet) -> dict[str, float]:
    """Return a checkpoint's calibration. A later stage is omitted if too few samples reached it.

    Raises:
        InputError: Under a quarter of the views have a correct best match.
    """
    if not samples.has_enough_positives:
        raise InputError(
            f"The weights match only {len(samples.positives)} of {samples.view_count} views, and calibration needs a "
            "quarter. Train them for longer, or on similar imagery."
        )
    coefficients = {Stage.COARSE: _fit_coarse_stage(samples)}
    for previous_stage, stage in pairwise(Stage):
        if _has_enough_samples(samples, stage):
            coefficients[stage] = _fit_later_stage(samples, stage, coefficients[previous_stage])
    return {
        key: float(value)
        for stage, values in coefficients.items()
        for key, value in zip(list_calibration_keys(stage), values, strict=True)
    }


def _has_enough_samples(samples: CalibrationSet, stage: Stage) -> bool:
    labels = _build_design_matrix(samples, stage)[1]
    return min(labels.sum(), (~labels).sum()) >= CALIBRATION.min_stage_sample_count


def _fit_later_stage(samples: CalibrationSet, stage: Stage, previous_coefficients: np.ndarray) -> np.ndarray:
    """Fit the slopes of the stage's own features, and one common factor on the previous stage's log-odds."""
    features, labels, weights = _build_design_matrix(samples, stage)
    previous_slopes, previous_bias = previous_coefficients[:-1], previous_coefficients[-1]
    previous_features, new_features = np.split(features, [len(previous_slopes)], axis=1)
    scale, *new_slopes, bias = fit_logistic_regression(
        np.column_stack([previous_features @ previous_slopes + previous_bias, new_features]), labels, weights
    )
    return np.array([*scale * previous_slopes, *new_slopes, scale * previous_bias + bias])


def _build_design_matrix(samples: CalibrationSet, stage: Stage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the features, labels and weights of the samples that reached `stage`."""
    positives, negatives = (
        [features.limit_to(stage).to_array() for features in group if features.stage >= stage]
        for group in (samples.positives, samples.negatives)
    )
    labels = np.arange(len(positives) + len(negatives)) < len(positives)
    weights = np.where(labels, 1, samples.view_count / len(samples.negatives))  # a window's prior probability is 0.5
    return np.array(positives + negatives), labels, weights


def _fit_coarse_stage(samples: CalibrationSet) -> np.ndarray:
    """Fit all samples, then only those that are not clear rejections, where calibration matters."""
    features, labels, weights = _build_design_matrix(samples, Stage.COARSE)
    coefficients = fit_logistic_regression(features, labels, weights)
    is_plausible = features @ coefficients[:-1] + coefficients[-1] > CASCADE.coarse_exit.reject_log_odds
    return fit_logistic_regression(features[is_plausible], labels[is_plausible], weights[is_plausible])


def fit_logistic_regression(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return non-negative slopes, followed by the bias. The likelihood allows for `aliasing_rate` in the negatives."""
    mean, std = features.mean(axis=0), features.std(axis=0) + 0.02
    design = np.column_stack([(features - mean) / std, np.ones(len(features))])
    penalty, log_aliasing_rate = (
        np.append(np.full(len(mean), CALIBRATION.l2_penalty), 0),
        math.log(CALIBRATION.aliasing_rate),
    )

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = design @ coefficients
        label_logits = np.where(labels, log_odds, np.logaddexp(0, log_odds + log_aliasing_rate))
        residuals = expit(log_odds) - np.where(labels, 1, expit(log_odds + log_aliasing_rate))
        loss = weights @ (np.logaddexp(0, log_odds) - label_logits) + penalty @ coefficients**2 / 2
        return loss, design.T @ (weights * residuals) + penalty * coefficients

    solution = minimize(
        compute_loss_and_gradient, np.zeros(len(penalty)), jac=True, bounds=[(0, None)] * len(mean) + [(None, None)]
    ).x
    slopes = solution[:-1] / std
    return np.append(slopes, solution[-1] - slopes @ mean)
