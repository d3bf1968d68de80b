import itertools
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

import cloudrl
from cloudrl.analysis.curves import aggregate_curves
from cloudrl.analysis.series import Series
from cloudrl.ui.paper.markup import latex
from cloudrl.ui.paper.table import paper_table
from tests.analysis.made_up import STEPS, group, reported, run

HOSTILE = [r"[a]_b & 100% $x$ \input{y} #1 ~^", '*<|>--`"q"`', "λ=0.9 é 世界 🙂", "_hidden"]
SIGNS = "ß ø Æ ł µ ° ² — \N{RIGHT SINGLE QUOTATION MARK} “ ” → ≈ ϵ ·"


def study(levels, tasks, **settings):
    runs = [
        each
        for n, task in enumerate(tasks)
        for algo, level in levels.items()
        for each in group(
            STEPS * 10 ** (n % 4), level * (n + 1) * np.tanh(STEPS / 1e3), env=task, algo=algo
        )
    ]
    return reported(runs, label={f"algo={name}": name for name in levels}, **settings)


def table_of(report):
    """The Markdown table's cells by their row's name, and the notes under it."""
    table, notes, _ = paper_table(report, Path("t.md")).split("\n\n")
    rows = (line[2:-2].split(" | ") for line in table.splitlines())
    return {name: cells for name, *cells in rows}, notes


def with_losses(lost, **settings):
    """`lost` has how many seeds of five diverge, by configuration and task."""
    runs = [
        run(seed, STEPS, np.nan if seed < lost.get(algo + task, 0) else level + seed, **params)
        for algo, level in zip("abc", (10, 100, 50), strict=True)
        for task in "AB"
        for params in [{"algo": algo, "env": task}]
        for seed in range(5)
    ]
    return reported(runs, label={f"algo={name}": name for name in "abc"}, **settings)


def test_only_a_verdict_is_bold():
    clear, close = study({"a": -2, "b": 100}, "AB"), study({"a": 1, "b": 100, "c": 100.0001}, "AB")

    assert paper_table(clear, Path("t.md")).splitlines()[:4] == [
        "| Task | a | b |",
        "| :-- | --: | --: |",
        "| A | -1.98 ± 0.02 | **100.02 ± 0.02** |",
        "| B | -3.98 ± 0.02 | **200.02 ± 0.02** |",
    ]
    assert "**" not in "".join(paper_table(close, Path("t.md")).splitlines()[2:4])


@pytest.mark.parametrize(
    ("scores", "cell"),
    [
        (5000 + 300 * np.arange(5), "5600 ± 589"),
        (0.004 + 0.0002 * np.arange(5), "0.0044 ± 0.0004"),
        (1e-9 * (40 + 2 * np.arange(5)), "4.4e-08 ± 4e-09"),
        (500 + 1e-6 * np.arange(5), "500.0 ± 0.1"),
        ([500] * 5, "500"),
        ([500, 500, 500, 500, 400], "480 [355, 536]"),
        ([500, 500, 500, 500, 499.999], "500.0 [499.9, 500.1]"),
    ],
)
def test_digits_fit_each_task_and_never_make_an_interval_certain(scores, cell):
    tasks = {"A": scores, "tiny": np.arange(5) / 1e5, "huge": np.arange(5) * 1e5}
    runs = [run(n, [1], score, env=k) for k, own in tasks.items() for n, score in enumerate(own)]

    assert table_of(reported(runs))[0]["A"] == [cell]


def test_lost_seeds_are_marked_and_nothing_vanishes():
    rows, notes = table_of(with_losses({"bA": 3, "cA": 5, "cB": 5}))

    assert rows["Task"] == ["a", "b", "c"]
    assert rows["A †"] == ["12.0 ± 2.0", "103.5 (2/5 seeds)", "\N{EN DASH} (0/5 seeds)"]
    assert rows["B"][1] == "102 ± 2"  # it beats a, but c had no say
    assert rows["Normalised IQM †"][1].endswith("(7/10 seeds)")
    assert notes == "Higher is better. † A verdict is withheld."
    rows, _ = table_of(with_losses({"aB": 5, "bB": 5, "cB": 5}))
    assert rows["B"] == ["\N{EN DASH} (0/5 seeds)"] * 3


