"""A source or a draft, once it has been checked."""

import posixpath
from collections.abc import Collection, Iterator

from msgspec import Struct

from dtype_lint.collect.facts import Facts
from dtype_lint.collect.survey import Survey
from dtype_lint.judge.judgement import judge
from dtype_lint.numerics.targets import Target
from dtype_lint.repair.plan.planners import with_repairs
from dtype_lint.repair.write.contents import root_of
from dtype_lint.results.findings import Finding, Report
from dtype_lint.weights.resolve import Model


class Checked(Struct, frozen=True):
    survey: Survey
    facts: Facts
    report: Report

    @classmethod
    def of(cls, survey: Survey, target: Target) -> "Checked":
        facts = survey.facts(target)
        return cls(survey, facts, with_repairs(judge(survey, facts), survey, facts))

    @property
    def target(self) -> Target:
        return self.facts.target

    def faults(self) -> Iterator[Finding]:
        """The errors and warnings, with those that are folded under others."""
        findings = (finding for cause in self.report.findings for finding in cause.with_folded())
        return (finding for finding in findings if finding.severity != "note")

    def parts_not_run(self, without_files: Collection[str] = ()) -> list[str]:
        """Each stack of layers, or other module, that no input went through. Experts that none reached do not count."""
        used = {weight for seen in self.facts.observations.values() for weight in seen.used}
        gone = {posixpath.join(root_of(self.survey.checkpoint), file) for file in without_files}
        models = (model for model in self.facts.models if gone.isdisjoint(model.component.files))
        weights = (weight for model in models for weight in model.weights if weight not in used)
        left = (weight for weight in weights if weight.is_computed_with and not weight.place.is_routed)
        return sorted({weight.place.stack or weight.module for weight in left})

    def original_of(self, copied: Model) -> Model | None:
        """The model here that a draft's model was copied from. Through a symlink, two can have one original."""
        checkpoint = self.survey.checkpoint
        identity, root = checkpoint.store.identity, root_of(checkpoint)
        files = {identity(posixpath.join(root, file)) for file in copied.component.files}
        sharing = [model for model in self.survey.models if not files.isdisjoint(map(identity, model.component.files))]
        # In the Hub cache, equal files of two components are one file.
        folder = posixpath.join(root, copied.component.folder).rstrip("/")
        return max(sharing, key=lambda model: model.component.folder == folder, default=None)
