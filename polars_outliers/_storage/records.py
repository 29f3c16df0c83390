"""Dataclasses as JSON and raw bytes, under tags that do not follow their Python names."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

_CLASSES: dict[str, tuple[type, list[str]]] = {}
_TAGS: dict[type, str] = {}

Class = TypeVar("Class", bound=type)


class Record(NamedTuple):
    """A stored object that is not built yet."""

    tag: str
    fields: dict[str, Any]


def record(tag: str, keys: str) -> Callable[[Class], Class]:
    """Allow a dataclass in model files; loading builds no other class.

    `keys` has the stored name of each field, in order. The tag and the keys are the format, so the
    class and its fields can be renamed freely.
    """

    def register(cls: Class) -> Class:
        _CLASSES[tag], _TAGS[cls] = (cls, keys.split()), tag
        return cls

    return register


def encode(value: Any, payload: bytearray) -> Any:
    """Return the value as JSON data, and append its arrays and bytes to the payload."""
    if dataclasses.is_dataclass(value):
        tag = _TAGS[type(value)]
        pairs = zip(_CLASSES[tag][1], dataclasses.fields(value), strict=True)
        fields = {key: encode(getattr(value, field.name), payload) for key, field in pairs}
        return {"class": tag, "fields": fields}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"integers": value.tolist()}
        array = value.astype(value.dtype.newbyteorder("<"), copy=False)
        return {"array": array.dtype.str, "shape": array.shape, **encode(array.tobytes(), payload)}
    if isinstance(value, bytes):
        payload += value
        return {"bytes": [len(payload) - len(value), len(payload)]}
    if isinstance(value, list):
        return [encode(item, payload) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def decode(node: Any, payload: memoryview) -> Any:
    """Undo `encode`, but leave each dataclass a `Record`."""
    if isinstance(node, list):
        return [decode(item, payload) for item in node]
    if not isinstance(node, dict):
        return node
    if "class" in node:
        return Record(node["class"], {k: decode(v, payload) for k, v in node["fields"].items()})
    if "integers" in node:
        return np.array(node["integers"], object)
    raw = payload[slice(*node["bytes"])]
    if "array" not in node:
        return bytes(raw)
    if np.dtype(node["array"]).kind not in "biuf":
        raise ValueError(node["array"])
    return np.frombuffer(raw, node["array"]).reshape(node["shape"]).copy()


def build(value: Any) -> Any:
    """Turn each `Record` into its dataclass."""
    if isinstance(value, Record):
        cls, keys = _CLASSES[value.tag]
        return cls(*(build(value.fields[key]) for key in keys))
    return [build(item) for item in value] if isinstance(value, list) else value
