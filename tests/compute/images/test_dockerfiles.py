"""The supplied Dockerfiles, built on a stand-in base and then run."""

import json
import subprocess
from pathlib import Path

import pytest
from pip._internal.models.index import PyPI

from tests.testbed.environment import loopback
from tests.testbed.images import wheels
from tests.testbed.images.builder import NATIVE

pytestmark = pytest.mark.timeout(900)  # the first test builds the base

IMAGES = Path(__file__).parents[3] / "images"

DESCRIBE = """
import importlib.metadata, json, sys
packages = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
print(json.dumps({"prefix": sys.prefix, "packages": packages}))
"""
COMPILE_AND_LOAD_EGL = """
import ctypes, subprocess, sysconfig
command = ["gcc", "-shared", "-xc", "-", "-o/tmp/a.so", "-I" + sysconfig.get_path("include")]
subprocess.run(command, input=b"#include <Python.h>", check=True)
ctypes.CDLL("libEGL.so.1")
"""


@pytest.fixture
def build(study, buildx, base_image):
    def build(*flags, apt="", **given):
        # The apt packages, and bytecode under emulation, would each take minutes.
        values = {"BASE_IMAGE": base_image, "APT_PACKAGES": apt, "UV_COMPILE_BYTECODE": 0} | given
        arguments = (f"--build-arg={name}={value}" for name, value in values.items())
        return study.json("build", *arguments, "--network", "host", *flags)

    return build


@pytest.fixture
def pytorch(tmp_path):
    """Like PyTorch's indexes, which also have old copies of common packages."""
    names = ["whl/cpu/torch-99.0+cpu", "whl/cu121/torch-99.0+cu121", "whl/cu121/six-1.0"]
    with wheels.serve(tmp_path / "indexes", names) as address:
        yield f"{address}/whl"


