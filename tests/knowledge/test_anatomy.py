"""What a tower is, and which norms multiply by 1 + weight."""

import pytest

from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.weights.tools import mlx


@pytest.mark.parametrize(
    ("name", "tower", "is_in_tower"),
    [
        ("model.vision_tower.encoder.layers.0.mlp.fc1", "vision_tower", True),
        ("model.connector.modality_projection.proj", "connector", True),
        ("image_tower.encoder.layers.0.mlp.fc1", "image_tower", True),
        ("vision_encoder.layers.0.mlp.fc1", None, True),
        ("model.layers.0.mlp.vision_mlp.up_proj", None, True),
        ("model.layers.0.mlp.up_proj", None, False),
    ],
)
def test_only_a_listed_module_is_sure_to_be_a_tower(name, tower, is_in_tower):
    towers = anatomy().towers
    assert (towers.tower_of(name), towers.is_in_tower(name)) == (tower, is_in_tower)


def test_mlx_adds_one_only_to_gains_that_are_stored_without_it():
    assert all(anatomy().gain_offset([model_type]) == 1 for model_type in mlx._RAISED_GAINS)
    assert set(anatomy().plain_gain).isdisjoint(anatomy().one_plus_gain)


def test_a_norm_that_follows_its_branch_feeds_nothing():
    assert anatomy().norms_feeding("mlp.up_proj", ["llama"])[-1] == "post_attention_layernorm"
    assert anatomy().norms_feeding("mlp.up_proj", ["olmo2"]) == []
