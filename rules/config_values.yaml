# The values that a key of config.json can have in any model. Keys are regular expressions that match a whole key.
# Null is possible for all of them. Tests hold this against the default configs of transformers.

# `type` is int, number, bool, str or object. `per_layer` allows a list of such values in the place of one.
kinds:
  - needs: a whole number above 0
    type: int
    above: 0
    per_layer: true
    keys: [hidden_size, d_model, n_embd, dim, d_kv, 'num_(hidden|decoder)_layers', n_layers?, num_attention_heads, n_heads?,
           num_heads, '(en|de)coder_attention_heads', num_key_value_heads, vocab_size, n_positions, num_channels,
           head_dim, relative_attention_num_buckets,
           'linear_\w+_(heads|dim)', 'index_(head_dim|n_heads|topk)', decoder_sparse_step,
           global_attn_every_n_layers, no_rope_layer_interval, max_new_tokens]
  - needs: a whole number of 0 or more
    type: int
    above: -1
    per_layer: true
    keys: ['\w*intermediate_size', d_ff, hidden_dim, n_inner, '(en|de)coder_(layers|ffn_dim)', num_layers, '\w+_head_dim',
           '(q|kv)_lora_rank', 'n(um)?_(\w+_)?experts', num_experts_per_tok, top_k_experts, n_group, topk_group,
           first_k_dense_replace, num_nextn_predict_layers, num_kv_shared_layers, type_vocab_size, patch_size,
           relative_attention_max_distance, local_attention, rotary_dim]
  # Published configs switch these off with -1.
  - needs: a whole number
    type: int
    per_layer: true
    keys: [sliding_window, max_window_layers, '\w+_token_(id|index)']
  - needs: a finite number above 0
    type: number
    above: 0
    per_layer: true
    keys: ['(original_)?max_position_embeddings',
           '(\w+_)?rope_theta', rope_local_base_freq, rotary_emb_base, query_pre_attn_scalar, routed_scaling_factor, factor,
           '(low|high)_freq_factor', '(short|long)_factor', 'beta_(fast|slow)', attention_factor]
  - needs: a finite number of 0 or more
    type: number
    least: 0
    per_layer: true
    keys: ['(\w+_)?norm_eps(ilon)?', '\w+_logit_softcapping', initializer_range, swiglu_limit, 'mscale(_all_dim)?']
  - needs: a number from 0 to 1
    type: number
    least: 0
    most: 1
    per_layer: true
    keys: [partial_rotary_factor, rotary_pct, '((attention|hidden|activation|classifier|mlp|embedding)_)?dropout',
           '\w+_dropout_prob', dropout_rate, '(attn|embd|resid)_pdrop']
  - needs: true or false
    type: bool
    per_layer: true
    keys: [tie_word_embeddings, 'is_(encoder_)?decoder', '(attention|mlp|qkv|norm)_bias', use_cache, use_sliding_window,
           norm_topk_prob, use_qk_norm, use_parallel_residual, rope_interleave, scale_embedding, add_cross_attention]
  - needs: a name
    type: str
    keys: [model_type, 'hidden_act(ivation)?', activation_function, rope_type, feed_forward_proj]
  - needs: a list of names
    type: str
    per_layer: true
    keys: [architectures, '(mlp_)?layer_types']
  - needs: a JSON object
    type: object
    per_layer: true
    keys: ['rope_(parameters|scaling)', '(text|vision|audio)_config', id2label]

# Keys whose value is the config of a model inside this one, as is any that has a model_type.
inner_models: '(\w+_)?(text|vision|audio|video|image|speech|language|llm|vlm|model|backbone|encoder|decoder|thinker|talker|qformer)_config'
# Keys that transformers looks up among its activation functions, and those that it looks up in torch.
activation_keys: [hidden_act, hidden_activation, activation_function, activation, dense_act_fn]
dtype_keys: [dtype, torch_dtype]
dtypes: 'b?float\d*(_\w+)?|half|double|u?int\d+'
# Model types that give some key another meaning.
other_meanings:
  efficientloftr: [partial_rotary_factor]
  glm5_next_text: [head_dim]
  lxmert: [num_hidden_layers]
  musicflamingo: [max_position_embeddings]
