id: rescaled-for-fp16
summary: A copy that fix made for fp16 loses precision in bf16
evidence: implied
explanation: |
  Gemma's norms multiply by 1 + weight. To divide such a gain by k, `dtype-lint fix` stores a weight near -1. Loaders
  hold it in the model's dtype, and bf16 then gets the gain wrong by up to k / 512 of a gain of 1. So in bf16 the copy is
  less accurate than the model that it was made from.
outcomes:
  gains:
    severity: warning
    message: "this copy was rescaled for fp16, and {target} cannot hold its norms' gains"
    how: >-
      Gains such as {gain} were divided by up to {divisor}. dtype-lint-fix.json records that, and they are stored as
      their distance from 1.
    effect: In bf16, this copy is less accurate than the original model.
    fix: |
      Serve this copy in fp16.
      Or serve the original model in bf16.
