"""The help of a command that has many options: its examples, and then its options in groups."""

import click

_EXAMPLES = {
    "check": {
        "Will this model overflow in fp16?": "dtype-lint check my-model --target fp16",
        "Does a quantized export match its original?": "dtype-lint check my-export --reference my-model",
        "What would FP8 and NVFP4 cost in quality?": "dtype-lint check my-model --target fp8,nvfp4 --deep",
        "Will it run on these GPUs?": "dtype-lint check my-export --gpu t4,a100 --engine vllm",
    },
    "fix": {
        "Write a copy that fits fp16:": "dtype-lint fix my-model --target fp16 --output-dir my-model-fp16",
        "Only show the repairs:": "dtype-lint fix my-model --target fp16 --output-dir my-model-fp16 --dry-run",
        "Repair an export by its original:": "dtype-lint fix my-export --reference my-model --output-dir repaired",
    },
    "card": {
        "Write the table into a folder's README.md:": "dtype-lint card my-model",
        "Add how far an export is from its original:": "dtype-lint card my-export --reference my-model",
        "Exit 1 if the table is out of date:": "dtype-lint card my-model --check",
    },
}
# An option that is in no group is listed last.
_GROUPS = {
    "Main options": "output-dir dry-run unsafe-fixes check target reference gpu engine deep max-kl fail-on verbose",
    "What to check": "revision base run probe prompt prompts image audio include exclude",
    "How the model is served": "kv-cache-dtype attention norms keep-fp32 activation-amax",
    "Rules and baselines": "baseline write-baseline rules select extend-select ignore per-module-ignores",
    "Output": "output-file output-format color exit-zero",
}


class GroupedHelp(click.Command):
    def format_arguments(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for purpose, command in _EXAMPLES[self.name or ""].items():
                formatter.write(f"  {purpose}\n    {command}\n")
        super().format_arguments(ctx, formatter)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = {
            max(parameter.opts, key=len).removeprefix("--"): row
            for parameter in self.get_params(ctx)
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx))
        }
        sections = {
            title: [options.pop(key) for key in keys.split() if key in options] for title, keys in _GROUPS.items()
        }
        sections["Other options"] = list(options.values())
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
