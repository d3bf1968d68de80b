from dataclasses import replace
from html.parser import HTMLParser

from cloudrl.core.records import Settings
from cloudrl.ui.static_report import static_report
from tests.analysis.test_verdicts import STEPS, reported, run


def parsed(text):
    """The tags with their attributes, and the words, of a page whose every name is this text."""
    settings = Settings(env={text: text}, commit="c0ffee", uncommitted=[text], image=text)
    runs = [
        replace(
            run(seed, STEPS, level + seed, ["python", text], env=f"{text}{task}", x=[text, level]),
            experiment=text,
            settings=settings,
        )
        for seed in range(5)
        for level in (0, 50)
        for task in "AB"
    ]
    report = reported([*runs, replace(runs[0], points=None, left_out=text)])
    tags, words = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda *tag: tags.append(tag)
    parser.handle_data = words.append
    parser.feed(static_report(replace(report, metric=text)))
    return tags, "".join(words)


def test_users_text_stays_text_everywhere():
    markup = "</title></style><script>alert(1)</script>&amp;{{7*7}}"

    (tags, words), (plain_tags, plain_words) = parsed(markup), parsed("$plain")

    assert tags == plain_tags
    assert words.count(markup) == plain_words.count("$plain") > 50
