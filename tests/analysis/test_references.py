import pytest

from cloudrl.analysis.references import read_references
from cloudrl.core.errors import Refused


def read(tmp_path, text):
    (tmp_path / "scores.csv").write_text(text, "utf-16")
    return read_references(tmp_path / "scores.csv")


@pytest.mark.parametrize(
    "text",
    [
        "Random and human scores\n\ntask,random,human\nPong,-20.7,14.6",
        "sep=;\ntask;random;human\nPong;-20,7;14,6",
        "task,random,human\nPong,\N{MINUS SIGN}20.7,14.6",
        "sep=;\nPong;-20,7;14,6",
        "Random, human and more\ntask,random,human\nPong,-20.7,14.6",
        'task,random,human\nPong,"-20,7","14,6"',
        ",random,human\nPong,-20.7,14.6",
        ",game,random,human\n0,Pong,-20.7,14.6",
        "name,task,random,human\n,Pong,-20.7,14.6",
    ],
)
def test_a_table_means_the_same_however_it_was_exported(tmp_path, text):
    assert read(tmp_path, text) == {"Pong": (-20.7, 14.6)}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("task;min;max\nPong;0;1,234", "line 2: '1,234' of 'Pong' is ambiguous"),
        ('task,min,max\nPong,0.5,"1,234"', "line 2: '1,234' of 'Pong' is ambiguous"),
        ("task;min;max\nPong;0,5;1.234", "line 2: '1.234' of 'Pong' is ambiguous"),
        ("random,human\n-20.7,14.6", "task, min and max"),
        ("Scores\ntask,min,max\nPong,1,n/a", "line 3: 'Pong' needs two different numbers"),
    ],
)
def test_a_table_without_tasks_or_scores_is_refused(tmp_path, text, words):
    with pytest.raises(Refused, match=words):
        read(tmp_path, text)
