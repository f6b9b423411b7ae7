# How models name their parts, and how configs count them.
# Regular expressions match whole parts of a name: the last ones, unless a comment says otherwise.

# Numbered lists in which every number is a layer. In other lists, such as nn.Sequential, gaps are normal.
layer_lists: ['layers?', 'layer\d', h, '(res|transformer_|single_transformer_|down_|up_)?blocks?', stages, resnets]

# The towers of a multimodal model turn images or sound into features for its language model.
# The lists differ in how sure they are, because a wrong match costs more in some uses than in others.
towers:
  # Sure: a whole part of a name. The advice before quantizing puts these into ignore lists, so they must never match a
  # weight of the language model. The last three are projectors that are stored beside their tower.
  modules:
    [vision_tower, vision_model, visual, video_tower, image_tower, audio_tower, embed_vision, embed_audio,
     multi_modal_projector, connector, aligner]
  # Likely: besides those, any name with one of these in it. --reference uses this to recognise a tower that is gone.
  words: 'vision|visual|audio|multi_modal_projector'
  # Possible: a module whose last part has one of these in it. The probe only orders its reads by this.
  hints: 'vis|audio|image|modal|project'
  # A vision tower is reported as absent only if no name has one of these in it.
  vision_hints: 'vis|vit|image|img|patch'
  # Within `modules`, a name with one of these in it may give the features that enter the residual stream.
  projectors: 'projector|connector|aligner|merger|embedding_projection'
  # A stack whose name has a part that matches `stack` is described by the nested config whose key matches `config`.
  # The first entry that fits counts. A nested config that is named after a part of the stack's name, such as
  # `talker_config`, needs no entry.
  configs:
    vision: {config: '(vision|visual|vit|image)\w*', stack: '\w*(vision|visual|vit|image|img)\w*'}
    audio: {config: '(audio|speech)\w*', stack: '\w*(audio|speech)\w*'}
    text: {config: '(text|llm|language)(_model)?_config', stack: '.*'}

# The config keys that count a stack's layers. The first entry that matches the stack and has a key in the config is used.
# A key holds a number, or a list with one item for each layer.
layer_counts:
  - {stack: single_transformer_blocks, keys: [num_single_layers]}
  - {stack: down_blocks, keys: [down_block_types]}
  - {stack: up_blocks, keys: [up_block_types]}
  - {stack: 'stages|encoder\.layers', keys: [depths]}
  - {stack: 'audio_tower\.layers', keys: [encoder_layers]}
  - {stack: '\w*decoder\.(layers?|blocks?)', keys: [decoder_layers, num_decoder_layers, decoder_num_hidden_layers]}
  - {stack: 'encoder\.(layers?|blocks?)', keys: [encoder_layers, num_encoder_layers, encoder_num_hidden_layers]}
  - stack: 'layers?|h|(res|transformer_)?blocks?'
    keys: [num_layers, num_hidden_layers, n_layer, n_layers, depth]
# Lists that give the number of blocks in each stage.
stage_depths: [depths]
# Keys that may count a stack which the entries above give to another key.
any_layer_count: ['\w*(encoder|decoder|hidden)_layers', '(\w+_)?(num|n)_layers?', '\w*depth']
# Keys that pick the layers of a vision tower whose outputs are used. The layers after the last of them need not be stored.
feature_layers: [vit_layers, 'vision_feature_layers?', '(\w+_)?select_layer']
# Model types whose count is not the length of a stack.
uncounted_model_types: [dory, efficientnet, hgnet_v2, hrm_text, levit, mask2former, maskformer, oneformer, vits]

# Draft layers, for multi-token prediction. They follow the last layer, or have a part like these in their names.
draft_counts: [num_nextn_predict_layers, mtp_num_hidden_layers, num_mtp_modules]
draft_parts: ['\w*(mtp|nextn)\w*', eh_proj]
# Modules that mark an EAGLE draft model, which borrows the embedding and the head of the model that it drafts for.
draft_model_modules: [fc, d2t, model.fc]

expert_counts: [num_experts, num_local_experts, n_routed_experts, moe_num_experts]
# Keys that count the experts of a draft layer, where that has a number of its own.
draft_expert_counts: ['(dspark|mtp|nextn|draft)_(n_routed|num|num_local)_experts']
# Model types whose count is not the number of experts in every layer.
uncounted_experts: [dots3_note, ernie4_5_moe_vl, ernie4_5_vl_moe]
routers: ['(mlp|block_sparse_moe|feed_forward|mixer|ffn)\.(gate|router)']
# Routers and gates that need not have a row for each expert. Quantization recipes leave them out too.
other_routers: [router, 'router\.\w+', shared_expert_gate]

