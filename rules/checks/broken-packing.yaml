id: broken-packing
summary: The codes or zero points of a weight show that they were packed wrongly
evidence: stored
explanation: |
  A trained weight in 4 bits uses 15 or 16 of the codes. A packer that loses a bit or a sign leaves about half of them
  unused (auto-round#2273). A weight with 4 codes or fewer is taken to be ternary or 2-bit, and is not reported.

  Two codes share a byte, and eight a 32-bit word. A packer that shifts or masks wrongly loses only some of these places,
  such as the high half of every byte, and the others still use every code. So each bit of a word must change somewhere.
  A weight that was pruned at the same places in every word looks the same, so ignore this rule for such a module.

  GPTQ stores each zero point minus one. A packer that does not mask the -1 fills the rest of that word with ones, and
  so overwrites the zero points of the next outputs (AutoGPTQ#354).
thresholds:
  zero-points:
    value: 0.01
    reason: >-
      The share of a weight's zero points that makes an error. Each shifts its group by about half of its range, so
      that 1% of them add more error than rounding to 4 bits does.
effect: The model loads, and gives poor output or gibberish.
fix: Export it again with a newer version of the quantizer. The lost values cannot be restored from this file.
outcomes:
  one-sign:
    severity: error
    message: "{module} uses only {count} of its 16 codes, so all its values have one sign"
    how: &codes "{tensor} holds only the codes {codes}."
  few-codes:
    severity: warning
    message: "{module} uses only {count} of its 16 codes"
    how: *codes
    effect: It has at most the accuracy of 3 bits, and is destroyed if the packer lost one. A 3-bit model may be stored like this.
  lost-places:
    severity: error
    message: "{module} has lost {count} of every 8 values"
    how: &stuck "In {tensor}, the bits {mask} are the same in every 32-bit word."
  stuck-bits:
    severity: warning
    message: "{module} has lost {count} of every 32 bits"
    how: *stuck
  zero-points:
    severity: warning
    message: &spilled "{module} has {count} zero points that the packer overwrote"
    how: &runs "In {tensor}, a {top} is followed by more of them, up to the end of its word."
    effect: The weights of those groups are shifted by about half of their range.
  many-zero-points:
    severity: error
    message: *spilled
    how: *runs
