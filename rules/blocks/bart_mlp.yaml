summary: The MLP of BART and Whisper, fc2(activation(fc1(x))), which gives the value branch
requires: [size]
flow:
  - {affine: "{layer}fc1", outputs: $size, needs_bias: true}
  - activation: =activation_function
  - {affine: "{layer}fc2", outputs: =d_model, needs_bias: true, as: branch}
