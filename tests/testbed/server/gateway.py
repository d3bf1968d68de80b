"""The WSGI application: records each request, checks it, and finds who answers it."""

import contextlib
import io
import json
import socket
import time

from moto.core.request import Request
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Response
from werkzeug.exceptions import ClientDisconnected

from tests.testbed import rules
from tests.testbed.environment import REGION
from tests.testbed.server import CONTROL_PATH, UNRECORDED_KEY, lock
from tests.testbed.server.control import Control
from tests.testbed.server.protocol import AwsError, error_response, identify, json_response

_HANGS = "testbed.hangs"
_DELAY = "testbed.delay"


class Gateway:
    def __init__(self, endpoint):
        self.control = Control(endpoint)
        self._answered = {}
        self._moto = DomainDispatcherApplication(create_backend_app)

    def __call__(self, environ, start_response):
        try:
            # Read outside the lock, so that a stalled sender stalls nobody else.
            data = Request(environ).get_data()
        except (ClientDisconnected, OSError):
            return ClientDisconnected()(environ, start_response)
        with lock:
            try:
                response = self._respond(environ, data)
            except Exception as crash:
                self.control.note_crash(crash)
                raise
        time.sleep(environ.get(_DELAY, 0))  # outside the lock, as a network's delays overlap
        if environ.get(_HANGS):
            with contextlib.suppress(OSError):
                environ["werkzeug.socket"].recv(1)  # until the caller is gone
        return response(environ, start_response)

    def _respond(self, environ, data):
        request = Request({**environ, "wsgi.input": io.BytesIO(data)})
        if request.path.startswith(CONTROL_PATH):
            return self._obey(request.path.removeprefix(CONTROL_PATH), json.loads(data))
        call = identify(request)
        environ[_DELAY] = self.control.s3_delay if call.service == "s3" else 0
        fault = None if call.access_key == UNRECORDED_KEY else self.control.receive(call)
        try:
            self._check(call)
            if fault and fault.error:
                raise fault.error
            response = self._answer_once(call, {**environ, "wsgi.input": io.BytesIO(data)})
        except AwsError as error:
            response = error_response(error, call.service)
        if fault and fault.hangs:
            environ[_HANGS] = True
        elif fault and not fault.error:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return response

    def _obey(self, command, arguments):
        try:
            return json_response(getattr(self.control, command)(**arguments))
        except AwsError as error:
            return Response(error.message, error.status)

    def _check(self, call):
        if call.operation == "GetProducts" and not rules.has_prices(call.region, call.body):
            self.control.problems.append(
                f"GetProducts: {call.region} cannot answer for that region"
            )
        if call.service != "batch":
            return
        broken = rules.violations(call.operation, call.body)
        self.control.problems += [f"{call.operation}: {rule.message}" for rule in broken]
        if refusals := [rule.message for rule in broken if rule.refused]:
            raise AwsError("; ".join(refusals))

    def _answer_once(self, call, environ):
        """The provider now and then resends a request that worked, which must not act twice."""
        invocation = environ.get("HTTP_AMZ_SDK_INVOCATION_ID")
        response = self._answered.get(invocation) or self._answer(call, environ)
        is_provider = "aws-sdk-go" in environ.get("HTTP_USER_AGENT", "")
        if invocation and is_provider and response.status_code < 300:
            self._answered[invocation] = response
        return response

    def _answer(self, call, environ):
        if handler := self.control.market.handlers.get(call.operation):
            return handler(call.body)
        handler = call.service == "batch" and self.control.batch.handlers.get(call.operation)
        if not handler:
            return Response.from_app(self._moto, environ, buffered=True)
        if call.region != REGION:
            raise NotImplementedError(f"Jobs and their definitions exist only in {REGION}")
        return json_response(handler(call.body))
