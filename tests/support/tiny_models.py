"""Tiny seeded transformers models with random weights. All are synthetic."""

import copy

import tokenizers
import torch
import transformers as tf

from tests.support import tiny_decoders, tiny_families, tiny_hybrids
from tests.support.tiny_families import DECODER
from tests.support.tiny_wrappers import wrapped_models

ENCODER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
GEMMA = DECODER | {"head_dim": 16}
GEMMA_WINDOW = GEMMA | {"sliding_window": 7, "query_pre_attn_scalar": 12}
GEMMA3_ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
}
DISTILBERT = {"vocab_size": 300, "dim": 32, "hidden_dim": 48, "n_layers": 2, "n_heads": 4}
MODERNBERT = ENCODER | {"vocab_size": 300, "pad_token_id": 0, "local_attention": 12}
GEMMA4 = GEMMA | {"global_head_dim": 32, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4_PLAIN = GEMMA4 | {"hidden_size_per_layer_input": 0}
T5 = {
    "vocab_size": 300,
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 48,
    "num_layers": 2,
    "num_heads": 4,
    "decoder_start_token_id": 0,
}
BART = {"vocab_size": 300, "d_model": 32} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 2), ("ffn_dim", 48), ("attention_heads", 4))
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.5, 2.0],
    "long_factor": [2.0, 4.0, 8.0],
}
HALF_SLIDING = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
SPECIAL = ["<pad>", "<bos>", "<eos>", "<boi>", "<eoi>", "<image>", "<boa>", "<eoa>", "<audio>", "<|video|>"]
IMAGE_TOKENS = {"boi_token_id": 3, "eoi_token_id": 4, "image_token_id": 5, "audio_token_id": 8, "video_token_id": 9}

