"""Makes boto3 clients, and puts their failures into plain words.

boto3 is imported on first use: that takes longer than a short local run.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from cloudrl.core.errors import CloudrlError, Refused

_SESSION_SECONDS = 120
_ONE_AT_A_TIME = threading.Lock()  # a session is not safe across threads
_SIGN_IN = "Run `aws configure`, `aws sso login` or `aws login`, or set AWS_PROFILE."
_SLOW_DOWN = {"RequestTimeout", "Throttling", "ThrottlingException"}  # these come as HTTP 400
_BAD_CREDENTIALS = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}


class AwsNotSetUp(Refused):
    """This machine has no usable credentials or region."""


class AwsError(CloudrlError):
    """A request failed. `status` is its HTTP status, or None if no reply came."""

    def __init__(self, message: str, code: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.transient = (
            status is None or status in (408, 429) or status >= 500 or code in _SLOW_DOWN
        )


def client(service: str, region: str | None, *, resend: bool = True) -> Any:
    """Makes a client. `resend=False` is for requests that would act twice if sent twice."""
    from botocore.config import Config

    config = Config(
        retries={"mode": "standard"} if resend else {"total_max_attempts": 1},
        max_pool_connections=64,
    )
    with attempting(f"connect to {service}"), _ONE_AT_A_TIME:
        return _current_session().client(service, region, config=config)


def profile_region() -> str | None:
    """Returns boto3's default region, which is from AWS_DEFAULT_REGION or the AWS profile."""
    with attempting("read the AWS profile"), _ONE_AT_A_TIME:
        return _current_session().region_name or None


def _current_session() -> Any:
    settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _session(settings, int(time.monotonic() // _SESSION_SECONDS))


@functools.lru_cache(maxsize=1)
def _session(*circumstances: object) -> Any:
    """Makes a session. It is kept for a while, but not for ever: a notebook may sign in anew."""
    import boto3

    session = boto3.Session()
    if session.get_credentials() is None:
        raise AwsNotSetUp(f"No AWS credentials were found. {_SIGN_IN}")
    return session


@contextlib.contextmanager
def attempting(action: str, ignore: tuple[str, ...] = ()) -> Iterator[None]:
    """Turns botocore's errors into "Could not <action>", and skips the codes in `ignore`."""
    from botocore import exceptions

    try:
        yield
    except exceptions.NoRegionError as error:
        raise AwsNotSetUp(
            "No AWS region is set. Give --region, run `aws configure`, or set AWS_DEFAULT_REGION."
        ) from error
    except (
        exceptions.CredentialRetrievalError,
        getattr(exceptions, "LoginError", exceptions.SSOError),  # a worker's botocore may lack it
        exceptions.NoCredentialsError,
        exceptions.PartialCredentialsError,
        exceptions.ProfileNotFound,
        exceptions.SSOError,
        exceptions.TokenRetrievalError,
    ) as error:
        if "non 200 response 429" in str(error):  # a container's credentials endpoint is busy
            raise AwsError(f"Could not {action}: {error}", status=429) from error
        cause = str(error).rstrip(".")
        raise AwsNotSetUp(f"The AWS credentials do not work: {cause}. {_SIGN_IN}") from error
    except exceptions.MissingDependencyException as error:  # which names the package
        raise AwsNotSetUp(str(error)) from error
    except exceptions.ClientError as error:
        details = error.response.get("Error", {})
        code = details.get("Code", "")
        if code in ignore:
            return
        if code in _BAD_CREDENTIALS:
            raise AwsNotSetUp(f"AWS rejected the credentials ({code}). {_SIGN_IN}") from error
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        message = f"Could not {action}: {details.get('Message') or 'no reason given'} ({code})"
        raise AwsError(message, code, status) from error
    except exceptions.ParamValidationError as error:
        raise AwsError(f"Could not {action}: {error}", status=400) from error
    except exceptions.BotoCoreError as error:
        raise AwsError(f"Could not {action}: {error}") from error
