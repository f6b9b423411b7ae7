"""The figures that --reference gives for the outputs, against plain transformers on synthetic models."""

import copy

import numpy as np
import pytest
import torch
import transformers as tf

import dtype_lint
from dtype_lint.observe.inputs import PARAGRAPH
from dtype_lint.observe.media.waves import built_in_sounds
from dtype_lint.observe.probe.inputs import built_in
from tests.support import small_language_model as small
from tests.support import tiny_models
from tests.support.checkpoints import FIXTURES

PROMPT = "The quick brown fox jumps over the lazy dog."


def changed(model, parameter):
    """A copy in which one parameter is large noise."""
    model = copy.deepcopy(model)
    model.get_parameter(parameter).data.normal_(std=3, generator=torch.Generator().manual_seed(1))
    return model


def outputs_of(out, source, **options):
    return dtype_lint.check(out, "bf16", reference=source, **{"probe": True} | options).reference.outputs


def relative_error(ours, theirs):
    return pytest.approx(float((ours - theirs).norm() / theirs.norm()), rel=2e-3)


def assert_matches_logits(outputs, ours, theirs):
    assert outputs.relative_error == relative_error(*(each - each.mean(-1, keepdim=True) for each in (ours, theirs)))
    ours, theirs = ours.double().log_softmax(-1), theirs.double().log_softmax(-1)
    assert outputs.kl_divergence == pytest.approx(float((theirs.exp() * (theirs - ours)).sum(-1).mean()), rel=2e-3)
    agreement = float((ours.argmax(-1) == theirs.argmax(-1)).float().mean())
    assert outputs.top_token_agreement == pytest.approx(agreement, abs=0.005)


@pytest.mark.parametrize(
    ("options", "way"), [({"probe": False}, "run"), ({}, "probe"), ({"run": False}, "probe")], ids=str
)
def test_the_run_and_the_probe_both_give_the_figures_of_transformers(tmp_path, options, way):
    weights = small.tensors()
    source = small.write(tmp_path / "source", weights)
    weights["model.layers.0.mlp.down_proj.weight"] *= 100
    out = small.write(tmp_path / "out", weights)
    # They take several passes over the weights.
    prompts = [" ".join(small.WORDS[start : start + 300]) for start in (100, 400, 700)]
    outputs = outputs_of(out, source, prompt=prompts, **options)
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_file=str(source / "tokenizer.json"))
    inputs = [torch.tensor([tokenizer(text)["input_ids"]]) for text in (*prompts, PARAGRAPH)]
    with torch.no_grad():
        models = [tf.AutoModelForCausalLM.from_pretrained(each) for each in (out, source)]
        logits = [torch.cat([model(ids).logits for ids in inputs], dim=1) for model in models]
    assert (outputs.compared_by, list(outputs.layers)) == (way, ["model.layers.0", "model.layers.1"])
    assert_matches_logits(outputs, *logits)


def test_a_model_with_no_pattern_is_compared_by_the_probe(tmp_path):
    original = tiny_models.build("mbart")
    broken = changed(original, "model.decoder.layers.1.fc2.weight")
    out, source = (
        tiny_models.save("mbart", broken, tmp_path / "out"),
        tiny_models.save("mbart", original, tmp_path / "in"),
    )
    assert "no pattern" in outputs_of(out, source, probe=False).not_compared
    outputs = outputs_of(out, source, prompt=[PROMPT])
    start, longest = original.config.decoder_start_token_id, original.config.max_position_embeddings - 2
    inputs = [tiny_models.byte_tokenizer()(text)["input_ids"][:longest] for text in (PROMPT, PARAGRAPH)]

    def logits_of(model):
        pairs = ((torch.tensor([ids]), torch.tensor([[start, *ids[:-1]]])) for ids in inputs)
        return torch.cat([model(ids, decoder_input_ids=shifted).logits for ids, shifted in pairs], dim=1)

    with torch.no_grad():
        assert_matches_logits(outputs, logits_of(broken), logits_of(original))
    assert outputs.parts_at == "model.decoder.layers.1"


def test_an_image_model_is_compared_on_the_probes_images(tmp_path):
    torch.manual_seed(0)
    original = tf.ViTModel(tf.ViTConfig(**tiny_models.ENCODER, image_size=224, patch_size=32)).eval()
    broken = changed(original, next(name for name, _ in original.named_parameters() if ".1." in name and "fc2" in name))
    broken.save_pretrained(tmp_path / "out")
    original.save_pretrained(tmp_path / "source")
    outputs = outputs_of(tmp_path / "out", tmp_path / "source")
    images = np.stack([built_in.images()[label] for label in outputs.inputs])
    pixels = torch.tensor(images / 127.5 - 1).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        expected = relative_error(*(each(pixels).last_hidden_state for each in (broken, original)))
    assert (outputs.relative_error, outputs.hidden_state_error, outputs.kl_divergence) == (expected, expected, None)
    assert (len(images), outputs.parts_at) == (3, "encoder.layer.1")


