"""Fine-tuning on the maps and flights of one site."""
