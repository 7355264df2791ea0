"""Checks that an ONNX graph names no file but the plan, before any library parses it.

A tensor names its file in a {key: "location", value: path} message, and tensors nest in many
places. So this follows the bytes "location" down through protobuf's wire format, wherever they
occur. It needs neither the schema nor the `onnx` package, which a plain install does not have.
"""

from collections.abc import Iterator

from radioar_engine.plan.manifest import WEIGHTS

_KEY = b"location"
_MAX_NESTING = 16


def names_only_the_plan(message: bytes, depth: int = 0) -> bool:
    try:
        parts = list(_nested_fields(message))
    except (IndexError, KeyError):
        return False
    if (1, _KEY) in parts:
        return parts == [(1, _KEY), (2, WEIGHTS.encode())]
    return depth < _MAX_NESTING and all(
        names_only_the_plan(payload, depth + 1) for _, payload in parts if _KEY in payload
    )


def _nested_fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and payload of each length-delimited field."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == 2:
            size, at = _varint(message, at)
            yield (tag & 0xFFFFFFFF) >> 3, message[at : at + size]
            at += size
        elif tag & 7 == 0:
            _, at = _varint(message, at)
        else:
            at += {1: 8, 5: 4}[tag & 7]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for i in range(10):
        value |= (data[at + i] & 127) << (7 * i)
        if data[at + i] < 128:
            return value, at + i + 1
    raise IndexError(at)