MODELS = {
    "llama": ("LlamaForCausalLM", DECODER | {"attention_bias": True, "mlp_bias": True}),
    "llama-yarn-tied": ("LlamaForCausalLM", DECODER | {"rope_parameters": YARN, "tie_word_embeddings": True}),
    "llama3": ("LlamaForCausalLM", DECODER | {"rope_parameters": LLAMA3}),
    "llama-linear": (
        "LlamaForCausalLM",
        DECODER | {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}},
    ),
    "mistral": ("MistralForCausalLM", DECODER | {"sliding_window": 7}),
    "ministral": ("MinistralForCausalLM", DECODER | {"head_dim": 8} | HALF_SLIDING),
    "smollm3": ("SmolLM3ForCausalLM", DECODER | {"no_rope_layer_interval": 2}),
    "mixtral": ("MixtralForCausalLM", DECODER | {"num_local_experts": 4}),
    "qwen2": ("Qwen2ForCausalLM", DECODER | {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}),
    "qwen2-moe": ("Qwen2MoeForCausalLM", DECODER | EXPERTS | {"shared_expert_intermediate_size": 40}),
    "qwen3": ("Qwen3ForCausalLM", DECODER | {"head_dim": 16}),
    "qwen3-moe": ("Qwen3MoeForCausalLM", DECODER | EXPERTS | {"head_dim": 16}),
    "qwen3-moe-mixed": (
        "Qwen3MoeForCausalLM",
        DECODER | EXPERTS | {"head_dim": 16, "mlp_only_layers": [0], "norm_topk_prob": True},
    ),
    "phi3": ("Phi3ForCausalLM", DECODER),
    "phi3-long": ("Phi3ForCausalLM", DECODER | {"original_max_position_embeddings": 256, "rope_parameters": LONG_ROPE}),
    "ministral3": (
        "Ministral3ForCausalLM",
        DECODER | {"head_dim": 8, "rope_parameters": YARN | {"llama_4_scaling_beta": 0.1}},
    ),
    "qwen3-bidirectional": ("Qwen3ForCausalLM", DECODER | {"head_dim": 16, "is_causal": False}),
    "gemma": ("GemmaForCausalLM", GEMMA),
    "gemma2": (
        "Gemma2ForCausalLM",
        GEMMA_WINDOW | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    ),
    "gemma3": ("Gemma3ForCausalLM", GEMMA_WINDOW | HALF_SLIDING | {"rope_parameters": GEMMA3_ROPE}),
    "gemma3-bidirectional": (
        "Gemma3ForCausalLM",
        GEMMA_WINDOW | HALF_SLIDING | {"sliding_window": 8, "use_bidirectional_attention": True},
    ),
    "gemma4": (
        "Gemma4ForCausalLM",
        GEMMA4_PLAIN | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "final_logit_softcapping": 3.0},
    ),
    "gemma4-moe": (
        "Gemma4ForCausalLM",
        GEMMA4_PLAIN | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 24},
    ),
    "gemma4-per-layer": (
        "Gemma4ForCausalLM",
        GEMMA4
        | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 300, "use_double_wide_mlp": True}
        | {"num_hidden_layers": 6, "num_kv_shared_layers": 2, "layer_types": GEMMA4["layer_types"] * 3},
    ),
    "gemma4-bidirectional": ("Gemma4ForCausalLM", GEMMA4_PLAIN | {"use_bidirectional_attention": "all"}),
    "gemma4-unified": ("Gemma4UnifiedForCausalLM", GEMMA4),
    "gpt-neox": ("GPTNeoXForCausalLM", ENCODER | {"vocab_size": 300, "hidden_size": 64, "num_hidden_layers": 3}),
    "gpt-neox-sequential": (
        "GPTNeoXForTokenClassification",
        ENCODER | {"vocab_size": 300, "use_parallel_residual": False, "rotary_pct": 1.0, "attention_bias": False},
    ),
    "distilbert": ("DistilBertForMaskedLM", DISTILBERT),
    "distilbert-sequences": ("DistilBertForSequenceClassification", DISTILBERT),
    "distilbert-answers": ("DistilBertForQuestionAnswering", DISTILBERT),
    "mpnet": ("MPNetForMaskedLM", ENCODER | {"vocab_size": 300}),
    "mpnet-sequences": ("MPNetForSequenceClassification", ENCODER | {"vocab_size": 300}),
    "modernbert": ("ModernBertForMaskedLM", MODERNBERT),
    "modernbert-mean": ("ModernBertForSequenceClassification", MODERNBERT | {"classifier_pooling": "mean"}),
    "modernbert-tokens": ("ModernBertForTokenClassification", MODERNBERT | {"norm_bias": True, "mlp_bias": True}),
    "t5": ("T5ForConditionalGeneration", T5),
    "t5-gated": ("T5ForConditionalGeneration", T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "mt5": ("MT5ForConditionalGeneration", T5),
    "bart": ("BartForConditionalGeneration", BART | {"decoder_attention_heads": 2, "scale_embedding": True}),
    "bart-answers": ("BartForQuestionAnswering", BART | {"decoder_layers": 1, "activation_function": "relu"}),
    "gpt2": ("GPT2LMHeadModel", {"vocab_size": 300, "n_embd": 32, "n_layer": 2, "n_head": 4}),
    "bert": ("BertForPreTraining", ENCODER | {"vocab_size": 300}),
    "bert-tokens": ("BertForTokenClassification", ENCODER | {"vocab_size": 300}),
    "roberta": ("RobertaForMaskedLM", ENCODER | {"vocab_size": 300}),
    "xlm-roberta": ("XLMRobertaForSequenceClassification", ENCODER | {"vocab_size": 300}),
    "camembert": ("CamembertModel", ENCODER | {"vocab_size": 300}),
    "vit": ("ViTForImageClassification", ENCODER | {"image_size": 16, "patch_size": 4}),
}
MODELS |= tiny_families.MODELS
MODELS |= tiny_decoders.MODELS | tiny_hybrids.MODELS
# For the tests that take long, and whose result depends little on the family. It has most kinds of layer.
SAMPLE = [
    *("llama", "qwen2-moe", "phi3", "gemma3", "gemma4-moe", "gemma4-per-layer", "gpt-neox", "distilbert", "modernbert"),
    *("t5", "bart", "gpt2", "bert", "deepseek-v3.2", "qwen3.5-moe", "gpt-oss", "granitemoe", "opt-projected", "llama4"),
    *("nemotron-h", "deepseek-v4"),
]
# Their text is compared with transformers too, but images or sound can put any value in their residual streams.
WRAPPED_MODELS = wrapped_models(MODELS)
# It hears one second at a time.
WHISPER = BART | {"max_source_positions": 50, "num_mel_bins": 24, "decoder_attention_heads": 2, "scale_embedding": True}
WHISPER |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
# Model types that transformers does not have, each with the one here whose code engines run it with.
ALIASES = {"kimi_k2": "deepseek_v3", "mimo": "qwen2"}
# These have no pattern, or one that needs more than text.
PROBED_MODELS = {
    "mbart": ("MBartForConditionalGeneration", BART | {"decoder_start_token_id": 2}),
    "whisper": ("WhisperForConditionalGeneration", WHISPER | {"begin_suppress_tokens": None}),
    "xlnet": ("XLNetLMHeadModel", {"vocab_size": 300, "d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 48}),
    "gemma3-vision": (
        "Gemma3ForConditionalGeneration",
        {"text_config": GEMMA, "vision_config": ENCODER | {"image_size": 32, "patch_size": 8, "vision_use_head": False}}
        | {"mm_tokens_per_image": 4, "boi_token_index": 3, "eoi_token_index": 4, "image_token_index": 5},
    ),
    "gemma4-unified-vision": (
        "Gemma4UnifiedForConditionalGeneration",
        {"text_config": GEMMA4, "audio_config": None}
        | {"vision_config": {"patch_size": 4, "pooling_kernel_size": 2, "mm_embed_dim": 32, "output_proj_dims": 32}}
        | IMAGE_TOKENS,
    ),
}


def config_of(name):
    class_name, settings = (MODELS | WRAPPED_MODELS | PROBED_MODELS)[name]
    return getattr(tf, class_name).config_class(**copy.deepcopy(settings))


def build(name):
    model_class = getattr(tf, (MODELS | WRAPPED_MODELS | PROBED_MODELS)[name][0])
    torch.manual_seed(0)
    model = model_class._from_config(config_of(name), experts_implementation="eager").eval()
    for path, parameter in model.named_parameters():
        if path.endswith("mm_input_projection_weight"):  # transformers leaves it at zero, which is a fault.
            torch.nn.init.normal_(parameter, std=0.02)
    for path, table in model.named_buffers():
        if path.endswith("tid2eid"):  # transformers sends every token to the first expert.
            table.random_(model.config.n_routed_experts)
    return model


def byte_tokenizer(**extra_special_tokens):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({token: id for id, token in enumerate(SPECIAL + alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(SPECIAL)
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        bos_token="<bos>",
        eos_token="<eos>",
        extra_special_tokens=extra_special_tokens,
    )


def save(name, model, folder):
    model.save_pretrained(folder)
    tokens = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<image>"}
    if name == "whisper":
        seconds = model.config.max_source_positions // 50
        tf.WhisperFeatureExtractor(feature_size=24, chunk_length=seconds).save_pretrained(folder)
    if name == "gemma3-vision":
        images = tf.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
        tf.Gemma3Processor(images, byte_tokenizer(**tokens), image_seq_length=4).save_pretrained(folder)
    elif name == "gemma4-unified-vision":
        tokenizer = byte_tokenizer(**tokens, boa_token="<boa>", eoa_token="<eoa>", audio_token="<audio>")
        tf.Gemma4UnifiedProcessor(
            feature_extractor=tf.Gemma4UnifiedAudioFeatureExtractor(),
            image_processor=tf.Gemma4UnifiedImageProcessor(patch_size=4, pooling_kernel_size=2, max_soft_tokens=70),
            tokenizer=tokenizer,
            video_processor=tf.Gemma4UnifiedVideoProcessor(),
        ).save_pretrained(folder)
    elif name != "vit":
        byte_tokenizer().save_pretrained(folder)
    return folder
