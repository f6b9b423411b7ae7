"""--reference: the settings, the tokenizer and the other files that decide what a synthetic Llama does."""

import json

import pytest

import dtype_lint
from tests.support import small_language_model as small
from tests.support.checkpoints import noise, save

IMAGES = {"image_processor_type": "ViTImageProcessor", "size": 224, "image_mean": [0.5, 0.5, 0.5], "resample": 2}
POOLING = {"word_embedding_dimension": 64, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
MODULES = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]


def modules(listed=MODULES, package="sentence_transformers.models"):
    return [{"path": path, "type": f"{package}.{name}"} for name, path in listed]


CHAT_MODEL = {"generation_config.json": {"eos_token_id": [2, 3], "temperature": 0.6, "top_k": 50}}
EMBEDDER = {
    "modules.json": modules(),
    "1_Pooling/config.json": POOLING,
    "sentence_bert_config.json": {"max_seq_length": 256},
    "config_sentence_transformers.json": {"prompts": {"query": "query: "}},
}


def written(folder, *changes):
    """Each change maps a file to None to delete it, to a function that edits it, or to its content or further keys."""
    small.write(folder, small.tensors(), template=small.TEMPLATE)
    for name, change in (item for files in changes for item in files.items()):
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        if change is None:
            path.unlink()
        elif callable(change):
            change(content := json.loads(path.read_text()))
            path.write_text(json.dumps(content))
        elif isinstance(change, dict) and path.exists():
            path.write_text(json.dumps(json.loads(path.read_text()) | change))
        else:
            path.write_text(change if isinstance(change, str) else json.dumps(change))
    return folder


def compared(tmp_path, shared, changes):
    source, out = written(tmp_path / "source", shared), written(tmp_path / "out", shared, changes)
    return dtype_lint.check(out, "bf16", reference=source, run=False)


def differences(report):
    rules = ("settings-differ", "tokenizer-differs")
    return [(each.module, each.outcome, each.severity) for each in report.findings if each.rule in rules]


def gaps(report):
    return [gap.name for gap in report.coverage.skipped if "not compared with the reference" in gap.reason]


def without(*keys):
    return lambda content: [content.pop(key) for key in keys]


def swap_two_words(definition):
    words = definition["model"]["vocab"]
    words["word7"], words["word8"] = words["word8"], words["word7"]


def with_merges(merges):
    letters = {"a": 4, "b": 5, "ab": 6, "abb": 7, **{token: id for id, token in enumerate(small.SPECIAL)}}
    return {"tokenizer.json": {"model": {"type": "BPE", "vocab": letters, "merges": merges, "unk_token": "<unk>"}}}


START = {"type": "BertProcessing", "cls": ["<s>", 1], "sep": ["<user>", 2]}
TOOL_USE = [{"name": "default", "template": small.TEMPLATE}, {"name": "tool_use", "template": "T" + small.TEMPLATE}]
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + small.TEMPLATE
CONFIG, DEFINITION, SETTINGS = "config.json", "tokenizer.json", "tokenizer_config.json"
GENERATION, PREPROCESSOR, TEMPLATE = "generation_config.json", "preprocessor_config.json", "chat_template.jinja"

