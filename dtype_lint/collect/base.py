"""Opening the model that --base names, and merging the source's adapter into it."""

import posixpath
from concurrent.futures import Executor

from dtype_lint.checkpoint.checkpoint import Checkpoint, Component
from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.collect.downloads import Downloads
from dtype_lint.errors import SourceError
from dtype_lint.results.findings import Skipped
from dtype_lint.storage.overlay import OverlayStore
from dtype_lint.util.text import some
from dtype_lint.util.urls import without_secrets
from dtype_lint.weights.adapter.config import CONFIG_FILE, parse_config, why_not_followed
from dtype_lint.weights.adapter.merge import Merge, merge
from dtype_lint.weights.resolve import resolve

_VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "merges.txt", "spiece.model")
_TOKENIZER_SETTINGS = (
    *("tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"),
    *("chat_template.jinja", "chat_template.json"),
)


def open_merged(
    source: Checkpoint, name: str, downloads: Downloads, executor: Executor
) -> tuple[Checkpoint, Merge | None]:
    """An adapter that cannot be merged as PEFT would is checked alone, with the reason among its skipped parts."""
    adapter = _only_adapter(source)
    settings, config_file = adapter.side_configs[CONFIG_FILE], posixpath.join(adapter.folder, CONFIG_FILE)
    revision = settings.get("revision") if name == settings.get("base_model_name_or_path") else None
    try:
        base = open_checkpoint(name, revision if isinstance(revision, str) else None, executor)
    except SourceError as error:
        raise SourceError(f"the base cannot be read: {error}") from None
    model = _main_model(base)
    if reason := why_not_followed(settings):
        adapter.skipped.append(Skipped(f"merging into {without_secrets(name)}", reason))
        return source, None
    lora = parse_config(settings, source.store.describe(config_file))
    store = _overlay(source, adapter, base, model)
    downloads.add_adapter(source, base, reads_base_twice=bool(lora.config.use_dora))
    merged = merge(resolve(adapter, source.store), lora, resolve(model, store), base.source, store, executor)
    merged_model = merged.model.component
    if others := [other.weight_set.label for other in source.components if other is not adapter]:
        merged_model.remarks.append(f"Only one adapter is merged. Left out: {some(others)}.")
    reason = "it is a further model in the base, and only the main one is checked with the adapter"
    merged_model.skipped += [Skipped(other.weight_set.label, reason) for other in base.components if other is not model]
    return Checkpoint(source.source, store, source.path, [merged_model], [config_file, *base.config_files]), merged


def _only_adapter(source: Checkpoint) -> Component:
    """The outermost one, because a trainer leaves earlier versions in folders below the final one."""
    adapters = [component for component in source.components if component.is_adapter]
    if not adapters:
        raise SourceError(f"{source.source}: --base is for an adapter, and this is not one")
    outermost = [
        adapter for adapter in adapters if "/" not in adapter.prefix.removesuffix(f"{adapter.weight_set.stem}/")
    ]
    if len(adapters) > 1 and len(outermost) != 1:
        labels = [adapter.weight_set.label for adapter in adapters]
        raise SourceError(f"{source.source}: holds several adapters: {some(labels)}. With --base, name one of them.")
    return (outermost or adapters)[0]


def _main_model(base: Checkpoint) -> Component:
    models = [component for component in base.components if not component.is_adapter]
    if not models:
        raise SourceError(f"the base {base.source} is an adapter itself. --base takes a whole model.")
    main = [component for component in models if not component.prefix]
    if len(main) != 1:
        labels = [model.weight_set.label for model in models]
        raise SourceError(f"the base {base.source} holds several models: {some(labels)}. Name one of them.")
    return main[0]


def _overlay(source: Checkpoint, adapter: Component, base: Checkpoint, model: Component) -> OverlayStore:
    """A tokenizer beside the adapter takes the place of the base's, because training may have added tokens."""
    if shared := set(adapter.files) & set(model.files):
        raise SourceError(f"{source.store.describe(min(shared))}: the base has a file of this name too. Rename it.")
    from_adapter = {file: file for file in (*adapter.files, posixpath.join(adapter.folder, CONFIG_FILE))}
    tokenizer_files = (*_VOCABULARY_FILES, *_TOKENIZER_SETTINGS)
    beside_adapter = [name for name in tokenizer_files if posixpath.join(adapter.folder, name) in source.store.files]
    from_adapter |= {
        posixpath.join(model.folder, name): posixpath.join(adapter.folder, name) for name in beside_adapter
    }
    is_whole_tokenizer = not set(beside_adapter).isdisjoint(_VOCABULARY_FILES)
    hidden = {posixpath.join(model.folder, name) for name in tokenizer_files} if is_whole_tokenizer else set()
    return OverlayStore(base.store, source.store, from_adapter, hidden)
