"""An adapter that the named engine refuses, or scales in another way than PEFT does."""

import json
import math
import posixpath
from collections.abc import Iterator

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.collect.facts import Facts
from dtype_lint.errors import SourceError
from dtype_lint.knowledge.adapter_serving import adapter_serving
from dtype_lint.results.findings import Finding
from dtype_lint.weights.adapter.config import CONFIG_FILE, parse_config, why_not_followed
from dtype_lint.weights.adapter.contents import contents_of, unwrapped


def check(facts: Facts) -> Iterator[Finding]:
    serving = adapter_serving(facts.deployment.engine)
    if serving is None:
        return
    rule = facts.rule("adapter-unsupported")
    components = [model.component for model in ((facts.merge.adapter,) if facts.merge else facts.models)]
    for adapter in (component for component in components if component.is_adapter):
        config, file = adapter.side_configs.get(CONFIG_FILE, {}), posixpath.join(adapter.folder, CONFIG_FILE)
        for key, accepted in serving.accepts.items():
            value = config.get(key)
            if value and any(item not in accepted for item in (value if isinstance(value, list) else [value])):
                stated = json.dumps(value)[:100]
                yield rule.finding("refused", file, subject=key, engine=serving.seen_in, key=key, stated=stated)
        if serving.has_one_scale and (ratios := _scale_ratios(adapter)):
            module = max(ratios, key=lambda name: abs(math.log(ratios[name])))
            ratio = f"{ratios[module]:.3g}"
            yield rule.finding("scale", file, count=len(ratios), engine=serving.seen_in, name=module, ratio=ratio)


def _scale_ratios(adapter: Component) -> dict[str, float]:
    """lora_alpha / r over a module's true scale, for each module in which the two differ."""
    config = adapter.side_configs.get(CONFIG_FILE, {})
    if why_not_followed(config):
        return {}
    try:
        lora = parse_config(config, CONFIG_FILE)
        scales = {module: lora.scaling(module) for module in map(unwrapped, contents_of(adapter).layers)}
    except SourceError:
        return {}  # --base says what is wrong with the config, and without it the adapter is unproven
    ratios = {module: lora.config.lora_alpha / lora.config.r / scale for module, scale in scales.items() if scale}
    return {module: ratio for module, ratio in ratios.items() if ratio > 0 and not math.isclose(ratio, 1)}
