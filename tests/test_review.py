import stat
import sys
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace

import openpyxl
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers._forest.output.review import write_review
from tests.tables import OTHER_TYPES, related, text_repairs, with_cells


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(related())


@pytest.fixture(scope="module")
def dirty():
    frame = related(60, 1).with_columns(
        id=pl.int_range(60).cast(pl.String).str.zfill(4), note=pl.lit("=1+1"), decision=pl.lit("x")
    )
    frame = with_cells(with_cells(frame, 3, a=40.0), 5, b=-999.0)
    row = frame.with_row_index().filter(g="top").tail(1).row(0, named=True)
    return with_cells(frame, row["index"], c=row["d"], d=row["c"])


@pytest.fixture(scope="module")
def result(model, dirty):
    return model.predict(dirty, index="id")


@pytest.fixture
def path(result, tmp_path):
    result.write_review(tmp_path / "review.xlsx")
    return tmp_path / "review.xlsx"


def lines_of(book):
    header, *lines = book.active.iter_rows()
    return [dict(zip((cell.value for cell in header), line, strict=True)) for line in lines]


def edit(path, where=None, **values):
    """Set some cells of the lines that match, as a reviewer would."""
    book = openpyxl.load_workbook(path)
    lines = lines_of(book)
    lines = [own for own in lines if all(own[k].value == v for k, v in (where or {}).items())]
    assert lines
    for line in lines:
        for name, value in values.items():
            line[name].value = value
    book.save(path)


def test_a_line_for_each_flag_likeliest_first(result, path):
    book = openpyxl.load_workbook(path)
    lines = lines_of(book)
    likeliest = result.outliers.sort("probability", descending=True, maintain_order=True)
    assert [(o["id"].value, o["col"].value) for o in lines] == likeliest["id", "col"].rows()
    assert list(lines[0])[:6] == ["id", "col", "observed", "suggested", "decision", "sentence"]
    assert {*list(lines[0])[6:]} == set().union(*result.explain(None)["drivers"])
    assert {line["decision"].value for line in lines} == {"keep"}
    assert all(line["sentence"].value.startswith(line["col"].value) for line in lines)
    (choices,) = book.active.data_validations.dataValidation
    assert (choices.formula1, str(choices.sqref)) == (
        '"keep,replace,null"',
        f"E2:E{len(lines) + 1}",
    )


def test_context_stays_text_and_takes_no_name_of_the_sheets(result, dirty, path):
    result.write_review(path, context=cs.string())
    line = lines_of(openpyxl.load_workbook(path))[0]
    assert list(line)[6:] == ["g", "note", "decision (context)"]
    assert (line["note"].value, line["note"].data_type) == ("=1+1", "s")
    assert po.apply_review(dirty, path).equals(dirty)


def test_doing_nothing_changes_nothing(dirty, path, engine):
    assert engine.collect(engine.frame(dirty).outliers.apply_review(path)).equals(dirty)


def test_no_flags_give_a_header(model, dirty, path):
    model.predict(dirty, max_n_outliers=0).write_review(path)
    assert po.apply_review(dirty, path).equals(dirty)


@pytest.mark.parametrize("index", ["id", None])
def test_accepting_all_writes_each_suggestion_exactly(model, dirty, path, engine, index):
    result = model.predict(engine.frame(dirty), index=index)
    result.write_review(path)
    edit(path, decision=" Replace")
    expected = po.apply_repairs(dirty, result.outliers, index=index)
    assert not expected.equals(dirty)
    step = -1 if index else 1
    assert engine.collect(po.apply_review(engine.frame(dirty[::step]), path))[::step].equals(
        expected
    )


def test_lines_may_be_edited_moved_and_deleted(dirty, path):
    edit(path, decision=None)
    edit(path, {"id": "0003", "col": "a"}, decision="replace", suggested=1.23456789012e-7)
    edit(path, {"id": "0005", "col": "b"}, decision="NULL")
    book = openpyxl.load_workbook(path)
    sheet = book.active
    sheet.move_range("A2:Z3", rows=sheet.max_row)
    sheet.insert_rows(1, 2)
    sheet.insert_cols(1)
    sheet["A1"], sheet["A3"] = "Monday", "my notes"
    book.create_sheet("scratch", 0)
    book.save(path)
    expected = with_cells(with_cells(dirty, 3, a=1.23456789012e-7), 5, b=None)
    assert po.apply_review(dirty, path).equals(expected)


