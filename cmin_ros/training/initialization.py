"""The initial weights of a training run."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from cmin_ros.errors import InputError
from cmin_ros.model.checkpoint import read_checkpoint
from cmin_ros.model.network import CMIN
from cmin_ros.model.vmamba import load_vmamba
from cmin_ros.training.config import TrainConfig

_log = logging.getLogger(__name__)


class InitialWeights(NamedTuple):
    """Files that override a config's `init`."""

    checkpoint_path: Path | None = None  # a CMIN checkpoint
    backbone_path: Path | None = None  # a vanilla VMamba checkpoint

    def build_network(self, config: TrainConfig) -> tuple[CMIN, dict[str, Any]]:
        """Return the initialized network and the provenance of its weights."""
        if self.checkpoint_path and self.backbone_path:
            raise InputError("--weights and --backbone are mutually exclusive.")
        name = config.model.name
        if self.checkpoint_path or (config.init == "pretrained" and not self.backbone_path):
            checkpoint = read_checkpoint(self.checkpoint_path or "")
            if checkpoint.config.model_copy(update={"position_encoding": config.position_encoding}) != config.model:
                raise InputError(
                    f"The config trains {name}, but the weights are {checkpoint.config.name}. "
                    "Set preset and block to match the weights, or use `init: random`."
                )
            if checkpoint.config.position_encoding != config.position_encoding:
                _log.warning(
                    "position_encoding is %s in the weights but %s in the config, so LCAM must be relearned.",
                    checkpoint.config.position_encoding,
                    config.position_encoding,
                )
            network = replace(checkpoint, config=config.model).build_network()
            return network, checkpoint.provenance | {"fingerprint": checkpoint.fingerprint}
        torch.manual_seed(config.seed)
        network = CMIN(config.model)
        if self.backbone_path:
            load_vmamba(network, self.backbone_path)
            _log.warning(
                "%s loads its backbone from %s; the rest starts from random weights.", name, self.backbone_path
            )
            return network, {"backbone": self.backbone_path.name}
        _log.warning("%s starts from random weights.", name)
        return network, {}
