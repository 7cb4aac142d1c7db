"""A ROS node with its own context and executor."""

from collections.abc import Iterator
from contextlib import contextmanager

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node


@contextmanager
def open_node(name: str, namespace: str = "") -> Iterator[tuple[Node, SingleThreadedExecutor]]:
    """Yield a node and its executor. The context installs no signal handler, so Ctrl-C raises KeyboardInterrupt."""
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=rclpy.SignalHandlerOptions.NO)
    try:
        node, executor = Node(name, namespace=namespace, context=context), SingleThreadedExecutor(context=context)
        executor.add_node(node)
        try:
            yield node, executor
        finally:
            executor.shutdown()
            node.destroy_node()
    finally:
        context.try_shutdown()
