"""Defines the protocol buffer messages of TensorFlow and Caffe2 at run time, so that neither has to be installed."""

import mmap
from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from reelwright.io.errors import Problem

Buffer = bytes | mmap.mmap
ByteRange = tuple[int, int]
"""The start and the end of a value in a buffer."""

# Only the fields that are read. Maps are lists of entries, so that a key which is not UTF-8 still parses.
_MESSAGES = {
    "BytesList": {1: "repeated bytes value"},
    "FloatList": {1: "repeated float value"},
    "Int64List": {1: "repeated int64 value"},
    "Feature": {1: "BytesList bytes", 2: "FloatList floats", 3: "Int64List integers"},
    "FeatureEntry": {1: "bytes key", 2: "Feature value"},
    "Features": {1: "repeated FeatureEntry entries"},
    "FeatureList": {1: "repeated Feature steps"},
    "FeatureListEntry": {1: "bytes key", 2: "FeatureList value"},
    "FeatureLists": {1: "repeated FeatureListEntry entries"},
    "SequenceExample": {1: "Features context", 2: "FeatureLists feature_lists"},
    "BundleHeader": {1: "int32 num_shards"},
    "Dim": {1: "int64 size"},
    "TensorShape": {2: "repeated Dim dims"},
    "BundleEntry": {
        1: "int32 dtype",
        2: "TensorShape shape",
        3: "int32 shard_id",
        4: "int64 offset",
        5: "int64 size",
        6: "fixed32 crc32c",
    },
    "Caffe2Tensor": {4: "repeated int32 int32_data", 10: "repeated int64 int64_data"},
}
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}


class MalformedError(Exception):
    """The bytes are not what their format says. A reader turns this into a problem that names the record."""

    def problem(self, name: str, remedy: str) -> Problem:
        return Problem(name, "damaged", f"the record does not parse: {self}", remedy)


def _build_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        descriptor = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            *repeated, kind, name = declaration.split()
            field = descriptor.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type_name = kind
            else:
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    descriptors = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(descriptor) for name, descriptor in descriptors.items()}


_CLASSES = _build_classes()


def parse(message_name: str, data: bytes) -> Any:
    try:
        return _CLASSES[message_name].FromString(data)
    except message.DecodeError as error:
        raise MalformedError("it is not a protocol buffer, or is truncated") from error


def read_varint(data: Buffer, start: int, end: int) -> tuple[int, int]:
    """Returns the number and the offset that follows it."""
    value = 0
    for offset in range(start, min(end, start + 10)):
        value |= (data[offset] & 0x7F) << 7 * (offset - start)
        if data[offset] < 0x80:
            return value, offset + 1
    raise MalformedError("a number is truncated")


def locate_field(data: Buffer, within: ByteRange, number: int) -> Iterator[ByteRange]:
    """Yields where each value of a field lies, without reading it. protobuf only gives copies: see `lmdb_file`."""
    offset, end = within
    while offset < end:
        tag, start = read_varint(data, offset, end)
        field_number, wire_type = divmod(tag, 8)
        if not field_number or wire_type not in (_VARINT, _LENGTH_DELIMITED, *_FIXED_BYTES):
            raise MalformedError("it is not a protocol buffer")
        if wire_type == _VARINT:
            offset = read_varint(data, start, end)[1]
        elif wire_type == _LENGTH_DELIMITED:
            length, start = read_varint(data, start, end)
            offset = start + length
        else:
            offset = start + _FIXED_BYTES[wire_type]
        if offset > end:
            raise MalformedError("a field runs past its end")
        if field_number == number:
            yield start, offset
