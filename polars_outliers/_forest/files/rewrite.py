"""A copy of a Parquet file in which only the repaired cells differ.

PyArrow makes it, because Polars would turn the other columns into its own types.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from polars_outliers._forest.files.footer import copy_annotations, foreign_columns
from polars_outliers._frames import column, unused_name

Repairs = Mapping[str, pl.DataFrame]  # by column: `row`, ascending, and `value`, in its type

_ARROW_SCHEMA = "ARROW:schema"
_PACKINGS = {"DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"}
# PyArrow reads the LZ4 of Hadoop, which it calls unknown, but does not write it.
_CODECS = {"UNCOMPRESSED": "NONE", "UNKNOWN": "SNAPPY"}
# PyArrow's errors for 128-bit integers and, before its release 26, for a null array of fixed size.
_ONLY_POLARS_READS = ("more than 64 bits", "Expected all lists to be of size")
_BATCH_BYTES = 2**25
_MAX_BATCH_ROWS = 2**18
_READ_BUFFER_BYTES = 2**18


def rewrite(source: Path, target: BinaryIO, repairs: Repairs, extra: dict[str, str]) -> None:
    """Copy `source` batch by batch with these repairs, and add `extra` to its metadata."""
    try:
        _with_pyarrow(source, target, repairs, extra)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        if not any(words in str(error) for words in _ONLY_POLARS_READS):
            raise
        target.truncate(target.seek(0))
        _with_polars(source, target, repairs, extra)


def _with_pyarrow(source: Path, target: BinaryIO, repairs: Repairs, extra: dict[str, str]) -> None:
    with pa.OSFile(str(source)) as handle:
        file = _open(handle)
        nulled = {name for name, cells in repairs.items() if cells["value"].has_nulls()}
        fields = (f.with_nullable(f.nullable or f.name in nulled) for f in file.schema_arrow)
        schema = pa.schema(fields, file.schema_arrow.metadata)
        metadata = dict(file.metadata.metadata or {})
        # The stored Arrow schema passes through as it is, unless a column had to admit nulls.
        outdated = schema != file.schema_arrow and bool(metadata.pop(_ARROW_SCHEMA.encode(), None))
        with pq.ParquetWriter(target, schema, store_schema=outdated, **_storage(file)) as writer:
            start = 0
            for batch in _batches(file):
                columns = batch.columns
                for name, cells in repairs.items():
                    index = schema.get_field_index(name)
                    columns[index] = _repaired(columns[index], cells, start)
                writer.write_batch(pa.record_batch(columns, schema=schema))
                start += len(batch)
            writer.add_key_value_metadata(metadata | {k.encode(): v for k, v in extra.items()})
    copy_annotations(source, target)


def _repaired(part: pa.Array, cells: pl.DataFrame, start: int) -> pa.Array:
    """Apply the repairs that fall in a part of a column, which begins at row `start`."""
    rows, picks = cells["row"].to_numpy() - start, np.arange(len(part))
    within = np.arange(*rows.searchsorted([0, len(part)]))
    picks[rows[within]] = len(part) + within
    # PyArrow cannot pick from a view. All repairs are appended, so each part gains the same labels.
    kind = pa.large_string() if pa.types.is_string_view(part.type) else part.type
    both = pa.concat_arrays([part.cast(kind), cells["value"].to_arrow().cast(kind)])
    return both.take(picks).cast(part.type)


def unreadable_columns(source: Path) -> set[str]:
    """Name the columns for which Polars would refuse the whole file."""
    names = foreign_columns(source)
    with suppress(pa.ArrowNotImplementedError):  # a file of Polars' own
        for field in (field for field in pq.read_schema(source) if "tz=" in str(field.type)):
            try:
                pl.Series(pa.nulls(0, field.type))
            except pl.exceptions.PolarsError:  # a zone such as +05:30
                names.add(field.name)
    return names


def copy_without(source: Path, target: BinaryIO, names: Collection[str]) -> None:
    """Copy the other columns of a file."""
    with pa.OSFile(str(source)) as handle:
        file = _open(handle)
        schema = pa.schema(field for field in file.schema_arrow if field.name not in names)
        with pq.ParquetWriter(target, schema, store_schema=False) as writer:
            for batch in _batches(file):
                writer.write_batch(batch.select(schema.names))
    copy_annotations(source, target)
    target.flush()


def has_rows(source: Path) -> bool:
    """Tell whether a file is seen to have rows."""
    with suppress(OSError, pa.ArrowException):
        return bool(pq.read_metadata(source).num_rows)
    return False


def _categoricals(metadata: Any) -> set[str]:
    """Name the columns that pandas is told to read as categories."""
    columns = json.loads((metadata.metadata or {}).get(b"pandas", "{}")).get("columns", [])
    labelled = (c for c in columns if c["pandas_type"] == "categorical")
    return {str(c.get("field_name", c["name"])) for c in labelled}


def _batches(file: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Yield the row groups, each with its own dictionaries, in pieces if they are large."""
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = min(_MAX_BATCH_ROWS, group.num_rows * _BATCH_BYTES // max(group.total_byte_size, 1))
        yield from file.iter_batches(max(rows, 1), [index], columns, use_threads=False)


def _storage(file: pq.ParquetFile) -> dict[str, Any]:
    """Return the writer's options that store values as this file does."""
    types = {(leaf.logical_type.type, leaf.physical_type) for leaf in file.schema}
    options: dict[str, Any] = {
        # The option takes all timestamps or none.
        "use_deprecated_int96_timestamps": any(physical == "INT96" for _, physical in types)
        and ("TIMESTAMP", "INT64") not in types,
        "store_decimal_as_integer": bool(types & {("DECIMAL", "INT32"), ("DECIMAL", "INT64")}),
        "write_page_checksum": True,
        "data_page_version": "1.0",  # which every reader knows
    }
    if not (file.num_row_groups and types):
        return options
    chunks = list(map(file.metadata.row_group(0).column, range(len(file.schema))))
    codec = max(chunks, key=lambda chunk: chunk.total_compressed_size).compression
    packings, coded, categoricals = {}, [], _categoricals(file.metadata)
    for chunk in chunks:
        path, encodings = chunk.path_in_schema, chunk.encodings
        # A dictionary of numbers that all differ costs time and saves nothing. And PyArrow builds
        # a new one for each row group, where fastparquet takes the last for all of a category.
        had_dictionary = "DICTIONARY" in "".join(encodings) and path not in categoricals
        if packing := _PACKINGS.intersection(encodings):
            packings[path] = min(packing)
        elif had_dictionary or chunk.physical_type == "BYTE_ARRAY":
            coded.append(path)
    codec = _CODECS.get(codec, codec)
    return options | {"compression": codec, "column_encoding": packings, "use_dictionary": coded}


def _open(handle: pa.NativeFile) -> pq.ParquetFile:
    """Open a file in the unit that fits its INT96 times: none has both their range and digits."""
    metadata = pq.read_metadata(handle)
    read = partial(
        pq.ParquetFile,
        handle,
        metadata=metadata,
        read_dictionary=_categoricals(metadata) & {leaf.path for leaf in metadata.schema},
        page_checksum_verification=True,
        pre_buffer=False,
        buffer_size=_READ_BUFFER_BYTES,
    )
    coarse, fine = (read(coerce_int96_timestamp_unit=unit) for unit in ("us", "ns"))
    if not (names := [leaf.path for leaf in metadata.schema if leaf.physical_type == "INT96"]):
        return coarse
    has_far_dates = has_nanoseconds = False
    for micro, nano in zip(_batches(coarse, names), _batches(fine, names), strict=True):
        has_nanoseconds |= micro.cast(nano.schema, safe=False) != nano  # both wrap around alike
        try:
            micro.cast(nano.schema)
        except pa.ArrowInvalid:
            has_far_dates = True
    if has_far_dates and has_nanoseconds:
        raise ValueError(
            "its INT96 times have both nanoseconds and years outside 1677 to 2262, so no copy "
            "would be exact"
        )
    return coarse if has_far_dates else fine


def _with_polars(source: Path, target: BinaryIO, repairs: Repairs, extra: dict[str, str]) -> None:
    data = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    row = unused_name("row", data.collect_schema())
    repaired = data.with_row_index(row).with_columns(
        pl.col(row).replace_strict(*cells, default=column(name)).alias(name)
        for name, cells in repairs.items()
    )
    with source.open("rb") as file:
        metadata = {k: v for k, v in pl.read_parquet_metadata(file).items() if k != _ARROW_SCHEMA}
    repaired.drop(row).sink_parquet(target, metadata={**metadata, **extra}, engine="streaming")
