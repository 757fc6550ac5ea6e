"""Arrival times from a file: one on each line, or a column `arrival_s` or `arrival_ms`."""

import csv
import math
import re

from opgraph.errors import InputError
from opgraph.files import PathLike, read_text

HEADER = re.compile(r"(?:arrival|time)s?(?:[ _-]?times?)?[\s_(\[-]*(ms|s)?[)\]]?", re.IGNORECASE)
SEPARATORS = ";\t,"
TITLE_LINES = 20

Cell = tuple[int, str]


def read_arrivals_ms(path: PathLike) -> tuple[list[float], list[str]]:
    """The times in order, and a warning if their unit had to be assumed."""
    lines = [
        (number, line)
        for number, line in enumerate(read_text(path).splitlines(), 1)
        if line.strip(f' "{SEPARATORS}') and not line.lstrip().startswith("#")
    ]
    try:
        cells, unit = _column(lines)
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}. Save it again as CSV.") from None
    if not cells:
        raise InputError(f"{path} holds no times. Write one on each line, under arrival_s.")
    _refuse_ambiguous_commas(path, cells)
    times_ms = sorted(_time(path, cell) * (1 if unit == "ms" else 1000) for cell in cells)
    assumed = f"{path} names no unit, so its times are taken as seconds. Head them arrival_s."
    return times_ms, [] if unit else [assumed]


def _column(lines: list[Cell]) -> tuple[list[Cell], str | None]:
    for at, (_, line) in enumerate(lines[:TITLE_LINES]):
        separator = next((mark for mark in SEPARATORS if mark in line), ";")
        names = next(csv.reader([line], delimiter=separator))
        for column, name in enumerate(names):
            if header := HEADER.fullmatch(name.strip()):
                below = lines[at + 1 :]
                rows = csv.reader((text for _, text in below), delimiter=separator)
                cells = ("".join(row[column : column + 1]).strip() for row in rows)
                numbered = zip((number for number, _ in below), cells, strict=False)
                # A title may look like a header too; the real one has a number under it.
                if below and re.search(r"\d", below[0][1]):
                    return list(numbered), header[1] and header[1].casefold()
    cells_alone = [(number, line.strip(f' "{SEPARATORS}')) for number, line in lines]
    first = next((i for i, (_, text) in enumerate(cells_alone) if text[0] in "0123456789.-+"), None)
    return [] if first is None else cells_alone[first:], None


def _refuse_ambiguous_commas(path: PathLike, cells: list[Cell]) -> None:
    commas = [cell for cell in cells if "," in cell[1]]
    if commas and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) for _, text in commas):
        line, text = commas[0]
        raise InputError(
            f"{path}, line {line}: the comma in {text!r} could mark decimals or thousands. "
            "Write a decimal point, and no thousands separator."
        )


def _time(path: PathLike, cell: Cell) -> float:
    line, text = cell
    try:
        time = float(text.replace(",", "."))
    except ValueError:
        time = math.nan
    if not 0 <= time < 1e15:
        raise InputError(
            f"{path}, line {line}: {text!r:.40} is not a time. Write a number, 0 or more, "
            "and head the column arrival_s or arrival_ms."
        )
    return time
