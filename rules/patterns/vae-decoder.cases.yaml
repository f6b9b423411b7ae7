- name: a filter of 60000s
  base: tiny-vae
  config: {force_upcast: false}
  tensors: {decoder.up_blocks.0.resnets.0.conv2.weight: {set: {5: 60000}}}
  options: {target: fp16}
  fires: {rule: activation-overflow, severity: error, module: decoder.up_blocks.0.resnets.0.conv2, channel: 5}
- name: a filter of 60s
  base: tiny-vae
  config: {force_upcast: false}
  tensors: {decoder.up_blocks.0.resnets.0.conv2.weight: {set: {5: 60}}}
  options: {target: fp16, deep: true}
  verdict: pass
