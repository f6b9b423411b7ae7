"""An opened checkpoint: headers and configs, with no tensor data yet."""

import posixpath
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.checkpoint.weight_sets import WeightSet
from dtype_lint.results.findings import Skipped
from dtype_lint.storage.store import Store
from dtype_lint.util.text import some

Pooling = Literal["cls", "lasttoken", "max", "mean"]
Config = dict[str, Any]
# Where a folder says how its weights are quantized: in files beside config.json, or under keys in it.
QUANTIZATION_FILES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
QUANTIZATION_KEYS = ("quantization_config", "compression_config")
# Each is an outcome of the rule index-mismatch.
IndexFaultKind = Literal[
    "absent-shard",
    "absent-tensor",
    "wrong-shard",
    "unlisted-tensor",
    "duplicate-tensor",
    "stale-index",
    "other-shards",
    "no-index",
    "some-shards",
    "no-metadata",
    "other-name",
    "beyond-one-file",
    "two-copies",
    "copies-differ",
]
# Each is an outcome of the rule unusable-file.
FileFaultKind = Literal[
    "absent",
    "damaged",
    "ignored",
    "template",
    "processor",
    "byte-order-mark",
    "unfinished",
    "class",
    "adapter",
    "start",
]


class IndexFault(NamedTuple):
    kind: IndexFaultKind
    index_file: str
    # The tensor, if the fault is about one.
    name: str
    file: str


class FileFault(NamedTuple):
    kind: FileFaultKind
    file: str
    cause: str


class Component(Struct, eq=False):
    """One model. A diffusers repo has several, and their tensor names start with `prefix`, as in `vae/`."""

    prefix: str
    weight_set: WeightSet
    # The folder as messages name it: a path, or a repo id and the folder in that repo.
    location: str
    # The folder's config.json. It is empty for an adapter, and for an extra file beside the folder's main model.
    config: Config = field(default_factory=dict)
    # Other JSON files that describe the weights, by file name. Those that are absent or do not apply are empty.
    side_configs: dict[str, Config] = field(default_factory=dict)
    # generation_config.json, if the folder has one that can be read.
    generation: Config = field(default_factory=dict)
    # For a model of diffusers: the model_index.json of the pipeline that it is part of. Empty if there is none.
    pipeline: Config = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    # False when this may be only a part of a model, so that a tensor's absence proves nothing.
    complete: bool = True
    # The only target that loads these weights, as `fp16` loads model.fp16.safetensors. Empty if every target does.
    variant: str = ""
    # A LoRA or other PEFT adapter, which cannot run without a base model.
    is_adapter: bool = False
    # The base model that an adapter's config names, without the secrets of a URL.
    base_name: str = ""
    # Published for sentence-transformers, which runs it without a head.
    is_for_embeddings: bool = False
    # How sentence-transformers makes one vector of a text's tokens.
    pooling: Pooling = "mean"
    files: list[str] = field(default_factory=list)
    index_faults: list[IndexFault] = field(default_factory=list)
    # The faults of the tokenizer's files are not here, but in the model's `Vocabulary`.
    file_faults: list[FileFault] = field(default_factory=list)
    # The tensors that the index names and that no shard holds, each with the shard that the index gives.
    unstored: dict[str, str] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def folder(self) -> str:
        return self.weight_set.folder

    @property
    def config_file(self) -> str:
        return posixpath.join(self.folder, "config.json")

    @property
    def diffusers_class(self) -> str | None:
        name = self.config.get("_class_name")
        return name if isinstance(name, str) and "model_type" not in self.config else None

    @property
    def foreign_library(self) -> str | None:
        """The module that its pipeline takes its class from, if that is not diffusers."""
        entry = self.pipeline.get(posixpath.basename(self.folder))
        is_foreign = isinstance(entry, list) and entry and entry[0] not in ("diffusers", None)
        return str(entry[0]) if entry and is_foreign else None

    def sub_configs(self) -> list[Config]:
        """The config and those nested in it, such as `text_config`, outermost first."""
        configs = [self.config]
        for config in configs:
            configs.extend(
                value
                for key, value in config.items()
                if isinstance(value, dict) and (key.endswith("_config") or "model_type" in value)
            )
        return configs

    def processor_settings(self, section: str) -> Config:
        """Those of the `image_processor` or `feature_extractor`. transformers prefers the processor's own file."""
        nested = self.side_configs.get("processor_config.json", {}).get(section)
        return nested if isinstance(nested, dict) else self.side_configs.get("preprocessor_config.json", {})

    def model_types(self) -> list[str]:
        types = (config.get("model_type") for config in self.sub_configs())
        return [name for name in types if isinstance(name, str)]


class Checkpoint(Struct):
    # Without the secrets of a URL.
    source: str
    store: Store
    # The file or folder in the store that the source names, which is empty for the whole store.
    path: str = ""
    components: list[Component] = field(default_factory=list)
    config_files: list[str] = field(default_factory=list)
    # Second copies of the components' weights. `read_variants` adds a component for each that may be loaded.
    copies: list[WeightSet] = field(default_factory=list)
    # Those of the copies that some loader picks in place of the component.
    alternatives: list[WeightSet] = field(default_factory=list)
    # Sets that hold an optimizer's state, and no model.
    training_state: list[WeightSet] = field(default_factory=list)
    # Folders that should hold a component, and have no safetensors file.
    weightless_folders: list[str] = field(default_factory=list)

    def for_target(self, target_name: str) -> "Checkpoint":
        """Without the variants that belong to other targets, and without their files, faults and skipped parts."""
        return replace(self, components=[part for part in self.components if part.variant in ("", target_name)])

    @property
    def weight_files(self) -> list[str]:
        return [file for component in self.components for file in component.files]

    @property
    def index_faults(self) -> list[IndexFault]:
        return [fault for component in self.components for fault in component.index_faults]

    @property
    def skipped(self) -> list[Skipped]:
        reason = "this component has no safetensors weights"
        weightless = [Skipped(f"{folder or '.'}/", reason) for folder in self.weightless_folders]
        unreadable = self.store.unreadable_folders.items()
        unlisted = [Skipped(folder, f"this folder cannot be read: {cause}") for folder, cause in unreadable]
        return weightless + unlisted + [entry for component in self.components for entry in component.skipped]

    @property
    def remarks(self) -> list[str]:
        remarks = [*self.store.remarks(), *(remark for component in self.components for remark in component.remarks)]
        if self.training_state:
            remarks.append(
                f"Left out as a trainer's state: {some([weights.label for weights in self.training_state], 6)}."
            )
        if not self.copies:
            return remarks
        checked = [component.weight_set.label for component in self.components]
        read = {*checked, *self.weight_files}
        left_out = [weights.label for weights in self.copies if weights.label not in read]
        copies = f" Left out as other copies of the model: {some(left_out, 6)}." if left_out else ""
        return [f"Checked {some(checked, 6)}.{copies}", *remarks]
