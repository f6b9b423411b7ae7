"""Holding the steps of a run on images or sounds against one call of a model in transformers."""

from collections import defaultdict

import numpy as np
import torch

import dtype_lint
from dtype_lint.flow.ops import Affine, Norm
from dtype_lint.observe.run import observer
from tests.support.pattern_run import OpPeaks
from tests.support.reference_run import first_tensor


def steps_on(label, folder, monkeypatch, **options):
    """Each node that ran on the input with this in its label, with that input's sample and values."""
    steps, see = [], observer.RunObserver.see

    def recording(self, step):
        if not step.output.routing and step.output.whole_rows is None:
            steps.extend((step.node, *each) for each in step.output.by_sample() if label in each[0].label)
        see(self, step)

    monkeypatch.setattr(observer.RunObserver, "see", recording)
    report = dtype_lint.check(folder, "fp16", **options)
    assert report.coverage.skipped == []
    return steps


def module_outputs_of(reference, **inputs):
    """By stored name, what each module with a weight gives, as rows of channels. And the peak of every op."""
    outputs = defaultdict(list)

    def hook(name):
        def keep(module, _, output):
            values = first_tensor(output)
            values = values.movedim(1, -1) if isinstance(module, torch.nn.modules.conv._ConvNd) else values
            outputs[name].append(values.flatten(0, -2).clone().numpy())

        return keep

    modules = reference.model.named_modules()
    leaves = [(path, module) for path, module in modules if hasattr(module, "weight") and not any(module.children())]
    handles = [module.register_forward_hook(hook(reference.names[path])) for path, module in leaves]
    with torch.no_grad(), OpPeaks() as peaks:
        reference.model(**inputs)
    for handle in handles:
        handle.remove()
    return outputs, np.array(peaks.seen)


def assert_sites_match(steps, outputs, peaks, order=lambda values: values):
    """Linear layers and norms within 0.1%, value by value. Of any other site, its peak must be that of some op."""
    for node, _, ours in steps:
        if isinstance(node.op, Affine | Norm) and node.module in outputs:
            theirs = outputs[node.module][0].reshape(ours.shape)
            assert np.abs(order(ours) - order(theirs)).max() <= 1e-3 * np.abs(theirs).max(), node.label
        elif node.is_site:
            assert np.isclose(np.abs(ours).max(), peaks, rtol=1e-4, atol=0).any(), node.label


def first_infinity(model, **inputs):
    """The first module with a weight whose output is not finite in true fp16, and the channels in which it is not."""
    found = []

    def hook(name):
        def see(module, _, output):
            values = output.movedim(1, -1) if isinstance(module, torch.nn.modules.conv._ConvNd) else output
            if channels := (~values.isfinite()).flatten(0, -2).any(0).nonzero().flatten().tolist():
                found.append((name, channels))

        return see

    leaves = [(name, module) for name, module in model.named_modules() if hasattr(module, "weight")]
    handles = [module.register_forward_hook(hook(name)) for name, module in leaves]
    with torch.no_grad():
        model.half()(**in_fp16(inputs))
    for handle in handles:
        handle.remove()
    return next(iter(found), None)


def in_fp16(inputs):
    return {key: value.half() if value.is_floating_point() else value for key, value in inputs.items()}
