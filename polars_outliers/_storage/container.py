"""The model file: a header, a JSON manifest, then raw arrays and XGBoost's UBJSON.

docs/model-format.md specifies it.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import struct
from pathlib import Path
from typing import Any

from polars_outliers._arguments import refusal
from polars_outliers._atomic import replacing
from polars_outliers._storage.migrations import migrate
from polars_outliers._storage.records import build, decode, encode

FORMAT_VERSION = 4
MAX_BYTES = 2**35  # enough for the widest table, however many rows it has

_MAGIC = b"PLOUTLRS"
_HEADER = struct.Struct("<8sIQQ")  # magic, version, bytes of manifest, bytes of payload
_DIGEST_BYTES = hashlib.sha256().digest_size
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")  # `Path` turns the two slashes into one

PathLike = str | os.PathLike[str]


def to_bytes(model: object) -> bytes:
    """Return the content of a model's file."""
    payload = bytearray()
    manifest = json.dumps(encode(model, payload), separators=(",", ":")).encode()
    start = _HEADER.pack(_MAGIC, FORMAT_VERSION, len(manifest), len(payload)) + manifest
    if (size := len(start) + len(payload) + _DIGEST_BYTES) > MAX_BYTES:
        raise ValueError(f"the model takes {size:,} bytes; a file may hold {MAX_BYTES:,}")
    checksum = hashlib.sha256(start)
    checksum.update(payload)
    return b"".join([start, payload, checksum.digest()])


def _check_header(start: bytes, size: int, name: str) -> tuple[int, int]:
    """Return the version and the manifest's length, if the header fits a file of this size."""
    if size > MAX_BYTES:
        raise ValueError(f"{name} is oversized: {size:,} bytes, and the limit is {MAX_BYTES:,}")
    if not _MAGIC.startswith(start[: len(_MAGIC)]):
        raise ValueError(f"{name} is not a polars_outliers model, or its start was altered")
    if len(start) < _HEADER.size:
        raise ValueError(f"{name} is truncated: it ends after {size} bytes")
    _, version, manifest_bytes, payload_bytes = _HEADER.unpack_from(start)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}, newer than this release reads "
            f"({FORMAT_VERSION}); upgrade polars_outliers"
        )
    stated = _HEADER.size + manifest_bytes + payload_bytes + _DIGEST_BYTES
    if size != stated:
        fault = "truncated" if size < stated else "oversized"
        raise ValueError(f"{name} is {fault}: it has {size:,} bytes; its header says {stated:,}")
    return version, manifest_bytes


def from_bytes(content: bytes, name: str = "the model") -> Any:
    """Undo `to_bytes`."""
    version, manifest_bytes = _check_header(content[: _HEADER.size], len(content), name)
    manifest_end = _HEADER.size + manifest_bytes
    body = memoryview(content)[:-_DIGEST_BYTES]
    if hashlib.sha256(body).digest() != content[-_DIGEST_BYTES:]:
        raise ValueError(f"{name} was altered or damaged: its checksum does not match")
    try:
        stored = decode(json.loads(content[_HEADER.size : manifest_end]), body[manifest_end:])
        return build(migrate(stored, version))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise ValueError(f"{name} was altered: it does not describe a model") from None


def as_path(
    parameter: str, given: object, advice: str = "copy the file with its own client"
) -> Path:
    """Return a path argument, with `~` expanded. A URL is refused with the `advice`."""
    if not isinstance(given, str | os.PathLike):
        raise TypeError(refusal(parameter, "a path", given))
    if url := _URL.match(os.fspath(given)):  # the rest is not shown, as it may hold a password
        raise ValueError(f"`{parameter}` must be a local path, got a URL ({url[0]}/...); {advice}")
    return Path(given).expanduser()


def write(model: object, path: PathLike) -> None:
    """Save a model, replacing any file at `path` in one step and keeping its permissions."""
    with replacing(as_path("path", path)) as file:
        file.write(to_bytes(model))


def read(path: PathLike) -> Any:
    """Load what `write` saved, reading no more than the header of a file that cannot be it."""
    source = as_path("path", path)
    with source.open("rb") as file:
        _check_header(file.read(_HEADER.size), os.fstat(file.fileno()).st_size, repr(str(source)))
        file.seek(0)
        return from_bytes(file.read(), repr(str(source)))
