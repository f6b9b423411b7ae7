"""Vision towers, their projectors and the text models that take their features, against transformers in float32.

The models are tiny and synthetic.
"""

import numpy as np
import pytest
import torch
from PIL import Image

from dtype_lint.collect.reading import survey
from dtype_lint.flow import ops
from dtype_lint.numerics.targets import FP16
from dtype_lint.observe.run.observer import RunObserver
from dtype_lint.reference import open_reference
from dtype_lint.settings.options import Setup
from tests.support import tiny_towers
from tests.support.pattern_run import is_close, lively, reference_run
from tests.support.reference_run import Reference


def steps_of(folder, image, monkeypatch):
    """The facts, and each node's rows for each input by its label."""
    steps, see = {}, RunObserver.see

    def recording(observer, step):
        if not step.output.routing and step.output.whole_rows is None:
            for sample, values in step.output.by_sample():
                steps.setdefault(sample.label, {})[step.node] = sample, values
        see(observer, step)

    monkeypatch.setattr(RunObserver, "see", recording)
    return survey(str(folder), [FP16], Setup({"image": image, "prompt": "a red fox!"}), open_reference).facts(
        FP16
    ), steps


def as_rows(theirs, count):
    """A convolution puts channels first, and Gemma 4 pads an image with further patches."""
    if theirs.dim() == 4 and theirs[0, 0].numel() == count:
        yield theirs.flatten(2).mT
    yield from [theirs, theirs[:, :count]] if theirs.dim() > 1 else [theirs]


@pytest.mark.parametrize("name", tiny_towers.MODELS)
def test_each_site_matches_on_an_image_file(name, tmp_path, monkeypatch):
    folder = tiny_towers.save(name, lively(tiny_towers.build(name)), tmp_path / "model")
    image = tiny_towers.picture(tmp_path / "image.png")
    facts, steps = steps_of(folder, image, monkeypatch)
    computed = steps[f"the image {image}"]
    exact = [instance for instance in facts.instances if instance.pattern.exact]
    assert [(instance.trust, instance.misfits, facts.runs[instance].skipped) for instance in exact] == [
        ((None, None), [], [])
    ] * (1 + ("text_config" in tiny_towers.MODELS[name][1]))
    assert {weight for weight in facts.models[0].weights if weight.is_computed_with} <= {
        weight for instance in exact for weight in instance.weights
    }
    ids = [0]
    for text in (instance for instance in exact if isinstance(instance.nodes[0].op, ops.Embedding)):
        if text.fed_by:
            prompt = computed[text.nodes[0]][0]
            ids = [prompt.ids[0], *prompt.ids[1 + len(prompt.media.values) :]]
        else:
            computed |= next(nodes for label, nodes in steps.items() if "fox" in label or label.startswith("your"))
            ids = list(computed[text.nodes[0]][0].ids)
    reference = Reference(folder)
    if name == "clip":
        # This tokenizer does not end a text with the token at which CLIP pools.
        reference.model.text_model.eos_token_id = ids[-1]
    calls, peaks, _ = reference_run(reference, ids, tiny_towers.inputs_of(name, reference.model, image, ids))

    def is_output_of_its_module(node):
        sample, ours = computed[node]
        if name.startswith("qwen") and sample.grid and node.module in calls and node.operation != "embedding":
            # Its tower takes the patches in another order. The text model shows that the features are in theirs.
            theirs = calls[node.module][0][1].reshape(ours.shape)
            return is_close(np.sort(ours, axis=0), theirs.sort(dim=0).values)
        return any(
            is_close(ours, rows) for _, theirs in calls.get(node.module, ()) for rows in as_rows(theirs, len(ours))
        )

    matched = set(filter(is_output_of_its_module, computed))
    modules = {node for instance in exact for node in ops.module_outputs(instance) if node.module in calls}
    assert len(modules) > 12
    assert [node.label for node in computed if node in modules - matched and "weights_in" not in node.module] == []
    # Nothing is left out but the layers that LLaVA does not use, experts, and logits, of which few are kept.
    absent = {node.module for instance in exact for node in instance.nodes if node.is_site and node not in computed}
    assert all(module.endswith("lm_head") or "language_model" in module for module in absent)
    assert any(node.is_unused for instance in exact for node in instance.nodes) == name.startswith("llava")
    for node, (_, values) in computed.items():
        # A sum is no module's output, so its peak is sought among the ops. Gemma 4's padding has peaks of its own.
        if node.is_site and not node.op.has_weight and "gemma4" not in name:
            assert np.isclose(np.abs(values).max(), peaks, rtol=1e-4, atol=0).any(), node.label
    for evaluation in facts.bounds:
        for node, bound in evaluation.values():
            if node in computed and bound.peak is not None:
                assert (np.abs(computed[node][1]) <= bound.peak * 1.0001).all(), node.label


@pytest.mark.parametrize("shape", [(45, 61), (150, 37), (9, 9)])
@pytest.mark.parametrize("name", ["vit", "dinov2", "llava", "smolvlm", "mistral3", "gemma4", "qwen3-vl"])
def test_the_pixels_are_those_of_the_processor(name, shape, tmp_path, monkeypatch):
    changes = {"do_image_splitting": True} if name == "smolvlm" else {}
    folder = tiny_towers.save(name, tiny_towers.build(name), tmp_path / "model", **changes)
    image = tiny_towers.picture(tmp_path / "image.png", *shape)
    _, steps = steps_of(folder, image, monkeypatch)
    ours = np.concatenate([next(iter(nodes.values()))[1] for label, nodes in steps.items() if str(image) in label])
    pixels = tiny_towers.processor_of(name, **changes)(images=[Image.open(image)], return_tensors="pt").pixel_values
    if name == "gemma4":
        assert not pixels[0, len(ours) :].any()
        theirs = 2 * pixels[0, : len(ours)] - 1
    elif name == "qwen3-vl":
        rows, columns = next(iter(steps[f"the image {image}"].values()))[0].grid
        theirs = pixels.reshape(rows // 2, columns // 2, 2, 2, -1).transpose(1, 2).flatten(0, 3)
    else:
        theirs = torch.nn.functional.unfold(pixels.flatten(0, -4), 4, stride=4).mT.flatten(0, 1)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
