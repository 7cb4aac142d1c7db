"""Train the cmin-nano recipe and its variants from random weights, for the same number of steps, and compare them.

    python benchmarks/ablations.py IMAGERY --work DIRECTORY [--steps 1500] [--batch 32]

The runs are stored in DIRECTORY, so that an interrupted benchmark resumes.
"""

import json
from pathlib import Path
from typing import Annotated

import typer
from trials import run_script

from cmin_ros.model.devices import select_device
from cmin_ros.training.config import TrainConfig, read_config
from cmin_ros.training.distributed import DistributedContext
from cmin_ros.training.initialization import InitialWeights
from cmin_ros.training.metrics_logger import METRICS_FILENAME
from cmin_ros.training.trainer import Trainer

RECIPE = read_config(Path(__file__).parents[1] / "config" / "train" / "cmin-nano-full.yaml").model_dump(mode="json")
VARIANTS = {
    "recipe": {},
    "no-lcam": {"losses": RECIPE["losses"] | {"heatmap_contrastive": 0, "fused": 0}},
    "no-correlation": {"losses": {"heatmap_contrastive": 1}},
    "center-masking": {"losses": RECIPE["losses"] | {"consistency": 0.3}},
    "resnet": {"block": "resnet"},
    "open-data": {"train_patterns": ["naip/*"], "synthetic_fraction": 0.3},
}


def main(
    imagery: Path,
    work: Annotated[Path, typer.Option(help="Directory for the runs.")],
    variants: Annotated[list[str] | None, typer.Option("--variant", help=", ".join(VARIANTS))] = None,
    steps: Annotated[int, typer.Option(min=1)] = 1500,
    batch: Annotated[int, typer.Option(min=2, help="Pairs per step. Validation uses 64 times as many.")] = 32,
    seed: int = 0,
) -> None:
    short_schedule = {
        "seed": seed,
        "steps": steps,
        "phases": [{"until": 1, "shapes": [{"view": 96, "window": 128, "batch": batch}]}],
        "optimizer": RECIPE["optimizer"] | {"learning_rate": 2e-3, "warmup_steps": 50},
        "validation": {"every": steps, "batches": 32, "shape": {"view": 96, "window": 192, "batch": 2 * batch}},
    }
    context = DistributedContext(select_device("auto")[0])
    typer.echo("| Variant | Top-1 accuracy, % | Recall at 1 % FPR, % | Minutes |\n|---|---|---|---|")
    for name in variants or VARIANTS:
        config, run_directory = (
            TrainConfig.model_validate(RECIPE | short_schedule | VARIANTS[name]),
            work / f"{name}-{seed}",
        )
        trainer = Trainer(config, imagery, run_directory, context, InitialWeights())
        trainer.train_network()
        records = map(json.loads, (run_directory / METRICS_FILENAME).read_text().splitlines())
        metrics = [record for record in records if record["kind"] == "validation"][-1]
        typer.echo(
            f"| {name} | {100 * metrics['top1_accuracy']:.1f} | {100 * metrics['recall_at_1pct_fpr']:.1f} "
            f"| {trainer.state.seconds / 60:.1f} |"
        )


if __name__ == "__main__":
    run_script(main)
