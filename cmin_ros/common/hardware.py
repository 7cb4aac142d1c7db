"""Hardware description for timing reports."""

import torch
from cpuinfo import get_cpu_info


def describe_hardware() -> str:
    """Return the CPU model, its SIMD level, the PyTorch thread count and the GPU model, if any, as one line."""
    cpu_name = get_cpu_info().get("brand_raw", "unknown")
    gpu_suffix = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{cpu_name} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads{gpu_suffix}"
