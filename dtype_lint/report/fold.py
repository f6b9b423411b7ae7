"""Folding repeats, so that a fault in 8,000 experts reads as one finding."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from dtype_lint.results.findings import Finding
from dtype_lint.util.text import counted, printable, some

MAX_GROUPS = 100
_INDEX = re.compile(r"(?:(?<=\.)|^)([0-9]{1,9})(?=[. ]|$)")
_MAX_RANGES = 4
_MAX_CHOICES = 8


class FindingGroup(Struct, frozen=True):
    findings: list[Finding]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def where(self) -> str:
        """Modules with one parent share a name, as in `layers.{0..29}.mlp.{gate_proj,up_proj}`."""
        leaves = defaultdict(list)
        for name in fold_names(finding.module for finding in self.findings):
            parent, dot, leaf = name.rpartition(".")
            # A name may have no parent, and its last dot may be inside a range of numbers.
            parent, leaf = (name, "") if leaf.endswith("}") or not dot else (parent + dot, leaf)
            leaves[parent].append(leaf)
        return some([parent + _choices(names) for parent, names in leaves.items()])

    @property
    def repeats(self) -> str:
        """How many there are, with examples. Empty for a lone finding."""
        if len(self.findings) == 1:
            return ""
        modules = list(dict.fromkeys(finding.module for finding in self.findings))
        if len(modules) == 1:
            return f"{counted(len(self.findings), 'finding')} like this"
        return f"{counted(len(modules), 'module')}, such as {some([printable(name) for name in modules])}"


def _choices(names: Sequence[str]) -> str:
    if len(names) > _MAX_CHOICES:
        return "*"
    return names[0] if len(names) == 1 else "{" + ",".join(names) + "}"


def fold(findings: Iterable[Finding]) -> list[FindingGroup]:
    """Findings fold when they are the same outcome of one rule, on the same tensor of different layers or experts."""
    groups = defaultdict(list)
    for finding in findings:
        tensor_role = (finding.tensor or "").removeprefix(finding.module)
        shapes = _INDEX.sub("\0", finding.module), _INDEX.sub("\0", tensor_role)
        # Findings with no tensor are about a file or a setting, which folding them would hide.
        subject = "" if finding.tensor else finding.subject
        groups[finding.rule, finding.outcome, finding.severity, shapes, subject].append(finding)
    return [FindingGroup(members) for members in groups.values()]


def by_cause(findings: Iterable[Finding]) -> list[FindingGroup]:
    """Wider groups than `fold` makes: one outcome of one rule, in whichever modules it was found."""
    groups = defaultdict(list)
    for finding in findings:
        # A finding about a file or a setting has no module that a list could name in its place.
        subject = ("" if finding.tensor else finding.subject) if finding.module else finding.message
        groups[finding.rule, finding.outcome, finding.severity, subject, finding.repair is None].append(finding)
    return [FindingGroup(members) for members in groups.values()]


def consequences(causes: Sequence[Finding]) -> str:
    """A sentence on the findings that are folded under these. Empty if there are none."""
    effects = [effect for cause in causes for effect in cause.folded]
    for effect in effects:
        effects.extend(effect.folded)  # the loop goes on to visit these too
    if not effects:
        return ""
    modules = fold_names(effect.module for effect in effects if effect.module)
    relation = f"caused by {'this one or found after it' if len(causes) == 1 else 'these or found after them'}"
    return f"{counted(len(effects), 'more finding')}, {relation}{f', in {some(modules)}' if modules else ''}"


def first_groups(
    findings: Iterable[Finding], grouped: Callable[[Iterable[Finding]], list[FindingGroup]] = fold
) -> tuple[list[FindingGroup], str]:
    """As many groups as a person can read, and a sentence on the rest, if there are more."""
    groups = grouped(findings)
    hidden = sum(len(group.findings) for group in groups[MAX_GROUPS:])
    rest = f"{counted(hidden, 'more finding')} not shown here. --output-format json lists them all."
    return groups[:MAX_GROUPS], rest if hidden else ""


def fold_names(names: Iterable[str]) -> list[str]:
    """`layers.0.mlp`, `layers.1.mlp`, ... as `layers.{0..29}.mlp`."""
    shapes = defaultdict(list)
    for name in names:
        parts = _INDEX.split(name)
        shapes[tuple(parts[::2])].append(parts[1::2])
    folded = []
    for texts, indices in shapes.items():
        ranges = [_ranges(sorted({int(index) for index in column})) for column in zip(*indices, strict=True)]
        folded.append(printable("".join(text + index for text, index in zip(texts, [*ranges, ""], strict=True))))
    return folded


def _ranges(numbers: Sequence[int]) -> str:
    if len(numbers) == 1:
        return str(numbers[0])
    runs = [[numbers[0], numbers[0]]]
    for number in numbers[1:]:
        if number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    if len(runs) > _MAX_RANGES:
        return "*"
    return "{" + ",".join(str(first) if first == last else f"{first}..{last}" for first, last in runs) + "}"
