"""Markdown tables, in which the benchmark scripts print their results and regenerate.py collects them."""

from collections.abc import Iterable, Mapping
from itertools import groupby

Row = Mapping[str, object]  # cells by column name


def format_table(rows: Iterable[Row]) -> str:
    """Return one table with the columns of all `rows`. A float is rounded to one decimal."""
    rows = list(rows)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([_format_cell(row.get(column, "")) for column in columns] for row in rows)]
    header, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([header, "|---" * len(columns) + "|", *body])


def parse_tables(text: str) -> list[dict[str, str]]:
    """Return the rows of all tables in `text`. Other lines are ignored."""
    rows = []
    for is_table, lines in groupby(text.splitlines(), lambda line: line.startswith("|")):
        if is_table:
            columns, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
            rows += [dict(zip(columns, cells, strict=True)) for cells in body]
    return rows


def _format_cell(value: object) -> str:
    return f"{round(value, 1):g}" if isinstance(value, float) else str(value)
