"""The form in which one node's arrays travel to another: a tag, a version, then deflated JSON and safetensors.

Deflate's checksum catches damage. Nothing in a message is ever run, and its size is bounded before and after inflation.
"""

import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from metercast.errors import InputError

VERSION = 1
LARGEST = 32 << 20  # bytes, deflated or not
Arrays: TypeAlias = dict[str, NDArray[Any]]
_PREFIX = struct.Struct("<4sHI")  # tag, version, length of the JSON
_TAG = b"MCST"


def pack(values: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    text = json.dumps(values, separators=(",", ":"), allow_nan=False).encode()
    body = text + safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    if len(body) > LARGEST:
        raise InputError(f"a message of {len(body):,} bytes is over the limit of {LARGEST:,}; send less at a time")
    return _PREFIX.pack(_TAG, VERSION, len(text)) + zlib.compress(body)


def unpack(message: bytes) -> tuple[dict[str, Any], Arrays]:
    """What `pack` was given. Anything else is refused.

    >>> unpack(pack({"node": "A"}, {"x": np.arange(3)}))
    ({'node': 'A'}, {'x': array([0, 1, 2])})
    """
    if len(message) < _PREFIX.size or not message.startswith(_TAG):
        raise refusal("it is not from metercast")
    _, version, length = _PREFIX.unpack_from(message)
    if version != VERSION:
        raise InputError(f"the message is in version {version} and this release reads {VERSION}; run one release")
    inflater = zlib.decompressobj()
    try:
        body = inflater.decompress(memoryview(message)[_PREFIX.size :], LARGEST + 1)
        if max(len(body), len(message)) > LARGEST:
            raise refusal(f"it is over the limit of {LARGEST:,} bytes")
        if not inflater.eof or inflater.unused_data:
            raise refusal("it is cut short or runs on")
        values, arrays = dict(json.loads(body[:length])), safetensors.numpy.load(body[length:])
    except InputError:
        raise
    except (zlib.error, safetensors.SafetensorError, ValueError, TypeError, KeyError, RecursionError):
        raise refusal("it is damaged") from None
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise refusal("it holds numbers that are not finite")
    return values, arrays


def refusal(cause: str) -> InputError:
    return InputError(f"the message was refused because {cause}; send it again from a sound node")


def quantise(name: str, table: NDArray[Any], code: type[np.uint8] | type[np.uint16]) -> Arrays:
    """Each column as whole steps from its lowest value."""
    low = table.min(axis=0).astype(np.float64)
    step = (table.max(axis=0) - low) / np.iinfo(code).max
    codes = np.rint((table - low) / np.where(step > 0, step, 1)).astype(code)
    return {
        name: codes.T,
        f"{name}.range": np.array([low, step], np.float32),
    }  # a column's codes deflate best side by side


def dequantise(name: str, arrays: Arrays) -> NDArray[np.float32]:
    codes, ranges = arrays[name], arrays[f"{name}.range"]
    if codes.ndim != 2 or ranges.shape != (2, len(codes)):
        raise refusal(f"its table {name} has the wrong shape")
    table = ranges[0] + codes.T * ranges[1].astype(np.float64)
    if not (np.abs(table) < 1e30).all():
        raise refusal("it holds numbers that are too large")
    return np.ascontiguousarray(table, np.float32)
