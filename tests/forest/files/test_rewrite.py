import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import polars_outliers as po
from tests.forest.files.lake import assert_complete, damaged, read, write
from tests.tables import related, with_cells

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
