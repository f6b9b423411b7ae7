# What the configs of transformers 5.27.1 accept, for the model types with a pattern.
# Written by tests/support/config_types.py. Each list is a string of words.
activations: gelu gelu_10 gelu_accurate gelu_fast gelu_new gelu_python gelu_python_tanh gelu_pytorch_tanh hardswish
  laplace leaky_relu linear mish prelu quick_gelu relu relu2 relu6 sigmoid silu sqrtsoftplus swish tanh xielu
keys_by_types:
  arcee:
    bool: use_cache tie_word_embeddings attention_bias mlp_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id head_dim
    str: hidden_act
  bart:
    bool: use_cache tie_word_embeddings
    bool or null: is_encoder_decoder scale_embedding is_decoder
    float or int or null: dropout attention_dropout activation_dropout classifier_dropout
    float or null: encoder_layerdrop decoder_layerdrop init_std
    int: vocab_size max_position_embeddings
    int or list or null: eos_token_id forced_eos_token_id
    int or null: encoder_layers encoder_ffn_dim encoder_attention_heads decoder_layers decoder_ffn_dim
      decoder_attention_heads d_model pad_token_id bos_token_id decoder_start_token_id
    str or null: activation_function
  bert:
    bool: use_cache is_decoder add_cross_attention tie_word_embeddings
    float: initializer_range layer_norm_eps
    float or int: hidden_dropout_prob attention_probs_dropout_prob
    float or int or null: classifier_dropout
    int: vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size max_position_embeddings
      type_vocab_size
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    str: hidden_act
  camembert:
    bool: use_cache is_decoder add_cross_attention tie_word_embeddings
    float: initializer_range layer_norm_eps
    float or int: hidden_dropout_prob attention_probs_dropout_prob
    float or int or null: classifier_dropout
    int: vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size max_position_embeddings
      type_vocab_size
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    str: hidden_act
  clip:
    float or int or null: logit_scale_init_value
    float or null: initializer_factor
    int or null: projection_dim
  clip_vision_model:
    float: layer_norm_eps initializer_range initializer_factor
    float or int or null: attention_dropout
    int: hidden_size intermediate_size projection_dim num_hidden_layers num_attention_heads num_channels
    int or list or null: image_size patch_size
    str: hidden_act
  cohere:
    bool: use_cache tie_word_embeddings attention_bias
    bool or null: use_qk_norm
    float: initializer_range
    float or int or null: attention_dropout
    float or null: logit_scale layer_norm_eps
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id
    str: hidden_act
  cohere2:
    bool: use_cache tie_word_embeddings attention_bias
    float: logit_scale initializer_range layer_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id sliding_window
    list or null: layer_types
    str: hidden_act
  cwm:
    bool: use_cache tie_word_embeddings mlp_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings bos_token_id pretraining_tp head_dim sliding_window
    int or list or null: eos_token_id
    int or null: pad_token_id
    list or null: layer_types
    object or null: rope_parameters
    str: hidden_act
  deepseek_v2:
    bool: use_cache tie_word_embeddings attention_bias mlp_bias output_router_logits
    bool or null: norm_topk_prob
    float: initializer_range rms_norm_eps routed_scaling_factor
    float or null: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      first_k_dense_replace kv_lora_rank n_routed_experts n_shared_experts qk_nope_head_dim qk_rope_head_dim v_head_dim
      moe_intermediate_size
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id pretraining_tp head_dim q_lora_rank n_group topk_group
      num_experts_per_tok
    str: hidden_act
    str or null: topk_method
  deepseek_v3:
    bool: output_router_logits use_cache tie_word_embeddings attention_bias
    bool or null: norm_topk_prob rope_interleave
    float: routed_scaling_factor initializer_range rms_norm_eps
    float or int or null: attention_dropout
    int: vocab_size hidden_size intermediate_size moe_intermediate_size num_hidden_layers num_attention_heads
      n_shared_experts n_routed_experts kv_lora_rank qk_rope_head_dim qk_nope_head_dim max_position_embeddings
      num_mtp_layers
    int or list or null: eos_token_id
    int or null: num_key_value_heads q_lora_rank v_head_dim n_group topk_group num_experts_per_tok first_k_dense_replace
      pad_token_id bos_token_id pretraining_tp
    str: hidden_act
  deepseek_v32:
    bool: output_router_logits norm_topk_prob use_cache tie_word_embeddings attention_bias mlp_bias
    float: routed_scaling_factor initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size moe_intermediate_size num_hidden_layers num_attention_heads
      num_key_value_heads n_shared_experts n_routed_experts kv_lora_rank q_lora_rank qk_rope_head_dim v_head_dim
      qk_nope_head_dim n_group topk_group num_experts_per_tok max_position_embeddings index_topk index_head_dim
      index_n_heads head_dim first_k_dense_replace
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    list or null: mlp_layer_types layer_types
    object or null: rope_parameters
    str: hidden_act
  deepseek_v4:
    bool: norm_topk_prob output_router_logits use_cache tie_word_embeddings attention_bias mlp_bias
    float: routed_scaling_factor hc_eps swiglu_limit router_aux_loss_coef router_jitter_noise initializer_range
      rms_norm_eps attention_dropout
    float or int: rope_theta compress_rope_theta
    float or null: partial_rotary_factor
    int: vocab_size hidden_size moe_intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      q_lora_rank num_experts_per_tok n_routed_experts n_shared_experts max_position_embeddings hc_mult
      hc_sinkhorn_iters sliding_window o_groups o_lora_rank index_n_heads index_head_dim index_topk
      num_nextn_predict_layers
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    list or null: layer_types mlp_layer_types
    object or null: compress_rates
    str: scoring_func hidden_act
  dinov2:
    bool: qkv_bias use_swiglu_ffn apply_layernorm reshape_hidden_states use_mask_token
    float: initializer_range layer_norm_eps layerscale_value
    float or int: hidden_dropout_prob attention_probs_dropout_prob drop_path_rate
    int: hidden_size num_hidden_layers num_attention_heads mlp_ratio num_channels
    int or list: image_size patch_size
    list or null: _out_features _out_indices
    str: hidden_act
  distilbert:
    bool: sinusoidal_pos_embds tie_word_embeddings
    float: initializer_range
    float or int: dropout attention_dropout qa_dropout seq_classif_dropout
    int: vocab_size max_position_embeddings n_layers n_heads dim hidden_dim
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    str: activation
  ernie4_5:
    bool: tie_word_embeddings
    bool or null: use_cache use_bias
    float: initializer_range rms_norm_eps
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id head_dim
    str: hidden_act
  exaone4:
    bool: use_cache tie_word_embeddings
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings
    int or list or null: eos_token_id
    int or null: bos_token_id pad_token_id sliding_window
    int or str or null: sliding_window_pattern
    list or null: layer_types
    str: hidden_act
  falcon:
    bool: use_cache tie_word_embeddings
    bool or null: alibi new_decoder_architecture multi_query parallel_attn bias
    float: initializer_range
    float or int or null: hidden_dropout attention_dropout
    float or null: layer_norm_epsilon
    int: vocab_size hidden_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_ln_in_parallel_attn num_kv_heads bos_token_id pad_token_id ffn_hidden_size
    str or null: activation
  gemma:
    bool: use_cache tie_word_embeddings attention_bias
    bool or null: use_bidirectional_attention
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      max_position_embeddings
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    str: hidden_act
  gemma2:
    bool: use_cache tie_word_embeddings attention_bias
    bool or null: use_bidirectional_attention
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout
    float or null: final_logit_softcapping attn_logit_softcapping
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      max_position_embeddings query_pre_attn_scalar
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id sliding_window
    list or null: layer_types
    str: hidden_activation
  gemma3:
    bool or null: tie_word_embeddings
    float or null: initializer_range
    int or null: mm_tokens_per_image boi_token_index eoi_token_index image_token_index
  gemma3_text:
    bool: use_cache tie_word_embeddings attention_bias
    bool or null: use_bidirectional_attention
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout
    float or null: final_logit_softcapping attn_logit_softcapping
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      max_position_embeddings query_pre_attn_scalar
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id sliding_window
    list or null: layer_types
    object or null: rope_parameters
    str: hidden_activation
  gemma4:
    bool: tie_word_embeddings
    float or null: initializer_range
    int or null: boi_token_id eoi_token_id image_token_id video_token_id boa_token_id eoa_token_index audio_token_id
  gemma4_text:
    bool: use_cache tie_word_embeddings attention_bias attention_k_eq_v enable_moe_block use_double_wide_mlp
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout
    float or null: final_logit_softcapping
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      max_position_embeddings sliding_window vocab_size_per_layer_input hidden_size_per_layer_input num_kv_shared_layers
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id num_experts top_k_experts moe_intermediate_size
    list or null: layer_types
    object or null: rope_parameters
    str: hidden_activation
  gemma4_unified:
    bool: tie_word_embeddings
    float or null: initializer_range
    int or null: boi_token_id eoi_token_id image_token_id video_token_id boa_token_id eoa_token_index audio_token_id
  gemma4_unified_text:
    bool: use_cache tie_word_embeddings attention_bias attention_k_eq_v use_double_wide_mlp
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout
    float or null: final_logit_softcapping
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      max_position_embeddings sliding_window num_kv_shared_layers
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    list or null: layer_types
    object or null: rope_parameters
    str: hidden_activation
  glm:
    bool: use_cache tie_word_embeddings attention_bias
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads head_dim pad_token_id bos_token_id
    str: hidden_act
  glm4:
    bool: use_cache tie_word_embeddings attention_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      max_position_embeddings
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    str: hidden_act
  glm4_moe:
    bool: use_cache tie_word_embeddings attention_bias output_router_logits norm_topk_prob use_qk_norm
    float: initializer_range rms_norm_eps routed_scaling_factor
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings moe_intermediate_size num_experts_per_tok n_shared_experts n_routed_experts n_group
      topk_group first_k_dense_replace num_mtp_layers
    int or list or null: eos_token_id
    int or null: bos_token_id pad_token_id
    str: hidden_act
  glm4_moe_lite:
    bool: output_router_logits norm_topk_prob use_cache tie_word_embeddings rope_interleave attention_bias
    float: routed_scaling_factor initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size moe_intermediate_size num_hidden_layers num_attention_heads
      num_key_value_heads n_shared_experts n_routed_experts kv_lora_rank qk_rope_head_dim v_head_dim qk_nope_head_dim
      n_group topk_group num_experts_per_tok max_position_embeddings pretraining_tp
    int or list or null: eos_token_id
    int or null: q_lora_rank pad_token_id bos_token_id
    list or null: mlp_layer_types
    str: hidden_act
  glm_moe_dsa:
    bool: output_router_logits norm_topk_prob use_cache tie_word_embeddings attention_bias mlp_bias
    float: routed_scaling_factor initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size moe_intermediate_size num_hidden_layers num_attention_heads
      num_key_value_heads n_shared_experts n_routed_experts kv_lora_rank q_lora_rank qk_rope_head_dim v_head_dim
      qk_nope_head_dim n_group topk_group num_experts_per_tok max_position_embeddings index_topk index_head_dim
      index_n_heads head_dim first_k_dense_replace
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    list or null: mlp_layer_types layer_types indexer_types
    object or null: rope_parameters
    str: hidden_act
  gpt2:
    bool: summary_use_proj summary_proj_to_labels scale_attn_weights use_cache scale_attn_by_inverse_layer_idx
      reorder_and_upcast_attn add_cross_attention tie_word_embeddings
    float: layer_norm_epsilon initializer_range
    float or int: resid_pdrop embd_pdrop attn_pdrop summary_first_dropout
    int: vocab_size n_positions n_embd n_layer n_head
    int or list or null: eos_token_id
    int or null: n_inner bos_token_id pad_token_id
    str: activation_function summary_type
    str or null: summary_activation
  gpt_neox:
    bool: use_cache tie_word_embeddings use_parallel_residual attention_bias is_decoder
    float: initializer_range layer_norm_eps
    float or int: attention_dropout hidden_dropout classifier_dropout
    int: vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size max_position_embeddings
    int or list or null: eos_token_id
    int or null: bos_token_id pad_token_id
    str: hidden_act
  gpt_oss:
    bool: tie_word_embeddings output_router_logits use_cache attention_bias
    float: initializer_range rms_norm_eps swiglu_alpha swiglu_limit router_aux_loss_coef
    float or int: attention_dropout
    int: num_hidden_layers num_local_experts vocab_size hidden_size intermediate_size head_dim num_attention_heads
      num_key_value_heads max_position_embeddings num_experts_per_tok
    int or list or null: eos_token_id
    int or null: sliding_window pad_token_id bos_token_id
    list or null: layer_types
    object or null: rope_parameters
    str: hidden_act
  granite:
    bool: use_cache tie_word_embeddings attention_bias mlp_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout embedding_multiplier logits_scaling residual_multiplier attention_multiplier
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id
    str: hidden_act
  granitemoe:
    bool: use_cache tie_word_embeddings attention_bias
    bool or null: output_router_logits
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout embedding_multiplier logits_scaling residual_multiplier attention_multiplier
    float or null: router_aux_loss_coef
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id num_local_experts num_experts_per_tok
    str: hidden_act
  granitemoehybrid:
    bool: use_cache tie_word_embeddings attention_bias
    bool or null: output_router_logits mamba_conv_bias mamba_proj_bias
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout embedding_multiplier logits_scaling residual_multiplier attention_multiplier
    float or null: router_aux_loss_coef
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      shared_intermediate_size
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id num_local_experts num_experts_per_tok mamba_n_heads
      mamba_n_groups mamba_d_state mamba_d_conv mamba_expand mamba_chunk_size
    int or str or null: mamba_d_head
    list or null: layer_types time_step_limit
    str: hidden_act
    str or null: position_embedding_type
  granitemoeshared:
    bool: use_cache tie_word_embeddings attention_bias
    bool or null: output_router_logits
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout embedding_multiplier logits_scaling residual_multiplier attention_multiplier
    float or null: router_aux_loss_coef
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      shared_intermediate_size
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id num_local_experts num_experts_per_tok
    str: hidden_act
  helium:
    bool: use_cache tie_word_embeddings attention_bias mlp_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      max_position_embeddings
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    str: hidden_act
  hunyuan_v1_dense:
    bool: use_cache tie_word_embeddings attention_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      pretraining_tp
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id eod_token_id head_dim
    str: hidden_act
  idefics3:
    bool: use_cache tie_word_embeddings
    int: image_token_id scale_factor
  kimi_linear:
    bool: output_router_logits norm_topk_prob use_cache tie_word_embeddings attention_bias
    float: routed_scaling_factor initializer_range rms_norm_eps
    float or int or null: attention_dropout
    int: vocab_size hidden_size intermediate_size moe_intermediate_size num_hidden_layers num_attention_heads
      n_shared_experts kv_lora_rank qk_rope_head_dim qk_nope_head_dim n_group max_position_embeddings num_local_experts
      linear_head_dim linear_num_heads linear_conv_kernel_dim
    int or list or null: eos_token_id
    int or null: num_key_value_heads q_lora_rank v_head_dim topk_group num_experts_per_tok pad_token_id bos_token_id
      pretraining_tp
    list or null: mlp_layer_types layer_types
    str: hidden_act
  lfm2:
    bool: use_cache tie_word_embeddings conv_bias block_auto_adjust_ff_dim
    float: initializer_range norm_eps
    float or int: block_ffn_dim_multiplier
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings conv_L_cache block_multiple_of
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    list or null: full_attn_idxs layer_types
  lfm2_moe:
    bool: tie_word_embeddings use_cache conv_bias output_router_logits use_expert_bias norm_topk_prob
    float: initializer_range norm_eps routed_scaling_factor
    int: vocab_size hidden_size intermediate_size moe_intermediate_size num_hidden_layers max_position_embeddings
      num_attention_heads num_key_value_heads conv_L_cache num_dense_layers num_experts_per_tok num_experts
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    list or null: layer_types
    object or null: rope_parameters
  llama:
    bool: use_cache tie_word_embeddings attention_bias mlp_bias
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id pretraining_tp head_dim
    str: hidden_act
  llama4:
    bool: tie_word_embeddings
    int: boi_token_index eoi_token_index image_token_index
  llama4_text:
    bool: use_cache tie_word_embeddings use_qk_norm output_router_logits attn_temperature_tuning attention_bias
    float: initializer_range rms_norm_eps router_aux_loss_coef router_jitter_noise attn_scale
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size intermediate_size_mlp num_hidden_layers num_attention_heads
      num_key_value_heads head_dim max_position_embeddings num_experts_per_tok num_local_experts
      interleave_moe_layer_step no_rope_layer_interval floor_scale
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id attention_chunk_size
    list or null: moe_layers no_rope_layers layer_types
    str: hidden_act
  llava:
    bool: multimodal_projector_bias tie_word_embeddings
    int: image_token_index image_seq_length
    int or list: vision_feature_layer
    str: projector_hidden_act
  mamba2:
    bool: use_bias use_conv_bias residual_in_fp32 rescale_prenorm_residual use_cache tie_word_embeddings
    float: layer_norm_epsilon initializer_range time_step_min time_step_max time_step_floor
    int: num_heads head_dim vocab_size hidden_size state_size num_hidden_layers expand conv_kernel n_groups chunk_size
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    int or str: time_step_rank
    list: time_step_limit
    str: hidden_act
  mimo_v2_flash:
    bool: use_cache tie_word_embeddings attention_bias output_router_logits norm_topk_prob
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    float or null: routed_scaling_factor attention_value_scale
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings moe_intermediate_size num_experts_per_tok n_routed_experts n_group topk_group head_dim
      v_head_dim sliding_window
    int or list or null: eos_token_id
    int or null: bos_token_id pad_token_id
    list or null: layer_types mlp_layer_types
    str: hidden_act
  minimax_m2:
    bool: use_cache tie_word_embeddings output_router_logits
    float: initializer_range rms_norm_eps router_aux_loss_coef router_jitter_noise
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      max_position_embeddings num_experts_per_tok num_local_experts
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    str: hidden_act
  ministral:
    bool: use_cache tie_word_embeddings
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings
    int or list or null: eos_token_id
    int or null: head_dim pad_token_id bos_token_id sliding_window
    list or null: layer_types
    str: hidden_act
  ministral3:
    bool: use_cache tie_word_embeddings
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      max_position_embeddings
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id sliding_window
    str: hidden_act
  mistral:
    bool: use_cache tie_word_embeddings
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings
    int or list or null: eos_token_id
    int or null: head_dim pad_token_id bos_token_id sliding_window
    str: hidden_act
  mistral3:
    bool: multimodal_projector_bias tie_word_embeddings
    int: image_token_index spatial_merge_size
    int or list: vision_feature_layer
    str: projector_hidden_act
  mixtral:
    bool: use_cache tie_word_embeddings output_router_logits
    float: initializer_range rms_norm_eps router_aux_loss_coef router_jitter_noise
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings num_experts_per_tok num_local_experts
    int or list or null: eos_token_id
    int or null: head_dim pad_token_id bos_token_id sliding_window
    str: hidden_act
  modernbert:
    bool: norm_bias attention_bias mlp_bias decoder_bias classifier_bias deterministic_flash_attn sparse_prediction
      tie_word_embeddings
    float: initializer_range initializer_cutoff_factor norm_eps
    float or int: attention_dropout embedding_dropout mlp_dropout classifier_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      local_attention sparse_pred_ignore_index
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id cls_token_id sep_token_id
    list or null: layer_types
    object or null: rope_parameters
    str: hidden_activation classifier_activation
  mpnet:
    bool: tie_word_embeddings
    float: initializer_range layer_norm_eps
    float or int: hidden_dropout_prob attention_probs_dropout_prob
    int: vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size max_position_embeddings
      relative_attention_num_buckets
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    str: hidden_act
  mt5:
    bool: is_encoder_decoder use_cache tie_word_embeddings is_decoder
    float: layer_norm_epsilon initializer_factor
    float or int: dropout_rate classifier_dropout
    int: vocab_size d_model d_kv d_ff num_layers num_heads relative_attention_num_buckets
      relative_attention_max_distance
    int or list or null: eos_token_id
    int or null: num_decoder_layers bos_token_id pad_token_id decoder_start_token_id
    str: feed_forward_proj
  nemotron_h:
    bool: tie_word_embeddings use_cache attention_bias mlp_bias use_mamba_kernels use_conv_bias mamba_proj_bias
      output_router_logits moe_shared_expert_overlap norm_topk_prob use_bias residual_in_fp32 rescale_prenorm_residual
    float: time_step_min time_step_max time_step_floor initializer_range layer_norm_epsilon
    float or int: attention_dropout routed_scaling_factor hidden_dropout
    int: vocab_size hidden_size num_logits_to_keep num_attention_heads num_key_value_heads head_dim
      max_position_embeddings intermediate_size ssm_state_size mamba_num_heads mamba_head_dim n_groups conv_kernel
      expand chunk_size n_routed_experts n_shared_experts moe_intermediate_size moe_shared_expert_intermediate_size
      num_experts_per_tok n_group topk_group num_nextn_predict_layers
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id sliding_window moe_latent_size
    list: time_step_limit
    list or null: layers_block_type mtp_layers_block_type
    str: mlp_hidden_act mamba_hidden_act mamba_ssm_cache_dtype
  olmo2:
    bool: use_cache tie_word_embeddings attention_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id
    str: hidden_act
  olmo3:
    bool: use_cache tie_word_embeddings attention_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id sliding_window
    list or null: layer_types
    str: hidden_act
  olmoe:
    bool: use_cache tie_word_embeddings attention_bias output_router_logits norm_topk_prob
    float: initializer_range rms_norm_eps router_aux_loss_coef
    float or int: attention_dropout
    float or null: clip_qkv
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      num_experts_per_tok num_experts
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id
    str: hidden_act
  opt:
    bool: do_layer_norm_before _remove_final_layer_norm use_cache enable_bias layer_norm_elementwise_affine
      tie_word_embeddings
    float: init_std
    float or int: dropout attention_dropout layerdrop
    int: vocab_size hidden_size num_hidden_layers ffn_dim max_position_embeddings num_attention_heads
    int or list or null: eos_token_id
    int or null: word_embed_proj_dim pad_token_id bos_token_id
    str: activation_function
  phi:
    bool: use_cache tie_word_embeddings qk_layernorm
    float: initializer_range layer_norm_eps
    float or int: resid_pdrop embd_pdrop
    float or int or null: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads bos_token_id pad_token_id
    str: hidden_act
  phi3:
    bool: use_cache tie_word_embeddings
    float: initializer_range rms_norm_eps
    float or int: resid_pdrop embd_pdrop attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      original_max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads bos_token_id pad_token_id sliding_window
    str: hidden_act
  qwen2:
    bool: use_cache tie_word_embeddings use_sliding_window
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      max_window_layers
    int or list or null: eos_token_id
    int or null: num_key_value_heads sliding_window pad_token_id bos_token_id
    list or null: layer_types
    str: hidden_act
  qwen2_5_vl:
    bool: tie_word_embeddings
    int: image_token_id video_token_id vision_start_token_id vision_end_token_id
  qwen2_5_vl_text:
    bool: use_cache
    bool or null: use_sliding_window
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads sliding_window max_window_layers bos_token_id pad_token_id
    list or null: layer_types
    str: hidden_act
  qwen2_moe:
    bool: use_cache tie_word_embeddings use_sliding_window norm_topk_prob output_router_logits qkv_bias
    float: initializer_range rms_norm_eps router_aux_loss_coef
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      max_window_layers decoder_sparse_step moe_intermediate_size shared_expert_intermediate_size num_experts_per_tok
      num_experts
    int or list or null: eos_token_id
    int or null: num_key_value_heads sliding_window pad_token_id bos_token_id
    list or null: mlp_only_layers layer_types
    str: hidden_act
  qwen2_vl:
    bool: tie_word_embeddings
    int: image_token_id video_token_id vision_start_token_id vision_end_token_id
  qwen2_vl_text:
    bool: use_cache
    bool or null: use_sliding_window
    float: initializer_range rms_norm_eps
    float or int or null: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
    int or list or null: eos_token_id
    int or null: num_key_value_heads sliding_window max_window_layers bos_token_id pad_token_id
    list or null: layer_types
    str: hidden_act
  qwen3:
    bool: use_cache tie_word_embeddings attention_bias use_sliding_window
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads head_dim max_position_embeddings
      max_window_layers
    int or list or null: eos_token_id
    int or null: num_key_value_heads sliding_window pad_token_id bos_token_id
    list or null: layer_types
    str: hidden_act
  qwen3_5:
    bool: tie_word_embeddings
    int: image_token_id video_token_id vision_start_token_id vision_end_token_id
  qwen3_5_moe:
    bool: tie_word_embeddings
    int: image_token_id video_token_id vision_start_token_id vision_end_token_id
  qwen3_5_moe_text:
    bool: use_cache tie_word_embeddings attention_bias output_router_logits
    float: initializer_range rms_norm_eps router_aux_loss_coef
    float or int: attention_dropout
    int: vocab_size hidden_size num_hidden_layers num_attention_heads num_key_value_heads max_position_embeddings
      head_dim linear_conv_kernel_dim linear_key_head_dim linear_value_head_dim linear_num_key_heads
      linear_num_value_heads moe_intermediate_size shared_expert_intermediate_size num_experts_per_tok num_experts
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    list or null: layer_types
    str: hidden_act
  qwen3_5_text:
    bool: use_cache tie_word_embeddings attention_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings head_dim linear_conv_kernel_dim linear_key_head_dim linear_value_head_dim
      linear_num_key_heads linear_num_value_heads
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    list or null: layer_types
    str: hidden_act
  qwen3_moe:
    bool: use_cache tie_word_embeddings attention_bias use_sliding_window norm_topk_prob output_router_logits
    float: initializer_range rms_norm_eps router_aux_loss_coef
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings decoder_sparse_step moe_intermediate_size num_experts_per_tok num_experts
    int or list or null: eos_token_id
    int or null: sliding_window pad_token_id bos_token_id
    list or null: mlp_only_layers
    str: hidden_act
  qwen3_next:
    bool: use_cache tie_word_embeddings attention_bias norm_topk_prob output_router_logits
    float: initializer_range rms_norm_eps router_aux_loss_coef
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings head_dim linear_conv_kernel_dim linear_key_head_dim linear_value_head_dim
      linear_num_key_heads linear_num_value_heads decoder_sparse_step moe_intermediate_size
      shared_expert_intermediate_size num_experts_per_tok num_experts
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    list or null: mlp_only_layers layer_types
    str: hidden_act
  qwen3_vl:
    bool: tie_word_embeddings
    int: image_token_id video_token_id vision_start_token_id vision_end_token_id
  qwen3_vl_moe:
    bool: tie_word_embeddings
    int: image_token_id video_token_id vision_start_token_id vision_end_token_id
  qwen3_vl_moe_text:
    bool: use_cache tie_word_embeddings attention_bias output_router_logits
    float: initializer_range rms_norm_eps router_aux_loss_coef
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings decoder_sparse_step moe_intermediate_size num_experts_per_tok num_experts
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id head_dim
    list or null: mlp_only_layers
    str: hidden_act
  qwen3_vl_text:
    bool: use_cache attention_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads head_dim max_position_embeddings
    int or null: num_key_value_heads pad_token_id
    str: hidden_act
  roberta:
    bool: use_cache is_decoder add_cross_attention tie_word_embeddings
    float: initializer_range layer_norm_eps
    float or int: hidden_dropout_prob attention_probs_dropout_prob
    float or int or null: classifier_dropout
    int: vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size max_position_embeddings
      type_vocab_size
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    str: hidden_act
  seed_oss:
    bool: use_cache tie_word_embeddings attention_bias attention_out_bias mlp_bias
    float: initializer_range rms_norm_eps
    float or int: attention_dropout residual_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      pretraining_tp
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id head_dim
    str: hidden_act
  siglip:
    float: initializer_factor
  siglip_vision_model:
    bool: vision_use_head
    float: layer_norm_eps
    float or int: attention_dropout
    int: hidden_size intermediate_size num_hidden_layers num_attention_heads num_channels
    int or list: image_size patch_size
    str: hidden_act
  smollm3:
    bool: use_cache use_sliding_window attention_bias mlp_bias tie_word_embeddings
    float: initializer_range rms_norm_eps
    float or int: attention_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings
      no_rope_layer_interval
    int or list or null: eos_token_id
    int or null: num_key_value_heads pad_token_id bos_token_id sliding_window
    list or null: no_rope_layers layer_types
    str: hidden_act
  smolvlm:
    bool: use_cache tie_word_embeddings
    int: image_token_id scale_factor
  starcoder2:
    bool: use_cache use_bias tie_word_embeddings
    float: initializer_range norm_epsilon
    float or int: attention_dropout residual_dropout embedding_dropout
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads
      max_position_embeddings
    int or list or null: eos_token_id
    int or null: bos_token_id pad_token_id sliding_window
    str: hidden_act
  step3p5:
    bool: use_cache tie_word_embeddings output_router_logits attention_bias mlp_bias
    float: initializer_range rms_norm_eps moe_router_scaling_factor
    float or int: attention_dropout
    float or int or null: query_pre_attn_scalar
    int: vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
      max_position_embeddings pad_token_id num_experts_per_tok num_local_experts moe_intermediate_size n_routed_experts
      share_expert_dim
    int or list or null: eos_token_id
    int or null: bos_token_id sliding_window num_sliding_attention_heads
    list or null: mlp_layer_types layer_types swiglu_limits swiglu_limits_shared mtp_layer_types mtp_mlp_layer_types
    str: hidden_act
  step3p7:
    bool: projector_bias
    int: image_token_id
  t5:
    bool: is_encoder_decoder use_cache is_decoder
    float: layer_norm_epsilon initializer_factor
    float or int: dropout_rate classifier_dropout
    int: vocab_size d_model d_kv d_ff num_layers num_heads relative_attention_num_buckets
      relative_attention_max_distance
    int or list or null: eos_token_id
    int or null: num_decoder_layers pad_token_id
    str: feed_forward_proj
  vit:
    bool: qkv_bias
    float: initializer_range layer_norm_eps
    float or int: hidden_dropout_prob attention_probs_dropout_prob
    int: hidden_size num_hidden_layers num_attention_heads intermediate_size num_channels encoder_stride
    int or list: image_size patch_size
    int or null: pooler_output_size
    str: hidden_act pooler_act
  whisper:
    bool: is_encoder_decoder use_cache scale_embedding use_weighted_layer_sum apply_spec_augment tie_word_embeddings
    float: init_std
    float or int: encoder_layerdrop decoder_layerdrop dropout attention_dropout activation_dropout mask_time_prob
      mask_feature_prob
    int: vocab_size num_mel_bins encoder_layers encoder_attention_heads decoder_layers decoder_attention_heads
      decoder_ffn_dim encoder_ffn_dim decoder_start_token_id d_model max_source_positions max_target_positions
      classifier_proj_size mask_time_length mask_time_min_masks mask_feature_length mask_feature_min_masks
      median_filter_width
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    list or null: suppress_tokens begin_suppress_tokens
    str: activation_function
  xlm-roberta:
    bool: use_cache is_decoder add_cross_attention tie_word_embeddings
    float: initializer_range layer_norm_eps
    float or int: hidden_dropout_prob attention_probs_dropout_prob
    float or int or null: classifier_dropout
    int: vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size max_position_embeddings
      type_vocab_size
    int or list or null: eos_token_id
    int or null: pad_token_id bos_token_id
    str: hidden_act
