import os
import subprocess
import sys
from pathlib import Path

import pytest

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io import output_ledger
from shapefinder.io.atomic import check_output_path, is_directory_writable, write_bytes, write_files


@pytest.fixture(autouse=True)
def ledger_path(tmp_path, monkeypatch):
    path = tmp_path / "cache" / "outputs.sqlite"
    monkeypatch.setattr(output_ledger, "get_ledger_path", lambda: path)
    return path


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "results").mkdir()
    return tmp_path / "results"


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_own_unedited_output_is_replaced_without_backup(directory, caplog):
    for content in (b"first", b"second", b"third"):
        write_bytes(directory / "a.csv", content)
    assert read_directory(directory) == {"a.csv": b"third"}
    assert not caplog.records


def test_foreign_and_edited_files_are_backed_up_and_reported(directory, caplog):
    (directory / "a.tps").write_bytes(b"manual")
    write_bytes(directory / "a.tps", b"predicted")
    (directory / "a.tps").write_bytes(b"corrected")
    write_bytes(directory / "a.tps", b"predicted")
    assert read_directory(directory) == {
        "a.tps": b"predicted",
        "a.tps.bak": b"manual",
        "a.tps.2.bak": b"corrected",
    }
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2
    assert "a.tps.2.bak" in caplog.messages[1]


def test_copy_of_an_output_and_side_file_are_backed_up(directory):
    write_bytes(directory / "a.txt", b"old")
    (directory / "a.specimens.csv").write_bytes(b"old")
    write_files([(directory / "a.txt", b"new"), (directory / "a.specimens.csv", b"ids")])
    assert read_directory(directory) == {
        "a.txt": b"new",
        "a.specimens.csv": b"ids",
        "a.specimens.csv.bak": b"old",
    }


def test_empty_or_identical_file_needs_no_backup(directory):
    (directory / "empty").touch()
    (directory / "same").write_bytes(b"new")
    write_files([(directory / "empty", b"new"), (directory / "same", b"new")])
    assert read_directory(directory) == {"empty": b"new", "same": b"new"}


def test_damaged_ledger_causes_a_backup_and_no_failure(directory, ledger_path):
    write_bytes(directory / "a", b"first")
    ledger_path.write_bytes(b"not a database" * 100)
    write_bytes(directory / "a", b"second")
    assert read_directory(directory) == {"a": b"second", "a.bak": b"first"}


def test_internal_write_uses_neither_backup_nor_ledger(directory, ledger_path):
    (directory / "project.json").write_bytes(b"old")
    write_bytes(directory / "project.json", b"new", backup=False)
    assert read_directory(directory) == {"project.json": b"new"}
    assert not ledger_path.exists()


@pytest.mark.parametrize(("name", "message"), [("input", "one of the inputs"), ("a", "two outputs")])
def test_rejected_output_leaves_every_file_unchanged(directory, name, message):
    for existing in ("a", "input"):
        (directory / existing).write_bytes(b"old")
    with pytest.raises(ShapefinderError, match=message):
        write_files([(directory / "a", b"new"), (directory / name, b"new")], [directory / "input"])
    assert read_directory(directory) == {"a": b"old", "input": b"old"}


def test_failed_backup_keeps_the_existing_file(directory):
    # The name is valid, but too long to take the backup's suffix.
    path = directory / ("a" * 254)
    path.write_bytes(b"manual")
    with pytest.raises(ShapefinderError):
        write_bytes(path, b"new")
    assert read_directory(directory) == {path.name: b"manual"}


def test_next_write_removes_the_temporary_files_of_a_killed_process(directory):
    script = (
        "import os, sys\n"
        "from shapefinder.io.atomic import write_files\n"
        "def generate_files():\n"
        "    yield sys.argv[1], b'overlay'\n"
        "    os._exit(9)\n"
        "write_files(generate_files())\n"
    )
    subprocess.run([sys.executable, "-c", script, directory / "a.png"], check=False)
    assert len(list(directory.glob(".*.part"))) == 1
    write_bytes(directory / "b.png", b"new")
    assert read_directory(directory) == {"b.png": b"new"}


def test_temporary_files_of_a_running_write_are_kept(directory):
    def generate_files():
        yield directory / "a", b"outer"
        write_bytes(directory / "b", b"inner")

    write_files(generate_files())
    assert read_directory(directory) == {"a": b"outer", "b": b"inner"}


def test_temporary_files_of_another_host_are_removed_by_age(directory):
    old, recent = (f".{digit * 16}-00000000-1.part" for digit in "01")
    for name in (old, recent, ".download.part"):
        (directory / name).touch()
    for name in (old, ".download.part"):
        os.utime(directory / name, (0, 0))
    write_bytes(directory / "a", b"new")
    assert read_directory(directory).keys() == {"a", recent, ".download.part"}


def test_writability_probe_makes_one_attempt(directory, monkeypatch):
    assert is_directory_writable(directory)
    assert not is_directory_writable(directory / "absent")
    assert not read_directory(directory)
    attempts = []

    def deny_access(path, *arguments):
        attempts.append(path)
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", deny_access)
        assert not is_directory_writable(directory)
        assert len(attempts) == 1
        with pytest.raises(ShapefinderError, match="not a writable directory"):
            check_output_path(directory / "a.csv")
