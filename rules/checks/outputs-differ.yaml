id: outputs-differ
summary: The outputs are far from those of the reference
evidence: reproduced
needs_reference: true
effect_of: [weight-differs, tensors-differ, wrong-reference, calibration-error]
explanation: |
  With --reference, both models are run on the same inputs, with activations rounded as the engine rounds them. Language
  models are compared by the mean KL divergence of their predictions. Classifiers and rerankers are compared by their
  scores and the order of those, and embedders by their pooled vectors and each text's nearest neighbour. The
  defaults catch a broken export. To gate on quality, use --max-kl, or set them a little above what your good exports give.
thresholds:
  kl-warning:
    value: 1.5
    reason: Honest 4-bit exports of a model as small as SmolLM2-135M reach 1.0, and larger models lose less.
  kl-error:
    value: 2.0
    reason: The model then gives the reference's choices about a seventh of their probability.
  hidden-state-warning:
    value: 0.8
    reason: Errors add up over the layers. DINOv2-small, honestly rounded to 4 bits, reaches 0.52 on the built-in images.
  hidden-state-error:
    value: 0.95
    reason: The difference is then nearly as large as the hidden states themselves.
  order-warning:
    value: 0.75
    reason: Only clear gaps between scores, and clear nearest neighbours, are counted. Sound 4-bit exports keep nearly all.
  order-error:
    value: 0.55
    reason: Chance keeps half of all pairs in their order.
  parting:
    value: 0.5
    reason: The distance between two residual streams from which they count as parted. Unrelated streams are above 1.
how: "Both models were run on the same inputs. {count} outputs were compared, and the limit is {limit}. {place}"
effect: The checkpoint gives other answers than the model that it was made from.
fix: >-
  Export it again, with more bits if needed. First check that the reference is the right model, and that both configs
  agree.
outcomes:
  apart:
    severity: warning
    message: "The outputs differ from the reference's: {measured}"
  far:
    severity: error
    message: "The outputs are far from the reference's: {measured}"
  fails-to-run:
    severity: error
    message: The reference runs, and this checkpoint fails on the same input
    how: "Both were given the same inputs, and {reason}."
    effect: The model is likely to raise an error when it is served.
    fix: Compare the two config.json files and the shapes of the tensors, and export again.
  not-started:
    severity: note
    message: The reference can be run, and this checkpoint cannot
    how: "The outputs were not compared: {reason}."
    effect: The export may have lost or changed something, or it may be stored in a way that dtype-lint cannot run.
    fix: Load it in your engine, and compare its answers with the reference's.
