"""A harness that runs the nodes and exchanges messages with them."""
