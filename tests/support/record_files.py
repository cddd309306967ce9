"""Writes records with protobuf's and LMDB's own libraries, and a CRC-32C that is worked out bit by bit."""

import io
import struct

import lmdb
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from PIL import Image

_Field = descriptor_pb2.FieldDescriptorProto
_MESSAGES = {
    "Bytes": [(1, "value", "bytes*")],
    "Floats": [(1, "value", "float*")],
    "Integers": [(1, "value", "int64*")],
    "Feature": [(1, "texts", "Bytes"), (2, "floats", "Floats"), (3, "integers", "Integers")],
    "Entry": [(1, "key", "string"), (2, "value", "Feature")],
    "Steps": [(1, "feature", "Feature*")],
    "ListEntry": [(1, "key", "string"), (2, "value", "Steps")],
    "Features": [(1, "entry", "Entry*")],
    "Lists": [(1, "entry", "ListEntry*")],
    "Example": [(1, "context", "Features"), (2, "lists", "Lists")],
    "Tensor": [(2, "data_type", "int32"), (4, "int32s", "int32*"), (6, "strings", "bytes*"), (10, "int64s", "int64*")],
    "Tensors": [(1, "protos", "Tensor*")],
}


def _classes(syntax):
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax=syntax)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field, kind in fields:
            label, kind = _Field.LABEL_REPEATED if "*" in kind else _Field.LABEL_OPTIONAL, kind.rstrip("*")
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": getattr(_Field, f"TYPE_{kind.upper()}")}
            message.field.add(name=field, number=number, label=label, **typed)
    described = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {name: message_factory.GetMessageClass(kind) for name, kind in described.message_types_by_name.items()}


PACKED, UNPACKED = _classes("proto3"), _classes("proto2")


def _feature(value):
    if isinstance(value, bytes | str):
        return {"texts": {"value": [value.encode() if isinstance(value, str) else value]}}
    values = np.ravel(value)
    return {"floats" if values.dtype.kind == "f" else "integers": {"value": values.tolist()}}


def example(context, lists=None, classes=PACKED):
    steps = [{"key": key, "value": {"feature": list(map(_feature, values))}} for key, values in (lists or {}).items()]
    entries = [{"key": key, "value": _feature(value)} for key, value in context.items()]
    return classes["Example"](context={"entry": entries}, lists={"entry": steps} if steps else None).SerializeToString()


def _crc_step(value):
    for _ in range(8):
        value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value


_CRC_STEPS = list(map(_crc_step, range(256)))


def masked_crc(data):
    crc = 2**32 - 1
    for byte in data:
        crc = _CRC_STEPS[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 2**32 - 1
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(*payloads):
    heads = [struct.pack("<Q", len(payload)) for payload in payloads]
    return b"".join(h + masked_crc(h) + p + masked_crc(p) for h, p in zip(heads, payloads, strict=True))


def encoded(picture, kind="JPEG"):
    Image.fromarray(picture).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def write_database(folder, rows):
    """Each row is a video's bytes or path, its labels, and perhaps a first frame."""
    with (
        lmdb.open(str(folder), map_size=2**26, lock=False, **_OLD_FORMAT) as database,
        database.begin(write=True) as out,
    ):
        for key, (video, *numbers) in enumerate(rows):
            tensors = [{"data_type": 4, "strings": [video]}, *({"data_type": 2, "int32s": n} for n in numbers)]
            out.put(str(key).encode(), PACKED["Tensors"](protos=tensors).SerializeToString())
    return folder


_OLD_FORMAT = {"lib_version": 0}
