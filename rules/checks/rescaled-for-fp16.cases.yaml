- name: a gain that was divided as 1 + weight, under bf16
  tensors: &tensors
    norm.weight: {shape: [8], dtype: F32, fill: -0.9375}
  files: &record
    dtype-lint-fix.json:
      record_version: 1
      repairs:
        - kind: rescale
          summary: Divide the output of norm by 16.
          edits: [{edit: multiply, tensor: norm.weight, factor: 0.0625, offset: 1}]
  options: {target: bf16}
  fires: {severity: warning}
- name: the same copy under fp32
  tensors: *tensors
  files: *record
  options: {target: fp32}
  verdict: pass
