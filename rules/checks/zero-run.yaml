id: zero-run
summary: A long run of zero bytes has taken the place of weights
evidence: stored
explanation: |
  Many downloaders create a file at its full size and then fill it in, so a part that never arrived reads as
  zeros and the file still loads. Such a run starts and ends anywhere. Pruning and padding are told apart from
  it because they leave whole rows, whole columns or scattered zeros. The stored bytes are searched, since
  zeroed GPTQ, AWQ and NF4 codes do not decode to zeros.
thresholds:
  overhang:
    value: 16
    reason: Bytes of a partly zero row. A value or two beside an empty row can be zero by chance.
  scattered-zeros:
    value: 0.01
    reason: >-
      In a matrix with more zeros than this outside the run, pruning can explain a partly zero row. Dense
      matrices have almost no exact zeros, and one pruned head of 64 is 1.6%.
  long-run:
    value: 262144
    reason: >-
      Bytes from which a run counts in a vector, a position table or the rows of ordinary tokens. In the real
      models measured, the longest run outside a mask is 4 KiB, one row of BART's position table.
  lone-rows:
    value: 1048576
    reason: >-
      Bytes of adjacent zero rows that are a warning when no other matrix has any. Pruning touches many
      matrices, and downloaders write parts of a MiB or more.
  head-step:
    value: 16
    reason: The usual sizes of attention heads and quantization groups (32, 64, 80, 96, 128) are multiples of this.
  padding:
    value: 0.125
    reason: >-
      The share of a matrix's last rows that may be padding. Padding to a multiple of 128 or 256 rows adds
      less than this to any matrix of 2,048 rows or more.
  reserved-first-rows:
    value: 1024
    reason: With no tokenizer to ask, the first rows may be for reserved tokens. BERT has about 1,000 of them.
how: "The zeros start at byte {offset} of {file}. They run from {start} to {end}."
effect: Expect worse or meaningless output. The model loads without an error, and computes with the wrong weights.
fix: >-
  Download or copy the file again, and compare its SHA-256 with the original's. The last copy most likely skipped a
  part.
outcomes:
  within:
    severity: error
    message: "{short} has {size} of zeros in place of weights"
  across:
    severity: error
    message: "{size} of zeros have taken the place of weights in {short} and {others}"
    how: "The zeros start at byte {offset} of {file}. They run from {start} to {end}, and are in {tensors}."
  expert:
    severity: error
    message: "{short} has {size} of zeros, which include all of expert {expert}"
  rows:
    severity: warning
    message: "{short} has {rows} of zeros next to each other ({size})"
    effect: The model loads without an error, and those tokens or channels carry no signal.
    fix: >-
      Download or export it again, unless these rows were cleared on purpose. The file's SHA-256 should be the
      original's.
  pruned:
    severity: note
    message: "{short} has {rows} of zeros next to each other, as pruning leaves them"
    how: The longest run is from {start} to {end}. Such rows are in {tensors}.
    effect: Those channels carry no signal.
    fix: If the model was not pruned, compare the file's SHA-256 with the original's.
