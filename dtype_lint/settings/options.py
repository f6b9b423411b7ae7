"""The options of a check, as given and as parsed."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

from msgspec.structs import replace

from dtype_lint.checkpoint.source import is_on_other_server, local_path
from dtype_lint.errors import UsageError
from dtype_lint.knowledge.hardware import find_gpu
from dtype_lint.numerics.targets import TARGETS
from dtype_lint.observe.inputs import Prompt
from dtype_lint.observe.media.image_files import labelled_images
from dtype_lint.observe.media.waves import labelled_sounds
from dtype_lint.observe.probe.request import ProbeRequest, make_request
from dtype_lint.results.findings import FailOn, Finding
from dtype_lint.rulebook.load import load_rulebook
from dtype_lint.settings.baseline import Baseline
from dtype_lint.settings.deployment import gpu_names, parse_deployment
from dtype_lint.settings.flags import Flag, options_of
from dtype_lint.settings.prompts import labelled_prompts
from dtype_lint.settings.selection import Selection
from dtype_lint.util.globs import ModuleGlobs
from dtype_lint.util.progress import Progress, no_progress
from dtype_lint.util.text import suggestion
from dtype_lint.util.urls import without_secrets

if TYPE_CHECKING:
    from dtype_lint.cluster.connection import Cluster

StrPath = str | os.PathLike[str]
Strings = str | Sequence[str]
Paths = StrPath | Sequence[StrPath]

MAX_JOBS = 256
OUTPUT_FORMATS = ("full", "concise", "json", "sarif", "github", "junit", "markdown", "html")


class Options(TypedDict, total=False):
    """Each key is the command-line option of the same name. Where that can be repeated, give one value or several.

    This is the only declaration of each option: its flag, its help and its config key are derived from it.
    """

    revision: Annotated[str | None, Flag("The branch, tag or commit of a source on the Hub.", "REV", for_card=True)]
    reference: Annotated[
        StrPath | None,
        Flag(
            "Compare with the model that this one was made from: a folder, a file, a Hub repo id, or a URL.",
            "SOURCE",
            for_card=True,
            is_source=True,
        ),
    ]
    base: Annotated[
        StrPath | None,
        Flag(
            "Check a PEFT LoRA as merged into this model: a folder, a file, a Hub repo id, or a URL.",
            "SOURCE",
            for_card=True,
            is_source=True,
        ),
    ]
    gpu: Annotated[
        Strings | None,
        Flag('The GPU that will run the model, such as t4, "RTX 4090", sm120 or mi300x.', "NAME", for_card=True),
    ]
    engine: Annotated[
        str | None, Flag("What will run the model: vllm, sglang or transformers.", "NAME[@VERSION]", for_card=True)
    ]
    kv_cache_dtype: Annotated[
        str | None,
        Flag("The dtype of the engine's KV cache: auto (what the config asks for), fp8, bfloat16 or float16.", "DTYPE"),
    ]
    attention: Annotated[
        str | None,
        Flag(
            "How the runtime computes attention: fused, with scores in fp32 (assumed by default), or eager.",
            "KIND",
            for_card=True,
        ),
    ]
    norms: Annotated[
        str | None,
        Flag(
            "The dtype in which the runtime computes norm statistics: fp32 (default) or fp16.", "DTYPE", for_card=True
        ),
    ]
    keep_fp32: Annotated[
        Strings, Flag("Modules that you run in fp32, whatever the target dtype.", "GLOB", for_card=True)
    ]
    activation_amax: Annotated[
        float | str | Sequence[float | str],
        Flag("The largest activation that you expect, to check a quantized model's input scales against.", "[GLOB=]N"),
    ]
    run: Annotated[
        bool, Flag("Run a little text through the model while its weights are read. On by default.", negatable=True)
    ]
    deep: Annotated[
        bool,
        Flag(
            "Run a few thousand varied tokens, to settle fp16 and to measure what quantizing costs.",
            negatable=True,
            for_card=True,
        ),
    ]
    max_kl: Annotated[
        float | None,
        Flag("Make a KL divergence above this an error. Needs --reference, or --deep and a quantizing target.", "X"),
    ]
    probe: Annotated[
        bool,
        Flag("Also run many inputs through the model in transformers. Needs torch.", negatable=True, for_card=True),
    ]
    prompt: Annotated[Strings, Flag("Also run this prompt.", "TEXT", for_card=True)]
    prompts: Annotated[
        Paths,
        Flag(
            "Also run the prompts in this file: one per line, or .json or .jsonl with texts, chats or pairs.",
            "FILE",
            for_card=True,
        ),
    ]
    image: Annotated[Paths, Flag("Also run this image.", "FILE", for_card=True)]
    audio: Annotated[Paths, Flag("Also run this audio file.", "FILE", for_card=True)]
    include: Annotated[Strings, Flag("Read only these tensors. The verdict cannot then be pass.", "GLOB")]
    exclude: Annotated[Strings, Flag("Do not read these tensors. The verdict cannot then be pass.", "GLOB")]
    rules: Annotated[Paths, Flag("Add your own rules from this YAML file or folder.", "PATH", for_card=True)]
    select: Annotated[Strings, Flag("Report only these rules. The start of a rule's name also matches.", "RULES")]
    extend_select: Annotated[Strings, Flag("Report these rules as well as those already selected.", "RULES")]
    ignore: Annotated[Strings, Flag("Do not report these rules.", "RULES")]
    per_module_ignores: Annotated[
        Mapping[str, Strings], Flag("Do not report these rules in the modules that match GLOB.", "GLOB:RULES")
    ]
    baseline: Annotated[
        StrPath | None, Flag("Do not report the findings in this file, made by --write-baseline.", "FILE")
    ]
    jobs: Annotated[
        int | None,
        Flag(
            "The number of threads. Default: one for each available core.",
            "N",
            short="-j",
            last_wins=True,
            for_card=True,
            affects_findings=False,
        ),
    ]
    scheduler: Annotated[
        str | None,
        Flag(
            "Read the weights on the Dask cluster whose scheduler is at this address. You must trust the cluster.",
            "ADDRESS",
            for_card=True,
            affects_findings=False,
        ),
    ]
    # Reads the weights in place of this process's threads. `jobs` then says how many tasks it can run at once.
    executor: Executor | None
    progress: Progress
    # Also hash the weights, for `Report.digest` and the HTML report. That reads them once more, except on the Hub.
    digest: bool
    # The usual config file was not read, so the `fix` command in a finding must not read it either.
    isolated: bool
    # The config file that these options were read from, for the report to name. Giving it reads nothing.
    config_name: str | None
    # Called before a source is scanned, with its name and the faults that its headers already show, if there are any.
    preview: Callable[[str, list[Finding]], None] | None


class CommandOptions(TypedDict, total=False):
    """The options that the command line and the config have, and that are not keywords of the Python functions."""

    sources: Annotated[
        Strings,
        Flag(
            "A folder, a .safetensors file, an index file, a Hub repo id, or a URL such as https:// or s3://. "
            "Default: the config's sources, or else the current folder.",
            "SOURCE",
            positional=True,
            is_source=True,
        ),
    ]
    target: Annotated[
        Strings,
        Flag(
            f"The dtype to check for: {', '.join(TARGETS)}. "
            "Default: the one that --gpu and --engine would use, or else the checkpoint's own.",
            "DTYPE",
            short="-t",
        ),
    ]
    fail_on: Annotated[FailOn, Flag("The mildest result that exits 1: error (default), warning or unproven.", "LEVEL")]
    exit_zero: Annotated[
        bool, Flag("Exit 0 whatever is found. A check that cannot be done still exits 2.", negatable=True)
    ]
    verbose: Annotated[
        bool, Flag("Also show all evidence, remedies, charts, rankings and advisories.", short="-v", negatable=True)
    ]
    output_format: Annotated[
        str,
        Flag(
            f"One of {', '.join(OUTPUT_FORMATS)}. Default: full.",
            "FORMAT",
            envvar="DTYPE_LINT_OUTPUT_FORMAT",
            last_wins=True,
        ),
    ]


class FixOptions(TypedDict, total=False):
    """The options that only `fix` has."""

    output_dir: Annotated[StrPath, Flag("A new or empty folder for the repaired copy.", "FOLDER")]
    unsafe_fixes: Annotated[
        bool, Flag("Also make the repairs that estimate a lost value, and so add some error.", negatable=True)
    ]
    dry_run: Annotated[bool, Flag("Print the repairs, and write nothing.", negatable=True)]


OPTIONS = options_of(FixOptions, CommandOptions, Options)
# What other programs call an option of ours. The nearest spelling would be a misleading suggestion for these.
OTHER_NAMES = dict.fromkeys(("dtype", "torch-dtype", "precision", "quantization"), "target")


def listed(given: Strings | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def listed_paths(given: Paths | None) -> list[Path]:
    return [Path(path) for path in ([given] if isinstance(given, str | os.PathLike) else given or ())]


def comma_listed(given: Strings | None) -> list[str]:
    return [part.strip() for entry in listed(given) for part in entry.split(",") if part.strip()]


def parts_of(key: str, given: Strings | None) -> list[str]:
    """The entries of a list with commas. An empty one is an error, since it may be an unset variable in `"$A,$B"`."""
    for entry in listed(given):
        if not all(part.strip() for part in entry.split(",")):
            raise UsageError(f"the {key} {entry!r} has an empty entry")
    return comma_listed(given)


def check_values(given: Mapping[str, object]) -> None:
    for option in OPTIONS:
        option.check(given.get(option.name))


def any_on_hub(sources: Iterable[str]) -> bool:
    return not all(local_path(source) or is_on_other_server(source) for source in sources)


def check_revision(revision: str | None, sources: Iterable[str]) -> None:
    """Only a source on the Hub has revisions. `main` is the default, so a script may give it for any source."""
    if revision and revision != "main" and not any_on_hub(sources):
        raise UsageError(
            f"--revision {revision} applies only to a source on the Hub, and there is none. A path that exists wins "
            "over a repo id. The revision of a reference or a base goes in its address: hf://OWNER/NAME@REVISION"
        )


def setups_for(options: Options) -> list["Setup"]:
    """One for each GPU that the options name, or a single one if they name none."""
    check_values(options)
    gpus = gpu_names(listed(options.get("gpu")))
    first = Setup(options | {"gpu": gpus[:1]})
    return [first, *map(first.on_gpu, gpus[1:])]


class Setup:
    """Options for at most one GPU, parsed and validated before any checkpoint is opened."""

    def __init__(self, options: Options) -> None:
        if name := min(options.keys() - Options.__annotations__.keys(), default=None):
            raise TypeError(f"unknown option {name!r}.{suggestion(name, Options.__annotations__)}")
        check_values(options)
        self.given: Mapping[str, object] = options
        self.config = options.get("config_name")
        self.revision = options.get("revision")
        # As given, with any secrets of a URL. Outputs use the opened checkpoint's `source`.
        self.reference = _address(options.get("reference"))
        self.base = _address(options.get("base"))
        self.base_name = self.base and without_secrets(self.base)
        # For suggested commands: the words that repeat each option that affects findings, by the option's key.
        self.arguments = {
            option.key: option.as_arguments(value)
            for option in OPTIONS
            if option.flag.affects_findings and (value := self.given.get(option.name)) is not None
        }
        self.deployment = parse_deployment(
            _only_gpu(options.get("gpu")),
            options.get("engine"),
            options.get("kv_cache_dtype"),
            options.get("attention"),
            options.get("norms"),
        )
        self.keep_fp32 = ModuleGlobs(parts_of("keep-fp32", options.get("keep_fp32")))
        self.activation_amax = _activation_limits(options.get("activation_amax", ()))
        self.include = ModuleGlobs(parts_of("include", options.get("include")))
        self.exclude = ModuleGlobs(parts_of("exclude", options.get("exclude")))
        self.rules = load_rulebook(listed_paths(options.get("rules")))
        selected = parts_of("select", options.get("select")) or ["ALL"]
        if options.get("max_kl") is not None:
            selected.append("kl-limit")
        self.selection = Selection(
            self.rules,
            select=selected + parts_of("extend-select", options.get("extend_select")),
            ignore=parts_of("ignore", options.get("ignore")),
            per_module={glob: comma_listed(rules) for glob, rules in options.get("per_module_ignores", {}).items()},
        )
        baseline = options.get("baseline")
        self.baseline = Baseline.read(Path(baseline)) if baseline else None
        self.run = options.get("run", True)
        self.deep = options.get("deep", False)
        if self.deep and not self.run:
            raise UsageError("--deep is a longer run, and --no-run turns the run off; leave one of them out")
        self.max_kl = _max_kl(options.get("max_kl"))
        self.prompts = _prompts(options)
        self.probe = _probe_request(options, self.prompts)
        self.images = self.probe.images if self.probe else labelled_images(_files_to_run(options, "image"))
        self.sounds = self.probe.sounds if self.probe else labelled_sounds(_files_to_run(options, "audio"))
        self.jobs = _jobs(options.get("jobs"))
        self.cluster = _cluster(options, self.jobs)
        self.progress = options.get("progress", no_progress)
        self.preview = options.get("preview")
        self.remarks = list(self._remarks())

    def _remarks(self) -> Iterator[str]:
        """What each report must say about the options."""
        if self.baseline and self.baseline.lacks_sizes:
            yield (
                f"Some entries of {self.baseline.path} record no size, so they accept a fault however large it grows. "
                "--write-baseline records the sizes."
            )
        if not (self.probe or self.run):
            inputs = ("prompt", "prompts", "image", "audio")
            yield from (
                f"--{key} was not used, because the probe is turned off." for key in inputs if self.given.get(key)
            )

    def on_gpu(self, name: str) -> "Setup":
        """The same on another GPU. No file is read again, since a pipe can be read only once."""
        moved = copy(self)
        moved.given, moved.arguments = {**self.given, "gpu": name}, {**self.arguments, "gpu": ["--gpu", name]}
        moved.deployment = replace(self.deployment, gpu=find_gpu(name))
        return moved

    def for_a_copy(self, source: str) -> "Setup":
        """The same, for a local copy of the source, which a cluster's workers may not be able to see."""
        copied = copy(self)
        copied.cluster = None
        copied.revision, copied.given = None, {**self.given, "revision": None}
        copied.baseline = self.baseline and self.baseline.for_a_copy(source)
        return copied