# Config keys whose lists say how each layer is built, even where their length is not the number of layers.
per_layer_settings: ['\w*(layer|block|pattern|ratios|limits)\w*']
# Keys that may give some part to every nth layer, starting with the first or with the nth.
layer_periods: ['\w+_(period|freq|frequency|interval|step)', '\w+_every(_\w+)?']
# A block that has one of these in some layers has it in all layers of the same type.
essential_modules:
  ['(q|k|v|o|out|qkv|gate|up|down|gate_up)_proj', '(q|k|v|out)_lin', '(attn|\w*Attention)\.[qkvo]', 'w[qkvo123]', 'wi(_[01])?',
   query, key, value, query_key_value, qkv, dense, 'dense_(h_to_4h|4h_to_h)', 'c_(attn|proj|fc)', '(fc|lin|conv)[123]',
   '(input|post_attention)_layernorm', '(self_attn|encoder_attn|final)_layer_norm', 'ln_[12]']
# Parts that only some layers of a healthy model have. They match anywhere in a name.
optional_parts:
  ['\w*(down|up)_?sampl\w*', '\w*(shortcut|skip)', '\w*relative_attention_bias', rel_attn_embed, '\w*lora\w*',
   to_add_out, '\w+_context']
# For each model type, the parts that its first layer lacks.
optional_in_first_layer:
  modernbert: [attn_norm]
  modernbert-decoder: [attn_norm]
# A block that has all but the last of these modules needs the last one too.
companions:
  - [gate_proj, up_proj, down_proj]
  - [gate_proj, down_proj, up_proj]
  - [w1, w3, w2]
  - [w2, w3, w1]
  - [q_proj, v_proj, k_proj]
  - [k_proj, v_proj, o_proj, q_proj]
# For each model type, the companions that it does without.
absent_companions:
  timesfm: [up_proj]

# Matrices that hold several of the queries, keys and values. Pruning a head leaves no long run of zero rows in them.
fused_attention: ['\w*qkv\w*', 'kv(_b)?_proj', to_kv, query_key_value, c_attn, W_pack, in_proj]

# What quantizers store beside a weight.
quantization_parts:
  ['\w*(weight|input|output|quant|act|activation)_\w*(scale|zero_point|shape|g_idx|format)\w*', 'scale_(weight|input|inv)',
   scales, qzeros, g_idx, SCB, comfy_quant, '\w*amax', '(k|v|q|kv|prob)_(scale|zero_point)']
# Tensors that are empty on purpose. The last is MobileBERT's, where its embedding is as wide as its layers.
markers: [scaled_fp8, _extra_state, '\w*g_idx\w*', '_*(dummy|device)\w*', v_pred, ztsnr, '__\w+__', 'predictions\.dense\.weight']

token_embeddings:
  [embed_tokens, embed_in, wte, shared, '(word|tok|token)_embeddings?', 'backbone\.embeddings?', '^embed']
heads: [lm_head, embed_out, proj_out, output_projection, 'lm_head\.decoder', 'predictions\.decoder', '^head', '^output']
classes_with_head: ['\w+(ForCausalLM|LMHeadModel|ForConditionalGeneration|ForMaskedLM)']
vocabulary_sizes: ['\w*vocab(ulary)?_size\w*']
# Config keys and model types with which a model's code adds rows to vocab_size.
vocabulary_padding: ['\w*pad\w*vocab\w*', '\w*vocab\w*(pad|divisible)\w*', additional_vocab_size]
padding_model_types: [csm, kyutai_speech_to_text, mllama, moshi]
# The first of these that a config has is the width of its token embedding.
embedding_widths: [embedding_size, word_embed_proj_dim, hidden_size, d_model, n_embd, dim]

# Parts that training leaves in names.
wrappers:
  # torch.compile, FSDP and activation checkpointing.
  anywhere: [_orig_mod, _fsdp_wrapped_module, _checkpoint_wrapped_module]
  # DDP and PEFT, at the start of every name.
  outermost: [module, 'base_model\.model']
  # PEFT's, in a layer that was not merged. A repo's own code may keep such layers, as Phi-4-multimodal's does.
  in_stock_models: [base_layer]
  # No class of transformers has one of these directly inside another, nor a tower inside its language_model.
  never_repeated: [language_model, vision_tower, audio_tower, visual]
  # Only these repeat the base model's prefix, as in `model.model.`. From the code of transformers 5.27.1.
  nested_model_types: [jev, rf_detr, sapiens2, shieldgemma2]
