"""The part of Terraform's plugin protocol 5 that is used here, as protobuf classes."""

from google.protobuf import descriptor_pb2, message_factory

Field = descriptor_pb2.FieldDescriptorProto

SCALARS = {str: Field.TYPE_STRING, bytes: Field.TYPE_BYTES, int: Field.TYPE_INT64}

# Each field has a number and a type; a list of one type is a repeated field.
# Identities are messages, but are only handed back, so bytes will do.
MESSAGES = {
    "Value": {"msgpack": (1, bytes)},
    "Step": {"attribute": (1, str), "key": (2, str), "index": (3, int)},
    "Path": {"steps": (1, ["Step"])},
    "Diagnostic": {
        "severity": (1, int),
        "summary": (2, str),
        "detail": (3, str),
        "path": (4, "Path"),
    },
    "ConfigureRequest": {"terraform_version": (1, str), "config": (2, "Value")},
    "ConfigureResponse": {"diagnostics": (1, ["Diagnostic"])},
    "ValidateResourceTypeConfigRequest": {"type_name": (1, str), "config": (2, "Value")},
    "ValidateResourceTypeConfigResponse": {"diagnostics": (1, ["Diagnostic"])},
    "PlanResourceChangeRequest": {
        "type_name": (1, str),
        "prior": (2, "Value"),
        "proposed": (3, "Value"),
        "config": (4, "Value"),
        "private": (5, bytes),
        "identity": (8, bytes),
    },
    "PlanResourceChangeResponse": {
        "state": (1, "Value"),
        "requires_replace": (2, ["Path"]),
        "private": (3, bytes),
        "diagnostics": (4, ["Diagnostic"]),
        "identity": (7, bytes),
    },
    "ApplyResourceChangeRequest": {
        "type_name": (1, str),
        "prior": (2, "Value"),
        "planned": (3, "Value"),
        "config": (4, "Value"),
        "private": (5, bytes),
        "identity": (7, bytes),
    },
    "ApplyResourceChangeResponse": {
        "state": (1, "Value"),
        "private": (2, bytes),
        "diagnostics": (3, ["Diagnostic"]),
        "identity": (5, bytes),
    },
    "ReadResourceRequest": {
        "type_name": (1, str),
        "state": (2, "Value"),
        "private": (3, bytes),
        "identity": (6, bytes),
    },
    "ReadResourceResponse": {
        "state": (1, "Value"),
        "diagnostics": (2, ["Diagnostic"]),
        "private": (3, bytes),
        "identity": (5, bytes),
    },
    "Imported": {"state": (2, "Value"), "private": (3, bytes), "identity": (4, bytes)},
    "ImportResourceStateRequest": {"type_name": (1, str), "id": (2, str)},
    "ImportResourceStateResponse": {
        "imported": (1, ["Imported"]),
        "diagnostics": (2, ["Diagnostic"]),
    },
}


def _field(name, number, kind):
    label = Field.LABEL_OPTIONAL
    if isinstance(kind, list):
        label, (kind,) = Field.LABEL_REPEATED, kind
    if kind in SCALARS:
        return Field(name=name, number=number, label=label, type=SCALARS[kind])
    return Field(name=name, number=number, label=label, type=Field.TYPE_MESSAGE, type_name=kind)


def _classes():
    file = descriptor_pb2.FileDescriptorProto(name="tfplugin5.proto")
    for message, fields in MESSAGES.items():
        file.message_type.add(
            name=message, field=[_field(name, *field) for name, field in fields.items()]
        )
    return message_factory.GetMessages([file])


CLASSES = _classes()
