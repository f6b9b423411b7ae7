"""Completing planned repairs with the edits that only reading the files again can give."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.repair.checked import Checked
from dtype_lint.repair.estimate import block_scales, global_scales, input_scales, ranges
from dtype_lint.repair.estimate.sources import Estimated, Sources
from dtype_lint.results.repairs import (
    Edit,
    Estimate,
    EstimateBlockScales,
    EstimateInputScale,
    Recalibrate,
    Repair,
    SetJson,
    ShareGlobalScale,
)
from dtype_lint.storage.store import MalformedJson
from dtype_lint.util.text import printable, some

_KEY = "quantization_config"


def with_concrete_edits(repairs: Mapping[int, Repair], checked: Checked) -> dict[int, Repair]:
    """The repairs with only concrete edits. An estimate that proves impossible is dropped, and its finding stays."""
    sources = Sources(checked)
    completed = {position: _completed(repair, sources) for position, repair in repairs.items()}
    return {position: repair for position, repair in completed.items() if repair.edits}


def _completed(repair: Repair, sources: Sources) -> Repair:
    results: list[Estimated] = []
    if blocks := [edit for edit in repair.edits if isinstance(edit, EstimateBlockScales)]:
        results.append(block_scales.estimate(blocks, sources))
    if inputs := [edit for edit in repair.edits if isinstance(edit, EstimateInputScale)]:
        results.append(input_scales.estimate(inputs, sources))
    if groups := [edit for edit in repair.edits if isinstance(edit, ShareGlobalScale)]:
        results.append(global_scales.estimate(groups, sources))
    if scales := [edit for edit in repair.edits if isinstance(edit, Recalibrate)]:
        results.append(ranges.estimate(scales, sources))
    if not results:
        return replace(repair, edits=[*repair.edits, *_edits_to_copies(repair.edits, sources.survey.checkpoint)])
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


def _edits_to_copies(edits: Iterable[Edit], checkpoint: Checkpoint) -> Iterator[SetJson]:
    """auto-round writes its settings twice: into config.json, and into a quantization_config.json that no check reads.

    That file gets the same edits, if it describes the same quantization method.
    """
    to_config = [edit for edit in edits if isinstance(edit, SetJson) and edit.path[0] == _KEY]
    for config_file in dict.fromkeys(edit.file for edit in to_config):
        file = posixpath.join(posixpath.dirname(config_file), f"{_KEY}.json")
        if file not in checkpoint.store.files:
            continue
        try:
            method = checkpoint.store.read_json(file).get("quant_method")
        except MalformedJson:
            continue
        if method == checkpoint.store.read_json(config_file)[_KEY].get("quant_method"):
            yield from (SetJson(file, edit.path[1:], edit.value) for edit in to_config if edit.file == config_file)
