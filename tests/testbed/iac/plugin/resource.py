"""The life of a resource, in Terraform's terms."""

from typing import NamedTuple

from tests.testbed.iac.plugin.changes import differs_at, propose, same
from tests.testbed.iac.plugin.provider import pack, steps, unpack


class State(NamedTuple):
    values: dict | None = None  # none if the resource does not exist
    private: bytes = b""
    identity: bytes = b""


class Plan(NamedTuple):
    prior: State
    config: dict | None
    planned: State
    replace_paths: tuple = ()


class ResourceType:
    def __init__(self, provider, name, shape):
        self.shape = shape
        self._provider = provider
        self._name = name

    def validate(self, config):
        self._call("ValidateResourceTypeConfig", config=pack(config))

    def plan(self, prior, config):
        reply = self._call(
            "PlanResourceChange",
            prior=pack(prior.values),
            proposed=pack(propose(prior.values, config, self.shape)),
            config=pack(config),
            private=prior.private,
            identity=prior.identity,
        )
        return Plan(prior, config, _state(reply), tuple(map(steps, reply.requires_replace)))

    def changed(self, plan):
        old, new = plan.prior.values, plan.planned.values
        fields = self.shape.fields
        return [name for name in fields if not same(old[name], new[name], fields[name])]

    def forcing_replacement(self, plan):
        """The provider also names paths that would force one if they changed."""
        old, new = plan.prior.values, plan.planned.values
        return {path[0] for path in plan.replace_paths if differs_at(path, old, new, self.shape)}

    def apply(self, plan):
        reply = self._call(
            "ApplyResourceChange",
            prior=pack(plan.prior.values),
            planned=pack(plan.planned.values),
            config=pack(plan.config),
            private=plan.planned.private,
            identity=plan.planned.identity,
        )
        return _state(reply)

    def delete(self, prior):
        self.apply(Plan(prior, None, prior._replace(values=None)))

    def read(self, prior):
        reply = self._call(
            "ReadResource", state=pack(prior.values), private=prior.private, identity=prior.identity
        )
        return _state(reply)

    def adopt(self, resource_id):
        (imported,) = self._call("ImportResourceState", id=resource_id).imported
        return self.read(_state(imported))

    def _call(self, method, **fields):
        return self._provider.call(method, type_name=self._name, **fields)


def _state(message):
    return State(unpack(message.state), message.private, message.identity)
