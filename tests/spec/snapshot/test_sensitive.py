"""Keys stay out of the snapshot, inputs and images, and what only looks like one goes in."""

import json
import subprocess

import pytest

from cloudrl.compute.images.recipe import Recipe
from cloudrl.core.errors import Refused
from cloudrl.core.store.archives import unpack
from cloudrl.core.store.root import Store
from cloudrl.spec.experiment import BuildSettings
from cloudrl.spec.snapshot.archive import snapshot_code, snapshot_input
from cloudrl.spec.snapshot.sensitive import CHUNK, Screen

RANDOM = "m4deUp7Kx9Qz2Lw8Rt5Vb3Ny"
BEGIN, END = "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----"
PEM = f"{BEGIN}\nmadeUpKeyBody\n{END}\n"
KEYS = {
    "id_rsa": "by its name",
    "deploy": PEM,
    "from-windows": PEM.replace("\n", "\r\n").encode("utf-16"),
    "locked": PEM.replace("\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n", 1),
    "account.json": json.dumps({"type": "service_account", "private_key": PEM}),
    "setenv.sh": "export HUB=madeUpKnownToken",
    "long.csv": "." * (CHUNK - 5) + "madeUpKnownToken",
    "conf/hub.yaml": f"lr: 1\nhub_token: {RANDOM}\n",
    "docker.json": json.dumps({"auths": {"r": {"auth": RANDOM}}}, separators=",:"),
    "keys.py": f'API_KEY = "sk-{RANDOM}"\n',
    "wandb_key.txt": f"{RANDOM}\n",
}
LOOKALIKES = {
    "pem.py": f'HEADER = "{BEGIN}"\nFORM = "{BEGIN}\\n{{body}}\\n{END}"\n',
    "README.md": f"{BEGIN}\n...\n{END}\nexport HF_TOKEN=your_token\npg://user:password@db\n",
    "ca.pem": "-----BEGIN CERTIFICATE-----\nmadeUp\n-----END CERTIFICATE-----\n",
    "scene.json": json.dumps({"token": "0f3a9c41d27be865", "eos_token": "</s>", "key": RANDOM}),
    "vocab.json": '{"password":104233,"token":"0f3a9c41d27be865"}',
    "client.py": 'api_key = "sk-no-key-required"\n',
}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "madeUpKnownToken")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-no-key-required")
    monkeypatch.setenv("DEPLOY", PEM)
    root = tmp_path / "project"
    write(root, KEYS | LOOKALIKES)
    write(tmp_path, {".aws/credentials": "by its folder"})
    (root / "settings").symlink_to(tmp_path / ".aws/credentials")
    return root


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def git(folder, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout


def commit(folder):
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(folder, *arguments)


def test_code_inputs_and_images_are_judged_alike(root, monkeypatch):
    monkeypatch.delenv("DEPLOY")
    code, data = snapshot_code(root), snapshot_input("data", root, Screen(root))
    write(root, {"Dockerfile": "COPY * /app/", ".cloudrl/log": "", ".git/config": ""})
    image = Recipe.of(root, "cpu", BuildSettings())

    assert set(code.withheld) == {*KEYS, "settings"}
    assert code.withheld["setenv.sh"] == "holds the value of HUB_TOKEN"
    assert set(code.index) == set(LOOKALIKES) == set(image.files)
    assert set(data.index) == {f"data/{name}" for name in LOOKALIKES}
    assert "account.json (holds a private key)" in next(image.warnings())


def test_a_large_file_that_is_screened_is_stored_whole(tmp_path):
    write(tmp_path, {"project/rows": (rows := "".join(map(str, range(600_000))))})
    code, store = snapshot_code(tmp_path / "project"), Store(str(tmp_path / "store"))

    code.save(store)  # which refuses a file whose hash is not that of its index
    unpack(store.backend, code.id, tmp_path / "run")

    assert (tmp_path / "run/rows").read_text() == rows


def test_a_runs_repository_has_no_secret_that_an_edit_removed(root, tmp_path):
    commit(root)
    write(root, {"setenv.sh": "export HUB=$1"})
    code, store = snapshot_code(root), Store(str(tmp_path / "store"))

    code.save(store)
    unpack(store.backend, code.repository.id, tmp_path / "run/.git")
    (tmp_path / "run/.git/refs").mkdir()

    objects = git(tmp_path / "run", "cat-file", "--batch-all-objects", "--batch")
    assert {"setenv.sh", "pem.py"} <= code.index.keys()
    assert b"HEADER" in objects
    assert b"madeUpK" not in objects


def test_an_inputs_repository_loses_its_token_and_goes_if_it_tracks_a_key(tmp_path):
    write(tmp_path, {"map.txt": "1"})
    commit(tmp_path)
    git(tmp_path, "remote", "add", "origin", "https://me:word@example.invalid/sim.git")
    assert set(snapshot_input("sim", tmp_path, Screen(tmp_path)).withheld) == {"sim/.git/config"}

    write(tmp_path, {"deploy": PEM})
    commit(tmp_path)
    assert set(snapshot_input("sim", tmp_path, Screen(tmp_path)).index) == {"sim/map.txt"}


@pytest.mark.parametrize(
    ("files", "args", "named"),
    [
        ({"Dockerfile": "COPY deploy /", "deploy": PEM}, {}, "deploy"),
        ({"requirements.txt": f"-i https://u:{RANDOM}@example.invalid"}, {}, "requirements.txt"),
        ({"Dockerfile": f"ENV HUB_TOKEN={RANDOM}"}, {}, "Dockerfile sets HUB_TOKEN"),
        ({"Dockerfile": "ARG HUB_TOKEN"}, {"HUB_TOKEN": RANDOM}, "HUB_TOKEN"),
    ],
)
def test_a_build_that_needs_a_secret_in_its_image_is_refused(tmp_path, files, args, named):
    write(tmp_path, files)
    settings = BuildSettings(args=args)

    with pytest.raises(Refused, match=f"{named}.*--secret"):
        Recipe.of(tmp_path, "cpu", settings).check(settings)
