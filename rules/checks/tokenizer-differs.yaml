id: tokenizer-differs
summary: The tokenizer or the chat template differs from the reference's
evidence: stored
needs_reference: true
explanation: |
  Both models get the same token ids when their outputs are compared, so a damaged tokenizer would not show there. With
  --reference, every token must keep its id, and both tokenizers must cut a dozen texts alike and give them back alike.
  Both chat templates must write a few conversations alike. The form of the files does not matter.
how: "{module} was compared with the reference's."
effect: The model gets other tokens than it was trained on, and its answers get worse or turn to gibberish.
fix: Copy the tokenizer's files from the reference. Loading a tokenizer and saving it again can change it.
outcomes:
  lost:
    severity: error
    message: "the reference has a tokenizer, in {setting}, and this checkpoint has none"
    how: The files of the two folders were compared.
    effect: Engines refuse the model, or build a tokenizer that has no vocabulary.
  ids:
    severity: error
    message: "the id of the token {setting} is {ours} here, and {theirs} in the reference"
    how: "Tokens of the reference that are missing or have another id: {count}."
  encodes:
    severity: error
    evidence: reproduced
    message: "the tokenizer cuts a text into {ours}, and the reference's into {theirs}"
    how: "Both tokenizers were given {setting}."
  decodes:
    severity: error
    evidence: reproduced
    message: "the tokenizer gives back {ours}, and the reference's {theirs}"
    how: "Both tokenizers decoded the same tokens, those of {setting}."
    effect: The model's answers are written wrongly, for example with no spaces.
  merges:
    severity: warning
    message: "the tokenizer's merges are not the reference's: it has {ours}, and the reference's has {theirs}"
    how: "Merges that only one side has: {count}."
    effect: Some words are cut into other tokens than the model was trained on.
  frame:
    severity: warning
    evidence: reproduced
    message: "{setting} are {ours} here, and {theirs} in the reference"
  setting:
    severity: warning
    message: "the tokenizer's {setting} is {ours} here, and {theirs} in the reference"
    effect: Prompts are written or cut in another way, or answers end at another token.
  class:
    severity: warning
    message: "{setting} is {ours} here, and {theirs} in the reference"
    effect: With the wrong class, transformers 5 can lose every space. It builds a part of a tokenizer from its class.
  template-lost:
    severity: error
    message: "the reference has a chat template, and this checkpoint has none in {module} or tokenizer_config.json"
    how: The files of the two folders were compared.
    effect: Engines refuse chat requests, or write them in a form that the model was not trained on.
    fix: Copy the chat template from the reference. Newer versions of transformers keep it in a file of its own.
  template-fails:
    severity: error
    evidence: reproduced
    message: "the chat template fails on a chat with {setting}, which the reference's writes"
    how: "Its error was: {ours}."
    effect: Engines refuse such a request.
    fix: Copy the chat template from the reference.
  template:
    severity: warning
    evidence: reproduced
    message: "the chat template writes {ours}, where the reference's writes {theirs}"
    how: "Both templates were given a chat with {setting}."
    effect: The model gets chats in another form than the reference does.
    fix: |
      Copy the chat template from the reference.
      If the change is intended, accept it in a baseline.
