"""Run the benchmarks of tables.yaml, and rewrite their tables in docs/benchmarks.md.

    python benchmarks/regenerate.py DATA --work DIRECTORY [--table NAME ...]

DATA contains flights/, maps/ and imagery/. DIRECTORY keeps each command's output for each commit, so that an
interrupted run resumes.
"""

import hashlib
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer
import yaml
from markdown_tables import Row, format_table, parse_tables
from pydantic import BaseModel
from trials import run_script

from cmin_ros.common.files import write_file_atomically
from cmin_ros.common.hardware import describe_hardware
from cmin_ros.errors import InputError

_ROOT = Path(__file__).parents[1]


class TableSpec(BaseModel, extra="forbid"):
    """One entry of tables.yaml."""

    commands: dict[str, str]  # by label. Each is `cmin` or a script of this directory, with its arguments.
    label_column: str = ""  # the column of the labels, if they are shown
    omitted_columns: list[str] = []
    row_pattern: str = ""  # a regular expression that a row's first cell must match


def read_table_specs() -> dict[str, TableSpec]:
    specs = yaml.safe_load((_ROOT / "benchmarks" / "tables.yaml").read_text())
    return {name: TableSpec(**spec) for name, spec in specs.items()}


def build_arguments(command: str, data_directory: Path, work_directory: Path) -> list[str]:
    """Return the arguments of a command, with {data} and {work} replaced."""
    program, *arguments = (word.format(data=data_directory, work=work_directory) for word in shlex.split(command))
    entry = ["-m", "cmin_ros.cli.main"] if program == "cmin" else [str(_ROOT / "benchmarks" / program)]
    return [sys.executable, *entry, *arguments]


def run_command(arguments: list[str], output_directory: Path) -> str:
    """Return the standard output of a command, which is run unless `output_directory` has it."""
    path = output_directory / f"{hashlib.sha256(shlex.join(arguments[1:]).encode()).hexdigest()[:16]}.txt"
    if not path.exists():
        typer.echo(shlex.join(arguments), err=True)
        process = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=False)
        if process.returncode and not parse_tables(process.stdout):  # with a table, it means a missed target
            raise InputError(f"The command {shlex.join(arguments)} failed with exit code {process.returncode}.")
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_text(process.stdout)
    return path.read_text()


def collect_rows(spec: TableSpec, outputs: dict[str, str]) -> list[Row]:
    """Return the rows in the commands' `outputs`, by label. Each is Markdown, or the JSON of `cmin bench`."""
    rows: list[Row] = []
    for label, output in outputs.items():
        if output.startswith("{"):
            suites = [suite for suite in json.loads(output).values() if isinstance(suite, dict)]
            output = format_table({"Case": name, **row} for suite in suites for name, row in suite.items())
        rows += [
            ({spec.label_column: label} if spec.label_column else {})
            | {column: cell for column, cell in row.items() if column not in spec.omitted_columns}
            for row in parse_tables(output)
            if re.match(spec.row_pattern, next(iter(row.values())))
        ]
    return rows


def replace_table(document: str, name: str, content: str) -> str:
    """Return `document` with `content` between the markers of the table `name`."""
    before, start_marker, rest = document.partition(f"<!-- table {name} -->")
    _, end_marker, after = rest.partition("<!-- end -->")
    if not end_marker:
        raise InputError(f"The document has no markers for the table {name}.")
    return f"{before}{start_marker}\n{content}\n{end_marker}{after}"


def main(
    data_directory: Annotated[Path, typer.Argument(metavar="DATA", exists=True, file_okay=False)],
    work_directory: Annotated[Path, typer.Option("--work")],
    names: Annotated[list[str] | None, typer.Option("--table", help="A name in tables.yaml. Default: all.")] = None,
    document_path: Annotated[Path, typer.Option("--document")] = _ROOT / "docs" / "benchmarks.md",
) -> None:
    specs = read_table_specs()
    if unknown := set(names or ()) - specs.keys():
        raise InputError(f"--table is {unknown.pop()!r}; expected one of {', '.join(specs)}.")
    if subprocess.call(["git", "diff", "--quiet", "HEAD", "--", "cmin_ros", "benchmarks", "config"], cwd=_ROOT):
        raise InputError("The code has uncommitted changes, and each table names its commit: commit them first.")
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=_ROOT, text=True).strip()
    for name in names or specs:
        outputs = {
            label: run_command(build_arguments(command, data_directory, work_directory), work_directory / commit)
            for label, command in specs[name].commands.items()
        }
        content = f"{format_table(collect_rows(specs[name], outputs))}\n\nCommit {commit}, on {describe_hardware()}."
        with write_file_atomically(document_path) as temporary_path:
            temporary_path.write_text(replace_table(document_path.read_text(), name, content))


if __name__ == "__main__":
    run_script(main)
