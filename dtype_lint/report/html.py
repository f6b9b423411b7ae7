"""One self-contained page, with no script and no network use. The markup is in `templates/`."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from dtype_lint.report import advice, summary
from dtype_lint.report.chart import channel_chart, layer_chart
from dtype_lint.report.error_grid import error_grids
from dtype_lint.report.fold import first_groups
from dtype_lint.report.style import Style, safe_for_logs
from dtype_lint.results.findings import Run
from dtype_lint.util.text import printable

_MAX_CHANNEL_CHARTS = 12
_MAX_LAYER_BARS = 160
_FLAG = re.compile(r"(?<![\w-])(--[a-z][\w-]{0,40})")


def render(run: Run, style: Style) -> str:
    environment = Environment(
        loader=PackageLoader("dtype_lint.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(printable=printable, around_flags=_FLAG.split)
    environment.globals.update(
        summary=summary,
        advice=advice,
        first_groups=first_groups,
        layer_chart=layer_chart,
        error_grids=error_grids,
        channel_chart=channel_chart,
        max_layer_bars=_MAX_LAYER_BARS,
        max_channel_charts=_MAX_CHANNEL_CHARTS,
    )
    page = environment.get_template("report.html.jinja").render(run=run)
    return safe_for_logs(page.encode("ascii", "xmlcharrefreplace").decode())