# The two matrices of a low-rank update.
low_rank_pairs:
  [[lora_A, lora_B], [lora_a, lora_b], [lora_down, lora_up], [lora.down, lora.up], [lora_embedding_A, lora_embedding_B]]

# Model types whose norms multiply by 1 + weight. A pattern says so for each of its norms, with gain_offset.
# Tests compare this list and norm_after_branch with transformers' code.
one_plus_gain:
  [gemma, gemma2, gemma3, gemma3_text, recurrent_gemma, vaultgemma,
   t5gemma, t5_gemma_module, t5gemma2, t5gemma2_text, t5gemma2_encoder, t5gemma2_decoder,
   qwen3_next, qwen3_5, qwen3_5_text, qwen3_5_moe, qwen3_5_moe_text,
   qwen4, qwen4_text, qwen4_moe, qwen4_moe_text, qwen4_exp, qwen4_exp_text,
   muse_glimmer, muse_glimmer_text, muse_spark, muse_spark_text, minimax_m3_vl, minimax_m3_vl_text,
   nemotron, step3p5, step3p7, videoprism, videoprism_text_model]
# Model types whose norms are known to multiply by the weight itself. For other types, the values of the gains decide.
plain_gain: [llama, mistral, mixtral, qwen2, qwen2_moe, qwen3, qwen3_moe, phi3, gpt2, gpt_neox, bert, roberta, t5, whisper]
# Modules that read an RMSNorm's output directly, for models with or without a pattern. `feeds` is the module's name
# within its layer, with * for an expert's number. The first of `norms` that the layer has is the one.
norm_feeds:
  - norms: [input_layernorm]
    feeds: 'self_attn\.(q_proj|k_proj|v_proj|qkv_proj|q_a_proj|kv_a_proj_with_mqa|kv_proj)'
  - norms: [self_attn.q_a_layernorm]
    feeds: 'self_attn\.q_b_proj'
  - norms: [self_attn.kv_a_layernorm]
    feeds: 'self_attn\.kv_b_proj'
  - norms: [pre_feedforward_layernorm, post_attention_layernorm]
    feeds: '(mlp|block_sparse_moe)\.(experts\.(\*\.)?|shared_experts?\.)?(gate_proj|up_proj|gate_up_proj|w1|w3)'
# Model types in which post_attention_layernorm follows the branch, so that it feeds nothing.
norm_after_branch: [olmo2, olmo3, olmo_hybrid, exaone4, exaone4_5, flex_olmo]

# A layer with one norm from each list has two blocks: attention or another mixer, and an MLP.
norms_before_mixer: [input_layernorm, ln_1]
norms_before_mlp: [post_attention_layernorm, pre_ff_layernorm, ln_2]
mixer_blocks: [self_attn, self_attention, attention, attn]
mlp_blocks: [mlp, feed_forward, block_sparse_moe, ffn]
# Config keys that may give the number of key and value heads, or the width of an MLP.
kv_settings: ['\w*((?<!q)kv|key_value|multi_query|query_group)\w*']
mlp_settings: ['\w*(intermediate|ffn|ff_|mlp|expert|inner)\w*', '\w+_hidden_size']

# Classes with a head for one task, and names that such a head has in some part.
classes_with_task_head:
  ['\w+For((Sequence|Token|Image|Audio)Classification|QuestionAnswering|MultipleChoice)', '(Wav|Hubert)\w*ForCTC']
task_heads: ['\w*(classif|score|head|logit|predictions|summary)\w*', cls, fc, 'qa_\w+', 'vocab_\w+']
# Model types whose masked language model has weights of its own in its head, even if that is tied.
masked_head_model_types: [albert, bert, camembert, deberta-v2, distilbert, electra, modernbert, mpnet, roberta, xlm-roberta]
# The modules that a class needs besides the layers of its base model.
task_head_modules:
  'BertFor(SequenceClassification|MultipleChoice)': [pooler.dense, classifier]
  BartForSequenceClassification: [classification_head.dense, classification_head.out_proj]
  'DistilBertFor(SequenceClassification|MultipleChoice)': [pre_classifier, classifier]
  '(Roberta|XLMRoberta|Camembert|MPNet)ForSequenceClassification': [classifier.dense, classifier.out_proj]
  'ModernBertFor(Sequence|Token)Classification': [head.dense, head.norm, classifier]
