"""Findings that a team has accepted, so that only new or larger ones stop the gate."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from dtype_lint.errors import UsageError
from dtype_lint.results.causes import Causes
from dtype_lint.results.findings import SEVERITIES, Finding, Report, Severity, UnmatchedEntry
from dtype_lint.util.files import is_stream, locked_folder, read_text, real_path, write_atomically
from dtype_lint.util.urls import without_secrets

VERSION = 1
# Exporting again, or running on another CPU, moves a value a little while the fault stays the same.
_GROWTH = 1.25

# A finding's rule, target, module and tensor.
_Place = tuple[str, str, str, str]


class Scope(NamedTuple):
    """What tells the reports of one source apart."""

    target: str
    gpu: str | None = None
    engine: str | None = None


class _Fault(msgspec.Struct, frozen=True, omit_defaults=True):
    """What exactly was accepted, and how large it was."""

    outcome: str = ""
    subject: str = ""
    # JSON has no Inf or NaN, so "inf" stands for both.
    magnitude: float | Literal["inf"] | None = None
    count: int | None = None

    @classmethod
    def of(cls, finding: Finding) -> "_Fault":
        magnitude: float | Literal["inf"] | None = None
        if finding.value is not None:
            magnitude = float(f"{abs(finding.value):.4g}") if math.isfinite(finding.value) else "inf"
        # A run's finding counts tokens or later findings. That says nothing of the fault's size, so it is left out.
        count = None if finding.evidence == "reproduced" and magnitude is not None else finding.count
        return cls(finding.outcome, _encodable(finding.subject), magnitude, count)

    def covers(self, finding: Finding, *, is_milder: bool) -> bool:
        fault = self.of(finding)
        if fault.subject != self.subject:
            return False
        if fault.count is not None and self.count is not None and fault.count / _GROWTH > self.count:
            return False
        if fault.magnitude is None or self.magnitude is None:
            return is_milder or fault.outcome == self.outcome
        now, then = float(fault.magnitude), float(self.magnitude)
        # A value that has no limit is a scale, which is wrong by being too small as much as too large.
        return now <= then * _GROWTH and (finding.limit is not None or now >= then / _GROWTH)


class _Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """Shard, commit and channel are left out: they change while the fault stays the same."""

    rule: str
    target: str
    module: str
    tensor: str
    severity: Severity
    # Earlier releases did not record it. Their entries accept a fault of any size.
    fault: _Fault | None = None
    # Older files listed only causes, so their entries also accept the findings that follow from them.
    with_effects: bool = False
    # None where the check named none. Earlier releases did not record these, so their entries apply to any.
    gpu: str | UnsetType | None = UNSET
    engine: str | UnsetType | None = UNSET

    def applies_to(self, scope: Scope) -> bool:
        return self.target == scope.target and self.gpu in (UNSET, scope.gpu) and self.engine in (UNSET, scope.engine)

    @property
    def place(self) -> _Place:
        return self.rule, self.target, self.module, self.tensor

    def covers(self, finding: Finding) -> bool:
        milder_by = SEVERITIES.index(finding.severity) - SEVERITIES.index(self.severity)
        return milder_by >= 0 and (self.fault is None or self.fault.covers(finding, is_milder=milder_by > 0))


class _Versioned(msgspec.Struct):
    baseline_version: int


class _File(_Versioned):
    sources: dict[str, list[_Entry]]
    lists_effects: bool = False


class SourceBaseline(msgspec.Struct, frozen=True):
    """The entries that apply to one source."""

    path: Path
    entries: list[_Entry]
    # False where the entries were recorded for another path, which may still have their faults.
    names_source: bool

    def accepted(self, causes: Causes, scope: Scope) -> set[int]:
        """The positions in `causes.findings` of the findings that it accepts."""
        entries: dict[_Place, list[_Entry]] = defaultdict(list)
        for entry in self.entries:
            if entry.applies_to(scope):
                entries[entry.place].append(entry)
        places = [_place(finding, scope.target) for finding in causes.findings]
        covering = [
            [entry for entry in entries[place] if entry.covers(finding)]
            for place, finding in zip(places, causes.findings, strict=True)
        ]
        # Each entry accepts one finding. If more findings match than there are entries, one of them is new,
        # and since we cannot tell which, none is accepted.
        claims = Counter(
            tuple(matches)
            for matches, finding in zip(covering, causes.findings, strict=True)
            if finding.severity != "note"
        )
        listed = {
            number
            for number, matches in enumerate(covering)
            if matches and (claims[tuple(matches)] <= len(matches) or any(entry.fault is None for entry in matches))
        }
        with_effects = {number for number in listed if any(entry.with_effects for entry in covering[number])}
        return listed | {number for number in range(len(places)) if not with_effects.isdisjoint(causes.of(number))}

    def unmatched(self, findings: Sequence[Finding], scope: Scope) -> list[UnmatchedEntry]:
        """The entries whose fault is gone. One that has grown is reported as a finding, so it is not listed here."""
        if not self.names_source:
            return []
        subjects = defaultdict(set)
        for finding in findings:
            if finding.severity != "note":
                subjects[_place(finding, scope.target)].add(_encodable(finding.subject))
        return [
            UnmatchedEntry(entry.rule, entry.module, entry.tensor or None)
            for entry in self.entries
            if entry.applies_to(scope)
            and (entry.place not in subjects or (entry.fault and entry.fault.subject not in subjects[entry.place]))
        ]

    def is_for_another_deployment(self, scope: Scope) -> bool:
        """Whether it has entries for this target, all of them for another GPU or engine."""
        of_target = [entry for entry in self.entries if entry.target == scope.target]
        return bool(of_target) and not any(entry.applies_to(scope) for entry in of_target)


class Baseline(msgspec.Struct, frozen=True):
    path: Path
    sources: dict[str, list[_Entry]]
    # The project has several sources, so none may take the entries of another.
    is_shared: bool = False

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        text = read_text(path)
        try:
            version = msgspec.json.decode(text, type=_Versioned).baseline_version
            if version != VERSION:
                raise UsageError(f"{path}: baseline version {version} is not known; upgrade dtype-lint")
            stored = msgspec.json.decode(text, type=_File)
        except (msgspec.DecodeError, RecursionError) as cause:
            raise UsageError(f"{path}: not a baseline: {cause}. Repair it, or delete it and write it again") from None
        sources: dict[str, list[_Entry]] = {}
        for source, entries in stored.sources.items():
            # Older baselines name a URL as it was typed.
            sources.setdefault(without_secrets(source), []).extend(
                entries if stored.lists_effects else (replace(entry, with_effects=True) for entry in entries)
            )
        return cls(path, sources)

    @classmethod
    def before_writing(cls, path: Path) -> "Baseline":
        """What the file holds now. A damaged baseline is an error, since writing over it would lose its entries."""
        if is_stream(path) or not path.is_file() or b"baseline_version" not in path.read_bytes().replace(b"\0", b""):
            return cls(path, {})
        return cls.read(path)

    @property
    def lacks_sizes(self) -> bool:
        return any(entry.fault is None for entries in self.sources.values() for entry in entries)

    def of_source(self, source: str, *, only_source: bool = True) -> SourceBaseline:
        """A baseline of one model applies to a check of one model, at any path."""
        # A source is named relative to the baseline's folder, or in older files relative to the current folder.
        folders = real_path(self.path.parent), Path.cwd()
        for key in (self.key_of(source), *(_relative(Path(source).absolute(), folder) for folder in folders)):
            if key in self.sources:
                return SourceBaseline(self.path, self.sources[key], names_source=True)
        is_moved = only_source and not self.is_shared and len(self.sources) == 1
        entries = next(iter(self.sources.values())) if is_moved else []
        return SourceBaseline(self.path, entries, names_source=False)

    def for_a_copy(self, source: str) -> "Baseline":
        """Only this source's entries, so that they apply to a copy of it at any path."""
        return Baseline(self.path, {source: self.of_source(source).entries})

    def key_of(self, source: str) -> str:
        """The name under which the file holds this source's entries, or will hold them."""
        if not os.path.lexists(source):
            return _encodable(source)
        path = Path(os.path.abspath(source))  # noqa: PTH100 - Path.absolute keeps `..`
        folder = real_path(self.path.parent)
        # An existing key may be the absolute path, or be relative to any folder above the baseline's.
        above = folder.parents if path.is_relative_to(folder) else ()
        for key in map(_encodable, (path.as_posix(), *(_relative(path, parent) for parent in above))):
            if key in self.sources:
                return key
        # A new key is relative to the baseline's folder, so that `out` and `sub/out` cannot get the same one.
        return _encodable(_relative(path, folder if Path.cwd().is_relative_to(folder) else Path.cwd()))


