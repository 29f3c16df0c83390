"""Text that is repaired, look-alikes that stay, and the same repairs through every output."""

import tracemalloc
from functools import cache

import numpy as np
import openpyxl
import polars as pl
import polars.selectors as cs
import pytest

import polars_outliers as po


def shuffled(kinds, names=("text",)):
    """Repeat each label, or each row of them, so many times."""
    rows = [(k if isinstance(k, tuple) else (k,)) for k, n in kinds.items() for _ in range(n)]
    return pl.DataFrame(rows, list(names), orient="row").sample(fraction=1, shuffle=True, seed=0)


def changes(frame, cleaned):
    pairs = (pair for a, b in zip(frame, cleaned, strict=True) for pair in zip(a, b, strict=True))
    return {old: new for old, new in pairs if old != new}


def repairs(frame):
    return changes(frame, po.outforest(frame).cleaned)


TOWNS = {"Lisbon": 300, "Helsinki": 200, "New York": 150, "Zürich": 150}
POSTCODES = {"02134": 90, "10001": 200, "94110": 200}
FAULTS = [
    (TOWNS, "Hlesinki", "Helsinki", "typo"),
    (TOWNS, "Helsnki", "Helsinki", "typo"),
    (TOWNS, "NewYork", "New York", "typo"),
    (TOWNS, "LISBON", "Lisbon", "variant"),
    (TOWNS, " new  york\n", "New York", "variant"),
    (TOWNS, "\ufeffLisbon", "Lisbon", "variant"),
    (TOWNS, "Zu\u0308rich", "Zürich", "variant"),
    (TOWNS, "ZÃ¼rich", "Zürich", "encoding"),
    (TOWNS, "ZÃƒÂ¼rich", "Zürich", "encoding"),
    (TOWNS, "Z\ufffdrich", "Zürich", "encoding"),
    (TOWNS, "MÃ¡laga", "Málaga", "encoding"),
    (TOWNS, "", None, "placeholder"),
    (TOWNS, "NA", None, "placeholder"),
    (TOWNS, "#REF!", None, "placeholder"),
    (POSTCODES, "2134", "02134", "leading zeros"),
    (POSTCODES, "2139", "02139", "leading zeros"),
]


@cache
def model_of(*counts):
    return po.fit_outforest(shuffled(dict(counts)))


@pytest.mark.parametrize(("levels", "wrong", "right", "slip"), FAULTS)
def test_a_fault_is_named_and_undone_in_a_table_and_in_new_data(levels, wrong, right, slip):
    frame = shuffled(levels | {wrong: 1})
    for result in po.outforest(frame), model_of(*levels.items()).predict(frame):
        assert changes(frame, result.cleaned) == {wrong: right}
        assert result.outliers["observed_text", "suggested_text", "slip"].rows() == [
            (wrong, right, slip)
        ]


@pytest.mark.parametrize(
    "levels",
    [
        {"M": 400, "L": 400, "XL": 150, "XXL": 2, "XS": 1},
        {"CA": 500, "NY": 300, "VA": 1, "GA": 2},
        {"Andrew": 200, "Daniel": 150, "Francis": 90, "Andrea": 1, "Daniela": 1, "Frances": 1},
        {"Ireland": 300, "Slovakia": 200, "Zambia": 99, "Iceland": 1, "Slovenia": 1, "Gambia": 1},
        {"hypertension": 300, "Employed": 200, "hypotension": 1, "Unemployed": 1},
        {"Engineer II": 300, "Analyst": 200, "Engineer III": 1, "Senior Analyst": 1},
        {"MX-4410": 500, "QL-2200": 200, "MX-4411": 1, "MX-4140": 1},
        {"Light Rain": 300, "Heavy Snow": 100, "Light Snow": 1},
        {"mW": 300, "kW": 200, "MW": 3},
        {"AA": 300, "Aa": 200, "aa": 4},
        {"ZA": 300, "BW": 100, "AO": 50, "NA": 4},
        {"Mild": 300, "Severe": 100, "None": 2, "Unknown": 1},
        {"+": 300, "-": 20, "++": 100},
        {"CAFÉ": 300, "Âncora": 2, "NESTLÉ®": 1},
    ],
    ids=lambda levels: [*levels][-1],
)
def test_rare_true_levels_stay(levels):
    assert repairs(shuffled(levels)) == {}


