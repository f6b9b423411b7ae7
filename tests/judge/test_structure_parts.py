"""Heads, blocks, names, sizes and tokenizer files that do not make a whole model. All checkpoints are synthetic."""

import json

import pytest

import dtype_lint
from tests.support.checkpoints import QUANTIZED, edited
from tests.support.headers import header_findings, of_shapes, without
from tests.support.running import only, serious

LLAMA, MOE = QUANTIZED / "llama-bf16", QUANTIZED / "qwen3moe-bf16"
LAYER = {
    "input_layernorm": (8,),
    "post_attention_layernorm": (8,),
    **{f"self_attn.{name}_proj": (8, 8) for name in "qo"},
    **{f"self_attn.{name}_proj": (4, 8) for name in "kv"},
    **{f"mlp.{name}_proj": (16, 8) for name in ("gate", "up")},
    "mlp.down_proj": (8, 16),
}
SHAPES = {f"model.layers.{layer}.{name}.weight": shape for layer in range(4) for name, shape in LAYER.items()}
SHAPES |= {"model.embed_tokens.weight": (100, 8), "lm_head.weight": (100, 8)}
CONFIG = {"model_type": "stablelm", "architectures": ["StableLmForCausalLM"], "vocab_size": 100, "hidden_size": 8}
CONFIG |= {"num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 16}


def found(shapes=SHAPES, **config):
    findings = header_findings(of_shapes(shapes, CONFIG | config))
    return [(finding.severity, finding.outcome, finding.module) for finding in findings]


def lacking(*parts):
    return {name: shape for name, shape in SHAPES.items() if not any(part in name for part in parts)}


def copy(source, folder, *removed, rename=str, **config):
    def edit(tensors):
        kept = {rename(name): each for name, each in tensors.items() if not any(part in name for part in removed)}
        tensors.clear()
        tensors.update(kept)

    file = edited(source, folder, edit) / "config.json"
    settings = json.loads(file.read_text()) | config
    file.write_text(json.dumps({key: value for key, value in settings.items() if value is not None}))
    return folder


def test_a_tied_table_may_be_stored_under_either_name(tmp_path):
    head = copy(LLAMA, tmp_path / "head", "embed_tokens", tie_word_embeddings=True)
    table = copy(head, tmp_path / "table", rename=lambda name: name.replace("lm_head", "model.embed_tokens"))
    from_head, from_table = (dtype_lint.check(folder, "fp16") for folder in (head, table))
    assert serious(from_head) == []
    assert from_head.layers == from_table.layers != []


def test_the_model_type_says_whether_a_head_is_tied_by_default(tmp_path):
    assert found() == []
    assert found(lacking("lm_head")) == [("error", "head", "lm_head")]
    assert found(lacking("lm_head"), model_type="cohere", architectures=["CohereForCausalLM"]) == []
    wrapper = {"model_type": "llava", "architectures": ["LlavaForConditionalGeneration"]}
    assert found(lacking("lm_head"), **wrapper, text_config=CONFIG) == [("error", "head", "lm_head")]
    assert found(lacking("lm_head"), **wrapper, text_config=CONFIG | {"model_type": "cohere"}) == []
    report = dtype_lint.check(copy(LLAMA, tmp_path, "lm_head", tie_word_embeddings=None), "fp16")
    assert only(serious(report)).module == "lm_head"


@pytest.mark.parametrize(("shape", "outcome"), [((0, 16), "ungathered"), ((8, 0), "ungathered"), ((128,), "flat")])
def test_a_matrix_that_is_empty_or_flat(shape, outcome):
    names = [f"model.layers.{layer}.mlp.down_proj" for layer in range(4)]
    assert found(SHAPES | {f"{name}.weight": shape for name in names}) == [("error", outcome, names[0])]


def test_an_mlp_that_was_pruned_to_width_0_is_no_fault():
    pruned = {"gate": (0, 8), "up": (0, 8), "down": (8, 0)}
    assert found(SHAPES | {f"model.layers.1.mlp.{name}_proj.weight": each for name, each in pruned.items()}) == []


@pytest.mark.parametrize(
    ("removed", "modules"),
    [
        (["3.mlp"], ["3.mlp"]),
        (["3.self_attn"], ["3.self_attn"]),
        (["1.mlp", "2.mlp"], ["1.mlp", "2.mlp"]),
        ([".mlp."], [f"{layer}.mlp" for layer in range(4)]),
        (["o_proj"], [f"{layer}.self_attn.o_proj" for layer in range(4)]),
        (["up_proj"], [f"{layer}.mlp.up_proj" for layer in range(4)]),
        (["post_attention"], []),
    ],
)
def test_blocks_that_are_missing_with_no_pattern(removed, modules):
    assert [(severity, module) for severity, _, module in found(lacking(*removed))] == [
        ("error", f"model.layers.{module}") for module in modules
    ]


def test_a_layer_of_a_hybrid_is_not_compared_with_the_other_kind():
    shapes = lacking("self_attn") | {f"model.layers.{layer}.mamba.in_proj.weight": (8, 8) for layer in (0, 1, 3)}
    assert only(found(shapes, attn_layer_period=4, attn_layer_offset=2))[2] == "model.layers.2.self_attn"


def test_experts_in_a_dictionary_and_a_matrix_that_every_expert_lacks():
    stem = "model.layers.0.mlp.experts.expert_"
    experts = {f"{stem}{number}.{name}_proj.weight": (8, 8) for number in range(3) for name in ("gate", "up", "down")}
    shapes = lacking("0.mlp") | experts
    assert found(shapes, num_experts=3) == []
    assert found(shapes, num_experts=4) == [("error", "absent", f"{stem}3")]
    kept = {name: shape for name, shape in shapes.items() if not (stem in name and "up_proj" in name)}
    assert found(kept, num_experts=3) == [("error", "companion", f"{stem}*.up_proj")]


@pytest.mark.parametrize("block", ["0.mlp", "0.mlp.experts", "0.self_attn"])
def test_a_block_that_a_pattern_needs_is_one_finding(tmp_path, block):
    assert only(serious(dtype_lint.check(copy(MOE, tmp_path, f"{block}.")))).module == f"model.layers.{block}"


def test_a_missing_weight_is_named_as_the_checkpoint_names_its_neighbours(tmp_path):
    def rename(name):
        for new, old in (("block_sparse_moe", "mlp"), ("w1", "gate_proj"), ("w3", "up_proj"), ("w2", "down_proj")):
            name = name.replace(old, new)
        return name

    width = json.loads((MOE / "config.json").read_text())["moe_intermediate_size"]
    config = {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "intermediate_size": width}
    folder = copy(MOE, tmp_path, "0.mlp.gate.", "q_norm", "k_norm", rename=rename, **config)
    assert only(serious(dtype_lint.check(folder))).module == "model.layers.0.block_sparse_moe.gate"


def test_a_wrong_config_key_is_one_finding_that_says_how_far_it_goes(tmp_path):
    finding = only(serious(dtype_lint.check(copy(LLAMA, tmp_path, intermediate_size=7))))
    assert f"{len(finding.folded) + 1} weights in" in finding.message


def test_biases_that_the_config_asks_for(tmp_path):
    for key, leaves in (("attention_bias", ("q", "k", "v")), ("mlp_bias", ("gate", "up", "down"))):
        findings = serious(dtype_lint.check(copy(LLAMA, tmp_path / key, **{key: True})))
        assert {each.tensor.split(".", 4)[-1] for each in findings} == {f"{leaf}_proj.bias" for leaf in leaves}


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "base_model.model."])
def test_names_with_the_prefix_of_a_wrapper(prefix):
    shapes = {prefix + name: shape for name, shape in SHAPES.items()}
    assert only(found(shapes))[:2] == ("error", "wrapped")
    assert found(shapes, architectures=None) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("_proj.", "_proj.base_layer.", ("error", "wrapped")),
        ("model.", "model.model.", ("warning", "doubled")),
        ("model.", "model.model.model.", ("error", "misplaced")),
        ("model.", "model.language_model.language_model.language_model.", ("error", "misplaced")),
        ("model.layers.3.", "model.language_model.visual.blocks.0.", ("error", "misplaced")),
    ],
)
def test_other_parts_that_training_leaves_in_names(old, new, expected):
    shapes = {name.replace(old, new): shape for name, shape in SHAPES.items()}
    assert only(found(shapes))[:2] == expected
    own_code = found(shapes, auto_map={"AutoModel": "modeling.Model"})
    assert expected[1] not in [outcome for _, outcome, _ in own_code]


