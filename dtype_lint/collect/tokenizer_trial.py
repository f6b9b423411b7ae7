"""Finding the damage in a tokenizer or a chat template that only its own library can see."""

import posixpath

from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import FileFault
from dtype_lint.checkpoint.folder import Folder
from dtype_lint.observe.chat import ChatTemplate
from dtype_lint.observe.confined import Confined, PastLimit, Refused
from dtype_lint.observe.tokenizer import LIMITS
from dtype_lint.storage.store import Store
from dtype_lint.weights.resolve import Model


def try_chat_template(model: Model, store: Store) -> None:
    """Only Jinja can tell that a template is cut short. A fault is recorded in the model's component."""
    if not model.vocabulary.chat_template:
        return
    folder = Folder(store, model.component.folder)
    with ChatTemplate(model.vocabulary) as template:
        if error := template.syntax_error():
            file = "chat_template.jinja" if "chat_template.jinja" in folder else "tokenizer_config.json"
            folder.report("template", file, error)
    model.component.file_faults += folder.faults


def try_tokenizer(model: Model) -> None:
    """Load tokenizer.json, for a model whose run did not. What goes wrong is recorded in the model's vocabulary."""
    vocabulary, file = model.vocabulary, posixpath.join(model.component.folder, "tokenizer.json")
    if not vocabulary.definition:
        return
    job = Confined("tokenizer", LIMITS)
    try:
        job.call("load", vocabulary.definition, [])
    except PastLimit as limit:
        model.vocabulary = replace(vocabulary, problem=f"{file} was not loaded: {limit}")
    except Refused as refusal:
        fault = FileFault("damaged", file, f"the tokenizers library refuses it: {refusal}")
        model.vocabulary = replace(vocabulary, faults=(*vocabulary.faults, fault))
    finally:
        job.close()
