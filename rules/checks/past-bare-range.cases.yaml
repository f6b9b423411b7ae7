- name: 792, as t5-small stores
  tensors: {shared.weight: {shape: [8, 16], set: {"1,1": 792}}}
  options: {target: fp8}
  fires: {severity: note, value: 792}
- name: "448"
  tensors: {shared.weight: {shape: [8, 16], set: {"1,1": 448}}}
  options: {target: fp8}
  verdict: pass
