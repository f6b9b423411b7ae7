"""Grouping a repo's files by their names: one set of files for each model, and which sets are second copies."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

# model.safetensors, model-00001-of-00002.safetensors, model.fp16-00001-of-00002.safetensors,
# model-00001-of-00002.fp16.safetensors, model.safetensors.index.json, model.safetensors.index.fp16.json
_VARIANT = "fp16|bf16|fp32|fp8|non_ema|ema|ema_only"
_WEIGHT_FILE = re.compile(
    rf"(?P<stem>.+?)(?:\.(?P<before>{_VARIANT}))?(?:-\d+-of-(?P<shards>\d+))?(?:\.(?P<after>{_VARIANT}))?\.safetensors"
    rf"(?P<index>(?:\.(?P<middle>{_VARIANT}))?\.index(?:\.(?P<last>{_VARIANT}))?\.json)?",
    re.DOTALL,
)
# The names that transformers and diffusers load.
_STANDARD_STEMS = ("model", "diffusion_pytorch_model")
_COPY_FOLDER = re.compile(r"(original|metal|checkpoint-\d+)(/|$)")


class WeightSet(Struct):
    """The files that hold one model's weights: a single file, or shards and perhaps their index."""

    folder: str
    stem: str
    # The `fp16` of model.fp16.safetensors.
    variant: str = ""
    index: str | None = None
    files: list[str] = field(default_factory=list)
    # From names like -00001-of-00003.
    declared_shards: int | None = None

    @property
    def label(self) -> str:
        if self.index or len(self.files) == 1:
            return self.index or self.files[0]
        name = f"{self.stem}.{self.variant}" if self.variant else self.stem
        return posixpath.join(self.folder, f"{name}-*.safetensors")

    @property
    def whole_file(self) -> str:
        """The name that the set has when it is saved as one file."""
        return posixpath.join(self.folder, ".".join(filter(None, (self.stem, self.variant, "safetensors"))))

    @property
    def has_standard_name(self) -> bool:
        return self.stem in _STANDARD_STEMS

    @property
    def has_mistral_name(self) -> bool:
        return self.stem.startswith("consolidated")

    @property
    def has_peft_name(self) -> bool:
        return self.stem == "adapter_model"

    def size(self, sizes: Mapping[str, int]) -> int:
        return sum(sizes[file] for file in self.files)


def group_weight_files(files: Collection[str]) -> list[WeightSet]:
    sets: dict[tuple[str, str, str], WeightSet] = {}
    for file in sorted(files):
        folder, name = posixpath.split(file)
        if match := _WEIGHT_FILE.fullmatch(name):
            key = (folder, match["stem"], match["before"] or match["after"] or match["middle"] or match["last"] or "")
            weights = sets.setdefault(key, WeightSet(*key))
            if match["index"]:
                weights.index = file
            else:
                weights.files.append(file)
            if match["shards"]:
                weights.declared_shards = int(match["shards"])
    return list(sets.values())


def split_saved_twice(weights: WeightSet, indexed: set[str], files: Collection[str]) -> list[WeightSet]:
    """Two sets if the model was saved both as one file and in shards, and otherwise the set itself.

    `indexed` are the shards that its index names. transformers prefers the one file, and diffusers, vLLM and SGLang
    prefer the index. The first set is the one that transformers loads if the name is `model`, and otherwise
    the one that diffusers loads.
    """
    others = [file for file in weights.files if file != weights.whole_file]
    has_shards = all(shard in files for shard in indexed) if indexed else bool(others)
    if weights.whole_file not in weights.files or weights.whole_file in indexed or not has_shards:
        return [weights]
    whole = replace(weights, index=None, files=[weights.whole_file], declared_shards=None)
    shards = replace(weights, files=others)
    return [shards, whole] if indexed and weights.stem != "model" else [whole, shards]


def split_copies(
    sets: list[WeightSet], sizes: Mapping[str, int], *, is_pipeline: bool
) -> tuple[list[WeightSet], list[WeightSet]]:
    """The sets that are loaded by default, and those that hold the same model again."""
    largest_component = max((weights.size(sizes) for weights in sets if weights.folder), default=0)
    by_folder = defaultdict(list)
    for weights in sets:
        by_folder[weights.folder].append(weights)
    chosen: dict[tuple[str, str], WeightSet] = {}
    copies = []
    for weights in sorted(sets, key=lambda weights: (weights.variant, weights.folder, weights.stem)):
        key = (weights.folder, weights.stem)
        if (
            key in chosen
            or (weights.has_mistral_name and any(other.has_standard_name for other in by_folder[weights.folder]))
            or (_COPY_FOLDER.match(weights.folder) and by_folder[""])
            # A diffusers repo often has the whole pipeline again, in one file at its root, perhaps in fp16.
            or (is_pipeline and not weights.folder and 0 < largest_component <= 2 * weights.size(sizes))
        ):
            copies.append(weights)
        else:
            chosen[key] = weights
    return [chosen[key] for key in sorted(chosen)], copies
