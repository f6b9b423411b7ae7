"""Settings, tokenizers and other files that decide what a model does, and that differ from the reference's."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.reference.files.folder_pair import FileComparison
from dtype_lint.results.findings import Finding


def changed_files(facts: Facts, files: FileComparison) -> Iterator[Finding]:
    for difference in dict.fromkeys(files.differences):
        yield facts.rule(difference.rule).finding(
            difference.outcome,
            difference.file,
            subject=f"{difference.setting}={difference.ours} {difference.digest}".rstrip(),
            count=difference.count,
            setting=difference.setting,
            ours=difference.ours,
            theirs=difference.theirs,
        )
