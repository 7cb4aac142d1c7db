"""Map packs, downloads, mission areas and coverage."""