def test_several_wrappers_are_one_finding():
    names = {"base_model.model._orig_mod." + name.replace("q_proj", "q_proj.base_layer"): name for name in SHAPES}
    finding = only(header_findings(of_shapes({name: SHAPES[own] for name, own in names.items()}, CONFIG)))
    assert "_orig_mod, base_layer and base_model.model" in finding.message
    assert finding.how.endswith(f"It looks for {names[finding.tensor]}.")


def test_the_head_for_a_task():
    base, classifier = lacking("lm_head"), ["StableLmForSequenceClassification"]
    assert found(base | {"score.weight": (2, 8)}, architectures=classifier) == []
    assert found(base, architectures=classifier) == [("error", "task-head", "")]
    unprefixed = {name.removeprefix("model."): shape for name, shape in base.items()}
    assert found(unprefixed, architectures=classifier) == [("warning", "task-head", "")]
    masked = {"model_type": "mpnet", "architectures": ["MPNetForMaskedLM"]}
    assert found(base, **masked) == [("warning", "task-head", "")]
    assert found(unprefixed, **masked) == []


def test_sizes_with_no_pattern():
    assert found(num_key_value_heads=4) == [("error", "config", "model.layers.0.self_attn.k_proj")]
    assert found(intermediate_size=32) == [("error", "config", "model.layers.0.mlp.up_proj")]
    assert found(intermediate_size=32, dense_intermediate_size=16) == []
    bert = {"model_type": "bert", "architectures": ["BertModel"]}
    shapes = SHAPES | {"embeddings.position_embeddings.weight": (512, 8)}
    assert found(shapes, **bert, max_position_embeddings=512) == []
    assert only(found(shapes, **bert, max_position_embeddings=514))[2] == "embeddings.position_embeddings"


