"""`dtype-lint rules`, `explain` and `schema`."""

from collections.abc import Sequence
from typing import Any

import click

from dtype_lint.cli.options import chosen_config, config_flag, isolated_flag, with_options
from dtype_lint.cli.terminal import emit, exit_on_errors
from dtype_lint.errors import UsageError
from dtype_lint.report import rule_text
from dtype_lint.report.json import dumps
from dtype_lint.report.schemas import report_schema, rules_schema
from dtype_lint.rulebook.load import Rulebook, load_rulebook
from dtype_lint.settings.config import load_config
from dtype_lint.settings.options import listed_paths
from dtype_lint.util.text import suggestion

_with_user_rules = with_options(lambda option: option.name == "rules")


def _rulebook(flags: dict[str, Any], config: Sequence[str], *, isolated: bool) -> Rulebook:
    path = chosen_config(config, isolated=isolated)
    tables = load_config(path).tables if path else []
    # The rules of overrides are listed too. Where two tables tune one check, the top of the config wins.
    books = [load_rulebook(listed_paths(table.get("rules"))) for table in ([flags] if flags else reversed(tables))]
    return Rulebook.merged(books)


@_with_user_rules
@config_flag
@isolated_flag
def list_rules(config: Sequence[str], isolated: bool, **flags: Any) -> None:
    """List every rule, with a one-line summary."""
    with exit_on_errors():
        emit(rule_text.listing(_rulebook(flags, config, isolated=isolated)))


@_with_user_rules
@click.argument("rule", help="A name that `dtype-lint rules` lists.")
@config_flag
@isolated_flag
def explain(rule: str, config: Sequence[str], isolated: bool, **flags: Any) -> None:
    """Explain one rule: what it finds, how, and its thresholds."""
    with exit_on_errors():
        known = _rulebook(flags, config, isolated=isolated).all()
        if rule not in known:
            raise UsageError(f"no rule is called {rule!r}.{suggestion(rule, known)} `dtype-lint rules` lists them.")
        emit(rule_text.explanation(known[rule]))


@click.argument("kind", type=click.Choice(["report", "rules"]), help="Which of the two schemas to print.")
def schema(kind: str) -> None:
    """Print the JSON Schema of the JSON report, or of rule files."""
    emit(dumps(report_schema() if kind == "report" else rules_schema()))
