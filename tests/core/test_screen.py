"""A command's output, drawn as a terminal would."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.progress import Progress
from tqdm import tqdm

from cloudrl.core.screen import Screen


def drawn(*pieces, height=50):
    screen = Screen(height)
    for piece in pieces:
        screen.write(piece.encode() if isinstance(piece, str) else piece)
    return screen.lines


@pytest.mark.parametrize(
    ("output", "lines"),
    [
        ("a\r\nb\r\n", ["a", "b", ""]),
        ("10%\r100%\rok", ["ok0%"]),
        ("1/3\b\b\b2", ["2/3"]),
        ("long\r\x1b[Kx", ["x"]),
        ("\x1b]0;title\aa\x1b]8;;http://x\x1b\\b\x1b]8;;\x1b\\", ["ab"]),
        ("\x1b]0;a title with no end\nkept", ["", "kept"]),
        ("\x1b[1;38;5;9mred\x1b(B\x1b[m\x1b[?25l\0\tend", ["red\tend"]),
        ("a\nb\nc\x1b[2Fx\x1b[J", ["x"]),
        ("kept\n\x1b[2J\x1b[Hnew", ["kept", "new"]),
        ("a\x1b[999999999A\x1b[999999999D\x1b[3Gb", ["a b"]),
        (b"caf\xe9 ok", ["caf\ufffd ok"]),
        ("x" * 2500, ["x" * 1000, "x" * 1000, "x" * 500]),
    ],
)
def test_codes(output, lines):
    assert drawn(output) == lines


def test_nested_bars_leave_their_last_state_below_what_was_printed():
    output = io.StringIO()
    options = {"file": output, "mininterval": 0, "bar_format": "{desc} {n}/{total}"}
    for epoch in tqdm(range(3), "epoch", **options):
        for _ in tqdm(range(5), "batch", leave=False, **options):
            pass
        tqdm.write(f"done with {epoch}", file=output)

    lines = drawn(output.getvalue())

    assert lines == ["done with 0", "done with 1", "done with 2", "epoch 3/3", ""]


def test_richs_bars_leave_one_line_each():
    console = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, width=60)
    with Progress("{task.description} {task.completed}", console=console) as progress:
        tasks = [progress.add_task(name) for name in "ab"]
        for step in range(4):
            progress.update(tasks[step % 2], advance=1, refresh=True)
        console.print("saved")

    assert drawn(console.file.getvalue()) == ["saved", "a 2", "b 2", ""]


@given(
    st.lists(
        st.sampled_from(["é█", "ab", "\n", "\r", "\x1b[A", "\x1b[31m", "\x1b]0;t\x1b\\", "\x1b[K"])
    ),
    st.integers(1, 20),
)
def test_where_the_output_is_cut_does_not_matter(pieces, size):
    data = "".join(pieces).encode()

    chunks = (data[start : start + size] for start in range(0, len(data), size))

    assert drawn(*chunks, height=3) == drawn(data, height=3)
