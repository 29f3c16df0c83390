import datetime as dt
import re
import uuid
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers._forest.files import footer
from polars_outliers._forest.files.clean import clean_files
from polars_outliers._forest.files.worker import Cleaner
from tests.forest.files.lake import assert_complete, damaged, read, write
from tests.tables import OTHER_TYPES, related, text_repairs, with_cells

N = 90
SPARK = {"use_deprecated_int96_timestamps": True, "store_schema": False}
FAR = [dt.datetime(9999, 12, 31, 1, 2, 3, 4), dt.datetime(1, 1, 1), None]
FINE = pa.array([1_700_000_000_123_456_789, -1, None], pa.timestamp("ns"))
ARROW_COLUMNS = {
    "ordered": pa.DictionaryArray.from_arrays(
        [2, 0, None], ["z", "a", "m", "unused"], ordered=True
    ),
    "uuid": pa.array([uuid.UUID(int=i).bytes for i in range(3)], pa.uuid()),
    "json": pa.array(["{}", "[1]", None], pa.json_()),
    "fixed": pa.array([b"ab", b"cd", None], pa.binary(2)),
    "time32": pa.array([1, 2, None], pa.time32("ms")),
    "time64": pa.array([1, 2, None], pa.time64("us")),
    "date64": pa.array([0, 86_400_000, None], pa.date64()),
    "seconds": pa.array([1, 2, None], pa.duration("s")),
    "zoned": pa.array([1, 2, None], pa.timestamp("s", "Asia/Tokyo")),
    "nanoseconds": FINE,
    "decimal": pa.array([Decimal("1.25"), Decimal(0), None], pa.decimal128(9, 2)),
    "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
    "nested": pa.array([{"x": [1, None]}, {"x": None}, None]),
    "null": pa.nulls(3),
}


def with_arrow(**columns):
    table = damaged(N).to_arrow()
    for name, values in columns.items():
        table = table.append_column(name, values.take(np.arange(N) % 3))
    return table


@pytest.fixture
def clean(model, tmp_path, out):
    """Write a table with PyArrow and clean it. Return the paths of the input and the output."""

    def run(table, replace="pmm", **options):
        pq.write_table(table, tmp_path / "a.parquet", row_group_size=40, **options)
        assert model.clean_files(tmp_path / "a.parquet", out, replace=replace)["outliers"].item()
        return tmp_path / "a.parquet", out / "cleaned/a.parquet"

    return run


@pytest.mark.parametrize("store_schema", [True, False])
def test_other_columns_come_back_as_they_were(clean, store_schema):
    paths = clean(with_arrow(**ARROW_COLUMNS), store_schema=store_schema)
    before, after = map(pq.ParquetFile, paths)
    assert after.schema.equals(before.schema)
    assert after.read(list(ARROW_COLUMNS)).equals(before.read(list(ARROW_COLUMNS)))
    assert not after.read().equals(before.read())


