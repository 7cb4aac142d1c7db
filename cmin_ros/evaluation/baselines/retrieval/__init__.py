"""The cross-time retrieval method of the MTGL40-5 paper, as the baseline of the relocalizer."""
