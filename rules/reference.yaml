# How --reference pairs the tensors and the settings of two checkpoints.

# Parts of a name that say only which class saved the model.
wrappers: [model, language_model, text_model, transformer, base_model, module, _orig_mod, backbone, switch_glu]
# Other spellings of a part of a name.
synonyms:
  {block_sparse_moe: mlp, switch_mlp: experts, w1: gate_proj, w3: up_proj, w2: down_proj, embed_out: lm_head,
   gamma: weight, beta: bias}
# What diffusers and torch rename when they load an older checkpoint: the newer words, and the older ones.
renamed:
  {to_q: query, to_k: key, to_v: value, to_out.0: proj_attn, parametrizations.weight.original0: weight_g,
   parametrizations.weight.original1: weight_v}
# A fused projection, and the projections that its rows hold, in order.
fused:
  qkv_proj: [q_proj, k_proj, v_proj]
  gate_up_proj: [gate_proj, up_proj]
# By model type, the fused projections whose two members take turns, row by row.
interleaved: {gpt_oss: [gate_up_proj]}
# Tensors that transformers drops or adds when it loads a model and saves it again, because inference does not use them.
# Both patterns are regular expressions that match anywhere: one in the config's `architectures`, one in a tensor's name.
unused:
  - {classes: 'For(MaskedLM|TokenClassification|QuestionAnswering)', tensors: '\bpooler\.|\bseq_relationship\.'}
  - {classes: '', tensors: 'EncDecAttention\.relative_attention_bias|\bmasked_spec_embed$'}
  # A second name for the bias of the head.
  - {classes: '', tensors: '\b(predictions|lm_head)\.decoder\.bias$'}

# Every setting is compared, but for these. Each is a regular expression for a whole key, in any file.
ignored_settings:
  # Where the file came from, and which class wrote it.
  - '_.*|.*_version|name_or_path|base_model_name_or_path|.*_class|(image|video)_processor_type|feature_extractor_type'
  # Training, and what is returned besides the result.
  - '.*(dropout|pdrop|layerdrop|drop_path|initializer|loss_coef|jitter_noise).*|init_(std|xavier_std)|gradient_checkpointing'
  - 'use_cache|cache_implementation|attn_implementation|output_(attentions|hidden_states|scores|logits|router_logits)'
  - 'return_dict.*|inference_mode|task_specific_params|transformers\.js_config|label2id|mel_filters|chunk_size_feed_forward'
  # What an export is meant to change, and what the comparison of the weights judges.
  - '(torch_)?dtype|(quantization|compression)(_config)?|vocab_size|tie_word_embeddings|transformers_weights|force_upcast'
  # Exporters fill these in. The end tokens are compared as a set.
  - '(bos|eos|pad)_token_id'
# Values that tools write in more than one way, each with the one that it stands for.
same_values:
  {T5WithLMHeadModel: T5ForConditionalGeneration, LLaMAForCausalLM: LlamaForCausalLM, mrope: default, axial: default,
   su: longrope, mamba: linear_attention, attention: full_attention, deepseek_sparse_attention: indexed_attention}
# Where a config has the second key, transformers works the first out from it, and saves the result.
derived_settings: {head_dim: qk_rope_head_dim, sliding_window: sliding_window_size}
# What a setting is where no file states it. Those for generation come from transformers' GenerationConfig, and old
# checkpoints have them in config.json.
config_defaults: {id2label: {'0': LABEL_0, '1': LABEL_1}}
generation_defaults:
  {max_length: 20, min_length: 0, do_sample: false, early_stopping: false, num_beams: 1, num_beam_groups: 1,
   diversity_penalty: 0, temperature: 1, top_k: 50, top_p: 1, typical_p: 1, epsilon_cutoff: 0, eta_cutoff: 0,
   repetition_penalty: 1, encoder_repetition_penalty: 1, length_penalty: 1, no_repeat_ngram_size: 0,
   encoder_no_repeat_ngram_size: 0, num_return_sequences: 1, remove_invalid_values: false, bad_words_ids: null,
   forced_bos_token_id: null, forced_eos_token_id: null, exponential_decay_length_penalty: null, suppress_tokens: null,
   begin_suppress_tokens: null, forced_decoder_ids: null}
# The settings of tokenizer_config.json that change the tokens of a text, and that exporters have no reason to touch.
# Each has its default, or null where that depends on the class.
tokenizer_settings:
  {do_lower_case: null, strip_accents: null, add_prefix_space: null, tokenize_chinese_chars: true,
   split_special_tokens: false, truncation_side: right}
# Tokenizer classes that take tokenizer.json as it is. Every other builds a part of it anew.
plain_tokenizers: [PreTrainedTokenizer, TokenizersBackend]
# Classes that transformers 5 loads and saves as another one.
same_tokenizers:
  {BartTokenizer: RobertaTokenizer, LongformerTokenizer: RobertaTokenizer, CodeGenTokenizer: GPT2Tokenizer,
   MT5Tokenizer: T5Tokenizer, ConvBertTokenizer: BertTokenizer, DistilBertTokenizer: BertTokenizer,
   ElectraTokenizer: BertTokenizer, LayoutLMTokenizer: BertTokenizer, MobileBertTokenizer: BertTokenizer,
   SqueezeBertTokenizer: BertTokenizer}

# The rest is for models that no pattern describes.
# A projection, and the siblings whose outputs are its inputs, so that a factor can move between the two.
fed_by:
  down_proj: [up_proj, gate_up_proj]
  o_proj: [v_proj, qkv_proj]
  w2: [w3]
# Projections whose outputs are added to the residual stream.
stream_writers: [o_proj, out_proj, down_proj, w2, wo, fc2, dense_4h_to_h]
