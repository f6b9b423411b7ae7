- name: solid red overflows one channel
  base: gemma4-patch-embedder
  options: {target: fp16}
  fires: {severity: error, channel: 1215}
- name: a gain of 0.9 brings it into range
  base: gemma4-patch-embedder
  tensors: {model.vision_embedder.patch_ln1.weight: {fill: 0.9}}
  options: {target: fp16}
  verdict: pass
