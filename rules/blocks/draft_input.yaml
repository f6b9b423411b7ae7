summary: The start of a draft layer, which projects a token's embedding and the hidden state before it to the residual
requires: [embedding, embedding_norm, hidden_norm, projection, held_by]
options: {gain_offset: 0}
flow:
  - {embedding: $embedding, outputs: =hidden_size}
  - {rms_norm: $embedding_norm, gain_offset: $gain_offset, epsilon: =rms_norm_eps, as: next_token}
  - {hidden_state: =hidden_size, held_by: $held_by}
  - {rms_norm: $hidden_norm, gain_offset: $gain_offset, epsilon: =rms_norm_eps, as: context}
  - {join: [next_token, context], held_by: $held_by}
  - {affine: $projection, outputs: =hidden_size, as: residual}
