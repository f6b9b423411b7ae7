"""auto-round writes its settings twice: into config.json, and into a quantization_config.json that no check reads."""

import posixpath
from collections.abc import Iterable, Iterator

from dtype_lint.checkpoint.model import Checkpoint
from dtype_lint.results.repairs import Edit, SetJson
from dtype_lint.storage.store import MalformedJson

_KEY = "quantization_config"


def edits_to_copies(edits: Iterable[Edit], checkpoint: Checkpoint) -> Iterator[SetJson]:
    """The same edits for each copy that describes the same quantization method."""
    own = [edit for edit in edits if isinstance(edit, SetJson) and edit.path[0] == _KEY]
    for config_file in dict.fromkeys(edit.file for edit in own):
        file = posixpath.join(posixpath.dirname(config_file), f"{_KEY}.json")
        if file not in checkpoint.store.files:
            continue
        try:
            method = checkpoint.store.read_json(file).get("quant_method")
        except MalformedJson:
            continue
        if method == checkpoint.store.read_json(config_file)[_KEY].get("quant_method"):
            yield from (SetJson(file, edit.path[1:], edit.value) for edit in own if edit.file == config_file)
