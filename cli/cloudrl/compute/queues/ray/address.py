"""Finds a cluster's dashboard from any of the addresses that Ray's tools take."""

import importlib.util
import os
import socket
import subprocess
import sys
from urllib.parse import SplitResult, urlsplit

from cloudrl.compute.queues.ray.dashboard import Dashboard, RayError
from cloudrl.core.errors import Refused

HOW = "Give --ray-address the URL of the cluster's dashboard, such as http://HEAD:8265."
_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")  # in the order of `ray job submit`
_USUAL_PORT = 8265
_HEAD_TIMEOUT = 30
_ASK_THE_HEAD = (
    "import sys; from ray.dashboard.utils import ray_address_to_api_server_url as find; "
    "print(find(sys.argv[1]))"
)


def dashboard_url(given: str | None) -> str:
    choices = (each.strip() for each in (given, *map(os.environ.get, _VARIABLES)) if each)
    address = next(filter(None, choices), None)
    if not address:
        raise Refused(
            f"The Ray queue needs a cluster, and RAY_ADDRESS is not set, nor {_VARIABLES[0]}. {HOW}"
        )
    if address == "auto":
        return _ask_the_head(address)
    parts = _parsed(address)
    if parts.scheme in ("http", "https"):
        return parts.geturl().rstrip("/")
    host = f"[{parts.hostname}]" if ":" in str(parts.hostname) else parts.hostname
    if parts.scheme == "ray" or parts.port is None:
        return f"http://{host}:{_USUAL_PORT}"
    url = f"http://{host}:{parts.port}"
    if parts.port == _USUAL_PORT or _is_dashboard(url):
        return url
    try:  # Ray would keep trying for minutes
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except OSError as error:
        raise Refused(f"Nothing answers at {address} ({error}). {HOW}") from error
    # A head may know its dashboard by an address that means nothing elsewhere.
    return f"http://{host}:{urlsplit(_ask_the_head(f'{host}:{parts.port}')).port}"


def _parsed(address: str) -> SplitResult:
    if any(sign in address for sign in "@?#"):  # not repeated: it may hold a password
        raise Refused(
            "Ray's address is stored, so it cannot hold a login or a query. "
            "Put the cluster's token in RAY_AUTH_TOKEN."
        )
    problem = f"'{address}' is not the address of a Ray cluster. {HOW}"
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        has_host = parts.hostname and parts.hostname.encode("idna") and parts.port != 0
    except ValueError as error:
        raise Refused(problem) from error
    is_plain = address.isascii() and len(address.split()) == 1 and address != "local"
    if not (has_host and is_plain and parts.scheme in ("", "http", "https", "ray")):
        raise Refused(problem)
    return parts


def _is_dashboard(url: str) -> bool:
    try:
        return bool(Dashboard(url).version())
    except RayError as error:
        return error.status in (401, 403)


def _ask_the_head(address: str) -> str:
    if importlib.util.find_spec("ray") is None:
        raise Refused(
            f"Finding the dashboard of '{address}' takes the `ray` extra: `pip install ray`. "
            f"Or: {HOW}"
        )
    problem = f"No Ray head with a dashboard answers at '{address}', or it wants a token. {HOW}"
    try:
        answer = subprocess.run(
            [sys.executable, "-c", _ASK_THE_HEAD, address],
            cwd=os.sep,  # where no file of the user's shadows a module
            env={name: value for name, value in os.environ.items() if name not in _VARIABLES},
            capture_output=True,
            text=True,
            timeout=_HEAD_TIMEOUT,
            check=True,
        )
    except subprocess.SubprocessError as error:
        raise Refused(problem) from error
    return answer.stdout.split()[-1]