@pytest.mark.parametrize("codec", ["NONE", "GZIP", "LZ4", "ZSTD"])
def test_metadata_and_storage_are_kept(clean, codec):
    table = with_arrow(decimal=ARROW_COLUMNS["decimal"], time=ARROW_COLUMNS["time32"])
    field = pa.field("a", pa.float64(), False, {"unit": "kg", "PARQUET:field_id": "7"})
    table = table.cast(table.schema.set(0, field).with_metadata({"source": "scale"}))
    options = {"store_decimal_as_integer": True, "write_time_adjusted_to_utc": True}
    options |= {"use_dictionary": ["b"], "column_encoding": {"a": "BYTE_STREAM_SPLIT"}}
    for _ in range(2):
        before, after = map(pq.ParquetFile, clean(table, compression=codec, **options))
    assert after.schema.equals(before.schema)
    assert after.schema_arrow.field("a").equals(field, check_metadata=True)
    assert before.metadata.metadata.items() < after.metadata.metadata.items()
    assert after.num_row_groups == before.num_row_groups
    for index in range(3):
        old, new = (file.metadata.row_group(0).column(index) for file in (before, after))
        assert (new.compression, new.encodings) == (old.compression, old.encodings)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(5, 5 + 2 * N, 2, name="n"),
        pd.date_range("2024-01-01", periods=N, tz="Europe/Oslo", name="when"),
        pd.MultiIndex.from_product([["x", "y"], range(N // 2)]),
    ],
    ids=["range", "times", "levels"],
)
def test_pandas_gets_its_index_and_types_back(model, clean, index):
    frame = damaged(N).to_pandas().set_index(index).astype({"a": "Float64"})
    frame["count"] = pd.array([1, None] * (N // 2), "Int16")
    frame["grade"] = pd.Categorical(["lo", "hi"] * (N // 2), ["lo", "mid", "hi"], ordered=True)
    before, after = map(pd.read_parquet, clean(pa.Table.from_pandas(frame)))
    cleaned = model.predict(damaged(N), replace="pmm").cleaned
    before.loc[:, list("abcd")] = cleaned.drop("g").to_numpy()
    pd.testing.assert_frame_equal(after, before, check_exact=True)


@pytest.mark.parametrize(
    ("times", "unit"), [(pa.array(FAR), "us"), (FINE, "ns")], ids=["far", "ns"]
)
@pytest.mark.parametrize("nested", [False, True])
def test_int96_times_keep_their_type_range_and_digits(clean, times, unit, nested):
    if nested:
        times = pa.MapArray.from_arrays([0, 1, 2, 3], pa.array(list("xyz")), times)
    table = with_arrow(until=times)
    after = pq.ParquetFile(clean(table, **SPARK)[1], coerce_int96_timestamp_unit=unit)
    assert after.schema.column(after.metadata.num_columns - 1).physical_type == "INT96"
    assert after.read()["until"].cast(times.type).equals(table["until"])


def test_int96_times_that_no_unit_holds_are_refused(clean):
    with pytest.raises(po.CleanFilesError, match="both nanoseconds and years"):
        clean(with_arrow(far=pa.array(FAR), fine=FINE), **SPARK)


@pytest.mark.parametrize("store_schema", [True, False])
def test_a_required_column_admits_the_nulls_of_a_repair(model, clean, store_schema):
    table = with_arrow()
    table = table.cast(pa.schema(field.with_nullable(False) for field in table.schema))
    _, output = clean(table, "null", store_schema=store_schema)
    assert read(output).equals(model.predict(damaged(N), replace="null").cleaned)
    assert [field.nullable for field in pq.read_table(output).schema] == [True] * 4 + [False]


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Int128], ids=str)
def test_the_types_of_polars_are_kept(model, tmp_path, out, dtype):
    frame = damaged().with_columns(
        pl.col("g").cast(pl.Enum(["top", "low", "mid", "unused"])),
        category=pl.col("g").cast(pl.Categorical),
        pair=pl.when(pl.col("a") > 0).then(pl.concat_arr("a", "b")),
        row=pl.int_range(pl.len()).cast(dtype) + 2**62,
    )
    source = write(tmp_path / "a.parquet", frame=frame, row_group_size=70, metadata={"unit": "kg"})
    for _ in range(2):
        assert_complete(model, model.clean_files(source, out), out)
    assert pl.read_parquet_metadata(out / "cleaned/a.parquet")["unit"] == "kg"


@pytest.mark.parametrize(
    "dtype",
    [pl.Int16, pl.UInt64, pl.Int128, pl.Float16, pl.Float32, pl.Decimal(12, 2), pl.Decimal(38, 18)],
    ids=str,
)
def test_repairs_have_the_type_of_their_column(tmp_path, out, dtype):
    def typed(frame):
        return frame.with_columns((pl.col("a") * 100 + 5000).cast(dtype))

    model = po.fit_outforest(typed(related()))
    new = typed(with_cells(with_cells(related(N, 1), 3, a=40.0), 4, a=None))
    source = write(tmp_path / "a.parquet", frame=new)
    for replace in ("auto", "predictions"):
        assert_complete(
            model, model.clean_files(source, out, replace=replace), out, replace=replace
        )
        assert read(out / "cleaned/a.parquet")[3, "a"] < 6000


def annotate(path, **columns):
    """Give leaves a converted type, or a logical one, that PyArrow would not write."""
    with path.open("r+b") as file:
        content = footer._Footer(file)
        for name, (field, value) in columns.items():
            leaf = footer._by_column(content.elements)[name][-1]
            leaf.pop(6, None), leaf.pop(10, None)
            leaf[field] = value
        content.write()


ENUM, MICROS, INTERVAL = ((6, (5, bytes([2 * code]))) for code in (4, 10, 21))
GEOMETRY = 10, (12, bytes([12, 2 * 17, 0, 0]))


@pytest.mark.parametrize("foreign", [False, True])
def test_annotations_that_arrow_lacks_are_kept(tmp_path, out, foreign):
    times = pa.array([1, 2, 3], pa.timestamp("us"))
    columns = {"legacy": times, "zoned": times.cast(pa.timestamp("us", "UTC"))}
    columns["tags"] = pa.array([["x"], [], None])
    kinds = {"g": ENUM, "tags": ENUM, "legacy": MICROS}
    if foreign:
        columns |= {"span": pa.array([bytes(12)] * 3, pa.binary(12)), "shape": pa.array([b"x"] * 3)}
        kinds |= {"span": INTERVAL, "shape": GEOMETRY}
    source, output = tmp_path / "a.parquet", out / "cleaned/a.parquet"
    pq.write_table(with_arrow(**columns), source, store_schema=False)
    annotate(source, **kinds)
    seen = pl.from_arrow(with_arrow(legacy=times))
    model = po.fit_outforest(seen, "a", predictors=["b", "legacy"])
    for reused in (False, True):
        assert model.clean_files(source, out, replace="pmm")["reused"].item() == reused
    before, after = pq.ParquetFile(source), pq.ParquetFile(output)
    assert "(Enum)" in str(before.schema)
    assert str(after.schema).splitlines()[1:] == str(before.schema).splitlines()[1:]
    assert after.read(list(columns)).equals(before.read(list(columns)))
    assert (
        after.read()["a"].to_pylist() == model.predict(seen, replace="pmm").cleaned["a"].to_list()
    )
    assert foreign or read(output).schema == read(source).schema


@pytest.mark.parametrize(
    "odd",
    [
        pa.array([Decimal(10**45)] * 3, pa.decimal256(50)),
        pa.array([1] * 3, pa.timestamp("us", "+05:30")),
    ],
    ids=["decimal", "zone"],
)
def test_a_type_that_polars_cannot_read_matters_only_if_it_is_used(clean, odd):
    table = with_arrow(odd=odd)
    assert pq.read_table(clean(table)[1])["odd"].equals(table["odd"])
    with pytest.raises(po.CleanFilesError, match="Polars cannot read the type of 'b'"):
        clean(table.drop_columns("b").rename_columns({"odd": "b"}))


def test_the_codes_of_a_category_mean_the_same_in_every_row_group(model, tmp_path, out):
    frame = (
        damaged(N).to_pandas().astype({"g": pd.CategoricalDtype(["top", "unused", "low", "mid"])})
    )
    table = pa.Table.from_pandas(frame.assign(n=pd.Categorical(np.arange(N) % 7)))
    # As fastparquet writes it: with the metadata of pandas, and without that of Arrow.
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table, 40)
        writer.add_key_value_metadata(table.schema.metadata)
    model.clean_files(tmp_path / "a.parquet", out)
    after = pq.ParquetFile(out / "cleaned/a.parquet", read_dictionary=["g"])
    labels = [after.read_row_group(i)["g"].chunk(0).dictionary.to_pylist() for i in range(3)]
    assert labels == [["top", "unused", "low", "mid"]] * 3
    assert not after.metadata.row_group(0).column(5).has_dictionary_page


def test_checksums_are_verified_and_written(model, clean, out):
    options = {"compression": "NONE", "use_dictionary": False, "write_statistics": False}
    table = with_arrow(note=pa.array(["sound"] * 3))
    source, output = clean(table, write_page_checksum=True, **options)
    source.write_bytes(source.read_bytes().replace(b"sound", b"found", 1))
    with pytest.raises(po.CleanFilesError, match="CRC"):
        model.clean_files(source, out)
    output.write_bytes(output.read_bytes().replace(b"sound", b"found", 1))
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(output, page_checksum_verification=True)


def test_the_lz4_of_hadoop(model, tmp_path, out):
    source = tmp_path / "a.parquet"
    pq.write_table(with_arrow(), source, compression="LZ4")
    # Its number follows each column's name in the footer. Readers take raw blocks under it too.
    source.write_bytes(re.sub(rb"(\x18\x01[abcdg]\x15)\x0e", b"\\1\x0a", source.read_bytes()))
    assert pq.read_metadata(source).row_group(0).column(0).compression == "UNKNOWN"
    assert_complete(model, model.clean_files(source, out), out)


@pytest.mark.parametrize("writer", ["polars", "wide integers", "pyarrow", "views"])
def test_text_booleans_and_dates_are_repaired_in_their_types(tmp_path, out, writer):
    frame, source = OTHER_TYPES[[0, 0, 0]], tmp_path / "a.parquet"
    if writer in ("pyarrow", "views"):
        level = pl.CompatLevel.newest() if writer == "views" else None
        table = frame.to_arrow().set_column(0, "text", frame["text"].to_arrow(compat_level=level))
        pq.write_table(table, source, row_group_size=2)
    else:
        wide = pl.lit(1, pl.Int128 if writer == "wide integers" else pl.Int64)
        frame.with_columns(n=wide).write_parquet(source, row_group_size=2)
    result = SimpleNamespace(outliers=text_repairs().with_columns(row=2))
    cleaner_for = partial(Cleaner, lambda *_: result, None, "", ())
    clean_files(cleaner_for, source, out, orphans=None, executor=None, progress=False)
    assert_frame_equal(read(out / "cleaned/a.parquet")[frame.columns], OTHER_TYPES[[0, 0, 1]])
