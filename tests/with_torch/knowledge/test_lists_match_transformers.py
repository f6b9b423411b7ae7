"""The lists of model types in the YAML, against the installed transformers."""

import re
from pathlib import Path

import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES, model_type_to_module_name

from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.knowledge.hardware import hardware

MODELS = Path(transformers.__file__).parent / "models"


def folders_whose_code(holds):
    return {path.parent.name for path in MODELS.glob("*/modeling_*.py") if holds(path.read_text())}


def assert_lists_exactly(listed, folders):
    """An older transformers lacks some of the listed types, and those cannot be compared."""
    assert len(folders) > 3
    assert {model_type_to_module_name(name) for name in listed if name in CONFIG_MAPPING_NAMES} == folders
    if transformers.__version__ == hardware().engines["transformers"].newest:
        assert [name for name in listed if name not in CONFIG_MAPPING_NAMES] == []


def test_the_norms_that_multiply_by_one_plus_their_weight():
    adds_one = re.compile(r"\(1(\.0)? \+ self\.weight|self\.weight(\.float\(\))? \+ 1\b")
    assert_lists_exactly(anatomy().one_plus_gain, folders_whose_code(adds_one.search))


def test_the_layers_whose_norms_follow_their_branches():
    def has_only_norms_after(code):
        after = "self.post_attention_layernorm" in code and "self.post_feedforward_layernorm" in code
        return after and "pre_feedforward_layernorm" not in code

    assert_lists_exactly(anatomy().norm_after_branch, folders_whose_code(has_only_norms_after))


def test_the_models_that_keep_wo_in_fp32():
    [kept] = [fact for fact in hardware().engines["transformers"].keeps_fp32 if ".wo" in fact.what]
    assert_lists_exactly(kept.model_types, folders_whose_code(lambda code: '_keep_in_fp32_modules = ["wo"]' in code))
