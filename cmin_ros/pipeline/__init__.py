"""The composition of tracker and relocalizer that the nodes and the commands share."""
