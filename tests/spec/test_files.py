import pytest

from cloudrl.core.errors import Refused
from cloudrl.spec import yaml_file
from cloudrl.spec.text_file import read_text
from cloudrl.spec.yaml_file import parse_yaml, read_yaml, read_yaml_1_1

TEXT = "a: 1\r\nb: é\r\n"


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
def test_text_is_the_same_in_any_unicode_encoding(saved, encoding, bom):
    assert read_text(saved((bom + TEXT).encode(encoding))) == TEXT


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("latin-1"),
        b"\xef\xbb\xbfa\n\xe9\n",
        "\u010a\nb".encode("utf-16")[:-1],  # the first character holds the byte of a line feed
    ],
)
def test_bytes_that_are_no_text_are_refused_with_their_line(saved, data):
    with pytest.raises(Refused, match="line 2: this is not UTF-8"):
        read_text(saved(data))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("start", [b"", b"---\n"])
def test_each_kind_of_yaml_file_keeps_its_values(saved, start):
    file = saved(start + b"[yes, n, 010, 1e-5, 0x10, 1:30, 2020-01-01]")

    assert read_yaml(file).plain == ["yes", "n", 10, 1e-5, "0x10", "1:30", "2020-01-01"]
    assert parse_yaml(read_text(file), "", old_booleans=True).plain[:3] == [True, "n", 10]
    assert read_yaml_1_1(file) == [True, "n", 8, 1e-5, 16, 90, "2020-01-01"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"a: !!python/tuple [1]", "Only plain YAML values"),
        (b"a: 1\na: 2", "line 2: 'a' is given twice"),
        (b"a: &loop {<<: *loop}", "nested more than"),
        ("a:\xa01\nb: 2".encode(), "no-break spaces"),
        (b"a: {<<: 1}", "<< takes a mapping"),
        (b"a:\n\tb: 1", "line 2: .* Use spaces, not tabs"),
        (b"a: 1\nb: \x01", "line 2: remove the control character"),
        (b"a: " + b"[" * 60 + b"]" * 60, "nested more than"),
    ],
)
def test_yaml_1_1_is_checked_like_any_other(saved, data, words):
    with pytest.raises(Refused, match=words):
        read_yaml_1_1(saved(data))


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("a: [1, 'b, c', {d: , e}]  # f, g\nh:\n- 1,2,3\n- - i: |\n      - j\n      - k\n", 12),
        ("a:\n" + "- 1\n" * 20 + "- - - 2\n", 25),
        ("a: &a {b: [1, 2]}\nc: {<<: *a, d: *a}\n", 14),
        (f"&k {'k' * 70}: &a [&b {'x' * 130}, *b]\nc: [*k, &a [], *a]\n", 13),
    ],
)
def test_a_large_file_is_refused_before_it_is_built(monkeypatch, text, count):
    monkeypatch.setattr(yaml_file, "MOST_VALUES", count)
    assert parse_yaml(text, "file").content

    monkeypatch.setattr(yaml_file, "MOST_VALUES", count - 1)
    with pytest.raises(Refused, match=f"more than {count - 1} values"):
        parse_yaml(text + "z: *unknown", "file")  # building it would name that alias


def test_what_yaml_1_2_added_is_read(saved):
    file = saved("é: &a [:99, 1:, 'b :c']\r\nd: &a {\"e\" :2}\r\nf: [*a]\r\ng: [é, 😀]".encode())
    expected = {"é": [":99", "1:", "b :c"], "d": {"e": 2}, "f": [{"e": 2}], "g": ["é", "😀"]}

    assert read_yaml(file).plain == read_yaml_1_1(file) == expected
    last = read_yaml(file).content["g"]
    assert (last.text, last.line) == ("[é, 😀]", 4)