def docker(*arguments):
    result = subprocess.run(["docker", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run(image, *command, folder=None, architecture=NATIVE, network="none"):
    """As a user whom the image does not know, and who has no home."""
    flags = [f"--platform=linux/{architecture}", "--user=4321:4321", f"--network={network}"]
    flags += [f"--env={name}={value}" for name, value in loopback("http://127.0.0.1:1").items()]
    if folder:
        flags += [f"--volume={folder}:/code", "--workdir=/code"]
    return docker("run", "--rm", *flags, image, *command)


def packages(image, *python, **options):
    seen = json.loads(run(image, *python, "-c", DESCRIBE, **options))
    assert seen["prefix"] == "/opt/venv"
    return seen["packages"]


def test_what_init_writes_builds_and_trains_on_the_docker_queue(study, native_base_image):
    study.run("init")
    arguments = {"BASE_IMAGE": native_base_image, "APT_PACKAGES": "", "UV_COMPILE_BYTECODE": "0"}
    keys = {"command": "python ppo.py", "build": {"args": arguments, "network": "host"}}
    study.write("cloudrl.yaml", json.dumps(keys))

    result = study.json("submit", "--queue", "docker", "--build", "--param", "total-timesteps=2000")

    assert result["runs"][0]["metrics"]["episodic_return"] > 10
    built = study.json("build")
    assert built["built"] == []
    assert {"boto3", "gymnasium", "numpy"} <= packages(built["image"], "python").keys()


@pytest.mark.long
def test_the_example_trains_on_both_architectures(study, build, registry):
    study.run("init")
    study.root.chmod(0o777)
    name = f"{registry.host}/study"

    built = build("--push", "--tag", name, "--platform", "linux/amd64,linux/arm64")

    assert built["platforms"] == built["built"] == ["linux/amd64", "linux/arm64"]
    assert registry.writes() > 0
    index = json.loads(docker("buildx", "imagetools", "inspect", "--raw", built["image"]))
    digests = {each["platform"]["architecture"]: each["digest"] for each in index["manifests"]}
    assert sorted(digests) == ["amd64", "arm64"]
    for architecture, machine in [("amd64", "x86_64"), ("arm64", "aarch64")]:
        line = f"uname -m; ls -A /app; mkdir {machine}; cd {machine}; echo start; "
        line += "python ../ppo.py --total-timesteps 2000"
        image = f"{name}@{digests[architecture]}"
        output = run(image, "sh", "-ec", line, folder=study.root, architecture=architecture)
        assert output.startswith(f"{machine}\nstart\n")  # and so /app holds no code
        assert "final return" in output
        assert "episodic_return" in (study.root / machine / "metrics.jsonl").read_text()


@pytest.mark.long
@pytest.mark.skipif(NATIVE != "amd64", reason="The GPU image has no build for arm64")
def test_the_gpu_image_takes_requirements_where_pyproject_lists_nothing(study, build, pytorch):
    study.write("pyproject.toml", '[project]\nname = "a"\nversion = "1"\ndependencies = []\n')
    study.write(
        "requirements.txt", f"--extra-index-url {pytorch}/cu121\n-c constraints.txt\nsix\ntorch"
    )
    study.write("constraints.txt", "six==1.15.0\n")

    image = build("--variant", "gpu", apt="tree")["image"]

    installed = packages(image, "python3")
    assert (installed["six"], installed["torch"]) == ("1.15.0", "99.0+cu121")
    assert {"boto3", "pip"} <= installed.keys()
    assert run(image, "tree", "--version").startswith("tree v")
    run(image, "python", "-c", COMPILE_AND_LOAD_EGL)
    variables = run(image, "printenv", "LD_LIBRARY_PATH", "NVIDIA_DRIVER_CAPABILITIES")
    assert "cuda" not in variables
    assert "graphics" in variables


@pytest.mark.long
@pytest.mark.parametrize(("pin", "version"), [("", "99.0+cpu"), ("==99.0+cu121", "99.0+cu121")])
def test_the_cpu_image_takes_cpu_wheels_unless_a_pin_forbids(study, build, pytorch, pin, version):
    study.write("requirements.txt", f"--extra-index-url {pytorch}/cu121\ntorch{pin}\n")
    study.write("uv.toml", 'allow-insecure-host = ["*"]\n')
    # uv has no setting for where PyTorch's indexes are, so a proxy stands in for their host.
    direct = f"{PyPI.netloc},{PyPI.file_storage_domain},127.0.0.1"

    image = build(HTTPS_PROXY=pytorch.removesuffix("/whl"), NO_PROXY=direct)["image"]

    assert packages(image, "python")["torch"] == version


@pytest.mark.long
def test_pyproject_beats_requirements_and_keeps_its_own_boto3(study, build):
    study.write("requirements.txt", "iniconfig\n")
    study.write(
        "pyproject.toml",
        """
        [project]
        name = "study"
        dynamic = ["version"]
        readme = "README.md"
        dependencies = ["boto3==1.35.2"]
        optional-dependencies = {wanted = ["idna"], other = ["iniconfig"]}
        [dependency-groups]
        plots = ["cycler"]
        """,
    )

    image = build("--extra=wanted", "--group=plots", UV_COMPILE_BYTECODE=1)["image"]

    installed = packages(image, "python")
    assert installed["boto3"] == "1.35.2"
    assert {"idna", "cycler"} <= installed.keys()
    assert not {"iniconfig", "study"} & installed.keys()
    assert run(image, "find", "/opt/venv", "-path", "*/idna/*.pyc")


@pytest.mark.long
def test_a_lock_is_followed_and_uv_run_does_not_sync(study, build):
    bare = build()["image"]
    assert "boto3" in packages(bare, "python")
    study.write(
        "pyproject.toml",
        """
        [project]
        name = "study"
        version = "1"
        dependencies = ["six>=1.15"]
        optional-dependencies = {wanted = ["idna>=3.4"], other = ["iniconfig>=2"]}
        [dependency-groups]
        plots = ["cycler>=0.11"]
        dev = ["iniconfig>=2"]
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        """,
    )
    study.root.chmod(0o777)
    run(bare, "uv", "lock", "--resolution=lowest-direct", folder=study.root, network="host")

    study.write("cloudrl.yaml", "build: {extras: [wanted, 'gpu:other'], groups: plots}")

    installed = packages(build()["image"], "uv", "run", "python", folder=study.root)

    assert [installed[name] for name in ("six", "idna", "cycler")] == ["1.15.0", "3.4", "0.11.0"]
    assert "boto3" in installed
    assert not {"iniconfig", "study"} & installed.keys()
    assert not (study.root / ".venv").exists()


def test_both_files_install_dependencies_alike():
    cpu, gpu = (
        (IMAGES / f"{variant}.Dockerfile").read_text().split("\n# The environment, and")[1]
        for variant in ("cpu", "gpu")
    )

    assert cpu == gpu
