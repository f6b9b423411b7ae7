id: unusable-file
summary: A file that loaders need is absent, empty or damaged
evidence: stored
explanation: |
  A model is more than its weights. Its tokenizer, chat template, generation settings and processor are checked, and the
  parts that modules.json or model_index.json lists. A file that loaders pass over, such as merges.txt beside
  tokenizer.json, is not.
how: "{file}: {cause}."
fix: >-
  Get {file} again from the model's source. The likely cause is a download, copy or upload that stopped or left files
  out.
outcomes:
  absent:
    severity: error
    message: "{file} is absent"
    how: "It is needed, because {cause}."
    effect: Loading fails, or transformers builds a tokenizer that knows no words.
  damaged:
    severity: error
    message: "{file} cannot be loaded"
    effect: Loading fails, or the model is given inputs that mean nothing.
  unfinished:
    severity: error
    message: "the download of {file} did not finish"
    effect: Loaders do not find the file, or read zeros where a part of it never arrived.
    fix: Finish the download.
  ignored:
    severity: warning
    message: "{file} cannot be loaded"
    effect: transformers falls back on config.json, so the model may not stop where it should.
  template:
    severity: warning
    message: "the chat template in {file} cannot be used"
    effect: Chats fail, or reach the model without their messages.
  processor:
    severity: warning
    message: "{file} is absent"
    how: "It is needed, because {cause}, and there is no processor_config.json either."
    effect: The processor cannot be loaded, so the model cannot be given images or sound.
  class:
    severity: warning
    message: "{file} does not fit the tokenizer_class that the settings name"
    effect: transformers 5 builds the tokenizer from its class, and then fails or cuts text into the wrong tokens.
    fix: Restore the model's own tokenizer_config.json. This one most likely belongs to another model.
  adapter:
    severity: warning
    message: "the folder has an adapter's config, and {file} is absent or cannot be loaded"
    effect: Where PEFT is installed, transformers tries to load the adapter too, and fails.
    fix: If the adapter was merged into these weights, delete adapter_config.json.
  start:
    severity: warning
    message: "{file} does not say which token the decoder starts with"
    effect: transformers refuses to generate, or starts every answer from the wrong token.
    fix: |
      Copy decoder_start_token_id from config.json into {file}.
      Or restore the model's own {file}.
  byte-order-mark:
    severity: warning
    message: "{file} starts with a byte order mark (BOM)"
    how: Some Windows tools save text this way. The file was checked as if it had no mark.
    effect: transformers and diffusers refuse the file as invalid JSON.
    fix: "Save {file} as UTF-8 without a BOM."
