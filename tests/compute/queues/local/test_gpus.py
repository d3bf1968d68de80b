import os
import shlex

import pytest

from cloudrl.compute.queues.local import gpus
from cloudrl.compute.queues.local.machine import Machine, slots
from cloudrl.core.errors import Refused
from cloudrl.core.records import Settings

T4 = "GPU 0: Tesla T4 (UUID: GPU-aa11)\n"
H100 = "GPU 1: NVIDIA H100 80GB HBM3 (UUID: GPU-bb22)\n"
PARTS = (
    "  MIG 3g.40gb     Device  0: (UUID: MIG-cc33)\n"
    "  MIG 1g.10gb+me  Device  1: (UUID: MIG-GPU-bb22/7/0)\n"
)
SIZES = "GPU-aa11, 15360\nGPU-bb22, 81559\n"
LOST = "Unable to determine the device handle for gpu 0000:08:00.0: Unknown Error\n"
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch\n"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    gpus.warn_once.cache_clear()

    def install(listing, sizes=SIZES, then="exit 0"):
        listing, sizes = shlex.quote(listing), shlex.quote(sizes)
        program = tmp_path / "nvidia-smi"
        program.write_text(
            f'#!/bin/sh\ncase "$1" in -L) printf {listing};; *) printf {sizes};; esac\n{then}'
        )
        program.chmod(0o755)
        return program

    return install


def shares(each, variable="CUDA_VISIBLE_DEVICES"):
    return [env[variable] for env in slots(Machine.detect(with_gpus=True), Settings(gpus=each), 9)]


def check(gigabytes):
    gpus.check_gpu_memory(Settings(gpu_memory=gigabytes * 1024))


@pytest.mark.parametrize(
    ("own", "order"),
    [
        ({}, "PCI_BUS_ID"),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, "PCI_BUS_ID"),
        ({"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}, "PCI_BUS_ID"),
        ({"CUDA_DEVICE_ORDER": "FASTEST_FIRST", "CUDA_VISIBLE_DEVICES": "0,1"}, "FASTEST_FIRST"),
    ],
)
def test_numbers_are_those_of_nvidia_smi(nvidia_smi, monkeypatch, own, order):
    nvidia_smi(T4 + H100)
    for name, value in own.items():
        monkeypatch.setenv(name, value)

    assert (shares(1), shares(1, "CUDA_DEVICE_ORDER")) == (["0", "1"], [order] * 2)


@pytest.mark.parametrize(
    ("visible", "names"),
    [("2, 0", ["2", "0"]), ("0,-1,2", ["0"]), ("NoDevFiles", []), ("MIG-a,", ["MIG-a"])],
)
def test_visible_devices_are_read_as_cuda_reads_them(monkeypatch, visible, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    assert gpus.find_gpus().names == names


def test_a_split_gpu_gives_way_to_its_parts(nvidia_smi, caplog):
    nvidia_smi(T4 + H100 + PARTS)

    assert shares(1) == ["GPU-aa11", "MIG-cc33", "MIG-GPU-bb22/7/0"]
    assert not caplog.messages
    assert shares(2) == ["GPU-aa11,MIG-cc33"]
    assert "use --gpus 1" in caplog.text


def test_a_run_of_several_gpus_takes_whole_ones(nvidia_smi):
    nvidia_smi(T4 + H100 + PARTS + "GPU 2: Tesla T4 (UUID: GPU-dd44)\n")

    assert shares(2) == ["GPU-aa11,GPU-dd44"]


@pytest.mark.parametrize(
    ("visible", "enough", "shown"),
    [
        ("0", 16, "15,360"),
        ("GPU-bb", 80, "81,559"),
        ("MIG-cc33", 40, "40,960"),
        ("MIG-cc33,MIG-GPU-bb22/7/0", 10, "10,240"),
    ],
)
def test_memory_is_checked_under_any_name(nvidia_smi, monkeypatch, caplog, visible, enough, shown):
    nvidia_smi(T4 + H100 + PARTS)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    check(enough)

    assert not caplog.messages
    with pytest.raises(Refused, match=shown):
        check(enough * 2)


@pytest.mark.parametrize("size", ["[N/A]", "[Insufficient Permissions]"])
def test_memory_that_is_not_known_refuses_nothing(nvidia_smi, caplog, size):
    nvidia_smi(T4, f"GPU-aa11, {size}\n")

    check(24)

    assert "no size for GPU 0" in caplog.text


def test_numbers_in_another_order_do_not_tell_a_size(nvidia_smi, monkeypatch, caplog):
    nvidia_smi(T4 + H100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "FASTEST_FIRST")

    check(24)

    assert "no size for GPU 0" in caplog.text


@pytest.mark.parametrize("code", [0, 15])
def test_the_gpus_beside_a_lost_one_are_used(nvidia_smi, caplog, code):
    nvidia_smi(LOST + H100, then=f"exit {code}")

    assert shares(1) == shares(1) == ["GPU-bb22"]
    assert caplog.text.count("0000:08:00.0") == 1


def test_a_broken_driver_is_named_and_can_be_passed_by(nvidia_smi, monkeypatch):
    nvidia_smi(MISMATCH, MISMATCH, then="exit 18")

    assert Machine.detect(with_gpus=True).gpus == []
    for refused in (shares, check):
        with pytest.raises(Refused, match=r"version mismatch\. Repair"):
            refused(1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    check(1)
    assert shares(1) == ["1"]


def test_an_nvidia_smi_that_cannot_start(nvidia_smi):
    nvidia_smi("").write_bytes(b"\0")

    with pytest.raises(Refused, match="Exec format error"):
        shares(1)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # nothing waits for it
def test_an_nvidia_smi_that_hangs(nvidia_smi, monkeypatch):
    nvidia_smi("", then="exec sleep 600")
    monkeypatch.setattr(gpus, "PATIENCE", 0.05)

    with pytest.raises(Refused, match="no answer"):
        shares(1)


@pytest.mark.slow
def test_a_submission(nvidia_smi, study):
    nvidia_smi(T4)
    study.script("tell('order', os.environ['CUDA_DEVICE_ORDER'])")

    assert "15,360" in study.json("submit", "--gpus", "1", "--gpu-memory", "24G", code=2)["error"]
    study.run("submit", "--gpus", "1", "--gpu-memory", "16G")

    assert study.told("order") == ["PCI_BUS_ID"]
