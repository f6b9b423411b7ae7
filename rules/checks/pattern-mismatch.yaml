id: pattern-mismatch
summary: A pattern does not compute what transformers does (needs --probe)
evidence: reproduced
explanation: |
  A pattern's proofs hold only if it describes the model correctly. With --probe, one sentence is run through the
  pattern and through transformers, and the input and output of each norm and linear layer are compared. A
  pattern that cannot be run is tested by its bounds: no value that transformers gives may be larger. That finds
  only a large factor that was left out.

  Where they differ, the pattern's proofs and its run are withdrawn, and the probe's own measurements stand.
thresholds:
  tolerance:
    value: 0.01
    reason: Two float32 runs of the same real model agree to within 0.01%, and a wrong step changes far more.
effect: Nothing that this pattern proves or runs is relied on for this model.
fix: |
  If the pattern is yours, correct that step.
  If it came with dtype-lint, please report this with the model's config.
outcomes:
  input:
    severity: note
    message: the {pattern} pattern differs from transformers at the input of {short}
    how: The two differ by {percent} there. Every module before it agrees, so a step between them is wrong or missing.
  output:
    severity: note
    message: the {pattern} pattern differs from transformers at {short}
    how: Its input agrees, and its output differs by {percent}.
  bound:
    severity: note
    message: the {pattern} pattern differs from transformers at {short} or before it
    how: In transformers its {side} reaches {measured}, although the pattern's bound for it is {allowed}.
