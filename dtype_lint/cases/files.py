"""Finding the cases files that the user names, with the rules that each one tests."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from dtype_lint.cases.schema import Case, parse_case
from dtype_lint.errors import RuleError, UsageError
from dtype_lint.knowledge.safe_yaml import load_documents
from dtype_lint.knowledge.shipped import CASES_SUFFIX, RULE_SUFFIXES, SHIPPED
from dtype_lint.rulebook.load import load_rulebook, rule_files
from dtype_lint.util.files import real_path
from dtype_lint.util.validation import Invalid


class CasesFile(Struct, frozen=True, kw_only=True):
    path: Path
    cases: list[Case]
    # The rules whose findings the cases are about.
    rule_ids: list[str]
    # The files and folders of rules that are loaded for each case, as with --rules.
    rules: list[Path]
    # The folder in which `base` and `reference` are looked for.
    fixtures: Path


def load_cases_files(
    paths: Sequence[Path], rules: Sequence[Path] = (), fixtures: Path | None = None
) -> list[CasesFile]:
    """Each path is a rule file, a cases file, or a folder of them. All are validated before any case is run."""
    if fixtures and not fixtures.is_dir():
        raise UsageError(f"{fixtures}: --fixtures takes a folder, and this is not one")
    files: dict[Path, CasesFile] = {}
    for path in paths:
        folder_of_rules = [path] if _holds_user_rules(path) else []
        for file in _cases_paths(path):
            if real_path(file) not in files:
                files[real_path(file)] = _load(file, [*folder_of_rules, *rules], fixtures or file.parent)
    return list(files.values())


@contextmanager
def naming_the_case(path: Path, label: str) -> Iterator[None]:
    try:
        yield
    except Invalid as mistake:
        raise RuleError(f"{path}: case {label}: {mistake}") from None


def _cases_paths(path: Path) -> list[Path]:
    if path.is_dir():
        files = sorted(path.rglob(f"[!.]*{CASES_SUFFIX}"))
        if not files:
            raise UsageError(f"{path}: no cases found. Those of a rule X.yaml go in X{CASES_SUFFIX}, beside it")
        return files
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    if path.name.endswith(CASES_SUFFIX):
        return [path]
    if path.suffix.lower() not in RULE_SUFFIXES:
        raise UsageError(f"{path}: not a rule file (.yaml), a cases file ({CASES_SUFFIX}) or a folder")
    file = path.with_name(path.stem + CASES_SUFFIX)
    if not file.exists():
        raise UsageError(f"{path}: no cases found. They go in {file}")
    return [file]


def _is_shipped(path: Path) -> bool:
    """Shipped rules are always loaded, so they must not be loaded again as the user's."""
    return real_path(path).is_relative_to(real_path(SHIPPED))


def _holds_user_rules(folder: Path) -> bool:
    return folder.is_dir() and not _is_shipped(folder) and bool(rule_files(folder))


def _load(path: Path, other_rules: list[Path], fixtures: Path) -> CasesFile:
    cases = _read_cases(path, fixtures)
    stem = path.name.removesuffix(CASES_SUFFIX)
    beside = [file for suffix in RULE_SUFFIXES if (file := path.with_name(stem + suffix)).exists()]
    user_files = [file for file in beside if not _is_shipped(file)]
    rules = [*user_files, *other_rules]
    rulebook = load_rulebook(rules)
    if not beside and stem not in rulebook.all():
        raise RuleError(f"{path}: there is no {stem}.yaml beside it, and no rule is called `{stem}`")
    rule_ids = list(load_rulebook(user_files).user) or [stem]
    return CasesFile(path=path, cases=cases, rule_ids=rule_ids, rules=rules, fixtures=fixtures)


def _read_cases(path: Path, fixtures: Path) -> list[Case]:
    documents = load_documents(path)
    if not all(isinstance(document, list) for document in documents):
        raise RuleError(f"{path}: expected a list of cases, each of which starts with `- name:`")
    cases = []
    for number, entry in enumerate((entry for document in documents for entry in document), 1):
        name = entry.get("name") if isinstance(entry, dict) else None
        with naming_the_case(path, repr(name) if name and isinstance(name, str) else f"number {number}"):
            case = parse_case(entry)
            _check_folder("base", case.base, fixtures)
            _check_folder("reference", case.reference, fixtures)
        cases.append(case)
    if not cases:
        raise RuleError(f"{path}: no cases found in it")
    return cases


def _check_folder(key: str, name: str | None, fixtures: Path) -> None:
    if name is not None and not os.path.isdir(fixtures / name):  # noqa: PTH112 - Path.is_dir raises on a long name
        raise Invalid(key, f"{fixtures / name} is not a folder. Name one beside the cases file, or under --fixtures")
