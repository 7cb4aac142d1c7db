"""Global localization without a prior: an index of the map, and the relocalizer that searches it."""
