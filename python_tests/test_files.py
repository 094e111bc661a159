import io
from pathlib import Path

import pandas as pd
import pytest

from physio_ext.files import check_folder, check_table, csv_bytes, write_files


def test_earlier_outputs_are_replaced_and_other_files_kept(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_files(tmp_path, {"a.csv": b"1"})
    write_files(tmp_path, {"a.csv": b"2"})
    assert (tmp_path / "a.csv").read_text() == "2"
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("written_before", [False, True])
def test_a_users_file_of_the_same_name_stops_all_writing(tmp_path, written_before):
    if written_before:
        write_files(tmp_path, {"b.csv": b"1"})
    (tmp_path / "b.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"b\.csv is not an unchanged output"):
        write_files(tmp_path, {"a.csv": b"2", "b.csv": b"2"})
    assert (tmp_path / "b.csv").read_text() == "mine"
    assert not (tmp_path / "a.csv").exists()


def test_a_link_is_not_written_through(tmp_path):
    (tmp_path / "a.csv").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(FileExistsError, match=r"a\.csv is not an unchanged output"):
        write_files(tmp_path, {"a.csv": b"1"})


def test_checking_creates_nothing_and_refuses_a_file_for_a_folder(tmp_path):
    check_folder(tmp_path / "new" / "run", ["a.csv"])
    assert not list(tmp_path.iterdir())
    (tmp_path / "new").touch()
    with pytest.raises(NotADirectoryError, match="new is not a folder"):
        check_folder(tmp_path / "new" / "run", ["a.csv"])


def test_text_never_becomes_a_formula_and_numbers_stay_numbers():
    table = pd.DataFrame({"=name": ["=1+1", "@a", "\t-2", "+3", "é,x"], "value": [-1.5] * 5})
    back = pd.read_csv(io.BytesIO(csv_bytes(table)))
    assert back["'=name"].tolist() == ["'=1+1", "'@a", "'\t-2", "'+3", "é,x"]
    assert back["value"].tolist() == [-1.5] * 5


def test_a_write_that_is_cut_short_keeps_the_earlier_run_and_can_be_repeated(tmp_path, monkeypatch):
    write_files(tmp_path, {"a.csv": b"old a", "b.csv": b"old b"})
    write_bytes, new = Path.write_bytes, {"a.csv": b"new a", "b.csv": b"new b"}

    def fill_the_disk(path, content):
        if path.name == "b.csv":
            write_bytes(path, content[:2])
            raise OSError("no space left")
        write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_the_disk)
        with pytest.raises(OSError, match="no space left"):
            write_files(tmp_path, new)
    assert [(tmp_path / name).read_text() for name in new] == ["old a", "old b"]
    write_files(tmp_path, new)
    assert {name: (tmp_path / name).read_bytes() for name in new} == new


def test_only_a_plain_file_with_the_same_header_is_a_table_to_replace(tmp_path):
    (tmp_path / "ours").write_bytes(b"a,b\r\n1,2\r\n")
    (tmp_path / "blank first line").write_text("\nmine")
    (tmp_path / "link").symlink_to(tmp_path / "ours")
    check_table(tmp_path / "ours", "a,b")
    for name in "blank first line", "link":
        with pytest.raises(FileExistsError, match="holds something else"):
            check_table(tmp_path / name, "a,b")
