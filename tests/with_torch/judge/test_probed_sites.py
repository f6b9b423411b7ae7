"""The ledger calls a site `probed` only if an input of the probe went through its weights."""

import pytest

from dtype_lint.collect.reading import survey
from dtype_lint.judge.ledger_entries import ledger_of
from dtype_lint.judge.overflow.sites import bounded_sites
from dtype_lint.numerics.targets import FP16
from dtype_lint.reference import open_reference
from dtype_lint.settings.options import Setup
from tests.support import tiny_models
from tests.support.checkpoints import load, save


@pytest.mark.parametrize("name", tiny_models.SAMPLE)
def test_no_probed_site_has_only_unused_weights(name, tmp_path):
    """Where names allow it, the model gets a draft layer that transformers does not run and no bound can settle."""
    folder = tiny_models.save(name, tiny_models.build(name), tmp_path)
    tensors = load(folder)
    draft = {
        stored.replace("model.", "mtp.", 1): values * (3000 if "mlp" in stored else 1)
        for stored, values in tensors.items()
        if stored.startswith("model.layers.0.")
    }
    save(folder, tensors | draft)

    facts = survey(str(folder), [FP16], Setup({"probe": True}), open_reference).facts(FP16)
    [probe], sites = facts.probes.values(), bounded_sites(facts)
    entries, unused = ledger_of(facts, sites).sites, set(probe.unused) - probe.inert
    unreached = [site for site in sites if site.node.weights and unused.issuperset(site.node.weights)]
    assert [site.node.label for site in unreached if entries[site.id].state == "probed"] == []
    assert name != "llama" or "unproven" in {entries[site.id].state for site in unreached}