FAULTS = {
    "an end token": (CHAT_MODEL, {GENERATION: {"eos_token_id": 2}}, GENERATION, "end-token-lost", "error"),
    "end tokens with their file": (
        {GENERATION: {"eos_token_id": [2, 3]}, CONFIG: {"eos_token_id": 2}},
        {GENERATION: None},
        *(GENERATION, "end-token-lost", "error"),
    ),
    "a temperature": (CHAT_MODEL, {GENERATION: without("temperature")}, GENERATION, "changed", "warning"),
    "an activation": ({CONFIG: {"hidden_act": "silu"}}, {CONFIG: {"hidden_act": "gelu"}}, CONFIG, "changed", "warning"),
    "an unknown key": ({CONFIG: {"novel": 1}}, {CONFIG: {"novel": 2}}, CONFIG, "changed", "warning"),
    "an epsilon": ({CONFIG: {"rms_norm_eps": 1e-5}}, {CONFIG: without("rms_norm_eps")}, CONFIG, "changed", "warning"),
    "a new epsilon": ({}, {CONFIG: {"rms_norm_eps": 1e-2}}, CONFIG, "changed", "warning"),
    "a RoPE base": ({CONFIG: {"rope_theta": 5e5}}, {CONFIG: without("rope_theta")}, CONFIG, "changed", "warning"),
    "a tower's setting": (
        {CONFIG: {"vision_config": {"patch_size": 14}}},
        {CONFIG: {"vision_config": {"patch_size": 16}}},
        *(CONFIG, "changed", "warning"),
    ),
    "labels": (
        {CONFIG: {"id2label": {"0": "no", "1": "yes"}}},
        {CONFIG: without("id2label")},
        CONFIG,
        "changed",
        "warning",
    ),
    "a key with no known default": ({CONFIG: {"novel": 1}}, {CONFIG: without("novel")}, CONFIG, "dropped", "note"),
    "a tokenizer": ({}, {DEFINITION: None, SETTINGS: None}, DEFINITION, "lost", "error"),
    "two ids": ({}, {DEFINITION: swap_two_words}, DEFINITION, "ids", "error"),
    "the splitting of words": (
        {},
        {DEFINITION: {"pre_tokenizer": {"type": "WhitespaceSplit"}}},
        DEFINITION,
        "encodes",
        "error",
    ),
    "every space": ({}, {DEFINITION: {"decoder": {"type": "Fuse"}}}, DEFINITION, "decodes", "error"),
    "a rare merge": (with_merges(["a b", "ab b"]), with_merges(["a b"]), DEFINITION, "merges", "warning"),
    "the first token": (
        {DEFINITION: {"post_processor": START}},
        {DEFINITION: without("post_processor")},
        DEFINITION,
        "frame",
        "warning",
    ),
    "the tokenizer's end token": (
        {SETTINGS: {"eos_token": "<user>"}},
        {SETTINGS: {"eos_token": "<s>"}},
        SETTINGS,
        "setting",
        "warning",
    ),
    "the tokenizer's class": (
        {SETTINGS: {"tokenizer_class": "PreTrainedTokenizerFast"}},
        {SETTINGS: {"tokenizer_class": "LlamaTokenizer"}},
        *(SETTINGS, "class", "warning"),
    ),
    "a template": ({}, {SETTINGS: without("chat_template")}, TEMPLATE, "template-lost", "error"),
    "a named template": (
        {SETTINGS: {"chat_template": TOOL_USE}},
        {SETTINGS: {"chat_template": small.TEMPLATE}},
        *("additional_chat_templates/tool_use.jinja", "template-lost", "error"),
    ),
    "a template's first token": ({}, {TEMPLATE: small.TEMPLATE[15:]}, TEMPLATE, "template", "warning"),
    "system messages": ({}, {TEMPLATE: NO_SYSTEM}, TEMPLATE, "template-fails", "error"),
    "a processor": ({PREPROCESSOR: IMAGES}, {PREPROCESSOR: None}, PREPROCESSOR, "lost", "error"),
    "an image's size": (
        {PREPROCESSOR: IMAGES},
        {
            PREPROCESSOR: None,
            "processor_config.json": {"image_processor": IMAGES | {"size": {"height": 8, "width": 8}}},
        },
        *("processor_config.json", "changed", "warning"),
    ),
    "modules.json": (EMBEDDER, {"modules.json": None}, "modules.json", "lost-modules", "error"),
    "a module": (EMBEDDER, {"modules.json": modules(MODULES[:2])}, "modules.json", "modules", "error"),
    "the pooling": (
        EMBEDDER,
        {"1_Pooling/config.json": {"pooling_mode": "mean"}},
        "1_Pooling/config.json",
        "changed",
        "warning",
    ),
    "a prompt": (
        EMBEDDER,
        {"config_sentence_transformers.json": None},
        "config_sentence_transformers.json",
        "changed",
        "warning",
    ),
    "the model's code": (
        {CONFIG: {"auto_map": {"AutoModel": "modeling.Model"}}, "modeling.py": "pass"},
        {"modeling.py": None},
        *("modeling.py", "lost", "error"),
    ),
}