def many_names(ending=""):
    """Three hundred labels that are far from each other, and that all recur."""
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (300, 7))
    return {"".join(name) + ending: 10 for name in letters}


def test_a_code_is_no_typo_of_another():
    known, other = many_names("01") | {"larsoje01": 20}, {"larsoej01": 1}
    assert repairs(shuffled(known | other)) == {}
    new = shuffled(other)
    assert po.fit_outforest(shuffled(known)).predict(new).cleaned.equals(new)


def test_a_model_of_many_labels_expects_new_ones():
    model = po.fit_outforest(shuffled(many_names() | {"Irene": 20, "Sebastian": 20}))
    new = shuffled({"Rene": 1, "Sebatsian": 1})
    assert changes(new, model.predict(new).cleaned) == {"Sebatsian": "Sebastian"}


def test_typos_are_still_found_among_more_labels_than_a_model_keeps():
    letters = np.random.default_rng(0).integers(97, 123, (11_000, 12), np.uint8)
    lone = dict.fromkeys(letters.view("S12").ravel().astype(str).tolist(), 1)
    name = "Nordrheinwestfalenstrasse"
    typos = {name[:at] + c + name[at:]: 1 for at in range(1, 12) for c in "bcfghjklpqsuvwxyz"}
    made = repairs(shuffled(lone | typos | {name: 3000}))
    assert made == dict.fromkeys(typos, name)


def test_the_row_decides_between_a_typo_and_a_true_level():
    kinds = {("Lisbon", "LIS"): 300, ("Helsinki", "HEL"): 200, ("Lyon", "LYS"): 100}
    names = "town", "airport"
    assert repairs(shuffled(kinds | {("Lisbn", "LIS"): 1}, names)) == {"Lisbn": "Lisbon"}
    assert repairs(shuffled(kinds | {("Lisbn", "XXB"): 1}, names)) == {}
    assert repairs(shuffled(kinds | {("Lisbom", "LIS"): 1}, names)) == {"Lisbom": "Lisbon"}
    assert repairs(shuffled(kinds | {("Lisbom", "LIS"): 1}, names)["town",]) == {}


def test_faults_that_run_through_a_row_do_not_vouch_for_each_other():
    kinds = {("Lisbon", "Portugal"): 300, ("Helsinki", "Finland"): 200}
    frame = shuffled(kinds | {("N/A", "N/A"): 9, ("LISBON", "PORTUGAL"): 4}, ["town", "country"])
    assert repairs(frame) == {"N/A": None, "LISBON": "Lisbon", "PORTUGAL": "Portugal"}


def test_a_code_that_its_row_determines_is_an_answer():
    kinds = {("Europe", "Spain"): 300, ("Asia", "Japan"): 200, ("NA", "Canada"): 60}
    assert repairs(shuffled(kinds, ["continent", "country"])) == {}


def test_a_strange_format_is_flagged_and_kept():
    frame = shuffled({f"RX{n}-{n % 7}": 4 for n in range(100, 200)} | {"3-Mar": 2})
    outliers = po.outforest(frame).outliers
    assert outliers["observed_text", "slip", "repaired"].rows() == [("3-Mar", "format", False)] * 2


def test_a_repair_may_give_a_predictor_a_new_level():
    frame = shuffled(POSTCODES | {"2139": 1})
    frame = frame.with_columns(x=np.random.default_rng(0).normal(size=frame.height))
    assert repairs(frame) == {"2139": "02139"}


def test_an_enum_keeps_a_cell_whose_repair_it_cannot_hold():
    levels = TOWNS | {"MÃ¡laga": 1}
    frame = shuffled(levels).cast(pl.Enum([*levels]))
    outliers, cleaned = po.outforest(frame)
    assert cleaned.equals(frame)
    assert outliers["suggested_text", "repaired"].rows() == [("Málaga", False)]


