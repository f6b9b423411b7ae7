# How the advice before quantizing names modules. An ignore list must name them as transformers loads them.

# Parts of stored names that transformers 5 changes when it loads a model (conversion_mapping.py). Each regular
# expression matches anywhere in a name, and its replacement is a glob that matches both forms.
renamed_on_loading:
  - {stored: '^(model\.)?language_model\.(model\.)?layers\.', loaded: '*language_model.*layers.'}
  - {stored: '^language_model\.lm_head$', loaded: '*lm_head'}
  - {stored: '\.block_sparse_moe\.gate$', loaded: '.*.router', model_types: [phimoe], keeps_stored: true}
  - {stored: '\.block_sparse_moe\.', loaded: '.*.'}
  - {stored: '^model\.layers\.', loaded: 'model.*layers.', model_types: [qwen2_vl, qwen2_5_vl]}
  - {stored: '^backbone\.', loaded: '*.', model_types: [nemotron_h]}
  - {stored: '^embed_out$', loaded: lm_head, keeps_stored: true}
  # Saved from the base model, so a class with a head puts its own prefix in front.
  - {stored: '^(h|layers)\.', loaded: '*\1.'}
# The module of a tied head, which has no tensor of its own, where it is not lm_head.
tied_heads:
  bert: cls.predictions.decoder
  camembert: lm_head.decoder
  distilbert: vocab_projector
  modernbert: decoder
  roberta: lm_head.decoder
  whisper: proj_out
  xlm-roberta: lm_head.decoder
