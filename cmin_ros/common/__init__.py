"""Infrastructure that every package uses: files, settings, timing and compilation."""
