"""Whether the tokenizers library takes a tokenizer.json, for a model whose run did not show that."""

import posixpath
from dataclasses import replace

from dtype_lint.checkpoint.model import FileFault
from dtype_lint.observe.confined import Confined, PastLimit, Refused
from dtype_lint.observe.tokenizer import LIMITS
from dtype_lint.weights.resolve import Model


def try_tokenizer(model: Model) -> None:
    """The model's vocabulary gets the fault, or the problem if the file is only past our limits."""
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
