"""Other weights in a source that were trained on a model's hidden states, and so would not fit a rescaled copy."""

import posixpath
from collections.abc import Sequence

from dtype_lint.checkpoint.header import read_header
from dtype_lint.checkpoint.roles import has_adapter_tensors
from dtype_lint.collect.survey import Survey
from dtype_lint.knowledge.anatomy import anatomy, ends_in
from dtype_lint.repair.plan.rescale import adapter_obstacle
from dtype_lint.repair.write.contents import choose_contents
from dtype_lint.repair.write.twins import twin_files
from dtype_lint.repair.write.weight_copies import holds_weights, is_pickle
from dtype_lint.results.repairs import Repair, SetJson
from dtype_lint.storage.store import Store
from dtype_lint.util.text import printable
from dtype_lint.weights.resolve import Model


def broken_dependent(survey: Survey, rescales: Sequence[Repair]) -> str | None:
    """Why the copy would hold a file that no longer works. A check plans the rescale without reading such files."""
    checkpoint = survey.checkpoint
    if not rescales:
        return None
    contents = choose_contents(checkpoint, checkpoint.weight_files, twins=twin_files(checkpoint, rescales))
    files = list(filter(holds_weights, contents.names))
    for repair in rescales:
        edited = {edit.tensor for edit in repair.edits if not isinstance(edit, SetJson)}
        for model in survey.models:
            if edited.isdisjoint(model.component.tensors):
                continue
            for file in files:
                if file not in model.component.files and (reason := _why_broken(checkpoint.store, file, model, repair)):
                    return reason
    return None


def _why_broken(store: Store, file: str, model: Model, repair: Repair) -> str | None:
    folder, name = posixpath.split(file)
    tensors = read_header(store, file).tensors if name.endswith(".safetensors") else []
    is_peft = name.startswith("adapter_model.") and posixpath.join(folder, "adapter_config.json") in store.files
    if is_peft or (tensors and has_adapter_tensors([tensor.name for tensor in tensors])):
        return adapter_obstacle(file)
    if not file.startswith(posixpath.join(model.component.folder, "")):
        return None
    modules = {tensor.name.removesuffix(".weight") for tensor in tensors}
    widths = {table.shape[-1] for table in model.ends.embeddings}
    has_width = any(widths.intersection(tensor.shape) for tensor in tensors)
    # An EAGLE draft model reads the hidden states of inner layers too.
    is_draft = has_width and not modules.isdisjoint(anatomy().draft_model_modules)
    stands_alone = any(ends_in(module, anatomy().token_embeddings) for module in modules)
    may_be_head = is_pickle(file) or (has_width and not stands_alone)
    if is_draft or (may_be_head and repair.changes_last_hidden_state):
        return (
            f"{printable(file)} may read the model's hidden states, as a value head or a draft model does, and the "
            "rescale would change them. If it does not, move it out of the model's folder."
        )
    return None
