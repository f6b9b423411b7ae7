summary: The two linear layers that give the features of LLaVA and Mistral 3 to the text model
requires: [has_biases]
flow:
  - affine: "{outer}multi_modal_projector.linear_1"
    needs_bias: =get(whole_config, "multimodal_projector_bias", $has_biases)
  - activation: =get(whole_config, "projector_hidden_act", "gelu")
  - affine: "{outer}multi_modal_projector.linear_2"
    needs_bias: =get(whole_config, "multimodal_projector_bias", $has_biases)
    as: image_features
  - feed: image_features
