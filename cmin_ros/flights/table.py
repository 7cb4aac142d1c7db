"""Reading a CSV file into validated rows, with tolerance for the dialects of spreadsheets and manual editing."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NoReturn, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from cmin_ros.common.files import read_text
from cmin_ros.errors import InputError, format_validation_error

MAX_ROW_COUNT = 500_000
MAX_FILE_BYTES = 128 << 20

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 50
_MISSING_VALUES = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_POSSIBLE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Row = TypeVar("Row", bound=BaseModel)


@dataclass(frozen=True)
class Table(Generic[Row]):
    rows: list[Row]
    ignored_columns: list[str]  # columns that are not fields of the row type


def read_table(path: Path, row_type: type[Row]) -> Table[Row]:
    """Parse the CSV file at `path` into instances of `row_type`.

    The header is the first line that contains the name of the first field of `row_type`. An empty cell gets the
    field's default value.

    Raises:
        InputError: The file is unreadable, too large or invalid. The message gives the line number.
    """
    text = read_text(path, MAX_FILE_BYTES)
    if "\0" in text:
        raise InputError(f"Cannot read {path}: it is not UTF-8 text. Save it as CSV in UTF-8.")
    if max(text.count("\n"), text.count("\r")) > MAX_ROW_COUNT + 1:
        raise InputError(f"Cannot read {path}: it exceeds the limit of {MAX_ROW_COUNT:,} rows.")
    fields = row_type.model_fields
    lines = io.StringIO(text, newline="")
    header_line, delimiter, names = _find_header(path, lines, next(iter(fields)))
    for name, field in fields.items():
        if names.count(name) > 1:
            raise InputError(f"{path}, line {header_line}: the column {name} appears twice.")
        if field.is_required() and name not in names:
            raise InputError(f"{path}, line {header_line}: the column {name} is missing.")

    numeric_columns = {
        name for name, field in fields.items() if float in (field.annotation, *get_args(field.annotation))
    }
    normalizer = _NumberNormalizer(path)
    rows = []
    for line_number, cells in _iterate_rows(path, lines, header_line, delimiter, names):
        values = {}
        for name, cell in zip(names, cells, strict=False):
            if name in numeric_columns and cell.lower() not in _MISSING_VALUES:
                values[name] = normalizer.normalize_cell(line_number, name, cell)
            elif name in fields and name not in numeric_columns and cell:
                values[name] = cell
        try:
            rows.append(row_type.model_validate(values))
        except ValidationError as error:
            raise InputError(f"{path}, line {line_number}: {format_validation_error(error)}.") from error
    normalizer.check_decimal_comma()
    return Table(rows, [name for name in names if name and name not in fields])


def _normalize_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lstrip("#").strip().lower())


def _find_header(path: Path, lines: io.StringIO, first_column: str) -> tuple[int, str, list[str]]:
    """Return the header's line number, delimiter and column names, and advance `lines` past the header."""
    for line_number, line in zip(range(1, _MAX_HEADER_LINE + 1), lines, strict=False):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            if first_column in (names := list(map(_normalize_name, cells))):
                return line_number, delimiter, names
    raise InputError(
        f"{path} has no header: none of its first {_MAX_HEADER_LINE} lines has a column named {first_column}. "
        "Separate the columns with commas or semicolons."
    )


def _iterate_rows(
    path: Path, lines: io.StringIO, header_line: int, delimiter: str, names: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each data row. Skip blank rows, comments and repeated headers."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    column_count = max(index for index, name in enumerate(names) if name) + 1
    line_number = header_line + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            is_comment = bool(cells) and cells[0].startswith("#") and len(cells) < column_count
            if (
                any(cells)
                and not is_comment
                and not (_normalize_name(cells[0]) == names[0] and list(map(_normalize_name, cells)) == names)
            ):
                if len(cells) < column_count or any(cells[len(names) :]):
                    raise InputError(
                        f"{path}, line {line_number}: the row has {len(cells)} cells; expected {column_count}."
                    )
                yield line_number, cells
            line_number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}. Check for an unclosed quote.") from error


class _NumberNormalizer:
    """Convert decimal commas to points, and reject a file in which either could be a thousands separator."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._first_occurrences: dict[str, str] = {}  # location in the file, by separator
        self._comma_is_decimal = False

    def normalize_cell(self, line_number: int, name: str, cell: str) -> str:
        for separator in ",.":
            if separator in cell and separator not in self._first_occurrences:
                self._first_occurrences[separator] = f"line {line_number}: {name} is {cell!r}"
        if "," in cell and not _POSSIBLE_THOUSANDS.fullmatch(cell):
            self._comma_is_decimal = True
        if len(self._first_occurrences) == 2:
            self._raise_ambiguous()
        return cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")

    def check_decimal_comma(self) -> None:
        """Raise InputError if every comma in the file could be a thousands separator."""
        if "," in self._first_occurrences and not self._comma_is_decimal:
            self._raise_ambiguous()

    def _raise_ambiguous(self) -> NoReturn:
        raise InputError(
            f"{self._path}, {list(self._first_occurrences.values())[-1]}, which is ambiguous: "
            "write all numbers with one decimal separator and no thousands separator."
        )
