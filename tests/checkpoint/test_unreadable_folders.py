"""A folder that cannot be listed stops a check only if the model may need it."""

import errno
import os

import pytest

import dtype_lint
from tests.support import small_language_model
from tests.support.running import cli


@pytest.fixture
def model(tmp_path):
    return small_language_model.write(tmp_path / "model", small_language_model.tensors())


@pytest.fixture
def add_unreadable(monkeypatch):
    """Permissions would not stop root, who may be running the tests."""
    folders, scandir = [], os.scandir

    def guarded(path):
        if path in folders:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    return lambda folder: (folder.mkdir(), folders.append(folder))


@pytest.mark.parametrize("name", ["lost+found", "System Volume Information"])
def test_a_file_systems_own_folder_changes_nothing(name, model, add_unreadable):
    for source in (model, model.parent):
        before = dtype_lint.check(source)
        add_unreadable(source / name)
        assert dtype_lint.check(source) == before


def test_another_folder_beside_a_whole_model_is_listed_as_skipped(model, add_unreadable):
    add_unreadable(model / "logs")
    report = dtype_lint.check(model)
    assert (report.verdict, [skipped.name for skipped in report.coverage.skipped]) == ("unproven", ["logs/"])


@pytest.mark.parametrize("list_of_parts", ["model_index.json", "modules.json", None])
def test_a_folder_that_may_hold_a_part_or_another_model_is_an_error(list_of_parts, model, add_unreadable):
    source = model if list_of_parts else model.parent
    if list_of_parts:
        (model / list_of_parts).write_text("{}")
    add_unreadable(source / "part")
    result = cli("check", source)
    assert (result.exit_code, "part: Permission denied" in result.stderr) == (2, True)
