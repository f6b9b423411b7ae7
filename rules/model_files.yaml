# The files beside the weights that loaders read. From transformers 5.27.1, diffusers 0.43.0, sentence-transformers 6.3.0,
# vLLM 0.35.0 and SGLang 1.0.1. Regular expressions match a whole file name or class name.

# What a trainer saves in order to resume: the file's name without .safetensors, and a part of its tensors' names.
training_state_files: '(optim|optimizer|scheduler|scaler|(rng|random|train|trainer|training)_states?)([-_.].*)?'
training_state_tensors: [exp_avg, exp_avg_sq, momentum_buffer]
# What downloaders add to the name of a file until it is whole. aria2 gives the file its final name and size at once.
unfinished_endings: [.part, .partial, .crdownload, .incomplete, .download, _.gstmp]
progress_endings: [.aria2]
# The files that matter if their download did not finish, besides the vocabularies.
loaded_files: '.*\.(safetensors|jinja)|(.*(config|index)|modules|special_tokens_map|added_tokens|chat_template|params)\.json|merges\.txt'

# Engines that load a checkpoint in spite of an outcome of index-mismatch.
unaffected_engines:
  stale-index: [transformers]
  no-index: [vllm, sglang]
  no-metadata: [vllm, sglang]
  other-name: [vllm, sglang]
  beyond-one-file: [vllm, sglang]
# Engines that load consolidated*.safetensors in place of the other weights.
prefer_consolidated: [vllm]

# Files that hold a tokenizer's vocabulary.
vocabularies:
  '(tokenizer|tekken)\.json|.*vocab.*\.(json|txt)|.*(tokenizer|spiece|spm|sentencepiece|tiktoken).*\.model(\.v\d+)?|.*\.(spm|tiktoken|tokenizer)'
# Tokenizers of bytes or characters, which have no such file.
tokenizers_without_vocabulary: '(ByT5|Canine|Dia|Perceiver|Esmc)Tokenizer(Fast)?'
# The classes that transformers 5 builds as one kind of tokenizer, whatever tokenizer.json holds.
tokenizer_kinds:
  WordPiece: '(Bert|DistilBert|Electra|MPNet)Tokenizer(Fast)?'
  BPE: '(Bart|CLIP|GPT2|GPTNeoX|Gemma|Llama|Qwen2|Roberta|Whisper)Tokenizer(Fast)?'
  Unigram: '(Albert|Camembert|DebertaV2|T5|XLMRoberta)Tokenizer(Fast)?'
# A model whose config has one of these keys takes images or sound.
media_settings: [vision_config, audio_config, num_mel_bins, conv_dim]

# For each class of a sentence-transformers module or a diffusers component, the files that its folder needs.
# Each inner list gives alternatives.
needed_by_class:
  Pooling: [[config.json]]
  'Dense|LayerNorm|WeightedLayerPooling': [[config.json], [model.safetensors, pytorch_model.bin]]
  '\w+Scheduler': [[scheduler_config.json]]
  '\w+(ImageProcessor|FeatureExtractor)\w*': [[preprocessor_config.json, processor_config.json]]