@pytest.mark.slow
def test_a_task_on_which_every_seed_is_lost_keeps_its_panel():
    figure = cloudrl.figure(with_losses({"aB": 5, "bB": 5, "cB": 5}))

    assert [(axes.get_title(), len(axes.lines)) for axes in figure.axes] == [("A", 3), ("B", 0)]


@pytest.mark.slow
def test_the_figure_marks_lost_seeds_and_says_which_way_is_better():
    report = with_losses({"bA": 1, "cA": 5, "cB": 5}, mode="min")

    figure = cloudrl.figure(report)

    (legend,), marks = figure.legends, figure.axes[0].get_legend()
    assert [t.get_text() for t in legend.get_texts()] == ["a", "b (9/10 seeds)", "c (0/10 seeds)"]
    assert [text.get_text() for text in marks.get_texts()] == ["4/5 seeds", "0/5 seeds"]
    for note in (legend.get_title().get_text(), table_of(report)[1]):
        assert note.startswith("Lower is better; normalised, higher is.")


def noisy(**settings):
    rng = np.random.default_rng(0)
    references = {"A": (0, 100), "B": (-50, 200)} if settings.pop("references", False) else None
    runs = [
        run(seed, STEPS * length, STEPS / 1e3 * rate + rng.normal(0, 5, 100), env=task, algo=rate)
        for task, length in (("A", 1), ("B", 3))
        for rate in (1, 1.05)
        for seed in range(5)
    ]
    return reported(runs, references, **settings)


@pytest.mark.parametrize(
    "settings", [{}, {"references": True}, {"smooth": 0.3}, {"last": 40}, {"mode": "min"}]
)
def test_the_curve_across_tasks_ends_at_the_tables_number(settings):
    report = noisy(**settings)

    found, (rows, _) = aggregate_curves(report), table_of(report)

    assert found.ends_at_score
    cells = next(cells for name, cells in rows.items() if name.startswith("Normalised IQM"))
    for curve, total, cell in zip(found.curves, report.aggregates, cells, strict=True):
        end = curve.mean[-1], curve.low[-1], curve.high[-1]
        assert end == pytest.approx((total.iqm, *total.ci))
        assert end == pytest.approx(list(map(float, re.findall(r"[\d.]+", cell))), abs=0.005)
        assert abs(curve.mean[-1] - curve.mean[-2]) < 0.03 * np.ptp(curve.mean)


@pytest.mark.slow
@pytest.mark.parametrize("score", ["final", "auc", "steps-to:50"])
def test_only_a_curve_that_ends_at_the_score_has_its_name(score):
    (axes,) = cloudrl.figure(noisy(score=score, panels="aggregate")).axes

    assert (axes.get_ylabel() == "Normalised IQM") == (score == "final")


def test_markdown_keeps_users_text_as_text():
    header = paper_table(study(dict.fromkeys(HOSTILE, 1), "A"), Path("t.md")).splitlines()[0]

    cells = [cell.strip() for cell in re.split(r"(?<!\\)\|", header)][2:-1]
    assert [re.sub(r"\\(.)", r"\1", cell) for cell in cells] == HOSTILE
    assert not re.search(r"(?<!\\)[<*`$\[]", header)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="Install texlive-latex-base")
@pytest.mark.parametrize("score", ["final", "steps-to:1.5"])
def test_the_latex_compiles(tmp_path, score):
    report = study(
        dict(zip(HOSTILE, range(-1, 3), strict=True)), [f"{x}{SIGNS}" for x in HOSTILE], score=score
    )
    (tmp_path / "t.tex").write_text(paper_table(report, Path("t.tex")))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{t}\end{document}"
    )

    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True
    )

    assert done.returncode == 0, done.stdout.decode(errors="replace")


