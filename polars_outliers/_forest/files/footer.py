"""The annotations in a Parquet file's footer, which say what each column's bytes mean.

PyArrow drops or alters those that Arrow has no type for, such as ENUM, INTERVAL, GEOMETRY and
legacy timestamps, and has no call that sets them. So they are copied in the footer's own format,
Thrift's compact protocol. The fields' numbers are those of `SchemaElement` in parquet.thrift.
"""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

# A field's number gives its Thrift type and its value, still encoded.
Element: TypeAlias = dict[int, tuple[int, bytes]]

_TRUE, _FALSE, _BYTE, _BINARY, _STRUCT = 1, 2, 3, 8, 12
_PHYSICAL, _NAME, _N_CHILDREN, _CONVERTED, _PRECISION, _LOGICAL = 1, 4, 5, 6, 8, 10
_INTERVAL = 21  # a converted type
_VARIANT = 16  # a logical type; those after it, such as GEOMETRY, are newer still
_MAX_POLARS_PRECISION = 38
_TAIL_BYTES = 8  # the footer's length, and "PAR1"


def copy_annotations(source: Path, target: BinaryIO) -> None:
    """Give the columns of a finished copy the annotations of those that it was made from."""
    with source.open("rb") as file:
        originals = _by_column(_Footer(file).elements)
    footer = _Footer(target)
    for name, elements in _by_column(footer.elements).items():
        twins = originals[name]
        if len(twins) != len(elements):  # a list in an older layout
            elements, twins = ([e for e in side if _PHYSICAL in e] for side in (elements, twins))
        for element, twin in zip(elements, twins, strict=True):
            if element.get(_PHYSICAL) == twin.get(_PHYSICAL):
                for field in (_CONVERTED, _LOGICAL):
                    element.pop(field, None)
                    element.update({field: twin[field]} if field in twin else {})
    footer.write()


def foreign_columns(source: Path) -> set[str]:
    """Name the columns with an annotation that Polars cannot read."""
    with source.open("rb") as file:
        columns = _by_column(_Footer(file).elements)
    return {name for name, elements in columns.items() if any(map(_is_foreign, elements))}


def _is_foreign(element: Element) -> bool:
    is_recent = _LOGICAL in element and max(_struct(io.BytesIO(element[_LOGICAL][1]))) >= _VARIANT
    is_long = _number(element, _PRECISION) > _MAX_POLARS_PRECISION
    return is_recent or is_long or _number(element, _CONVERTED) == _INTERVAL


class _Footer:
    """A footer, as its schema's elements and the bytes before and after them."""

    def __init__(self, file: BinaryIO) -> None:
        file.seek(-_TAIL_BYTES, os.SEEK_END)
        length = int.from_bytes(file.read(4), "little")
        if file.read() != b"PAR1":
            raise ValueError("it is cut short, or is still being written")
        self._file, self._start = file, file.seek(-_TAIL_BYTES - length, os.SEEK_END)
        stream = io.BytesIO(content := file.read(length))
        _value(stream, stream.read(1)[0] & 15)  # the version
        count = stream.read(2)[1] >> 4
        count = count if count < 15 else _varint(stream)
        self._before = content[: stream.tell()]
        self.elements = [_struct(stream) for _ in range(count)]
        self._after = stream.read()

    def write(self) -> None:
        content = bytearray(self._before)
        for element in self.elements:
            previous = 0
            for field, (kind, value) in sorted(element.items()):
                content += bytes([(field - previous) << 4 | kind]) + value
                previous = field
            content.append(0)
        content += self._after
        self._file.seek(self._start)
        self._file.write(content + len(content).to_bytes(4, "little") + b"PAR1")
        self._file.truncate()


def _by_column(elements: list[Element]) -> dict[str, list[Element]]:
    """Split a schema, which lists its tree depth first, at the root's children."""
    rest = iter(elements[1:])

    def subtree(top: Element) -> Iterator[Element]:
        yield top
        for _ in range(_number(top, _N_CHILDREN)):
            yield from subtree(next(rest))

    return {_binary(io.BytesIO(top[_NAME][1])).decode(): list(subtree(top)) for top in rest}


def _number(element: Element, field: int) -> int:
    return _varint(io.BytesIO(element[field][1])) // 2 if field in element else 0


def _struct(stream: io.BytesIO) -> Element:
    fields, field = {}, 0
    while header := stream.read(1)[0]:
        step, kind = divmod(header, 16)
        field = field + step if step else _varint(stream) // 2
        fields[field] = kind, _value(stream, kind)
    return fields


def _value(stream: io.BytesIO, kind: int) -> bytes:
    start = stream.tell()
    if kind == _BYTE:
        stream.read(1)
    elif kind not in (_TRUE, _FALSE):
        {_STRUCT: _struct, _BINARY: _binary}.get(kind, _varint)(stream)
    return bytes(stream.getbuffer()[start : stream.tell()])


def _binary(stream: io.BytesIO) -> bytes:
    return stream.read(_varint(stream))


def _varint(stream: io.BytesIO) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + 128 * _varint(stream)
