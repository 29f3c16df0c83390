"""A copy of a Parquet file in which only the repaired cells differ.

PyArrow makes it, because Polars would turn the other columns into its own types.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from polars_outliers._forest.files.footer import copy_annotations, foreign_columns
from polars_outliers._frames import map_frame, series_of, unused_name, with_series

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


def rewrite(source: Path, target: BinaryIO, repairs: Repairs, extra: Mapping[str, str]) -> None:
    """Copy `source` batch by batch with these repairs, and add `extra` to its metadata."""
    try:
        _rewrite_with_pyarrow(source, target, repairs, extra)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        if not any(words in str(error) for words in _ONLY_POLARS_READS):
            raise
        target.truncate(target.seek(0))
        _rewrite_with_polars(source, target, repairs, extra)


def _rewrite_with_pyarrow(
    source: Path, target: BinaryIO, repairs: Repairs, extra: Mapping[str, str]
) -> None:
    with pa.OSFile(str(source)) as handle:
        file = _open(handle)
        schema, metadata = file.schema_arrow, dict(file.metadata.metadata or {})
        for name, cells in repairs.items():
            if cells["value"].has_nulls():
                schema = schema.set(
                    schema.names.index(name), schema.field(name).with_nullable(True)
                )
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


def _within(cells: pl.DataFrame, start: int, length: int) -> slice:
    """Find the repairs that fall in some rows."""
    return slice(*np.searchsorted(cells["row"].to_numpy(), [start, start + length]).tolist())


def _repaired(column: pa.Array, cells: pl.DataFrame, start: int) -> pa.Array:
    """Apply the repairs that fall in a part of a column, which begins at row `start`."""
    own, picks = _within(cells, start, len(column)), np.arange(len(column))
    picks[cells["row"][own].to_numpy() - start] = len(column) + np.arange(own.start, own.stop)
    # PyArrow cannot pick from a view. All repairs are appended, so each part gains the same labels.
    kind = pa.large_string() if pa.types.is_string_view(column.type) else column.type
    both = pa.concat_arrays([column.cast(kind), cells["value"].to_arrow().cast(kind)])
    return both.take(picks).cast(column.type)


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


def _categoricals(metadata: Any) -> list[str]:
    """Name the columns that pandas is told to read as categories."""
    columns = json.loads((metadata.metadata or {}).get(b"pandas", "{}")).get("columns", [])
    return [
        str(c.get("field_name", c["name"])) for c in columns if c["pandas_type"] == "categorical"
    ]


def _leaves(file: pq.ParquetFile) -> list[Any]:
    return [file.schema.column(i) for i in range(file.metadata.num_columns)]


def _batches(file: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Yield the row groups, each with its own dictionaries, in pieces if they are large."""
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = min(_MAX_BATCH_ROWS, group.num_rows * _BATCH_BYTES // max(group.total_byte_size, 1))
        yield from file.iter_batches(max(rows, 1), [index], columns, use_threads=False)


def _storage(file: pq.ParquetFile) -> dict[str, Any]:
    """Return the writer's options that store values as this file does."""
    leaves = _leaves(file)
    types = {(leaf.logical_type.type, leaf.physical_type) for leaf in leaves}
    options: dict[str, Any] = {
        # The option takes all timestamps or none.
        "use_deprecated_int96_timestamps": any(physical == "INT96" for _, physical in types)
        and ("TIMESTAMP", "INT64") not in types,
        "store_decimal_as_integer": bool(types & {("DECIMAL", "INT32"), ("DECIMAL", "INT64")}),
        "write_page_checksum": True,
        "data_page_version": "1.0",  # which every reader knows
    }
    if file.num_row_groups and leaves:
        chunks = [file.metadata.row_group(0).column(i) for i in range(len(leaves))]
        codec = max(chunks, key=lambda chunk: chunk.total_compressed_size).compression
        options["compression"] = _CODECS.get(codec, codec)
        options["column_encoding"] = {
            chunk.path_in_schema: encoding
            for chunk in chunks
            for encoding in _PACKINGS.intersection(chunk.encodings)
        }
        # A dictionary of numbers that all differ costs time and saves nothing. And PyArrow builds
        # a new one for each row group, where fastparquet takes the last for all of a category.
        plain = {*options["column_encoding"]}
        plain |= {c.path_in_schema for c in chunks if c.physical_type != "BYTE_ARRAY"}.intersection(
            _categoricals(file.metadata)
        )
        options["use_dictionary"] = [
            chunk.path_in_schema
            for chunk in chunks
            if chunk.path_in_schema not in plain
            and (chunk.physical_type == "BYTE_ARRAY" or "DICTIONARY" in "".join(chunk.encodings))
        ]
    return options


def _open(handle: pa.NativeFile) -> pq.ParquetFile:
    """Open a file in the unit that fits its INT96 times: none has both their range and digits."""
    metadata = pq.read_metadata(handle)
    labelled = {metadata.schema.column(i).path for i in range(metadata.num_columns)}
    labelled &= {*_categoricals(metadata)}

    def in_unit(unit: str) -> pq.ParquetFile:
        return pq.ParquetFile(
            handle,
            metadata=metadata,
            read_dictionary=labelled,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=unit,
            pre_buffer=False,
            buffer_size=_READ_BUFFER_BYTES,
        )

    coarse = in_unit("us")
    if not (names := [leaf.path for leaf in _leaves(coarse) if leaf.physical_type == "INT96"]):
        return coarse
    fine = in_unit("ns")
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


def _rewrite_with_polars(
    source: Path, target: BinaryIO, repairs: Repairs, extra: Mapping[str, str]
) -> None:
    data = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    schema = data.collect_schema()
    row = unused_name("row", schema)

    def repair(batch: pl.DataFrame) -> pl.DataFrame:
        start, changed = int(batch.drop_in_place(row).head(1).sum()), {}
        for name, cells in repairs.items():
            own = cells[_within(cells, start, batch.height)]
            changed[name] = series_of(batch, name).scatter(own["row"] - start, own["value"])
        return with_series(batch, changed)

    with source.open("rb") as file:
        metadata = {k: v for k, v in pl.read_parquet_metadata(file).items() if k != _ARROW_SCHEMA}
    repaired = map_frame(data.with_row_index(row), repair, schema, rows_are_independent=True)
    repaired.sink_parquet(target, metadata={**metadata, **extra}, engine="streaming")