def _only_gpu(given: Strings | None) -> str | None:
    names = gpu_names(listed(given))
    if len(names) > 1:
        raise UsageError(
            f"choose one of the GPUs {', '.join(names)} with --gpu. "
            "Only `dtype-lint check` and Python's check_all take several"
        )
    return names[0] if names else None


def _address(given: StrPath | None) -> str | None:
    return None if given is None else os.fspath(given)


def _prompts(options: Options) -> dict[str, Prompt]:
    given = listed(options.get("prompt")), listed_paths(options.get("prompts"))
    if options.get("run", True) or options.get("probe"):
        return labelled_prompts(*given)
    if any(given) and "probe" not in options:
        raise UsageError("with --no-run, only the probe can take --prompt and --prompts; add --probe")
    return {}


def _probe_request(options: Options, prompts: dict[str, Prompt]) -> ProbeRequest | None:
    images, audio = listed_paths(options.get("image")), listed_paths(options.get("audio"))
    return make_request(prompts, images, audio) if options.get("probe") else None


def _files_to_run(options: Options, key: Literal["image", "audio"]) -> list[Path]:
    paths = listed_paths(options.get(key))
    if options.get("run", True):
        return paths
    if paths and "probe" not in options:
        raise UsageError(f"with --no-run, only the probe can take --{key}; add --probe")
    return []