def test_rows_outside_the_sample_are_repaired_too():
    frame = shuffled(TOWNS | {"Hlesinki": 1, "lisbon": 1})
    cleaned = po.outforest(frame, max_train_rows=100).cleaned
    assert changes(frame, cleaned) == {"Hlesinki": "Helsinki", "lisbon": "Lisbon"}


@pytest.mark.parametrize("n_levels", [100, 12_000])
def test_many_levels_and_a_long_cell_take_little_memory(n_levels):
    rare = {f"item {n:05} of the list": 1 for n in range(n_levels)}
    frame = shuffled(rare | {"Helsinki": 2 * n_levels, "helsinki": 1, "x" * 2**20: 1})
    po.outforest(shuffled(TOWNS))  # imports are not to count
    tracemalloc.start()
    result = po.outforest(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # less than a byte for each pair of levels, or a megabyte for each
    assert result.outliers["suggested_text"].to_list() == ["Helsinki"]


WRONG = {"Hlesinki": "Helsinki", "Lisbon ": "Lisbon", "": None, " ": None, "N/A": None}


@pytest.fixture(scope="module", params=[pl.String, pl.Categorical, pl.Enum([*TOWNS, *WRONG])])
def case(request):
    """A frame, its result, and the frame as it should come back."""
    frame = shuffled(TOWNS | dict.fromkeys(WRONG, 1))
    frame = frame.with_columns(x=np.random.default_rng(0).uniform(size=frame.height))
    true = frame.with_columns(pl.col("text").replace(WRONG)).cast({"text": request.param})
    frame = frame.cast({"text": request.param})
    return frame, po.outforest(frame), true


def same(first, second):
    return first.equals(second) and first.schema == second.schema


def test_a_saved_model_repairs_alike_in_every_engine(case, engine, tmp_path):
    frame, result, true = case
    result.model.save(tmp_path / "model")
    new = po.load(tmp_path / "model").predict(engine.frame(frame))
    assert same(result.cleaned, true)
    assert same(engine.collect(new.cleaned), true)
    assert {*engine.collect(new.split()[1])["text"]} == {*WRONG}


def test_reviewed_repairs_and_files_come_out_alike(case, tmp_path):
    frame, result, true = case
    assert same(po.apply_repairs(frame, result.outliers.filter("repaired")), true)
    result.write_review(path := tmp_path / "review.xlsx")
    book = openpyxl.load_workbook(path)
    for _, name, _, _, decision, *_ in book.active.iter_rows(min_row=2):
        decision.value = "replace" if name.value == "text" else "keep"
    book.save(path)
    assert same(po.apply_review(frame, path), true)
    frame.write_parquet(tmp_path / "part.parquet")
    result.model.clean_files(tmp_path / "part.parquet", tmp_path / "out")
    assert same(pl.read_parquet(tmp_path / "out" / "cleaned" / "part.parquet"), true)


def test_text_is_explained_summed_up_and_drawn(case):
    _, result, _ = case
    assert "text is 'Hlesinki', which may be a typo. It may be 'Helsinki'." in {
        *result.explain()["sentence"]
    }
    assert result.summary().filter(col="text")["n_repaired"].item() == len(WRONG)
    assert "'Lisbon '" in result.plot("cells").to_json(validate=False)


def test_text_can_be_left_alone(case):
    frame = case[0]
    assert po.outforest(frame, skip=~cs.numeric()).cleaned.equals(frame)
    assert po.outforest(frame, replace={"text": "no"}).cleaned.equals(frame)


def test_text_that_is_mostly_numbers_is_checked_as_text():
    frame = shuffled({"2 bedrooms": 200, "3 bedrooms": 150, "4 bedrooms": 50, "2 bedroms": 1})
    with pytest.warns(UserWarning, match="not checked as a measurement.*leading zeros"):
        assert repairs(frame) == {"2 bedroms": "2 bedrooms"}
