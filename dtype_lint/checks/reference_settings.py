"""Settings, tokenizers and other files that decide what a model does, and that differ from the reference's."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.compare.file_result import FileComparison
from dtype_lint.results.findings import Finding


def changed_files(facts: Facts, files: FileComparison) -> Iterator[Finding]:
    for rule, outcome, file, setting, ours, theirs, count in dict.fromkeys(files.differences):
        yield facts.rule(rule).finding(
            outcome, file, subject=f"{setting}={ours}", count=count, setting=setting, ours=ours, theirs=theirs
        )
