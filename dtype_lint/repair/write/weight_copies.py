"""Telling other copies of a model's weights, which a repair does not reach, from files that the model may need."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.checkpoint.header import read_header
from dtype_lint.checkpoint.weight_sets import WeightSet

_PICKLES = r"bin|pt|pth|ckpt|pkl|pickle|npy|npz|pdparams"
_EXPORTS = (
    r"onnx(?:[._]data(?:_\d+)?)?|ort|gguf|ggml|llamafile|h5|keras|msgpack|ot|tflite|litertlm|mlmodel|pte|engine|nemo|pb"
    r"|ckpt\.(?:index|meta|data-.*)"
)
_ENDING = rf"\.(?:safetensors|{_PICKLES}|{_EXPORTS})"
_WEIGHTS = re.compile(rf".*{_ENDING}", re.DOTALL)
_PICKLE = re.compile(rf".*\.(?:{_PICKLES})", re.DOTALL)
_TRAINING_STATE = re.compile(r"(?:training_args|optimizer|scheduler|scaler|rng_state)(?:[._].*)?", re.DOTALL)

# The names that libraries and exporters give to a whole model, and what they add for a precision or a shard.
_MODEL_STEM = (
    r"(?:(?:(?:diffusion_|open_clip_)?pytorch|(?:diffusion_)?flax|tf|rust|ggml|openvino|saved|float\d+"
    r"|(?:openvino_)?(?:encoder|decoder|decoder_with_past))[-_])?model|consolidated|weights"
)
_TAG = (
    r"merged|quantized|optimized|o[1-4]|b?fp?\d+|q?u?int\d|i?q\d[a-z0-9]*|[kms]|bnb4|avx\d+|vnni|arm64|(?:non_)?ema"
    r"|of|\d+"
)
_GGUF_OF_A_MODEL = re.compile(r".*[-._](?:i?q\d\w*|b?f16|f32)(?:-\d+-of-\d+)?\.gguf", re.DOTALL)
# Even at 4 bits, a copy of a float32 model has an eighth of its size.
_SMALLEST_COPY = 1 / 16

# Folders that repos keep beside a model for its other formats, and for earlier states of its training.
_FORMAT_FOLDER = re.compile(r"(?:onnx|openvino|coreml|saved_model|original|metal|gguf|b?fp?\d+)/")
_EXPORT_FOLDER = re.compile(r"(?:onnx|openvino|coreml|saved_model)/")
_TRAINING_FOLDER = re.compile(r"checkpoint-\d+/")
# Core ML stores a model as a folder.
_PACKAGE = re.compile(r"(?<=\.mlpackage)/.*|(?<=\.mlmodelc)/.*", re.DOTALL)


def holds_weights(file: str) -> bool:
    name = posixpath.basename(file).lower()
    return bool(_WEIGHTS.fullmatch(name)) and not _TRAINING_STATE.fullmatch(name)


def is_pickle(file: str) -> bool:
    """Whether it is a pickle or another file of bare tensors. Unlike an export, it may be an add-on to the model."""
    return bool(_PICKLE.fullmatch(file.lower()))


def other_copies(checkpoint: Checkpoint, files: Collection[str]) -> set[str]:
    """Which of these files hold a checked model again. Give only files that the checkpoint does not use.

    A file of weights may be a part that is stored nowhere else, such as a vocoder, so its format shows nothing.
    """
    store = checkpoint.store
    models = [part for part in checkpoint.components if part.config or part.weight_set.has_standard_name]
    repeats = [weights for weights in checkpoint.copies if _has_same_shapes(checkpoint, weights)]
    copies = {
        file
        for file in files
        if posixpath.basename(file) == "pytorch_model.bin"
        and posixpath.join(posixpath.dirname(file), "model.safetensors") in store.files
    }
    for weights in (*(part.weight_set for part in checkpoint.components), *repeats):
        stem = re.escape(weights.stem.lower())
        copies.update(file for file, name in _below(weights.folder, files).items() if _is_named(name, stem))
    for model in models:
        below, size = _below(model.folder, files), sum(store.files[file] for file in model.files)
        for file, name in below.items():
            is_beside = "/" not in name or _FORMAT_FOLDER.match(name) is not None
            is_gguf = _GGUF_OF_A_MODEL.fullmatch(name) and store.files[file] >= _SMALLEST_COPY * size
            is_named = is_beside and (is_gguf or _is_named(posixpath.basename(name), _MODEL_STEM))
            if is_named or _TRAINING_FOLDER.match(name):
                copies.add(file)
        copies |= _rest_of_exports(below, copies)
    return copies


def _below(folder: str, files: Collection[str]) -> dict[str, str]:
    """The files in a folder or below it, each with its name from there in lower case."""
    prefix = posixpath.join(folder, "")
    return {file: _PACKAGE.sub("", file.removeprefix(prefix).lower()) for file in files if file.startswith(prefix)}


def _is_named(name: str, stem: str) -> bool:
    tags = rf"(?:[-._](?:{_TAG}))*"
    ending = rf"{_ENDING}(?:{tags}\.index{tags}\.json)?|\.(?:xml|mlpackage|mlmodelc)"
    return re.fullmatch(rf"(?:{stem}){tags}(?:{ending})", name) is not None


def _rest_of_exports(below: dict[str, str], copies: set[str]) -> set[str]:
    """The configs and the like in a folder of exports, unless it has weights that are kept."""
    folders = {file: found[0] for file, name in below.items() if (found := _EXPORT_FOLDER.match(name))}
    needed = {folder for file, folder in folders.items() if file not in copies and holds_weights(file)}
    return {file for file, folder in folders.items() if folder not in needed}


def _has_same_shapes(checkpoint: Checkpoint, weights: WeightSet) -> bool:
    """Whether the checkpoint has a tensor of the same shape for most of its tensors, whatever their names."""
    ours = Counter(tensor.shape for part in checkpoint.components for tensor in part.tensors.values())
    theirs = Counter(tensor.shape for file in weights.files for tensor in read_header(checkpoint.store, file).tensors)
    return 2 * (ours & theirs).total() > theirs.total()
