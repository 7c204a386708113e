"""Numeric tables in text files, in the dialects that programs and spreadsheets write."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice, product
from pathlib import Path

import numpy as np

from tfedge.errors import InputError
from tfedge.io.files import PathLike, validate_file

_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_UNIT = re.compile(r" {0,9}(\([^)]{0,99}\)|\[[^]]{0,99}\]|_mm\b)")
# The header that pandas writes for an index and columns without names.
_UNNAMED_HEADER = re.compile(r"([,;\t])0\1+1\1+2(\1\d+)*")
# Spreadsheet errors, such as #DIV/0!, are invalid cells and not comments.
_COMMENT = re.compile(r"#(?!N/A|[A-Z]+(/0)?[!?])")
_SEPARATORS = (";", "\t", None, ",", "|")
_MAX_TITLE_LINES = 50
MAX_LINE_LENGTH, MIN_GRID_COLUMNS = 100_000, 32
GROUPED_NUMBER = re.compile(r"-?[1-9]\d?[.,]\d{3}")
_THOUSANDS_MESSAGE = "the numbers have thousands separators, as in 1,675; save the file without them"
# An axis in a column's name, as in x, X (mm), x_m, Xmm, point.x or posX; ParaView's is Points:0.
_AXIS = re.compile(r"(?:(?<![A-Za-z])([xyzXYZ])|(?<=[a-z])([XYZ]))(?:[mc]?m)?(?![A-Za-z0-9])|Points[:_]([012])")
_OTHER_VECTOR = re.compile(r"norm|(?<![a-z])n_?[xyz]|pixel|(?<![a-z])px(?![a-z])|image|tex|uv", re.IGNORECASE)


def _split_cells(line: str, separator: str | None) -> list[str]:
    return line.split() if separator is None else next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _split_fields(line: str, separator: str | None) -> list[str]:
    fields = _split_cells(line, separator)
    while fields and not fields[-1].strip():
        fields.pop()
    return [field.strip() for field in fields]


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field) is not None


def _count_numbers(fields: list[str]) -> int:
    return sum(map(is_number, fields))


def _is_data_row(line: str, fields: list[str]) -> bool:
    # A depth frame's row may be mostly empty cells.
    fields = list(filter(None, fields)) if len(fields) >= MIN_GRID_COLUMNS else fields
    return 2 * _count_numbers(fields) >= len(fields) and not (_COMMENT.match(line) or _UNNAMED_HEADER.fullmatch(line))


def _find_axes(text: str) -> list[str]:
    """Return the axes, "x", "y" or "z", that `text` names, in order."""
    return [(a or b).lower() or "xyz"[int(index)] for a, b, index in _AXIS.findall(text)]


def _has_thousands_pattern(values: np.ndarray) -> bool:
    """Return whether `values` looks like integers such as 517 and 1,675 whose separator was read as a decimal mark."""
    magnitudes = np.abs(values[np.isfinite(values)])
    if not magnitudes.size or not 100 <= magnitudes.max() < 1000:
        return False
    large = magnitudes[magnitudes >= 100]
    return np.array_equal(large, large.round()) and bool(((magnitudes >= 1) & (magnitudes < 100)).any())


def read_text(path: Path, max_bytes: int) -> str:
    """Read the UTF-8 file at `path`. Raise `InputError` if it exceeds `max_bytes` or has another encoding."""
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: is over the limit of {max_bytes:,} bytes")
    with _translate_decode_errors(path):
        return path.read_text(encoding="utf-8-sig")


@contextmanager
def _translate_decode_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: expected UTF-8 text; save it with that encoding") from error


class Table:
    """A text file with at least `min_numbers` numeric fields per row, after any title and header lines.

    Fields are separated by semicolons, tabs, spaces, commas or bars, and a comma inside a field is a decimal comma.
    Empty rows and `#` comments are skipped.
    """

    def __init__(self, path: PathLike, min_numbers: int) -> None:
        self.path = validate_file(path)
        first_lines = list(islice(self._iter_lines(), _MAX_TITLE_LINES))
        for index, separator in product(range(len(first_lines)), _SEPARATORS):
            row = _split_fields(first_lines[index][1], separator)
            is_numeric = _is_data_row(first_lines[index][1], row) and _count_numbers(row) >= min_numbers
            if is_numeric and not any(field.endswith(",") for field in row):
                break
        else:
            hint = f"; line {first_lines[-1][0]} starts {first_lines[-1][1][:60]!r}" if first_lines else ""
            raise InputError(
                f"{self.path}: expected rows of at least {min_numbers} numbers, "
                f"without thousands separators, but found none near the top{hint}"
            )
        # A preceding row with an invalid cell is data, to be reported as an error, and not a title to skip.
        while (
            index
            and len(previous_row := _split_fields(first_lines[index - 1][1], separator)) == len(row)
            and _is_data_row(first_lines[index - 1][1], previous_row)
        ):
            index -= 1
        self.first_row, self._first_line, self._separator = row, first_lines[index][0], separator
        # A row of units, a rule or a comment may stand between the names and the data, so the nearest line is first.
        self._title_lines = [line for _, line in reversed(first_lines[:index])]
        self.header = self._split_names(self._title_lines[0].lower()) if index else []

    def find_header(self, names: Sequence[str]) -> list[str] | None:
        """Return the lowercase names in the nearest line above the data that has all of `names`, or None."""
        headers = (self._split_names(line.lower()) for line in self._title_lines)
        return next((header for header in headers if {name.lower() for name in names} <= set(header)), None)

    def find_columns(self, names: Sequence[str]) -> list[int] | None:
        """Return the column index of each of `names`, or None unless the header has them all."""
        header = self.find_header(names)
        if header is None or not self._has_name_per_column(header):
            return None
        return [header.index(name.lower()) for name in names]

    def find_axis_columns(self) -> list[int]:
        """Return the columns of x, y and z: those that a header names, or else the first three.

        Raises:
            InputError: If a line above the data gives the axes in another order, but does not name each column.
        """
        for line in self._title_lines:
            header = self._split_names(line)
            axes = [[] if _OTHER_VECTOR.search(name) else _find_axes(name) for name in header]
            if all([axis] in axes for axis in "xyz") and self._has_name_per_column(header):
                # A column that is named just x takes precedence over one such as offset_x.
                ranked = sorted(range(len(header)), key=lambda index: len(header[index]) > 1)
                return [next(index for index in ranked if axes[index] == [axis]) for axis in "xyz"]
        for line in self._title_lines:
            if sorted(order := _find_axes(line)) == list("xyz") and order != list("xyz"):
                cause = f"the axes are listed above it as {', '.join(order)}; name each column in a header, as x,y,z"
                raise self._build_error(self._first_line, cause)
        return [0, 1, 2]

    def _split_names(self, line: str) -> list[str]:
        """Split a header `line`. As a comment, it may have another separator than the data's."""
        if _UNNAMED_HEADER.fullmatch(line):
            return [{"0": "x", "1": "y", "2": "z"}.get(name, name) for name in _split_fields(line, self._separator)]
        line = _UNIT.sub("", line).lstrip("#/% ")
        splits = [_split_fields(line, separator) for separator in (self._separator, *_SEPARATORS)]
        names = next((names for names in splits if len(names) == len(self.first_row)), splits[0])
        return [name.strip(",\"'") for name in names]

    def _has_name_per_column(self, header: list[str]) -> bool:
        if len(header) + 1 == len(self.first_row):
            raise self._build_error(
                self._first_line, "the header leaves one column unnamed, which may be the first or the last"
            )
        return len(header) <= len(self.first_row)

    def iter_fields(self) -> Iterator[list[str]]:
        """Yield the fields of each data row, unparsed."""
        return (_split_fields(line, self._separator) for _, line in self._iter_data_lines())

    def iter_rows(
        self, value_count: int, order: Sequence[int] | None = None, key: int = 0
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each row's leading text and last `value_count` fields or, given `order`, columns `key` and `order`."""
        columns = order or range(len(self.first_row))[-value_count:]
        may_have_thousands = self._has_only_thousands_separators(columns)
        for line_number, line in self._iter_data_lines():
            fields = _split_fields(line, self._separator)
            field_count = len(fields)
            # Extra fields are valid only as a file name that contains spaces.
            if field_count != len(self.first_row) and (
                field_count <= value_count or _NUMBER.fullmatch(fields[-value_count - 1])
            ):
                raise self._build_error(line_number, f"expected {len(self.first_row)} fields, got {field_count}")
            if order is None or field_count != len(self.first_row):
                name, values = " ".join(fields[:-value_count]), self._parse_numbers(line_number, fields[-value_count:])
            else:
                name, values = fields[key], self._parse_numbers(line_number, [fields[i] for i in order])
            if may_have_thousands and _has_thousands_pattern(values):
                raise self._build_error(line_number, _THOUSANDS_MESSAGE)
            yield name, values

    def read_array(self, columns: Sequence[int], max_rows: int) -> np.ndarray:
        """Return `columns` of the first `max_rows` rows as an array."""
        values = self._parse_columns(columns, max_rows)
        if any(map(_has_thousands_pattern, values.T)) and self._has_only_thousands_separators(columns):
            raise InputError(f"{self.path}: {_THOUSANDS_MESSAGE}")
        return values

    def read_grid(self, max_values: int) -> np.ndarray:
        """Return all cells, with NaN for an empty one. Reading stops after `max_values`."""
        try:
            rows = self._load_text(None, max_values // len(self.first_row) + 1)
        except InputError:
            raise
        except ValueError:
            # This is four times as slow, but it handles empty cells and quoted commas.
            rows = self._read_grid_rows(max_values, lambda line: line.replace(",", "."))
        if _has_thousands_pattern(rows) and self._has_only_thousands_separators(range(rows.shape[1])):
            return self._read_grid_rows(max_values, lambda line: re.sub("[.,]", "", line))
        return rows

    def _read_grid_rows(self, max_values: int, convert_marks: Callable[[str], str]) -> np.ndarray:
        """Parse the cells after applying `convert_marks` to the commas and points in their numbers."""
        lines = ((number, line) for number, line in self._iter_lines(keep_empty=True) if not _COMMENT.match(line))
        rows: list[np.ndarray] = []
        for line_number, line in lines:
            cells = _split_cells(line, self._separator)
            # Above the first row with enough numbers, a title is skipped, but a row of mostly empty cells is not.
            is_title = line_number < self._first_line and (
                len(cells) < len(self.first_row) or not all(map(is_number, filter(None, cells)))
            )
            if is_title or not cells:
                continue
            row = self._parse_numbers(
                line_number, convert_marks("\n".join(cells).replace("nan", "0").replace("NaN", "0")).split("\n")
            )
            if rows and len(row) != len(rows[0]):
                if np.isnan(row).all():
                    continue
                raise self._build_error(line_number, f"expected {len(rows[0])} fields, got {len(row)}")
            rows.append(row)
            if len(rows) * len(row) > max_values:
                break
        return self._remove_padding(np.array(rows))

    def _remove_padding(self, values: np.ndarray) -> np.ndarray:
        """Remove a spreadsheet's empty rows and columns, unless `values` has empty cells for missing depth."""
        is_empty = np.isnan(values)
        row_mask, column_mask = ~is_empty.all(axis=1), ~is_empty.all(axis=0)
        content = values[np.ix_(row_mask, column_mask)]
        if np.count_nonzero(np.isnan(content)) > 1:
            return values
        # Only a zero shows that missing depth is not written as an empty cell. Trailing padding moves no pixel.
        if not ((row_mask[: len(content)].all() and column_mask[: content.shape[1]].all()) or (content == 0).any()):
            raise InputError(
                f"{self.path}: it has empty rows or columns, which may be padding or pixels without depth; "
                "delete the padding, or write 0 for no depth"
            )
        return content

    def _has_only_thousands_separators(self, columns: Sequence[int]) -> bool:
        """Return whether `columns` has numbers with a comma or a point, and each has the form 1,675."""
        fields = (row[index] for row in self.iter_fields() for index in columns if index < len(row))
        matches = (GROUPED_NUMBER.fullmatch(field) for field in fields if "," in field or "." in field)
        return next(matches, None) is not None and all(matches)

    def _parse_columns(self, columns: Sequence[int], max_rows: int) -> np.ndarray:
        try:
            return self._load_text(columns, max_rows)
        except InputError:
            raise
        except ValueError:
            # Row-wise parsing is slower, but it handles quoted decimal commas and reports the invalid line's number.
            rows = islice(self.iter_rows(len(self.first_row), columns), max_rows)
            return np.array([values for _, values in rows])

    def _load_text(self, columns: Sequence[int] | None, max_rows: int) -> np.ndarray:
        """Parse `columns`, or all, with NumPy. Raise `ValueError` for an empty cell or a quoted comma."""
        lines = (line if self._separator == "," else line.replace(",", ".") for _, line in self._iter_data_lines())
        return np.loadtxt(
            (line.rstrip(self._separator) for line in lines) if columns is None else lines,
            comments=None,
            delimiter=self._separator,
            usecols=columns,
            quotechar='"',
            ndmin=2,
            max_rows=max_rows,
        )

    def _iter_lines(self, keep_empty: bool = False) -> Iterator[tuple[int, str]]:
        with _translate_decode_errors(self.path), self.path.open(encoding="utf-8-sig") as file:
            for line_number, line in enumerate(iter(partial(file.readline, MAX_LINE_LENGTH + 1), ""), 1):
                if len(line) > MAX_LINE_LENGTH or "\0" in line:
                    raise self._build_error(
                        line_number, f"expected text within the limit of {MAX_LINE_LENGTH:,} characters"
                    )
                if keep_empty or line.strip(' \t\n,;"'):
                    yield line_number, line.strip(" \n").replace("\N{MINUS SIGN}", "-")

    def _iter_data_lines(self) -> Iterator[tuple[int, str]]:
        return (row for row in self._iter_lines() if row[0] >= self._first_line and not _COMMENT.match(row[1]))

    def _parse_numbers(self, line_number: int, fields: list[str]) -> np.ndarray:
        with suppress(ValueError):
            return np.fromiter(map(float, fields), float, len(fields))
        try:
            return np.array([float(field.replace(",", ".") or "nan") for field in fields])
        except ValueError:
            invalid_field = next(field for field in fields if field and not _NUMBER.fullmatch(field))
            raise self._build_error(line_number, f"expected a number, got {invalid_field[:40]!r}") from None

    def _build_error(self, line_number: int, cause: str) -> InputError:
        return InputError(f"{self.path}: line {line_number}: {cause}")
