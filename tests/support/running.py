"""Running the product as its users do."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from click.testing import CliRunner

from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.cli import app
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.resolve import resolve
from tests.support.checkpoints import config_of, save

COMMAND = [sys.executable, "-m", "dtype_lint"]


def cli(*arguments, env=None):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], env=env, catch_exceptions=False)


def process(*arguments, env=None, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, env=os.environ | (env or {}), timeout=120, check=False, **options
    )


def serious(report):
    """Warnings and errors about the file itself."""
    return [found for found in report.findings if found.severity != "note" and found.evidence != "advisory"]


def only(findings):
    assert len(findings) == 1, findings
    return findings[0]


def decoded(folder):
    return {name.removesuffix(".weight"): values for name, values in dequantized(folder).items()}


def dequantized(folder):
    """Each logical weight, as the product decodes it."""
    with ThreadPoolExecutor(1) as executor:
        checkpoint = open_checkpoint(str(folder), None, executor)
    weights = resolve(checkpoint.components[0], checkpoint.store).weights
    with checkpoint.store.reader() as reader:
        return {
            weight.name: weight.dense(TensorReader(reader)).reshape(weight.shape)
            for weight in weights
            if weight.has_values
        }


def dequantized_twin(source, folder):
    config = {key: value for key, value in config_of(source).items() if key != "quantization_config"}
    return save(folder, dequantized(source), config)


def is_read_whole_and_quiet(report):
    """All that a few tensors can show, since they are no whole model."""
    return report.questions["values"].state == "closed" and not serious(report)


def verdict_but_for_text(report):
    """Tiny models with random weights have no tokenizer for English, which alone keeps them from a pass."""
    reasons = [question.reason for question in report.questions.values() if question.state == "open"]
    excuses = ("there is no tokenizer beside it", "whether it still predicts text was not tested")
    is_excused = reasons and all(any(excuse in reason for excuse in excuses) for reason in reasons)
    is_clean = not (report.silenced or any(question.faults for question in report.questions.values()))
    return "pass" if report.verdict == "unproven" and is_excused and is_clean else report.verdict
