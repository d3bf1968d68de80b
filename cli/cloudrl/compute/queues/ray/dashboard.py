"""Calls the REST API of a cluster's dashboard, which serves Ray Jobs.

Ray's own client has no timeouts, and lets RAY_ADDRESS override the address that it is given.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.spec.text_file import read_text

_TIMEOUT = 10
_SUBMIT_TIMEOUT = 60
_LONGEST_REFUSAL = 600


class RayError(CloudrlError):
    """A failed request. `status` is its HTTP status, or None if no such reply came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Dashboard:
    def __init__(self, url: str) -> None:
        self.url = url

    def version(self) -> str:
        return str(self._call("/api/version", "ray_version"))

    def nodes(self) -> list[dict[str, Any]]:
        """Lists the nodes that are alive."""
        listing = self._call("/api/v0/nodes?detail=1&limit=10000", "data")["result"]["result"]
        return [node for node in listing if node["state"] == "ALIVE"]

    def node_types(self) -> list[str]:
        """Lists the types of node, as the cluster's autoscaler names them."""
        # The text of `ray status`, which unlike the JSON is there with both versions of it.
        text = self._call("/api/cluster_status?format=1", "data")["clusterStatus"]
        return re.findall(r"^ \d+ (\S+)$", text.partition("Pending:")[0], re.MULTILINE)

    def submit(self, request: dict[str, Any]) -> None:
        self._call("/api/jobs/", "submission_id", request)

    def job(self, name: str) -> dict[str, Any] | None:
        """Fetches a job's details, or None if the cluster does not know it."""
        try:
            return dict(self._call(f"/api/jobs/{name}"))
        except RayError as error:
            if error.status == 404:
                return None
            raise

    def log(self, name: str) -> str:
        return str(self._call(f"/api/jobs/{name}/logs", "logs"))

    def _call(self, path: str, key: str | None = None, body: dict[str, Any] | None = None) -> Any:
        # Every command imports this module, and these take 20 ms.
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        data = json.dumps(body).encode() if body else None
        request = Request(self.url + path, data, {"Content-Type": "application/json"})
        if token := _token():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        try:
            with urlopen(request, timeout=_SUBMIT_TIMEOUT if body else _TIMEOUT) as reply:
                answer = json.load(reply)
            return answer[key] if key else answer
        except HTTPError as error:
            with error:
                said = error.read().decode(errors="replace").strip()
            said = said.replace(token, "***") if token else said
            if error.code in (401, 403):
                detail = _refusal(said or error.reason, sent_token=bool(token))
            else:
                detail = (said.splitlines() or [""])[-1][:200]
            raise RayError(
                f"{self.url} answered HTTP {error.code}: {detail}", error.code
            ) from error
        except OSError as error:
            cause = getattr(error, "reason", error)
            raise RayError(f"No Ray dashboard answers at {self.url} ({cause})") from error
        except (HTTPException, ValueError, KeyError, TypeError) as error:
            raise RayError(f"What answers at {self.url} is not a Ray dashboard") from error


def _refusal(said: str, sent_token: bool) -> str:
    """Returns the reason why the dashboard or its proxy refused a request, with the fix."""
    said = " ".join(said.split())[:_LONGEST_REFUSAL].rstrip(".")
    if "RAY_AUTH_MODE" in said:  # Ray has named the fix itself
        return said
    fix = "Put the cluster's token in RAY_AUTH_TOKEN or ~/.ray/auth_token"
    if sent_token:
        fix += ", or set RAY_AUTH_MODE=disabled if it has none"
    return f"{said}. {fix}"


def _token() -> str | None:
    """Reads the token from where Ray's own tools take it."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return None
    token, named = os.environ.get("RAY_AUTH_TOKEN"), os.environ.get("RAY_AUTH_TOKEN_PATH")
    if not token:
        path = Path(named or "~/.ray/auth_token").expanduser()
        try:
            token = read_text(path) if named or path.exists() else ""
        except Refused as error:
            raise RayError(f"Ray's token is unusable. {str(error).rstrip('.')}") from error
    if not (token.isascii() and token.strip().isprintable()):
        raise RayError("Ray's token must be one line of ASCII")
    return token.strip()
