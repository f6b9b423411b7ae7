"""What transformers or diffusers cannot load never passes. All models here are synthetic."""

import copy
import itertools
import json
import random
import re
from contextlib import contextmanager

import diffusers
import pytest
import transformers as tf
from huggingface_hub.errors import StrictDataclassFieldValidationError

import dtype_lint
from benchmarks.architectures import sweep
from dtype_lint.judge.files.structure.config_values import impossible_values
from dtype_lint.knowledge.config_values import config_values
from dtype_lint.knowledge.hardware import hardware
from tests.support import config_types, tiny_diffusion, tiny_models
from tests.support.running import serious

ALL_MODELS = tiny_models.MODELS | tiny_models.WRAPPED_MODELS | tiny_models.PROBED_MODELS
DAMAGE = {
    "removed": None,
    "emptied": lambda _: b"",
    "cut short": lambda data: data[: len(data) // 2 + 1],
    "zeroed": lambda data: bytes(len(data)),
    "an empty object": lambda _: b"{}",
    "a list": lambda _: b"[1]",
    "an LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize %d\n" % len(data),
    "a web page": lambda _: b"<!DOCTYPE html><html>Sign in</html>",
}
# Loaders do without these, and cannot read them once they are empty.
OPTIONAL = ("generation_config.json", "tokenizer_config.json", "chat_template.jinja")


@contextmanager
def damaged(file, how):
    data = file.read_bytes()
    file.unlink()
    if DAMAGE[how]:
        file.write_bytes(DAMAGE[how](data))
    yield
    file.write_bytes(data)


def saved(name, folder, *, sharded):
    model = tiny_models.build(name)
    tiny_models.save(name, model, folder)
    if sharded:
        (folder / "model.safetensors").unlink()
        model.save_pretrained(folder, max_shard_size=sum(each.nbytes for each in model.parameters()) * 2 // 3)
    return type(model)


def answer(folder):
    """The verdict, and all that the report says of the files. Random weights predict no text, so nothing is run."""
    try:
        report = dtype_lint.check(folder, "bf16", run=False)
    except dtype_lint.SourceError as error:
        return "refused", str(error)
    return report.verdict, (report.questions["files"], report.coverage.skipped, serious(report))


def loaded(model_class, folder):
    """What a user gets from the folder, or None if transformers stops."""
    try:
        config, tokenizer = tf.AutoConfig.from_pretrained(folder), tf.AutoTokenizer.from_pretrained(folder)
        _, found = model_class.from_pretrained(folder, output_loading_info=True)
        if hasattr(config, "vision_config"):
            tf.AutoProcessor.from_pretrained(folder).image_processor  # noqa: B018
        return found["missing_keys"], len(tokenizer("Good morning", add_special_tokens=False).input_ids) > 2
    except Exception:
        return None


@pytest.mark.parametrize("name", tiny_models.MODELS)
def test_a_whole_model_with_a_pattern_passes(name, tmp_path):
    saved(name, tmp_path, sharded=False)
    verdict, said = answer(tmp_path)
    assert verdict == "pass", said


@pytest.mark.parametrize("name", [*tiny_models.SAMPLE, "vit", *tiny_models.WRAPPED_MODELS, *tiny_models.PROBED_MODELS])
def test_losing_a_needed_file_never_passes(name, tmp_path):
    if name == "gemma4-unified-vision":
        pytest.importorskip("torchvision")
    rng = random.Random(name)
    saved(name, tmp_path, sharded=rng.random() < 0.5)
    intact = answer(tmp_path)
    # No pattern describes all of some models, so they must say something new.
    losses = [(file, how) for file in sorted(tmp_path.iterdir()) for how in ("removed", "emptied")]
    for file, how in rng.sample([loss for loss in losses if loss[0].name not in OPTIONAL or loss[1] == "emptied"], 2):
        with damaged(file, how):
            verdict, said = answer(tmp_path)
        assert (verdict == "pass", said == intact[1]) == (False, False), (file.name, how)


@pytest.mark.parametrize(("name", "sharded"), [("llama", True), ("gemma3-vision", False)])
def test_damage_that_transformers_notices_is_reported(name, sharded, tmp_path):
    model_class = saved(name, tmp_path, sharded=sharded)
    theirs, ours, noticed = loaded(model_class, tmp_path), answer(tmp_path), 0
    assert theirs == (set(), True)
    rng = random.Random(name)
    for file in sorted(tmp_path.iterdir()):
        for how in rng.sample(sorted(DAMAGE), 4):
            with damaged(file, how):
                if loaded(model_class, tmp_path) != theirs:
                    noticed += 1
                    verdict, said = answer(tmp_path)
                    assert (verdict == "pass", said == ours[1]) == (False, False), (file.name, how)
    assert noticed > 10


@pytest.mark.parametrize("model_type", ["bloom", "minimax", "pp_lcnet", "trocr"])
def test_a_sample_of_the_sweep_over_architectures(model_type, tmp_path):
    [trial] = sweep([model_type], 1, tmp_path)
    assert (trial.alarms, len(trial.copies)) == ([], 3)
    assert [copy for copy in trial.copies if any(copy.passes.values()) or not copy.is_named[True]] == []


def test_damage_to_the_files_of_a_pipeline_is_reported(tmp_path):
    tiny_diffusion.pipeline(next(iter(tiny_diffusion.PIPELINES))).save_pretrained(tmp_path)
    diffusers.DiffusionPipeline.from_pretrained(tmp_path)
    intact = answer(tmp_path)
    for file in sorted(tmp_path.rglob("*.*")):
        # Without model_index.json, the folder holds a few models, each of them whole.
        for how in ("emptied",) if file.name in (*OPTIONAL, "model_index.json") else ("removed", "emptied"):
            with damaged(file, how):
                assert answer(tmp_path)[1] != intact[1], (file, how)


@pytest.mark.parametrize("first", ["one file", "shards"])
def test_the_copy_that_transformers_loads_has_the_plain_names(first, tmp_path):
    model = tiny_models.build("llama")
    for folder, size in (("one file", "1GB"), ("shards", "50KB")):
        model.lm_head.weight.data[0, 0] = float("nan") if folder == first else 0
        model.save_pretrained(tmp_path / folder, max_shard_size=size)
    (tmp_path / "one file/model.safetensors").rename(tmp_path / "shards/model.safetensors")
    loads_nan = type(model).from_pretrained(tmp_path / "shards").lm_head.weight.isnan().any()
    errors = [found.module for found in dtype_lint.check(tmp_path / "shards").findings if found.severity == "error"]
    assert errors == ["lm_head" if loads_nan else "second-copy/lm_head"]


@pytest.mark.parametrize("name", ["llama3", "qwen3-moe", "roberta", "t5"])
def test_a_type_of_config_value_that_transformers_refuses_is_reported(name):
    config, refused = json.loads(tiny_models.config_of(name).to_json_string()), 0
    assert list(impossible_values(config)) == []
    for key, value in itertools.product(config, ("2", 2.5, -1, 0, None, True, [1], {"a": 1})):
        try:
            tf.CONFIG_MAPPING[config["model_type"]].from_dict(copy.deepcopy(config) | {key: value})
        except Exception as error:
            if isinstance(error, StrictDataclassFieldValidationError) and isinstance(error.__cause__, TypeError):
                refused += 1
                assert list(impossible_values(config | {key: value})), (key, value)
    assert refused > 50


@pytest.mark.skipif(
    tf.__version__ != hardware().engines["transformers"].newest, reason="the table is from the newest release"
)
def test_the_declared_types_are_those_of_transformers():
    assert config_types.FILE.read_text() == config_types.text()


def test_no_default_config_has_an_impossible_value():
    # The others need a download.
    offline = sorted(name for name in tf.CONFIG_MAPPING.keys() if not re.search("timm|edgetam", name))  # noqa: SIM118
    checked = 0
    for model_type in [*config_values().other_meanings, *random.Random(0).sample(offline, 100)]:
        try:
            config = tf.CONFIG_MAPPING[model_type]()
        except Exception:
            continue  # it has no default, or needs another library
        checked += 1
        assert list(impossible_values(json.loads(config.to_json_string(use_diff=False)))) == [], model_type
    assert checked > 90
