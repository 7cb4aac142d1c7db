"""Data-parallel training under torchrun."""

import subprocess
import sys

import torch.nn.functional as F

from cmin_ros.model.checkpoint import read_checkpoint, read_tensors
from cmin_ros.training.config import BatchShape
from cmin_ros.training.data.loader import generate_batch
from cmin_ros.training.losses.objective import compute_batch_metrics, seed_losses
from cmin_ros.training.state import read_state
from helpers.training_data import SMALL_SHAPE, make_short_config, write_config


def test_two_processes_average_gradients(data_directory, training_scenes, tmp_path):
    config = make_short_config(steps=1, mixed_precision=False, freeze_batch_norm=True)
    script = tmp_path / "worker.py"
    script.write_text("import typer\nfrom cmin_ros.cli.train import train\ntyper.run(train)\n")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    arguments = [write_config(config, tmp_path), "--data", data_directory, "--out", tmp_path, "--device", "cpu"]
    result = subprocess.run([*torchrun, "--nproc-per-node=2", script, *arguments], capture_output=True, timeout=180)
    assert result.returncode == 0, result.stderr.decode()
    assert read_state(tmp_path / "state.safetensors").step == 1

    network = read_checkpoint().build_network().eval()
    for rank in range(2):
        seed_losses(seed := (config.seed, 0, rank))
        batch = generate_batch(training_scenes, config.crop, (BatchShape(**SMALL_SHAPE), seed))
        compute_batch_metrics(network, config, batch)["loss"].backward()
    momentum = read_tensors(tmp_path / "state.safetensors")[0]["0/0/momentum"]
    assert F.cosine_similarity(momentum.flatten(), network.stem[3].weight.grad.flatten(), 0) > 0.9999
