"""Full-size architectures with irregular layers, as transformers builds them, must count as whole."""

import json

import pytest
import torch
import transformers
from transformers.models.auto import modeling_auto

from benchmarks.architectures import made_small
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.knowledge.hardware import hardware
from dtype_lint.knowledge.loaders import loaders
from dtype_lint.knowledge.names import names
from dtype_lint.observe.probe.loading.conversion import as_saved
from tests.support.headers import header_findings, of_shapes


@pytest.mark.parametrize(
    "name",
    [
        "AlbertForMaskedLM",
        "Gemma3nForCausalLM",
        "Glm4vVisionModel",
        "JambaForCausalLM",
        "MimiModel",
        "MllamaForConditionalGeneration",
        "ModernBertForMaskedLM",
        "SwinModel",
        "T5ForConditionalGeneration",
        "T5ForSequenceClassification",
        "TimesFmModel",
    ],
)
def test_a_default_architecture_is_whole(name):
    model_class = getattr(transformers, name)
    with torch.device("meta"):
        model = model_class(model_class.config_class())
    state = model.state_dict().items()
    shapes = {key: tuple(tensor.shape) for key, tensor in state if key not in model.all_tied_weights_keys}
    config = json.loads(model.config.to_json_string()) | {"architectures": [name]}
    assert header_findings(of_shapes(as_saved(model, shapes), config)) == []


@pytest.mark.skipif(
    transformers.__version__ != hardware().engines["transformers"].newest, reason="the list is from the newest release"
)
def test_the_model_types_that_are_untied_by_default():
    types = {
        *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        *modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    }
    classes = {name: transformers.CONFIG_MAPPING[name] for name in types if name in transformers.CONFIG_MAPPING}
    untied = {name for name, each in classes.items() if getattr(each, "tie_word_embeddings", None) is False}
    assert set(anatomy().untied_by_default) == untied


@pytest.mark.parametrize("model_type", anatomy().padding_index_model_types)
def test_a_padding_id_past_the_embedding_stops_loading(model_type):
    config = transformers.AutoConfig.for_model(model_type)
    config.pad_token_id = config.vocab_size
    with torch.device("meta"), pytest.raises(AssertionError, match="Padding_idx must be within num_embeddings"):
        transformers.AutoModel.from_config(config)


@pytest.mark.skipif(
    transformers.__version__ != hardware().engines["transformers"].newest, reason="the list is from the newest release"
)
@pytest.mark.parametrize("model_type", ["deepseek_v3", "afmoe", "laguna", "longcat_flash", "minimax_m2"])
def test_the_model_types_whose_router_bias_is_cast(model_type):
    config_class = transformers.CONFIG_MAPPING[model_type]
    config = config_class.from_dict(made_small(config_class().to_dict()))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    name, bias = next(item for item in model.state_dict().items() if names().is_router_bias(item[0]))
    is_kept = bias.dtype == torch.float32 or any(part in name for part in model._keep_in_fp32_modules_strict)
    assert is_kept == (model_type not in loaders().casts_router_bias["transformers"])
