"""Synthetic reports, for testing what the renderers make of each field."""

import re

import msgspec

from dtype_lint import Coverage, Finding, Report, Run
from dtype_lint.report import render
from dtype_lint.report.style import Style
from dtype_lint.results.findings import TensorCounts


def finding(**fields):
    return Finding(**{"rule": "cast-overflow", "severity": "error", "evidence": "stored", "message": "big"} | fields)


def report(verdict, *findings, **fields):
    fields = {"source": "model", "target": "fp16", "coverage": Coverage(tensors=TensorCounts(1, 1))} | fields
    return Report(revision=None, verdict=verdict, findings=list(findings), **fields)


def rendered(format, *reports, errors=(), **style):
    run = Run(schema_version=1, tool_version="0", reports=list(reports), errors=list(errors))
    return render(format, run, Style(**{"width": 500} | style))


def apart_from_the_source(report):
    """The report as JSON, without the source's name, which the suggested commands also hold."""
    text = msgspec.json.encode(msgspec.structs.replace(report, source=""))
    return re.sub(rb"dtype-lint (fix .*? --output-dir [^ \"]+|check .*? --target)", b"", text)
