"""Initialization of the backbone from a vanilla VMamba checkpoint."""

import re
from pathlib import Path

import torch
from torch import Tensor

from cmin_ros.errors import InputError
from cmin_ros.model.checkpoint import read_tensors
from cmin_ros.model.network import CMIN

_BACKBONE_PREFIXES = ("stem.", "down.", "sfem.")
_RENAMES = (
    (r"^(module\.)?(backbone\.)?", ""),
    (r"^patch_embed\.(0|proj)\.", "stem.0."),
    (r"^patch_embed\.(2|norm)\.", "stem.1."),
    (r"\.downsample\.1\.", ".downsample.norm."),
    (r"\.downsample\.2\.", ".downsample.reduction."),
    (r"^layers\.(\d)\.downsample\.", r"down.\1."),
    (r"^layers\.(\d)\.blocks\.", r"sfem.\1."),
    (r"\.ln_1\.", ".norm."),
    (r"\.(op|self_attention)\.", "."),
    (r"\.conv2d\.", ".conv."),
    (r"\.x_proj_weight$", ".x_proj.weight"),
    (r"\.dt_projs_", ".dt_"),
    (r"\.A_logs$", ".A_log"),
    (r"\.Ds$", ".D"),
)


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors" or not path.is_file():
        return read_tensors(path)[0]
    if torch.__version__ < "2.6":  # in earlier versions a crafted file runs code despite weights_only
        raise InputError(f"Reading {path} safely needs torch 2.6 or later: upgrade, or convert it to safetensors.")
    try:
        content = torch.load(path, "cpu", weights_only=True)
        return {name: value for name, value in content.get("model", content).items() if isinstance(value, Tensor)}
    except Exception as error:  # unpickling has no common exception type
        raise InputError(f"{path} is damaged or holds more than tensors: save its `model` entry alone.") from error


def _convert_layout(name: str, tensor: Tensor, state_count: int) -> Tensor:
    if name.endswith(".x_proj.weight"):  # our layout has the deltas of all orders, then their B and C
        return torch.cat([part.flatten(0, 1) for part in tensor.tensor_split([-2 * state_count], 1)])
    if name.endswith(".A_log"):
        return tensor.unflatten(0, (4, -1))
    if name.endswith(".D"):  # the skip terms of the four orders have the same input
        return tensor.unflatten(0, (4, -1)).sum(0)
    return tensor


def load_vmamba(network: CMIN, path: Path) -> None:
    """Load the stem, SFEM blocks and downsampling layers of `network` from `path`. Other layers are unchanged."""
    loaded = {}
    for name, tensor in _read_state_dict(path).items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if name.startswith(_BACKBONE_PREFIXES):
            loaded[name] = tensor.float()
    expected = {name for name in network.state_dict() if name.startswith(_BACKBONE_PREFIXES)}
    error_prefix = f"{path} is not a vanilla VMamba that fits {network.config.name}"
    if mismatched := sorted(expected ^ loaded.keys()):
        raise InputError(
            f"{error_prefix}: it {'lacks' if mismatched[0] in expected else 'also holds'} {mismatched[0]}."
        )
    try:
        converted = {name: _convert_layout(name, tensor, network.config.states) for name, tensor in loaded.items()}
        network.load_state_dict(converted, strict=False)
    except (RuntimeError, IndexError) as error:
        raise InputError(f"{error_prefix}: its tensors have other shapes.") from error
