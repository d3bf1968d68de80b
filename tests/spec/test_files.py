import pytest

from cloudrl.core.errors import Refused
from cloudrl.spec import yaml_file
from cloudrl.spec.text_file import read_text
from cloudrl.spec.yaml_file import read_yaml, read_yaml_1_1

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
    assert read_yaml(file, old_booleans=True).plain[:3] == [True, "n", 10]
    assert read_yaml_1_1(file) == [True, "n", 8, 1e-5, 16, 90, "2020-01-01"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"a: !!python/tuple [1]", "Only plain YAML values"),
        (b"a: 1\na: 2", "line 2: 'a' is given twice"),
        (b"a: &loop {<<: *loop}", "nested more than"),
        ("a:\xa01\nb: 2".encode(), "no-break spaces"),
        (b"a: {<<: 1}", "<< takes a mapping"),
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
def test_a_large_file_is_refused_unparsed_at_the_same_count(monkeypatch, text, count):
    padded = text + "#" * 20_000
    monkeypatch.setattr(yaml_file, "MOST_VALUES", count)
    assert (
        yaml_file.parse_yaml(padded, "file").meaning == yaml_file.parse_yaml(text, "file").meaning
    )

    monkeypatch.setattr(yaml_file, "MOST_VALUES", count - 1)
    for past in (text, padded + "\n]"):  # the full parser would name that bracket
        with pytest.raises(Refused, match=f"more than {count - 1} values"):
            yaml_file.parse_yaml(past, "file")
