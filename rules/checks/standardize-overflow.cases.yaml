- name: mean and spread past the limit
  base: gemma4-standardize
  options: {target: fp16}
  fires: {severity: error, evidence: implied, channel: 731}
- name: a mean past half of the limit
  base: gemma4-standardize
  tensors: {model.vision_tower.std_bias: {set: {731: 33000}}, model.vision_tower.std_scale: {set: {731: 0.01}}}
  options: {target: fp16}
  fires: {severity: warning, channel: 731}
- name: a mean just under half
  base: gemma4-standardize
  tensors: {model.vision_tower.std_bias: {set: {731: 32500}}, model.vision_tower.std_scale: {set: {731: 0.01}}}
  options: {target: fp16}
  verdict: unproven
