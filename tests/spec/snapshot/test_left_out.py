"""The user is told of data that runs would not get, and not of earlier outputs."""

import re

import pytest

import cloudrl


@pytest.fixture
def warned(study, caplog):
    def warned(files, script="", **keys):
        for name in files.split():
            study.write(name, "x")
        study.write(".gitignore", "*.npz\n*.pt\n*.csv\n/absent/\n")
        study.write("t.py", script)
        caplog.clear()
        cloudrl.submit(command="python t.py", dry_run=True, **keys)
        return re.findall(r"ignored files in (\S+)/,", caplog.text)

    return warned


@pytest.mark.parametrize(
    ("files", "script", "keys", "folder"),
    [
        ("demos/.gitkeep demos/a.npz", "", {}, "demos"),
        ("pkg/a.py pkg/maps/README.md pkg/maps/easy/a.npz", "", {}, "pkg/maps"),
        ("absent/a.txt", "glob('absent/*')", {}, "absent"),
        ("absent/a.txt", "", {"params": {"data": "absent"}}, "absent"),
        ("data/.keep data/logs/a.csv data/x/a.npz", "makedirs('data')\nglob('data/x')", {}, "data"),
    ],
)
def test_a_folder_of_data_is_named(warned, files, script, keys, folder):
    assert warned(files, script, **keys) == [folder]


@pytest.mark.parametrize(
    ("files", "script"),
    [
        ("demos/.gitkeep", "listdir('demos')"),
        ("checkpoints/.gitkeep checkpoints/a.pt", "Path('checkpoints')"),
        ("exp/.gitkeep exp/1/progress.csv exp/1/weights/a.pt", "Path('exp')"),
        ("models/.gitkeep models/a.pt", "torch.save(net, f'models/{name}.pt')"),
        ("absent/a.txt", "absent = 1"),
        ("absent/a.txt", "batch = {'absent': row['absent']}  # https://example.org/absent/"),
        ("absent/a.txt", "parser.add_argument('--save-dir', default='absent')"),
    ],
)
def test_others_are_not(warned, files, script):
    assert warned(files, script) == []


def test_each_fix_ends_the_warning(study, warned, caplog):
    assert warned("demos/.gitkeep demos/a.npz") == ["demos"]
    lines = re.findall(r"the line `(.*?)`", caplog.text)

    assert "--input demos=demos" in caplog.text
    assert warned("", inputs={"demos": "demos"}) == []
    assert lines == ["!/demos/", "/demos/"]
    for line in lines:
        study.write(".cloudrlignore", line)
        assert warned("") == []