def test_only_an_id_that_stops_loading_is_an_error():
    assert found(pad_token_id=100) == [("error", "padding-id", "model.embed_tokens")]
    assert found(pad_token_id=99, eos_token_id=50256) == found(pad_token_id=-1) == []


def test_the_files_of_a_slow_tokenizer(tmp_path):
    rows = json.loads((LLAMA / "config.json").read_text())["vocab_size"]
    vocab = {f"t{id}": id for id in range(rows)}

    def outcomes(name, files):
        folder = copy(LLAMA, tmp_path / name)
        for file, content in files.items():
            (folder / f"{file}.json").write_text(json.dumps(content))
        return [finding.outcome for finding in serious(dtype_lint.check(folder, run=False))]

    assert outcomes("long", {"vocab": vocab | {"more": rows}}) == ["learnt"]
    assert outcomes("mask", {"vocab": vocab | {"<mask>": rows}}) == []
    assert outcomes("languages", {"vocab": {"eng": vocab}}) == []
    assert outcomes("added", {"added_tokens": {"<end>": rows}, "tokenizer_config": {"eos_token": "<end>"}}) == [
        "special"
    ]


@pytest.mark.parametrize("half", ["lora_A", "lora_B"])
def test_half_of_a_low_rank_pair(half):
    shapes = {f"layers.{layer}.q_proj.lora_{side}.weight": (8, 8) for layer in range(2) for side in "AB"}
    adapter = of_shapes(shapes, {})
    adapter.components[0].is_adapter = True
    assert header_findings(adapter) == []
    assert only(header_findings(without(adapter, f"layers.1.q_proj.{half}"))).module == f"layers.1.q_proj.{half}"