def test_the_first_sheet_alone_will_do(dirty, path):
    edit(path, {"id": "0003", "col": "a"}, decision="replace", suggested=2)
    pl.read_excel(path).write_excel(path)
    assert po.apply_review(dirty, path).equals(with_cells(dirty, 3, a=2.0))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"decision": "yes"}, "decision is none of 'keep'"),
        ({"decision": "replace", "suggested": "1,5"}, "'1,5' is not a number"),
        ({"decision": "replace", "suggested": None}, "is blank"),
        ({"decision": "replace", "suggested": "=1/0"}, "is blank"),
        ({"decision": "replace", "observed": 4}, "it has changed"),
    ],
)
def test_an_unclear_line_stops_all(dirty, path, values, message):
    edit(path, {"id": "0003", "col": "a"}, **values)
    with pytest.raises(ValueError, match=f"'a' at id = '0003'.*{message}"):
        po.apply_review(dirty, path)


def test_half_a_swap_is_refused(result, dirty, path):
    key = result.outliers.filter(slip="swapped with d")["id"].item()
    edit(path, {"id": key, "col": "c"}, decision="replace")
    with pytest.raises(ValueError, match="half a swap with 'd'"):
        po.apply_review(dirty, path)


def test_an_edit_without_a_decision_is_warned_of(dirty, path):
    edit(path, {"id": "0003", "col": "a"}, suggested=2)
    with pytest.warns(UserWarning, match="1 edited line.*id = '0003'"):
        assert po.apply_review(dirty, path).equals(dirty)


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series([2**62 + i for i in range(60)]),
        pl.Series([0.1 * i for i in range(60)]),
        pl.Series([Decimal(i) / 100 for i in range(60)]),
        pl.Series([f" =A{i}\n" for i in range(59)] + [None]).reverse().shift(3, fill_value="NA"),
        pl.int_range(60, eager=True).cast(pl.Date),
        pl.int_range(60, eager=True).cast(pl.Datetime("ns", "Asia/Kolkata")),
        (pl.int_range(60, eager=True) * 1000).cast(pl.Time),
        pl.int_range(60, eager=True).cast(pl.Duration),
        pl.Series([bytes([255, i]) for i in range(60)]),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_keys_of_any_type(model, dirty, path, keys):
    frame = dirty.with_columns(id=keys)[2:]
    result = model.predict(frame, index="id")
    result.write_review(path, context=cs.all())
    edit(path, decision="replace")
    expected = po.apply_repairs(frame, result.outliers, index="id")
    assert not expected.equals(frame)
    assert po.apply_review(frame.reverse(), path).reverse().equals(expected)


def test_keys_that_repeat_are_warned_of_before_the_work(model, dirty, path):
    with pytest.warns(UserWarning, match="'note' are not unique"):
        model.predict(dirty, index="note").write_review(path)


def write_flags(frame, flags, path):
    flags = flags.with_columns(slip=None, probability=1.0)
    explained = flags.select(drivers=pl.concat_list("col"), sentence="col")
    found = SimpleNamespace(frame=frame, outliers=flags, options=SimpleNamespace(index=()))
    write_review(found, explained, path, None)


def test_text_booleans_and_dates_keep_their_types(path):
    write_flags(OTHER_TYPES, text_repairs(), path)
    edit(path, decision="replace")
    assert_frame_equal(po.apply_review(OTHER_TYPES, path), OTHER_TYPES[[1, 1]])
    edit(path, {"col": "day"}, suggested=datetime(2020, 2, 29))
    edit(path, {"col": "flag"}, suggested=True)
    assert po.apply_review(OTHER_TYPES, path)["day", "flag"].row(0) == (date(2020, 2, 29), True)


def test_a_suggestion_that_lost_digits_must_be_typed(path):
    frame = pl.DataFrame({"n": [2**60 + 1]})
    write_flags(frame, pl.DataFrame({"row": 0, "col": "n", "suggested": 2.0**57}), path)
    edit(path, decision="replace")
    with pytest.raises(ValueError, match=r"'about 1\.44"):
        po.apply_review(frame, path)
    edit(path, suggested=str(2**57 + 1))
    assert po.apply_review(frame, path).item() == 2**57 + 1


def test_writing_again_keeps_a_workbook_private(result, path):
    path.chmod(0o600)
    result.write_review(path)
    assert (stat.S_IMODE(path.stat().st_mode), [*path.parent.iterdir()]) == (0o600, [path])


def test_other_files_and_missing_packages_are_named(result, dirty, path, monkeypatch):
    dirty.write_excel(path)
    with pytest.raises(ValueError, match="needs a header with 'col'"):
        po.apply_review(dirty, path)
    dirty.write_csv(path)
    with pytest.raises(ValueError, match="not a workbook"):
        po.apply_review(dirty, path)
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    with pytest.raises(ImportError, match=r"polars-outliers\[excel\]"):
        result.write_review(path)


def test_explanations_go_through_csv_and_apply(result, dirty):
    explained = result.explain(None).filter(pl.col("kept_because").is_null())
    lines = pl.read_csv(explained.write_csv().encode())
    assert lines["drivers"].str.split(", ").equals(explained["drivers"])
    assert po.apply_repairs(dirty, lines, index="id").equals(result.cleaned)
    assert not result.cleaned.equals(dirty)
