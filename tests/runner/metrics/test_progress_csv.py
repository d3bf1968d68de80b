import pytest

NAME = "progress.csv"
PLAIN = "step,a,b\n10,1.5,\n20,,2\n"
POINTS = [("a", 10, 1.5), ("b", 20, 2.0)]
NARROW = "time/total_timesteps,a\n10,1\n20,2\n"
WIDE = "time/total_timesteps,a,b\n10,1,\n20,2,\n30,3,4\n"
ADDED = [("a", 30, 3.0), ("b", 30, 4.0)]

SPELLINGS = {
    "plain": PLAIN,
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.encode("utf-16"),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "csv.writer on Windows": PLAIN.replace("\n", "\r\r\n"),
    "blank lines": "\n" + PLAIN.replace("\n", "\n\n"),
    "semicolons": PLAIN.replace(",", ";"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", ", "),
    "quotes": '"step","a","b"\n"10","1.5",""\n"20","","2"\n',
    "newline in a cell": 'step,note,a,b\n10,"é,""x""\n\n30,y",1.5,\n20,5" disk,,2\n',
    "title": "My run\n" + PLAIN,
    "numpy.savetxt": "# step,a,b\n1.0e+01,1.5,\n2.0e+01,,2\n",
    "pandas index": ",step,a,b\n0,10,1.5,\n1,20,,2\n",
    "header again": "step,a\n10,1.5\nb,step\n2,20\n",
    "wrapped": 'step,a,b\n10,"tensor(1.5000, grad_fn=<Mean>)",\n20,,np.float64(2.0)\n',
    "Ray": "step,a,b,ip,trial_id,config/lr\n10,1.5,,10.128.0.200,123_000,1\n20,,2,,123_000,1\n",
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_at_once_and_byte_by_byte(follow, content):
    whole, growing = follow(NAME).write(content), follow(NAME)
    assert whole.read() == POINTS
    data = whole.path.read_bytes()
    assert [point for byte in data for point in growing.append(bytes([byte])).read()] == POINTS
    assert whole.warnings + growing.warnings == []


def test_text_that_is_not_utf_8_gets_a_warning(follow):
    file = follow(NAME).write("step,é\n1,2\n".encode("latin-1"))
    file.read()
    assert file.warnings == [f"{NAME}, line 1: replaced bytes that are not UTF-8"]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('step,a\n"1,000","1,234"\n"2,000","-1,234,567.5"\n', [1234, -1234567.5]),
        ("step;a\n1.000;1,234\n2.000;\u22121.234,5\n", [1.234, -1234.5]),
        ("step;a\n1000;1.234\n2000;0.5\n", [1.234, 0.5]),
        ("step\ta\n1 000\t0,5\n2'000\t1,234\n", [0.5, 1.234]),
        ('step,a,config/net\n1_000,1.234,"64,64"\n2_000,2.345,"64,64"\n', [1.234, 2.345]),
        ("step,a\n1000,True\n2000,FALSE\n", [1, 0]),
    ],
)
def test_numbers_are_read_as_their_file_writes_them(follow, content, values):
    file = follow(NAME).write(content)
    assert file.read() == [("a", 1000, values[0]), ("a", 2000, values[1])]
    assert file.warnings == []


def test_a_decimal_mark_that_shows_too_late_is_told(follow):
    file = follow(NAME).write("step\ta\n1\t1,234\n2\t0,5\n")
    file.read()
    assert "line 3: a number above may be misread" in file.warnings[0]


@pytest.mark.parametrize(
    ("content", "words"),
    [("1.25,ppo,100\n2.25,ppo,200\n", "no header"), ("step,a\n1,000,5\n", "thousands separator")],
)
def test_a_table_that_gives_nothing_says_why(follow, content, words):
    file = follow(NAME).write(content)
    assert file.read() == []
    assert words in file.warnings[0]


def test_a_last_row_without_a_newline_waits_for_the_end(follow):
    file = follow(NAME).write("step,a\n1,12")
    assert file.read() == []
    assert file.append("3").read(final=True) == [("a", 1, 123.0)]


def test_skipping_learns_the_header_and_the_row_count(follow):
    file = follow(NAME).write("a\n5\n6\n").skip()
    assert file.append("7\n").read() == [("a", 3, 7.0)]


@pytest.mark.parametrize("first_look", ["read", "skip"])
def test_a_wider_header_repeats_no_row(follow, first_look):
    file = follow(NAME).write(NARROW)
    getattr(file, first_look)()
    assert file.write(WIDE, "r+b").read() == ADDED
    assert file.append("40,5,\n").read() == [("a", 40, 5.0)]


@pytest.mark.parametrize("mode", ["r+b", "wb"])
def test_a_widening_seen_half_done_repeats_no_row(follow, mode):
    # Writers flush kilobytes at a time, so the header and the first row arrive together.
    for written in [0, *range(WIDE.index("20,"), len(WIDE))]:
        file = follow(NAME).write(NARROW).skip()
        points = file.write(WIDE[:written], mode).read()
        assert points + file.write(WIDE, mode).read() == ADDED, written


@pytest.mark.parametrize(
    ("retry", "expected"),
    [
        ("time/total_timesteps,a\n10,1\n", [("a", 10, 1.0)]),
        ("time/total_timesteps,a\n10,7\n20,8\n", [("a", 10, 7.0), ("a", 20, 8.0)]),
        ("time/total_timesteps,a,b\n10,7,\n", [("a", 10, 7.0)]),
    ],
    ids=["same start", "other values", "other values and a wider header"],
)
def test_a_retry_that_starts_over_is_new(follow, retry, expected):
    assert follow(NAME).write(NARROW).skip().write(retry).read() == expected


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("step,a\n1\n2,2\n", "line 2: skipped a row that does not fit the header"),
        ("step,a\n1,1,5\n2,2\n", "line 2: skipped a row that does not fit the header"),
        ("1,1\nstep,a\n2,2\n", "line 1: skipped rows that have no header"),
        ("step,a\n1k,1\n2,2\n", "line 2: skipped a row whose step is no number (1k)"),
        ("step,a\n1,50%\n2,2\n", "line 2: skipped a cell that is no plain number (a: 50%)"),
        ("step,a\n1,n/a\n2,2\n", "line 2: skipped a cell that is no plain number (a: n/a)"),
        ("step,a,a\n2,2,3\n", "line 1: skipped a second column of the same name (a)"),
        ('step,a\n2,2\n3,"3\n4,4\n', "line 3: skipped everything after a quote"),
    ],
)
def test_what_is_ambiguous_is_skipped_with_a_warning(follow, content, warning):
    file = follow(NAME).write(content)
    assert file.read(final=True) == [("a", 2, 2.0)]
    (told,) = file.warnings
    assert told.startswith(f"{file.path.name}, {warning}")
