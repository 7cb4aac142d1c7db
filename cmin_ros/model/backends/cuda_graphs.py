"""CUDA graph capture and replay. The network's kernels are so small that their launch overhead dominates."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Size, Tensor

from cmin_ros.model.presets import STRIDE
from cmin_ros.model.scan.orders import get_cross_scan_orders, get_local_scan_orders

TensorFunction = Callable[..., dict[str, Tensor]]

_MAX_CACHED_GRAPHS = 32
_CAPTURE_LOCK = threading.Lock()  # a process can capture only one graph at a time, and these graphs share memory


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: dict[str, Tensor]
    orders: list[Tensor]  # a graph stores only their addresses, and their own LRU cache may free them


def wrap_in_cuda_graph(function: TensorFunction, device: torch.device) -> TensorFunction:
    """Return `function` with CPU inputs and outputs. On CUDA its control flow may depend only on the input shapes."""
    return CudaGraphRunner(function, device) if device.type == "cuda" else function


class CudaGraphRunner:
    """Run a function eagerly on the first call with each input shape, capture it, and replay it on later calls.

    All graphs use one memory pool, which is as large as the largest of them needs. Any order of replay is safe, because
    calls are serialized and each copies its outputs to the CPU before the next begins.
    """

    def __init__(self, function: TensorFunction, device: torch.device) -> None:
        self._function, self._device = function, device
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
        self._captures: OrderedDict[tuple[Size, ...], _CapturedGraph] = OrderedDict()

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        shapes = tuple(tensor.shape for tensor in inputs)
        with _CAPTURE_LOCK, torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            if (capture := self._captures.get(shapes)) is None:
                static_inputs = [tensor.to(self._device, copy=True) for tensor in inputs]
                # The eager run compiles kernels and allocates workspaces, which is not allowed during a capture.
                outputs = _copy_to_cpu(self._function(*static_inputs))
                self._captures[shapes] = self._capture_graph(static_inputs)
                if len(self._captures) > _MAX_CACHED_GRAPHS:
                    self._captures.popitem(last=False)
                return outputs
            self._captures.move_to_end(shapes)
            for static_input, new_input in zip(capture.inputs, inputs, strict=True):
                static_input.copy_(new_input, non_blocking=True)
            capture.graph.replay()
            return _copy_to_cpu(capture.outputs)

    def _capture_graph(self, inputs: list[Tensor]) -> _CapturedGraph:
        image_shapes = (tensor.shape[2:] for tensor in inputs if tensor.ndim == 4 and tensor.shape[1] == 3)
        grid_shapes = [[size // STRIDE >> stage for size in shape] for shape in image_shapes for stage in range(4)]
        orders = [
            get_orders(*shape, self._device)
            for get_orders in (get_cross_scan_orders, get_local_scan_orders)
            for shape in grid_shapes
        ]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._function(*inputs)
        return _CapturedGraph(graph, inputs, outputs, orders)


def _copy_to_cpu(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu() for name, tensor in outputs.items()}
