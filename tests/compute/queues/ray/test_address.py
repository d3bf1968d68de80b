import sys

import pytest

from cloudrl.compute.queues.ray.address import dashboard_url
from cloudrl.core.errors import Refused
from tests.testbed.environment import closed_port


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("http://head:9000/", "http://head:9000"),
        (" https://lab.example/ray ", "https://lab.example/ray"),
        ("head", "http://head:8265"),
        ("head:8265", "http://head:8265"),
        ("ray://head:10001", "http://head:8265"),
        ("ray://[::1]:10001", "http://[::1]:8265"),
    ],
)
def test_addresses_that_need_no_request(address, url):
    assert dashboard_url(address) == url


def test_the_flag_beats_the_variables_which_rank_as_in_ray(monkeypatch):
    with pytest.raises(Refused, match="RAY_ADDRESS is not set"):
        dashboard_url(None)
    monkeypatch.setenv("RAY_ADDRESS", "http://variable:1")

    assert dashboard_url(None) == "http://variable:1"
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", "")
    assert dashboard_url(None) == "http://variable:1"
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", "http://server:1")
    assert dashboard_url(None) == "http://server:1"
    assert dashboard_url("http://flag:1") == "http://flag:1"


@pytest.mark.parametrize(
    "address",
    ["local", "http://", "head:port", "head:99999", "ftp://head", "two words", "[::1", "a..b"],
)
def test_what_is_no_address(address):
    with pytest.raises(Refused, match="not the address of a Ray cluster"):
        dashboard_url(address)


def test_a_password_is_neither_stored_nor_repeated():
    with pytest.raises(Refused, match="cannot hold a login") as refusal:
        dashboard_url("https://me:hunter2@head")

    assert "hunter2" not in str(refusal.value)


def test_a_head_that_is_down():
    with pytest.raises(Refused, match=r"Nothing answers at 127\.0\.0\.1"):
        dashboard_url(f"127.0.0.1:{closed_port()}")


def test_asking_the_head_takes_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)

    with pytest.raises(Refused, match="`ray` extra"):
        dashboard_url("auto")