def write_baseline(path: Path, reports: Iterable[Report]) -> int:
    """Replace the entries of each report's source and scope, and keep all others. Returns how many were recorded."""
    recorded = 0
    with locked_folder(path):
        baseline = Baseline.before_writing(path)
        sources = dict(baseline.sources)
        for report in reports:
            scope = Scope(report.target, report.gpu, report.engine)
            findings = (finding for cause in report.findings for finding in cause.with_folded())
            entries = [
                _Entry(
                    *_place(finding, scope.target),
                    finding.severity,
                    _Fault.of(finding),
                    gpu=scope.gpu,
                    engine=scope.engine,
                )
                for finding in findings
                if finding.severity != "note"
            ]
            recorded += len(entries)
            key = baseline.key_of(report.source)
            entries += [entry for entry in sources.get(key, ()) if not entry.applies_to(scope)]
            sources[key] = sorted(entries, key=lambda entry: (entry.place, entry.gpu or "", entry.engine or ""))
        stored = _File(VERSION, dict(sorted(sources.items())), lists_effects=True)
        write_atomically(path, msgspec.json.format(msgspec.json.encode(stored), indent=2) + b"\n")
    return recorded


def _place(finding: Finding, target: str) -> _Place:
    return finding.rule, target, _encodable(finding.module), _encodable(finding.tensor or "")


def _relative(path: Path, folder: Path) -> str:
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _encodable(name: str) -> str:
    """A folder's name can hold bytes that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()
