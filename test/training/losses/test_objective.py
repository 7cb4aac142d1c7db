"""Validation metrics."""

from cmin_ros.model.checkpoint import read_checkpoint
from cmin_ros.training.losses.objective import load_validation_batches, validate_network
from cmin_ros.training.scenes import held_out_scenes
from helpers.training_data import CPU_CONTEXT, HELD_OUT, make_short_config


def test_pretrained_weights_pass_validation(data_directory):
    config = make_short_config(validation={"every": 1, "batches": 4, "shape": {"view": 96, "window": 160, "batch": 4}})
    batches = load_validation_batches(config, held_out_scenes(data_directory, HELD_OUT), CPU_CONTEXT.device)
    metrics = validate_network(read_checkpoint().build_network(), config, batches)
    assert metrics["top1_accuracy"] > 0.8
    assert metrics["positive_peak_logit"] > metrics["negative_peak_logit"] + 0.15