# The last module of a classifier, which has a row for each label.
label_heads: [classifier, classifier.out_proj, classification_head.out_proj, score]
# Tables, the keys that count their rows, and the model types in which they have exactly that many.
table_rows:
  'embeddings\.position_embeddings|wpe': [max_position_embeddings, n_positions]
  'text_model\.embeddings\.position_embedding': [max_position_embeddings]
  'embeddings\.token_type_embeddings': [type_vocab_size]
  relative_attention_bias: [relative_attention_num_buckets]
  'encoder\.embed_positions': [max_source_positions, max_position_embeddings]
  'decoder\.embed_positions': [max_target_positions, max_position_embeddings]
exact_table_model_types:
  [albert, bart, bert, camembert, clip, distilbert, electra, gpt2, gpt_bigcode, gpt_neo, mpnet, mt5, opt, roberta, siglip,
   t5, umt5, whisper, xlm-roberta]
# Those whose code adds rows to that count.
extra_table_rows: {bart: 2, opt: 2}
# The name under which transformers looks for the base model's weights, where that is not `model`. It also takes none.
base_prefixes:
  {bert: bert, camembert: roberta, dinov2: dinov2, distilbert: distilbert, falcon: transformer, gpt2: transformer,
   gpt_neox: gpt_neox, mamba2: backbone, mpnet: mpnet, mt5: transformer, roberta: roberta, t5: transformer, vit: vit,
   xlm-roberta: roberta}
# Model types that give pad_token_id to nn.Embedding, which refuses an id past its last row.
padding_index_model_types:
  [bart, bert, cohere, deepseek_v3, distilbert, gemma, gemma2, gemma3_text, glm4, glm4_moe, gpt_oss, granite, llama, mistral,
   mixtral, modernbert, olmo2, phi, phi3, qwen2, qwen2_moe, qwen3, qwen3_moe, qwen3_next, roberta, smollm3, stablelm,
   xlm-roberta]
# Model types that transformers 5.27.1 loads with a head of their own, even where the config ties it.
never_tied: [luke, pop2piano]
# Language models whose head is not tied when the config omits tie_word_embeddings. From transformers 5.27.1.
untied_by_default:
  [afmoe, apertus, apertus1p5, apertus1p5_text, arcee, aria, aria_text, axk1, axk2, bailing_hybrid, bamba, beam, bitnet,
   blt, chameleon, codegen, cohere_compass, cosmos3_edge, cosmos3_omni, cwm, dbrx, deepseek_ocr2, deepseek_v2,
   deepseek_v3, deepseek_v32, deepseek_v4, diffllama, doge, dory, dots1, dots3_note, dots3_note_text, emu3, evolla,
   exaone, exaone4, exaone4_5, exaone_moe, falcon_h1, fast_vlm, flex_olmo, flint, fuyu, git, glm, glm4, glm46v,
   glm4_moe, glm4_moe_lite, glm4v, glm4v_moe, glm5_next, glm_moe_dsa, glm_ocr, glmga, gpt_neox, gpt_oss, gptj, granite,
   granite4_vision, granitemoe, granitemoe_swa, granitemoehybrid, granitemoeshared, helium, hrm_text, hunyuan_v1_dense,
   hunyuan_v1_moe, hy_v3, hy_v4, hy_v4_vl, hyperclovax, idefics, idefics2, idefics3, internlm3, iquestcoder, jais2,
   jamba, kimi_linear, kolibri1, kolibri1_1, laguna, llama, llama4, llama4_text, llava, llava_next, llava_next_video,
   llava_onevision, llava_onevision1_5, longcat_flash, mamba2, mellum, mimo_v2_flash, minicpm5_moe, minicpmv4_6,
   minicpmv4_7, minimax, minimax_m2, minimax_m3_vl, minimax_m3_vl_text, ministral, ministral3, mistral, mistral4,
   mistral_large4, mixtral, molmo2, molmo3, moshi, nanochat, nemotron, nemotron_h, olmo, olmo2, olmo3, olmo_hybrid,
   olmoe, ovis2_5, persimmon, phi, phi3, phi4_multimodal, phimoe, pix2struct, qianfan_ocr, qwen2, qwen2_5_omni_thinker,
   qwen2_5_vl, qwen2_moe, qwen2_vl, qwen3, qwen3_5, qwen3_5_moe, qwen3_5_moe_text, qwen3_5_text, qwen3_moe, qwen3_next,
   qwen3_omni_moe_thinker, qwen3_vl, qwen3_vl_moe, qwen4, qwen4_exp, qwen4_exp_text, qwen4_moe, qwen4_moe_text,
   qwen4_text, reformer, rembert, rwkv, sarvam_mla, sarvam_moe, seed_oss, shieldgemma2, smolvlm, solar_open, stablelm,
   unlimited_ocr, video_llama_3, video_llava, vipllava, xlstm]