def test_an_audio_model_is_compared_on_the_probes_sounds(tmp_path):
    torch.manual_seed(0)
    convolutions = {"conv_dim": (16, 16), "conv_kernel": (40, 8), "conv_stride": (20, 8)}
    original = tf.Wav2Vec2ForCTC(tf.Wav2Vec2Config(**tiny_models.ENCODER, **convolutions)).eval()
    broken = changed(original, "wav2vec2.encoder.layers.1.feed_forward.output_dense.weight")
    broken.save_pretrained(tmp_path / "out")
    original.save_pretrained(tmp_path / "source")
    outputs = outputs_of(tmp_path / "out", tmp_path / "source")
    waves = torch.tensor(np.stack([built_in_sounds(16_000)[label] for label in outputs.inputs]))
    with torch.no_grad():
        assert_matches_logits(outputs, broken(waves).logits, original(waves).logits)
    assert outputs.parts_at == "wav2vec2.encoder.layers.1"


def test_a_fault_in_a_vision_tower_shows_although_text_is_unchanged(tmp_path):
    name, original = "gemma3-vision", tiny_models.build("gemma3-vision")
    broken = changed(original, "model.vision_tower.encoder.layers.1.mlp.fc2.weight")
    out, source = tiny_models.save(name, broken, tmp_path / "out"), tiny_models.save(name, original, tmp_path / "in")
    assert outputs_of(out, source, probe=False).relative_error > 0.05
    outputs = outputs_of(out, source)
    assert outputs.relative_error > 0.05
    assert outputs.parts_at.endswith("encoder.layers.1")


def test_outputs_that_are_not_finite_are_infinitely_far(tmp_path):
    weights = small.tensors()
    source = small.write(tmp_path / "source", weights)
    weights["model.norm.weight"][3] = np.nan
    out = small.write(tmp_path / "out", weights)
    outputs = outputs_of(out, source)
    assert (outputs.compared_by, outputs.relative_error, outputs.kl_divergence) == ("probe", np.inf, np.inf)
    assert "NaN or Inf" in outputs_of(source, out).not_compared


def test_the_run_compares_what_the_probe_cannot():
    source = FIXTURES / "gemma4-patch-embedder"
    assert outputs_of(source, source).compared_by == "run"
    assert "the probe cannot run both models" in outputs_of(source, source, run=False).not_compared


def test_a_rotated_model_with_no_head_is_no_false_alarm(tmp_path):
    out, source = small.rotated_without_a_head(tmp_path)
    outputs = outputs_of(out, source)
    assert (outputs.compared_by, outputs.by_angles, outputs.parts_at) == ("probe", True, None)
    assert outputs.hidden_state_error < 1e-3


@pytest.mark.parametrize("name", ["qwen3-moe", "t5-gated", "bert"])
def test_the_run_and_the_probe_agree_layer_by_layer(tmp_path, name):
    original = tiny_models.build(name)
    matrix = next(path for path, values in original.named_parameters() if ".1." in path and values.dim() == 2)
    out = tiny_models.save(name, changed(original, matrix), tmp_path / "out")
    source = tiny_models.save(name, original, tmp_path / "source")
    by_run, by_probe = (
        outputs_of(out, source, probe=probe, prompt=["Two", "short prompts"]) for probe in (False, True)
    )
    assert (by_run.compared_by, by_probe.compared_by) == ("run", "probe")
    assert by_probe.layers == pytest.approx(by_run.layers, abs=1e-3)
    assert by_probe.relative_error == pytest.approx(by_run.relative_error, rel=1e-2)


def test_a_model_of_two_towers_is_compared_by_its_embeddings(tmp_path):
    torch.manual_seed(0)
    text = tiny_models.ENCODER | {"vocab_size": 300, "bos_token_id": 1, "eos_token_id": 2}
    vision = tiny_models.ENCODER | {"image_size": 32, "patch_size": 8}
    model = tf.CLIPModel(tf.CLIPConfig(text_config=text, vision_config=vision))
    model.save_pretrained(tmp_path / "source")
    model.visual_projection.weight.data *= -1
    model.save_pretrained(tmp_path / "out")
    # Of two vectors of length 1, one is unchanged and the other moves by 2.
    assert outputs_of(tmp_path / "out", tmp_path / "source").relative_error == pytest.approx(2**0.5, rel=1e-3)


def test_a_long_prompt_is_run_whole_and_compared_at_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr("dtype_lint.observe.probe.outputs.MAX_LOGITS", 100 * len(small.WORDS))
    weights = small.tensors()
    source = small.write(tmp_path / "source", weights)
    weights["model.embed_tokens.weight"][small.WORDS.index("word7")] *= -1
    outputs = outputs_of(small.write(tmp_path / "out", weights), source, prompt=["word7 " + "bell " * 300], run=False)
    assert outputs.inputs == ["the last 100 tokens of your --prompt number 1", "the built-in paragraph"]
    assert outputs.relative_error > 0


def test_a_config_with_which_only_the_reference_runs_is_an_error(tmp_path):
    model = tiny_models.build("t5-gated")
    source = tiny_models.save("t5-gated", model, tmp_path / "source")
    model.config.decoder_start_token_id = 10_000
    out = tiny_models.save("t5-gated", model, tmp_path / "out")
    for probe in (False, True):
        report = dtype_lint.check(out, "bf16", reference=source, probe=probe, select=["outputs-differ"])
        assert [finding.outcome for finding in report.findings] == ["fails-to-run"]
