"""Selection of the device and precision for the network."""

import os

import torch

from cmin_ros.errors import InputError
from cmin_ros.model.scan import KernelUnavailableError, get_kernel


def select_device(name: str) -> tuple[torch.device, str]:
    """Return the device for `name`, and a warning that is non-empty if a GPU is present but unusable."""
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"The device is {name!r}; it must be auto, cpu or cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("The device is cuda, but torch finds no CUDA GPU. Use auto or cpu.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu"), ""
    # Under torchrun each process has its own GPU.
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
    try:
        get_kernel(device)
    except KernelUnavailableError as error:
        return torch.device("cpu"), f"the GPU is not used, since {error}"
    return device, ""


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 in hardware. Emulation is much slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)  # torch 2.3 cannot tell
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and has_instructions()