OTHER_FORMS = {
    "a template in its own file": ({}, {TEMPLATE: small.TEMPLATE, SETTINGS: without("chat_template")}),
    "a template with a comment": ({}, {TEMPLATE: "{# Tidied. #}" + small.TEMPLATE}),
    "a template that takes more": ({TEMPLATE: NO_SYSTEM}, {TEMPLATE: small.TEMPLATE}),
    "named templates in files": (
        {SETTINGS: {"chat_template": TOOL_USE}},
        {
            SETTINGS: without("chat_template"),
            TEMPLATE: small.TEMPLATE,
            "additional_chat_templates/tool_use.jinja": "T" + small.TEMPLATE,
        },
    ),
    "the processor's template": (
        {"chat_template.json": {"chat_template": "P"}},
        {"chat_template.json": None, TEMPLATE: "P"},
    ),
    "merges as pairs": (with_merges(["a b", "ab b"]), with_merges([["a", "b"], ["ab", "b"]])),
    "a padding token": ({SETTINGS: {"pad_token": "<unk>"}}, {SETTINGS: {"pad_token": "<s>", "padding_side": "left"}}),
    "defaults written out": ({}, {CONFIG: {"rms_norm_eps": 1e-6, "head_dim": 16, "mlp_bias": False, "novel": 1}}),
    "defaults left out": (
        {CONFIG: {"rms_norm_eps": 1e-6}} | CHAT_MODEL,
        {CONFIG: without("rms_norm_eps"), GENERATION: without("top_k")},
    ),
    "RoPE in a section": (
        {CONFIG: {"rope_theta": 5e5, "rope_scaling": None}},
        {
            CONFIG: lambda config: config.update(
                rope_parameters={"rope_type": "default", "rope_theta": config.pop("rope_theta")}
            )
        },
    ),
    "values as transformers 5 spells them": (
        {CONFIG: {"block_types": ["mamba", "attention"], "vision_config": {}}},
        {
            CONFIG: {
                "block_types": ["linear_attention", "full_attention"],
                "vision_config": {"rope_parameters": {"rope_type": "axial"}},
            }
        },
    ),
    "end tokens in another order": (CHAT_MODEL, {GENERATION: {"eos_token_id": [3, 2], "transformers_version": "5"}}),
    "generation settings in their own file": (
        {CONFIG: {"eos_token_id": 2, "num_beams": 4}},
        {CONFIG: without("num_beams"), GENERATION: {"eos_token_id": [2], "num_beams": 4}},
    ),
    "a processor in one file": (
        {PREPROCESSOR: IMAGES},
        {
            PREPROCESSOR: None,
            "processor_config.json": {"image_processor": IMAGES | {"size": {"height": 224, "width": 224}}},
        },
    ),
    "newer modules": (
        EMBEDDER,
        {
            "modules.json": modules(package="sentence_transformers.base.modules"),
            "1_Pooling/config.json": json.dumps(
                {"embedding_dimension": 64, "pooling_mode": "cls", "include_prompt": True}
            ),
            "sentence_bert_config.json": "{}",
            SETTINGS: {"model_max_length": 256},
            "config_sentence_transformers.json": {
                "prompts": {"query": "query: ", "document": ""},
                "similarity_fn_name": "cosine",
            },
        },
    ),
}

