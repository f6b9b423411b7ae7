"""Whole and damaged tiny models of transformers' architectures, against its loader. All are synthetic.

    HF_HUB_OFFLINE=1 python -m benchmarks.architectures [COUNT | MODEL_TYPE...]

Each model has a default config that was made small, and seeded random weights. Each copy has one tensor damaged in the
same way in every layer. A copy counts if transformers refuses it, or fills in a weight by itself.
"""

import json
import random
import re
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.auto import modeling_auto

import dtype_lint
from dtype_lint.observe.probe.probe_model import quiet
from tests.support.running import serious
from tests.support.tiny_models import byte_tokenizer

TASKS = ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "MASKED_LM")
TASKS += ("IMAGE_CLASSIFICATION", "CTC")
# These build their model from another library, or download a part of it.
NOT_OFFLINE = re.compile("timm|edgetam|gemma3n$|perception_lm|fast_vlm")
MOST_VALUES = 4_000_000
SMALL = {
    r"\w*vocab_size\w*": 320,
    r"\w*(hidden_size|d_model|n_embd|embed_dim|embedding_size|emb_dim|embed_proj_dim|projection_dim)|dim": 64,
    r"\w*(intermediate_size|ffn_dim|ffn_hidden_size|d_ff|n_inner|d_inner|hidden_dim|mlp_dim)\w*": 96,
    r"(\w+_)?(num|n)_(hidden_|decoder_|encoder_)?layers?|(en|de)coder_layers|num_blocks|depth": 4,
    r"\w*(attention_heads|num_heads|n_heads?|key_value_heads|kv_heads)": 4,
    r"\w*head_dim|d_kv|d_head|kv_channels|\w*lora_rank|rotary_dim": 16,
    r"(moe_)?(num|n)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_k|moe_topk|top_k_experts": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"max_position_embeddings|n_positions|max_seq_len": 512,
    r"image_size": 64,
    r"\w+_token_(id|index)": 3,
}
DAMAGE = {
    "lost": lambda name, tensor: {},
    "misshapen": lambda name, tensor: {name: misshapen(tensor)},
    "misnamed": lambda name, tensor: {re.sub(r"(\.weight|\.bias)?$", r"_old\1", name, count=1): tensor},
}
NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass
class Copy:
    damage: str
    kind: str
    # By whether the probe was used.
    passes: dict[bool, bool]
    is_named: dict[bool, bool]


@dataclass
class Trial:
    model_type: str
    # Whether patterns vouch for all of its tensors.
    has_pattern: bool
    # The errors and warnings of the whole model.
    alarms: list[str]
    copies: list[Copy] = field(default_factory=list)


def classes():
    tables = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in reversed(TASKS)]
    names = {model_type: name for table in tables for model_type, name in table.items()}
    return {
        key: name if isinstance(name, str) else name[0] for key, name in names.items() if not NOT_OFFLINE.search(key)
    }


def made_small(config):
    layers, small = config.get("num_hidden_layers"), {}
    for key, value in config.items():
        if isinstance(value, dict) and key != "id2label":
            value = made_small(value)
        elif isinstance(value, list) and key.endswith("_token_id"):
            value = [3]
        elif isinstance(value, list) and len(value) == layers and layers > 4:
            value = value[:3] + value[-1:]
        elif type(value) is int:
            value = min([value, *(size for pattern, size in SMALL.items() if re.fullmatch(pattern, key))])
        small[key] = value
    if small.get("is_encoder_decoder") and small.get("decoder_start_token_id") is None:
        small["decoder_start_token_id"] = 0
    return small


def saved(model_type, folder):
    """The model's class, or None if its default config cannot be made small in this way."""
    try:
        model_class, config_class = (
            getattr(transformers, classes()[model_type]),
            transformers.CONFIG_MAPPING[model_type],
        )
        config = config_class.from_dict(made_small(config_class().to_dict()), attn_implementation="eager")
        with torch.device("meta"):
            if sum(tensor.numel() for tensor in model_class(config).state_dict().values()) > MOST_VALUES:
                return None
        torch.manual_seed(0)
        model = model_class(config)
        for parameter in model.parameters():  # Some start at zero, which is a fault in a trained model.
            parameter.data += 0.02 * torch.randn_like(parameter)
        model.save_pretrained(folder)
    except Exception:
        return None
    byte_tokenizer().save_pretrained(folder)
    return model_class if loads(model_class, folder) else None


