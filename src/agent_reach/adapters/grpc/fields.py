"""What schemas, reading and writing all need to know of a message's fields."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor

WELL_KNOWN = "google.protobuf."
ANY, STRUCT, VALUE, LIST = (WELL_KNOWN + name for name in ("Any", "Struct", "Value", "ListValue"))
AS_TEXT = {WELL_KNOWN + name for name in ("Timestamp", "Duration", "FieldMask")}
WRAPPERS = {
    f"{WELL_KNOWN}{name}Value"
    for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
}
# Their JSON form is not an object of their fields.
SPECIAL = {ANY, STRUCT, VALUE, LIST, *AS_TEXT, *WRAPPERS}
NULL = WELL_KNOWN + "NullValue"

INTEGERS = {
    FieldDescriptor.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    FieldDescriptor.CPPTYPE_UINT32: (0, 2**32 - 1),
    FieldDescriptor.CPPTYPE_UINT64: (0, 2**64 - 1),
}
FLOATS = (FieldDescriptor.CPPTYPE_FLOAT, FieldDescriptor.CPPTYPE_DOUBLE)


def map_parts(field: Any) -> tuple[Any, Any] | None:
    """The key and the value of a map; None for any other field."""
    entry = field.message_type
    if entry is None or not entry.GetOptions().map_entry:
        return None
    return entry.fields_by_name["key"], entry.fields_by_name["value"]


def choice_of(field: Any) -> list[str]:
    """The fields of its `oneof`, if there are others."""
    members = field.containing_oneof.fields if field.containing_oneof else ()
    return [member.name for member in members] if len(members) > 1 else []
