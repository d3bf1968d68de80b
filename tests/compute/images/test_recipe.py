import pytest

import cloudrl
from cloudrl.compute.images.context import sources
from cloudrl.compute.images.recipe import Recipe
from cloudrl.core.errors import Refused
from cloudrl.manage.init import init
from cloudrl.spec.experiment import BuildSettings


def recipe(root, variant="cpu", **settings):
    return Recipe.of(root, variant, BuildSettings(**settings))


@pytest.mark.parametrize(
    ("dockerfile", "expected"),
    [
        ("COPY a.txt lib/*.whl /deps/", ["a.txt", "lib/*.whl"]),
        ('add --chown=1:1 ["my file", "/x"]', ["my file"]),
        ("COPY \\\n  # why\n  ./a \\\n  ../b /x/", ["a", "b"]),
        ("COPY --from=builder /out /out\nADD https://example.com/a /a\n# COPY no /x", []),
        (
            "RUN --mount=type=cache,target=/c --mount=type=bind,source=uv.lock,target=l x",
            ["uv.lock"],
        ),
        ("RUN --mount=target=/src make", ["."]),
        ("COPY ${FILE} /x", ["."]),
    ],
)
def test_what_a_dockerfile_takes(dockerfile, expected):
    assert list(sources(dockerfile)) == expected


def test_the_tag_follows_dependencies_and_arguments_but_not_code(tmp_path):
    init(tmp_path)
    tag = recipe(tmp_path).tag

    (tmp_path / "ppo.py").write_text("edited")
    assert recipe(tmp_path).tag == tag
    assert recipe(tmp_path, args={"BASE_IMAGE": "other"}).tag != tag
    (tmp_path / "requirements.txt").write_text("torch")
    assert recipe(tmp_path).tag != tag


def test_the_tag_follows_the_python_version_and_the_variants_own_extras_and_groups(tmp_path):
    choices = [{}, {"extras": "a"}, {"groups": "a"}, {"extras": ["a", "b"]}]
    tags = [recipe(tmp_path, **each).tag for each in choices]

    assert len(set(tags)) == len(choices)
    assert recipe(tmp_path, extras=["b", "cpu:a", "gpu:c"]).tag == tags[-1]
    (tmp_path / ".python-version").write_text("3.10\n")
    assert recipe(tmp_path).tag not in tags
    assert recipe(tmp_path).installs_nothing


@pytest.mark.parametrize(
    ("file", "extra", "problem"),
    [
        ("pyproject.toml", "a,b", "not one extra or group"),
        ("pyproject.toml", "--upgrade", "not one extra or group"),
        ("requirements.txt", "a", "come from pyproject.toml"),
        ("Dockerfile", "a", "Dockerfile has no `ARG EXTRAS`"),
    ],
)
def test_an_extra_that_would_not_be_installed_is_refused(
    tmp_path, monkeypatch, file, extra, problem
):
    (tmp_path / file).touch()
    monkeypatch.chdir(tmp_path)

    with pytest.raises(Refused, match=problem):
        cloudrl.build(extras=[extra])


@pytest.mark.parametrize(
    ("variant", "file", "text", "warning"),
    [
        ("cpu", "uv.lock", 'name = "nvidia-cublas"', "uv.lock pins CUDA"),
        ("cpu", "uv.lock", 'name = "nvidia-cublas"\nversion = "2.9+cpu"', None),
        ("cpu", "requirements.txt", "torch==2.4.1+cu121", "requirements.txt pins CUDA"),
        ("cpu", "requirements.txt", "torch\nnvidia-ml-py\njax", None),
        ("cpu", "setup.py", "setup(install_requires=[])", "setup.py is not read"),
        ("gpu", "requirements.txt", "numpy\njax>=0.4", "JAX is listed without CUDA"),
        ("gpu", "requirements.txt", "jax[cuda12]\nnvidia-cublas", None),
    ],
)
def test_what_would_build_and_then_disappoint_is_warned_of(tmp_path, variant, file, text, warning):
    (tmp_path / file).write_text(text)

    warnings = list(recipe(tmp_path, variant).warnings())

    assert [each.startswith(warning) for each in warnings] == ([True] if warning else [])


def test_the_dockerfile_from_init_is_the_projects_own_once_edited(tmp_path):
    init(tmp_path)
    assert "nvidia/cuda" in recipe(tmp_path, "gpu").dockerfile

    (tmp_path / "Dockerfile").write_text("FROM mine")
    assert recipe(tmp_path, "gpu").dockerfile == "FROM mine"


def test_copying_everything_brings_no_keys_no_store_and_nothing_ignored(tmp_path):
    for name in ("a.py", ".env", ".cloudrl/x", ".git/HEAD", "data/big", "data/keep"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "Dockerfile").write_text("COPY . /app")
    (tmp_path / ".dockerignore").write_text("# data\r\ndata\r\n!data/keep\r\n.dockerignore\r\n")

    assert [name for name in recipe(tmp_path).files if name != ".dockerignore"] == [
        "a.py",
        "data/keep",
    ]
