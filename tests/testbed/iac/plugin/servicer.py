"""Answers the Pulumi engine."""

import base64
import functools
from importlib.metadata import version

import grpc
import msgpack
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc

from tests.testbed.iac.plugin.changes import ignore
from tests.testbed.iac.plugin.provider import ProviderError, pack
from tests.testbed.iac.plugin.resource import ResourceType, State
from tests.testbed.iac.plugin.translate import field_name, to_pulumi, to_terraform

STATE = "__terraformState"  # an output that the engine keeps and does not show


def _reporting_errors(method):
    @functools.wraps(method)
    def wrapper(self, request, context):
        try:
            return method(self, request)
        except ProviderError as error:
            return context.abort(grpc.StatusCode.UNKNOWN, str(error))

    return wrapper


class Servicer(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, provider, schemas):
        self._provider = provider
        self._schemas = schemas

    def GetPluginInfo(self, _request, _context):
        return plugin_pb2.PluginInfo(version=version("pulumi-aws"))

    def CheckConfig(self, request, _context):
        return provider_pb2.CheckResponse(inputs=request.news)

    def DiffConfig(self, _request, _context):
        return provider_pb2.DiffResponse()

    def Cancel(self, _request, _context):
        return Empty()

    @_reporting_errors
    def Configure(self, request):
        # By default, a crash of the server would be retried for most of an hour.
        settings = {"region": MessageToDict(request.args).get("region"), "maxRetries": 2}
        config = to_terraform(settings, self._schemas.shape("provider"))
        self._provider.call("Configure", terraform_version="1.11.0", config=pack(config))
        return provider_pb2.ConfigureResponse(supportsPreview=True)

    @_reporting_errors
    def Check(self, request):
        kind = self._kind(request)
        kind.validate(_config(kind, request.news))
        return provider_pb2.CheckResponse(inputs=request.news)

    @_reporting_errors
    def Diff(self, request):
        kind = self._kind(request)
        plan = _plan_update(kind, request)
        keys = {field_name(key, kind.shape): key for key in request.news}
        changed = [keys.get(name, name) for name in kind.changed(plan)]
        replaces = [keys.get(name, name) for name in kind.forcing_replacement(plan)]
        return provider_pb2.DiffResponse(
            changes="DIFF_SOME" if changed else "DIFF_NONE",
            diffs=changed,
            replaces=replaces,
            # As in the real plugin: two resources cannot have one name.
            deleteBeforeReplace=bool(replaces) and "name" in keys,
        )

    @_reporting_errors
    def Create(self, request):
        kind = self._kind(request)
        plan = kind.plan(State(), _config(kind, request.properties))
        if request.preview:
            return provider_pb2.CreateResponse(properties=_outputs(kind, plan.planned))
        state = kind.apply(plan)
        return provider_pb2.CreateResponse(id=state.values["id"], properties=_outputs(kind, state))

    @_reporting_errors
    def Update(self, request):
        kind = self._kind(request)
        plan = _plan_update(kind, request)
        state = plan.planned if request.preview else kind.apply(plan)
        return provider_pb2.UpdateResponse(properties=_outputs(kind, state))

    @_reporting_errors
    def Read(self, request):
        kind = self._kind(request)
        known = STATE in request.properties
        state = kind.read(_load(request.properties)) if known else kind.adopt(request.id)
        if state.values is None:
            return provider_pb2.ReadResponse()
        return provider_pb2.ReadResponse(
            id=state.values["id"],
            properties=_outputs(kind, state),
            inputs=request.inputs if known else _inputs(kind, state),
        )

    @_reporting_errors
    def Delete(self, request):
        self._kind(request).delete(_load(request.properties))
        return Empty()

    def _kind(self, request):
        token = request.urn.split("::")[2].rpartition("$")[2]
        name = self._schemas.type_name(token)
        return ResourceType(self._provider, name, self._schemas.shape(name))


def _config(kind, inputs):
    return to_terraform(MessageToDict(inputs), kind.shape)


def _plan_update(kind, request):
    prior, config = _load(request.olds), _config(kind, request.news)
    for path in request.ignoreChanges:
        config = ignore(path, prior.values, config, kind.shape)
    return kind.plan(prior, config)


def _inputs(kind, state):
    """The inputs that would have made an imported resource."""
    settable = {
        name: value
        for name, value in state.values.items()
        if value and kind.shape.fields[name].settable and name not in ("id", "tags_all")
    }
    return to_pulumi(settable, kind.shape)


def _outputs(kind, state):
    saved = base64.b64encode(msgpack.packb(state)).decode()
    return to_pulumi(state.values, kind.shape) | {STATE: saved}


def _load(outputs):
    return State(*msgpack.unpackb(base64.b64decode(outputs[STATE])))