@pytest.mark.slow
@pytest.mark.parametrize(("count", "tasks"), list(itertools.product((2, 8), (1, 12))))
def test_the_figure_fits_its_page_with_no_text_over_other_text(count, tasks):
    levels = {f"A rather long name, number {n}": 1000 * n for n in range(count)}
    names = [f"SpaceInvaders{n}NoFrameskip-v4" for n in range(tasks)]

    figure = cloudrl.figure(study(levels, names))

    figure.draw_without_rendering()
    assert figure.get_figwidth() == (3.25 if tasks == 1 else 6.75)
    assert [a.get_title() for a in figure.axes[tasks:]] == ["All tasks", "Performance profile"][
        : tasks - 1
    ]
    colours = {(line.get_label(), line.get_color()) for a in figure.axes for line in a.lines}
    assert len(colours) == len({colour for _, colour in colours}) == count
    texts = figure.legends[0].findobj(Text)
    for axes in figure.axes:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label]
        for axis in (axes.xaxis, axes.yaxis):
            low, high = axis.get_view_interval()
            ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=True)
            texts += [text for at, text in ticks if low <= at <= high]
    assert "100k" in [text.get_text() for text in texts]
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.slow
def test_the_figure_obeys_its_settings_and_can_be_edited(tmp_path):
    zigzag = group(STEPS, np.arange(100) % 2, algo="_a $x^$") + group(STEPS, 0, algo="b")
    texts = {"title": "From $10 to 50% of $20", "y_label": "$ in, 5% $ out"}
    settings = {**texts, "size": "5x2", "smooth": 0.2, "order": "algo=b"}

    figure = cloudrl.figure(reported(zigzag, **settings))
    figure.axes[0].set_ylim(0, 2)
    figure.savefig(tmp_path / "f.pdf")

    assert (figure.get_suptitle(), figure.axes[0].get_ylabel()) == tuple(texts.values())
    assert list(figure.get_size_inches()) == [5, 2]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["algo=b", "algo=_a $x^$"]
    assert np.ptp(figure.axes[0].lines[1].get_ydata()) < 0.2
    assert b"/Type3" not in (tmp_path / "f.pdf").read_bytes()


def test_latin_letters_and_common_signs_need_no_code_in_latex():
    assert "U+" not in latex(SIGNS)


@pytest.mark.slow
def test_titles_still_fit_once_a_long_label_has_taken_their_room():
    label = "Average undiscounted episodic return over evaluation episodes"
    settings = {"size": "3.25", "y_label": label, "title": label}

    figure = cloudrl.figure(study({"a": 1, "b": 2}, "AB", **settings))

    figure.draw_without_rendering()
    boxes = [t.get_window_extent() for a in figure.axes for t in (a.title, a.xaxis.label)]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.slow
def test_a_lone_point_at_the_end_of_the_axis_is_drawn_whole():
    axes = cloudrl.figure(reported(group([100], 1, a=1) + group([200], 2, a=2))).axes[0]

    assert not any(line.get_clip_on() for line in axes.lines)


def test_a_figure_of_runs_that_all_lack_a_score_does_not_call_them_unfinished():
    with pytest.raises(cloudrl.Refused, match="no run has a score"):
        cloudrl.figure(reported(group(STEPS, 1), score="at:1M"))


@pytest.mark.slow
def test_a_quicker_runs_share_of_time_is_not_called_a_share_of_training():
    runs = [r for n in (1, 2) for r in group(STEPS * n, 1, env=n)]
    timed = [replace(r, points=Series(r.points.columns()[[0, 1, 0]])) for r in runs]

    figure = cloudrl.figure(reported(timed, x_axis="time", panels="aggregate"))

    assert figure.axes[0].get_xlabel() == "% of longest time"