NOT_COMPARABLE = {
    "an older tokenizer": ({}, {DEFINITION: None, "vocab.txt": "\n".join(small.WORDS)}, DEFINITION),
    "a reference with no tokenizer": ({DEFINITION: None}, {"vocab.txt": "\n".join(small.WORDS)}, DEFINITION),
    "a damaged file": (CHAT_MODEL, {GENERATION: "{"}, GENERATION),
    "a template that cannot be tried": ({TEMPLATE: "{{ unknown() }}"}, {TEMPLATE: small.TEMPLATE}, TEMPLATE),
    "other code": ({CONFIG: {"auto_map": {"AutoModel": "own.Model"}}, "own.py": "a"}, {"own.py": "b"}, "own.py"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_what_was_lost_or_changed_is_named(fault, tmp_path):
    shared, changes, *expected = FAULTS[fault]
    assert differences(compared(tmp_path, shared, changes)) == [tuple(expected)]


@pytest.mark.parametrize("form", OTHER_FORMS)
def test_another_form_of_the_same_thing_is_quiet(form, tmp_path):
    report = compared(tmp_path, *OTHER_FORMS[form])
    assert (differences(report), gaps(report)) == ([], [])


@pytest.mark.parametrize("case", NOT_COMPARABLE)
def test_what_cannot_be_compared_is_a_gap(case, tmp_path):
    shared, changes, file = NOT_COMPARABLE[case]
    report = compared(tmp_path, shared, changes)
    assert (differences(report), gaps(report)) == ([], [file])
    assert report.verdict != "pass"


@pytest.mark.parametrize(("epsilon", "expected"), [(1e-6 / 256, []), (1e-6 / 16, [(CONFIG, "changed", "warning")])])
def test_an_epsilon_may_follow_a_rescaled_stream(epsilon, expected, tmp_path):
    writers = ("embed_tokens.weight", "o_proj.weight", "down_proj.weight")
    smaller = {name: values / (16 if name.endswith(writers) else 1) for name, values in small.tensors().items()}
    source = small.write(tmp_path / "source", small.tensors(), {"rms_norm_eps": 1e-6})
    out = small.write(tmp_path / "out", smaller, {"rms_norm_eps": epsilon})
    assert differences(dtype_lint.check(out, reference=source, run=False)) == expected


def test_the_scheduler_of_a_pipeline_with_no_subfolders(tmp_path):
    index = {"unet": ["diffusers", "UNet"], "scheduler": ["diffusers", "DDPMScheduler"]}
    for name, prediction in (("source", "v_prediction"), ("out", "epsilon")):
        folder = save(tmp_path / name, {"unet.weight": noise(8, 8)}, {"_class_name": "UNet"})
        (folder / "scheduler_config.json").write_text(json.dumps({"prediction_type": prediction}))
        (folder / "model_index.json").write_text(json.dumps(index))
    report = dtype_lint.check(tmp_path / "out", "bf16", reference=tmp_path / "source")
    assert (differences(report), report.coverage.skipped) == ([("scheduler_config.json", "changed", "warning")], [])


def test_a_tokenizer_class_under_its_newer_name_is_the_same(tmp_path):
    for name, tokenizer_class in (("source", "BartTokenizerFast"), ("out", "RobertaTokenizer")):
        file = small.write(tmp_path / name, small.tensors()) / SETTINGS
        file.write_text(json.dumps(json.loads(file.read_text()) | {"tokenizer_class": tokenizer_class}))
    assert differences(dtype_lint.check(tmp_path / "out", reference=tmp_path / "source", run=False)) == []


def test_a_pipelines_scheduler_is_compared_once(tmp_path):
    index = {"unet": ["diffusers", "UNet"], "vae": ["diffusers", "Vae"], "scheduler": ["diffusers", "DDIMScheduler"]}
    for name, prediction in (("source", "v_prediction"), ("out", "epsilon")):
        for part in ("unet", "vae"):
            save(tmp_path / name / part, {f"{part}.weight": noise(8, 8)}, {"_class_name": part})
        (tmp_path / name / "scheduler").mkdir()
        (tmp_path / name / "scheduler/scheduler_config.json").write_text(json.dumps({"prediction_type": prediction}))
        (tmp_path / name / "model_index.json").write_text(json.dumps(index))
    report = dtype_lint.check(tmp_path / "out", "bf16", reference=tmp_path / "source")
    assert differences(report) == [("scheduler/scheduler_config.json", "changed", "warning")]