def _max_kl(given: object) -> float | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given < math.inf:
        raise UsageError(f"max-kl takes a number that is 0 or more, not {given!r}")
    return float(given)


def _jobs(given: int | None) -> int:
    if given is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not 1 <= given <= MAX_JOBS:
        raise UsageError(f"jobs must be from 1 to {MAX_JOBS}, not {given}")
    return given


def _cluster(options: Options, jobs: int) -> "Cluster | None":
    scheduler, executor = options.get("scheduler"), options.get("executor")
    if scheduler is None and executor is None:
        return None
    from dtype_lint.cluster.connection import Cluster

    return Cluster(scheduler, executor, jobs)


def _activation_limits(given: float | str | Iterable[float | str]) -> list[tuple[ModuleGlobs, float]]:
    """Parse entries such as `8` and `q_proj=8`. Those that name modules are put first, because the first match wins."""
    limits: dict[str, float] = {}
    for entry in [given] if isinstance(given, str | int | float) else given:
        globs, has_globs, text = str(entry).rpartition("=")
        try:
            amax = float(text)
        except ValueError:
            amax = math.nan
        if not 0 < amax < math.inf or "=" in globs or (has_globs and not globs):
            raise UsageError(f"activation-amax takes a positive NUMBER or GLOB=NUMBER, not {entry!r}")
        for glob in parts_of("activation-amax", globs or "*"):
            if limits.setdefault(glob, amax) != amax:
                raise UsageError(f"activation-amax gives both {limits[glob]:g} and {amax:g} for {glob}; give one")
    return [(ModuleGlobs([glob]), limits[glob]) for glob in sorted(limits, key=lambda glob: glob == "*")]
