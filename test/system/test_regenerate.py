"""The regeneration of the tables in docs/benchmarks.md."""

import importlib
import re
import sys
from pathlib import Path

import pytest

from cmin_ros.errors import InputError

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def regenerate():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(ROOT / "benchmarks")
        yield importlib.import_module("regenerate")


def test_document_has_markers_for_exactly_the_listed_tables(regenerate):
    names = re.findall(r"<!-- table (\S+) -->", (ROOT / "docs" / "benchmarks.md").read_text())
    assert sorted(names) == sorted(regenerate.read_table_specs())


def test_collect_rows_merges_markdown_and_json(regenerate):
    spec = regenerate.TableSpec(commands={}, label_column="Site", omitted_columns=["ms"], row_pattern="hard")
    outputs = {
        "A": "A CPU\n\n| Case | Found | ms |\n|---|---|---|\n| hard | 3 | 9 |\n| whole | 5 | 8 |\n",
        "B": '{"cpu": "A CPU", "stages": {"hard": {"Found": 4.0, "p99": 1.26}}}',
    }
    assert regenerate.format_table(regenerate.collect_rows(spec, outputs)).splitlines() == [
        "| Site | Case | Found | p99 |",
        "|---|---|---|---|",
        "| A | hard | 3 |  |",
        "| B | hard | 4 | 1.3 |",
    ]


def test_replace_table_changes_only_the_named_table(regenerate):
    document = "<!-- table a -->\nold\n<!-- end -->\ntext\n<!-- table b -->\nold\n<!-- end -->\n"
    assert regenerate.replace_table(document, "a", "new") == document.replace("old", "new", 1)
    with pytest.raises(InputError, match="table c"):
        regenerate.replace_table(document, "c", "new")


def test_run_command_reuses_a_stored_output_but_stores_no_failure(regenerate, tmp_path):
    arguments = [sys.executable, "-c", "import os; print(os.getpid())"]
    assert regenerate.run_command(arguments, tmp_path) == regenerate.run_command(arguments, tmp_path)
    with pytest.raises(InputError, match="exit code 3"):
        regenerate.run_command([sys.executable, "-c", "raise SystemExit(3)"], tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
