import itertools
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import polars_outliers as po
from polars_outliers._forest.files import rewrite
from tests.forest.files.lake import assert_complete, files_in, read, write

FOLDERS = ["cleaned", "outliers"]
WAYS = {
    "folder": lambda lake: [lake],
    "glob": lambda lake: [lake / "*/*.parquet"],
    "list": lambda lake: [sorted(lake.glob("*/*"))],
    "files": lambda lake: sorted(lake.glob("*/*")),
    "subfolders": lambda lake: sorted(lake.iterdir()),
    "link": lambda lake: [lake.parent / "link"],
}


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(WAYS, WAYS)))
def test_a_rerun_repeats_no_row_however_the_files_are_named(model, tmp_path, out, first, second):
    (tmp_path / "link").symlink_to("in")
    for night, way in enumerate([first, second, first]):
        write(tmp_path / f"in/{night}/part-{night}.parquet", night, 20)
        for paths in WAYS[way](tmp_path / "in"):
            model.clean_files(paths, out, replace="no")
        cleaned, raw = (pl.read_parquet(f).sort("a") for f in (out / "cleaned", tmp_path / "in"))
        assert cleaned.equals(raw)
        assert files_in(out / "outliers") == files_in(out / "cleaned")


def test_an_output_moves_when_it_needs_its_folders_and_then_stays(model, tmp_path, out):
    first = write(tmp_path / "in/2024/data.parquet")
    model.clean_files(first, out)
    write(tmp_path / "in/data.parquet", 1)
    model.clean_files(tmp_path / "in", out)
    assert model.clean_files(first, out)["name"].to_list() == ["2024/data.parquet"]
    assert_complete(model, model.clean_files(tmp_path / "in", out), out)


def test_a_copy_of_an_output_is_left_alone(model, inputs, out):
    model.clean_files(inputs[0], out)
    copy, content = out / "cleaned/backup.parquet", (out / "cleaned/a.parquet").read_bytes()
    copy.write_bytes(content)
    model.clean_files(write(inputs[0], 7), out)
    assert copy.read_bytes() == content != (out / "cleaned/a.parquet").read_bytes()


def test_the_output_of_another_input_is_never_replaced(model, tmp_path, out):
    report = model.clean_files(write(tmp_path / "x/d.parquet"), out)
    with pytest.raises(po.CleanFilesError, match="another file of that name"):
        model.clean_files(write(tmp_path / "y/d.parquet", 1), out)
    assert_complete(model, report, out)


@pytest.mark.parametrize("folder", FOLDERS)
@pytest.mark.parametrize("kind", ["parquet", "text", "empty", "broken link"])
def test_a_file_of_the_users_is_never_replaced(model, inputs, out, folder, kind):
    own = write(out / folder / "a.parquet")
    if kind == "broken link":
        own.unlink()
        own.symlink_to("nowhere")
    elif kind != "parquet":
        own.write_text("notes" * (kind == "text"))
    before = own.lstat()
    with pytest.raises(po.CleanFilesError, match=r"(?s)1 of 2.*not written by clean_files"):
        model.clean_files(inputs, out)
    assert (own.lstat().st_ino, own.lstat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert list(out.glob("*/a.parquet")) in ([own], [])


def test_a_file_that_appears_meanwhile_is_not_replaced(model, inputs, out, monkeypatch):
    monkeypatch.setattr(rewrite, "rewrite", lambda *_: write(out / "cleaned/a.parquet", n=7))
    with pytest.raises(po.CleanFilesError, match="not written by clean_files"):
        model.clean_files(inputs[0], out)
    assert read(out / "cleaned/a.parquet").height == 7


@pytest.mark.parametrize("name", ["cleaned/a.parquet", "outliers/a.parquet", "cleaned/x/a.parquet"])
def test_an_input_is_never_overwritten(model, tmp_path, out, name):
    source = write(out / name)
    (tmp_path / "link").symlink_to(out)
    with pytest.raises(ValueError, match="would overwrite the input"):
        model.clean_files(source, tmp_path / "link")
    assert files_in(out) == [name]


def test_calls_share_an_output_folder(model, tmp_path, out):
    files = [write(tmp_path / f"in/{i}.parquet", i, 20) for i in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for attempt in range(15):
            folder = out / str(attempt // 3)
            reports = list(pool.map(model.clean_files, [files[:1], files[1:], files], [folder] * 3))
            assert_complete(model, reports[-1], folder)


@pytest.mark.parametrize(
    ("file", "folder", "mask", "expected"),
    [
        (0o600, 0o755, 0o022, 0o600),
        (0o640, 0o755, 0o022, 0o640),
        (0o444, 0o755, 0o022, 0o444),
        (0o644, 0o755, 0o022, 0o644),
        (0o644, 0o755, 0o077, 0o600),
        (0o644, 0o700, 0o022, 0o600),
        (0o644, 0o750, 0o022, 0o640),
    ],
    ids=oct,
)
def test_outputs_are_as_private_as_the_input(
    model, inputs, out, umask, file, folder, mask, expected
):
    model.clean_files(inputs[0], out)
    inputs[0].chmod(file)
    inputs[0].parent.chmod(folder)
    umask(mask)
    model.clean_files(inputs[0], out)
    assert [mode_of(out / kind / "a.parquet") for kind in FOLDERS] == [expected] * 2


@pytest.mark.usefixtures("umask")
def test_an_output_that_was_made_private_stays_so(model, inputs, out):
    model.clean_files(inputs, out)
    (out / "cleaned/a.parquet").chmod(0o600)
    model.clean_files(inputs, out)
    assert mode_of(out / "cleaned/a.parquet") == 0o600


@pytest.mark.usefixtures("umask")
def test_the_rights_of_a_group_do_not_pass_to_another(model, inputs, out, monkeypatch):
    def refuse(*_):
        raise PermissionError

    inputs[0].chmod(0o640)
    monkeypatch.setattr(os, "chown", refuse)
    model.clean_files(inputs[0], out)
    assert mode_of(out / "cleaned/a.parquet") == 0o600


@pytest.mark.usefixtures("umask")
def test_drafts_and_the_stored_model_are_private(model, inputs, out, monkeypatch):
    modes = []
    monkeypatch.setattr(
        rewrite, "rewrite", lambda *_: modes.extend(map(mode_of, out.rglob("*.tmp")))
    )
    with ThreadPoolExecutor(1) as pool:
        model.clean_files(inputs[0], out, executor=pool)
    assert modes == [0o600] * 3


@pytest.mark.usefixtures("umask")
@pytest.mark.parametrize("mode", [0o600, 0o664], ids=oct)
def test_saving_again_keeps_the_permissions(model, tmp_path, mode):
    path = tmp_path / "a.model"
    model.save(path)
    assert mode_of(path) == 0o644
    path.chmod(mode)
    model.save(path)
    assert (mode_of(path), files_in(tmp_path)) == (mode, ["a.model"])
