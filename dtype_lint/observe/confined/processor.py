"""Runs the processor that puts an image or a sound into a prompt, since it runs the tokenizer by itself."""

from typing import Any

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from transformers import AutoProcessor

_AUTO_PROCESSOR: Any = AutoProcessor


class ProcessorJob:
    def load(self, folder: str) -> dict[str, Any]:
        """Returns what is needed to write a prompt for it."""
        processor = _AUTO_PROCESSOR.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        self._processor = processor
        template = getattr(processor, "chat_template", None)
        tokens = getattr(processor, "tokenizer", processor).special_tokens_map | {
            role: token
            for role in ("image_token", "audio_token", "boi_token")
            if (token := getattr(processor, role, None))
        }
        return {
            "template": template.get("default") if isinstance(template, dict) else template,
            "tokens": {role: str(token) for role, token in tokens.items()},
            "sampling_rate": getattr(getattr(processor, "feature_extractor", None), "sampling_rate", None),
        }

    def with_image(self, prompt: str, size: tuple[int, int], pixels: bytes) -> tuple[bytes, dict[str, Any]]:
        return self._encode(text=[prompt], images=[Image.frombytes("RGB", size, pixels)])

    def with_sound(self, prompt: str, wave: bytes) -> tuple[bytes, dict[str, Any]]:
        return self._encode(text=[prompt], audio=[np.frombuffer(wave, np.float32).copy()])

    def _encode(self, **given: Any) -> tuple[bytes, dict[str, Any]]:
        """The tensors, and the few arguments that are plain lists."""
        encoded = dict(self._processor(**given, return_tensors="pt"))
        names = [name for name, value in encoded.items() if torch.is_tensor(value)]
        tensors = {name: encoded.pop(name).clone(memory_format=torch.contiguous_format) for name in names}
        return safetensors.torch.save(tensors), encoded


job = ProcessorJob()
