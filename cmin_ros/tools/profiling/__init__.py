"""The suites of `cmin bench`."""

ResultTable = dict[str, dict[str, float]]  # by row label, then column label; the labels are keys of `--json`
