"""Turning the estimates that a check asked for into edits with values. Only this needs to read data again."""

from collections.abc import Mapping

from msgspec.structs import replace

from dtype_lint.collect.survey import Survey
from dtype_lint.repair.estimate import block_scales, global_scales, input_scales
from dtype_lint.repair.estimate.sources import Estimated, Sources
from dtype_lint.repair.write.config_copies import edits_to_copies
from dtype_lint.results.repairs import Estimate, EstimateBlockScales, EstimateInputScale, Repair, ShareGlobalScale
from dtype_lint.util.text import printable, some


def resolved(repairs: Mapping[int, Repair], survey: Survey) -> dict[int, Repair]:
    """The repairs with only concrete edits. An estimate that proves impossible is dropped, and its finding stays."""
    sources = Sources(survey)
    return {place: made for place, repair in repairs.items() if (made := _resolved(repair, sources)).edits}


def _resolved(repair: Repair, sources: Sources) -> Repair:
    results: list[Estimated] = []
    if blocks := [edit for edit in repair.edits if isinstance(edit, EstimateBlockScales)]:
        results.append(block_scales.estimate(blocks, sources))
    if inputs := [edit for edit in repair.edits if isinstance(edit, EstimateInputScale)]:
        results.append(input_scales.estimate(inputs, sources))
    if groups := [edit for edit in repair.edits if isinstance(edit, ShareGlobalScale)]:
        results.append(global_scales.estimate(groups, sources))
    if not results:
        return replace(repair, edits=[*repair.edits, *edits_to_copies(repair.edits, sources.survey.checkpoint)])
    left = [f"{name} ({reason})" for result in results for name, reason in result.left.items()]
    return replace(
        repair,
        edits=[
            *(edit for edit in repair.edits if not isinstance(edit, Estimate)),
            *(edit for result in results for edit in result.edits),
        ],
        basis=" ".join(sentence for result in results for sentence in result.basis),
        added_error=" ".join(sentence for result in results for sentence in result.added_error),
        remarks=[*repair.remarks, *([printable(f"No estimate was possible for {some(left)}.")] if left else [])],
    )
