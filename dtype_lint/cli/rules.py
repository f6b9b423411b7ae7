"""`dtype-lint rules`, `explain` and `schema`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from dtype_lint.cli.options import ConfigFlag, IsolatedFlag, chosen_config, with_options
from dtype_lint.cli.terminal import emit, exit_on_errors
from dtype_lint.errors import UsageError
from dtype_lint.report import rule_text
from dtype_lint.report.json import dumps
from dtype_lint.report.schemas import report_schema, rules_schema
from dtype_lint.rulebook.load import Rulebook, load_rulebook
from dtype_lint.settings.config import load_config
from dtype_lint.settings.options import listed_paths
from dtype_lint.util.text import suggestion


class SchemaKind(StrEnum):
    report = "report"
    rules = "rules"


_with_user_rules = with_options(lambda option: option.name == "rules")


def _rulebook(flags: dict[str, Any], config: list[str] | None, *, isolated: bool) -> Rulebook:
    path = chosen_config(config, isolated=isolated)
    tables = load_config(path).tables if path else []
    # The rules of overrides are listed too. Where two tables tune one check, the top of the config wins.
    books = [load_rulebook(listed_paths(table.get("rules"))) for table in ([flags] if flags else reversed(tables))]
    return Rulebook.merged(books)


@_with_user_rules
def list_rules(config: ConfigFlag = None, isolated: IsolatedFlag = False, **flags: Any) -> None:
    """List every rule, with a one-line summary."""
    with exit_on_errors():
        emit(rule_text.listing(_rulebook(flags, config, isolated=isolated)))


@_with_user_rules
def explain(
    rule: Annotated[str, typer.Argument(metavar="RULE", help="A name that `dtype-lint rules` lists.")],
    config: ConfigFlag = None,
    isolated: IsolatedFlag = False,
    **flags: Any,
) -> None:
    """Explain one rule: what it finds, how, and its thresholds."""
    with exit_on_errors():
        known = _rulebook(flags, config, isolated=isolated).all()
        if rule not in known:
            raise UsageError(f"no rule is called {rule!r}.{suggestion(rule, known)} `dtype-lint rules` lists them.")
        emit(rule_text.explanation(known[rule]))


def schema(kind: Annotated[SchemaKind, typer.Argument(help="Which of the two schemas to print.")]) -> None:
    """Print the JSON Schema of the JSON report, or of rule files."""
    emit(dumps(report_schema() if kind is SchemaKind.report else rules_schema()))
