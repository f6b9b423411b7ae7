- name: a matrix that has decayed to nothing
  tensors: {proj.weight: {shape: [4, 16], fill: 1e-35}}
  options: {target: nvfp4}
  fires: {severity: error, module: proj}
- name: one whose scale is still normal
  tensors: {proj.weight: {shape: [4, 16], fill: 1e-34}}
  options: {target: nvfp4}
  verdict: pass