def loads(model_class, folder):
    try:
        _, found = model_class.from_pretrained(folder, attn_implementation="eager", output_loading_info=True)
        return not found["missing_keys"]
    except Exception:
        return False


def misshapen(tensor):
    """A matrix is transposed if that shows. Anything else is stored twice, as by two ranks."""
    is_oblong = tensor.dim() == 2 and tensor.shape[0] != tensor.shape[1]
    return tensor.T.contiguous() if is_oblong else torch.cat([torch.atleast_1d(tensor)] * 2)


def check(folder, probe):
    """Random weights predict no text, so the text test is left out."""
    return dtype_lint.check(folder, "bf16", run=False, probe=probe)


def names(report, kind):
    """Whether an error or a warning is at the damaged module, or at a block of its layer that holds it."""
    found = (each for finding in serious(report) for each in (finding, *finding.folded))
    places = {NUMBER.sub("*", name) for finding in found for name in (finding.module, finding.tensor) if name}
    return any(f"{kind}.".startswith(f"{place}.") for place in places if "*" in place)


def passes(report):
    """Stricter than the verdict, which another open question would keep from `pass`."""
    return report.questions["files"].state != "open" and not serious(report)


def trial(model_type, folder):
    model_class = saved(model_type, folder)
    if model_class is None:
        return None
    reports = [check(folder, probe) for probe in (False, True)]
    alarms = sorted({f"{each.rule}: {each.message}" for report in reports for each in serious(report)})
    result = Trial(model_type, reports[0].questions["files"].state == "closed", alarms)
    file, rng, kinds = folder / "model.safetensors", random.Random(model_type), defaultdict(list)
    whole = {name: tensor.clone() for name, tensor in load_file(file).items()}
    for name in sorted(whole):
        kinds[NUMBER.sub("*", name)].append(name)
    repeated = [kind for kind, members in kinds.items() if len(members) > 1]
    for damage, change in DAMAGE.items() if repeated else ():
        kind = rng.choice(repeated)
        tensors = {name: tensor for name, tensor in whole.items() if name not in kinds[kind]}
        for name in kinds[kind]:
            tensors |= change(name, whole[name])
        file.unlink()
        save_file(tensors, file, {"format": "pt"})
        if not loads(model_class, folder):
            by_probe = {probe: check(folder, probe) for probe in (False, True)}
            result.copies.append(
                Copy(
                    damage,
                    kind,
                    {probe: passes(report) for probe, report in by_probe.items()},
                    {probe: names(report, kind) for probe, report in by_probe.items()},
                )
            )
    return result


def sweep(model_types, count, root):
    """A trial for each of the first `count` model types that can be made small."""
    for model_type in model_types:
        with quiet():
            result = trial(model_type, root / model_type)
        shutil.rmtree(root / model_type, ignore_errors=True)
        if result:
            yield result
            if not (count := count - 1):
                return


def main(arguments):
    transformers.logging.disable_progress_bar()
    model_types = sorted(classes())
    random.Random(0).shuffle(model_types)
    if arguments and not arguments[0].isdecimal():
        model_types, arguments = arguments, []
    totals = Counter()
    with tempfile.TemporaryDirectory() as root:
        for result in sweep(model_types, int(arguments[0]) if arguments else 110, Path(root)):
            totals.update({"models": 1, "with a pattern": result.has_pattern, "false alarms": bool(result.alarms)})
            print(result.model_type, *result.alarms[:3], sep="\n  false alarm: ", flush=True)
            for copy in result.copies:
                passed = any(copy.passes.values())
                for group in ("", f"{copy.damage}: ", "pattern: " if result.has_pattern else "no pattern: "):
                    totals.update({f"{group}copies": 1, f"{group}passed": passed})
                    totals.update({f"{group}named": copy.is_named[False], f"{group}probed": copy.is_named[True]})
                if passed or not copy.is_named[True]:
                    print(f"  {'passed' if passed else 'not named'}: {copy}", flush=True)
    print(json.dumps(dict(sorted(totals.items())), indent=1))


if __name__ == "__main__":
    main(sys.argv[1:])
