"""A folder is damaged, and the finding's remedy is followed. The finding must go, and transformers must agree."""

import codecs
import json

import pytest
import transformers as tf
from safetensors.torch import load_file, save_file

import dtype_lint
from tests.support import tiny_models
from tests.support.planting import error, output_of
from tests.support.repairing import edit_json
from tests.support.running import serious

WEIGHTS, INDEX, CONFIG = "model.safetensors", "model.safetensors.index.json", "config.json"


def configure(**values):
    return lambda folder: edit_json(folder / CONFIG, lambda config: config.update(values))


def rename(old, new):
    return lambda folder: (folder / old).rename(folder / new)


def rename_tensors(change):
    def edit(folder):
        tensors = {change(name): values.clone() for name, values in load_file(folder / WEIGHTS).items()}
        save_file(tensors, folder / WEIGHTS, {"format": "pt"})

    return edit


def write_index(folder, files, **others):
    weight_map = {name: file for file in files for name in load_file(folder / file)}
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map, **others}))


def index_without_metadata(folder):
    rename(WEIGHTS, "model-00001-of-00001.safetensors")(folder)
    write_index(folder, ["model-00001-of-00001.safetensors"])


def stale_index(folder):
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": {"lm_head.weight": "gone.safetensors"}}))


def head_beside_the_model(folder):
    tensors = {name: values.clone() for name, values in load_file(folder / WEIGHTS).items()}
    save_file({"lm_head.weight": tensors.pop("lm_head.weight")}, folder / "head.safetensors", {"format": "pt"})
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    write_index(folder, [WEIGHTS, "head.safetensors"], metadata={})


def rename_in_folder_and_index(folder):
    rename(WEIGHTS, "model-main.safetensors")(folder)
    write_index(folder, ["model-main.safetensors", "head.safetensors"], metadata={})


def change_config_bytes(change):
    return lambda folder: (folder / CONFIG).write_bytes(change((folder / CONFIG).read_bytes()))


# For some words of each remedy: the model, the damage, and what the words say to do.
ADVICE = {
    'Add "metadata": {} to the index': (
        "llama",
        index_without_metadata,
        lambda folder: edit_json(folder / INDEX, lambda index: index.update(metadata={})),
    ),
    f"Delete {INDEX}": ("llama", stale_index, lambda folder: (folder / INDEX).unlink()),
    "Rename it to model.safetensors": ("llama", rename(WEIGHTS, "w.safetensors"), rename("w.safetensors", WEIGHTS)),
    "as transformers_weights": (
        "llama",
        rename(WEIGHTS, "w.safetensors"),
        configure(transformers_weights="w.safetensors"),
    ),
    "to model-main.safetensors": ("llama", head_beside_the_model, rename_in_folder_and_index),
    "without a BOM": (
        "llama",
        change_config_bytes(lambda data: codecs.BOM_UTF8 + data),
        change_config_bytes(lambda data: data.decode("utf-8-sig").encode()),
    ),
    "remove _orig_mod from the names": (
        "llama",
        rename_tensors(lambda name: f"_orig_mod.{name}"),
        rename_tensors(lambda name: name.removeprefix("_orig_mod.")),
    ),
    "tie_word_embeddings to false": (
        "llama",
        configure(tie_word_embeddings=True),
        configure(tie_word_embeddings=False),
    ),
    "tie_word_embeddings to true": (
        "llama-yarn-tied",
        configure(tie_word_embeddings=False),
        configure(tie_word_embeddings=True),
    ),
    "Set vocab_size to the number of rows": (
        "llama",
        configure(vocab_size=1000),
        lambda folder: configure(vocab_size=len(load_file(folder / WEIGHTS)["lm_head.weight"]))(folder),
    ),
}


@pytest.mark.parametrize("words", ADVICE)
def test_the_remedy_restores_the_model(words, tmp_path):
    name, damage, follow = ADVICE[words]
    model = tiny_models.build(name)
    tiny_models.save(name, model, tmp_path)
    damage(tmp_path)
    assert words.lower() in serious(dtype_lint.check(tmp_path, "bf16", run=False))[0].fix.lower()
    follow(tmp_path)
    assert serious(dtype_lint.check(tmp_path, "bf16", run=False)) == []
    assert error(output_of(tf.AutoModelForCausalLM.from_pretrained(tmp_path)), output_of(model)) < 1e-5
