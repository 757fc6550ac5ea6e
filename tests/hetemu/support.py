"""Running the command line as a user does, without a new interpreter each time."""

import io
import json
import random
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from hetemu.cli.app import main

HOSTILE = ["<script>alert(1)</script>", "$x^$", "[red]", "=1+1", "_卷积 слой", "\x1b[2J"]


class Output(NamedTuple):
    code: int
    out: str
    err: str


def cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    argv = ["hetemu", *map(str, arguments)]
    with patch("sys.argv", argv), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            return Output(stop.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("a command always exits")


def cli_json(*arguments):
    output = cli(*arguments, "--json")
    assert output.code == 0, output.err
    return json.loads(output.out)


def mutations(text, count, seed=0):
    """The text with a token replaced, dropped or doubled, or cut short."""
    draw = random.Random(seed)
    junk = ["-1", "0", "nan", "1e999", "[]", "{}", '""', "true", "null", '"\\u0000"', "9" * 30, "é"]
    for _ in range(count):
        tokens = text.replace("\n", " \n ").split(" ")
        at = draw.choice([index for index, token in enumerate(tokens) if token.strip()])
        tokens[at : at + 1] = draw.choice([[draw.choice(junk)]] * 4 + [[], [tokens[at]] * 2])
        yield " ".join(tokens[: at + 1] if draw.random() < 0.05 else tokens)
