"""Arrival times from a file: one on each line, or a column `arrival_s` or `arrival_ms`."""

import re
from itertools import dropwhile

from hetemu.csv_file import Cell, read_numbers, read_table
from opgraph.errors import InputError
from opgraph.files import PathLike

HEADER = re.compile(r"(?:arrival|time)s?(?:[ _-]?times?)?[\s_(\[-]*(ms|s)?[)\]]?", re.IGNORECASE)


def read_arrivals_ms(path: PathLike) -> tuple[list[float], list[str]]:
    """The times in order, and a warning if their unit had to be assumed."""
    cells, unit = _column(path)
    if not cells:
        raise InputError(f"{path} holds no times. Write one on each line, under arrival_s.")
    times = read_numbers(path, cells)
    for cell, time in zip(cells, times, strict=True):
        if not 0 <= time < 1e15:
            raise InputError(
                f"{path}, line {cell.line}: {cell.text!r:.40} is not a time. Write a number, 0 or "
                "more, and head the column arrival_s or arrival_ms."
            )
    times_ms = sorted(time * (1 if unit == "ms" else 1000) for time in times)
    assumed = f"{path} names no unit, so its times are taken as seconds. Head them arrival_s."
    return times_ms, [] if unit else [assumed]


def _column(path: PathLike) -> tuple[list[Cell], str | None]:
    header, rows = read_table(path, lambda names: any(map(HEADER.fullmatch, names)))
    for column, name in enumerate(header):
        if found := HEADER.fullmatch(name):
            return [row.cell(column) for row in rows], found[1] and found[1].casefold()
    cells = (row.cell(0) for row in rows)
    return list(dropwhile(lambda cell: cell.text[0] not in "0123456789.-+", cells)), None
