"""What the finding of an overflow says when it is in a draft layer."""

from msgspec.structs import replace

from dtype_lint.results.findings import Finding


def in_draft_layer(finding: Finding) -> Finding:
    return replace(
        finding,
        message=f"{finding.message}, in the draft layer",
        effect="The draft layer runs only under speculative decoding, where an overflow spoils its guesses.",
        fix=finding.fix and f"{finding.fix}\nOr serve it without speculative decoding.",
    )
