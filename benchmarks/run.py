"""Time whole commands side by side, and print the tables of docs/measurements.md.

python -m benchmarks.run [GROUP...] [--data FOLDER] [--llama-bench PROGRAM]...

This script imports no large library, because a child process's peak memory includes its parent's at the fork.
"""

import argparse
import compileall
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parent.parent
TINY = ROOT / "fixtures/quantized/llama-bf16"
NAMES = {
    "bf16": "bf16",
    "static-fp8": "static FP8",
    "block-fp8": "block FP8",
    "nvfp4": "NVFP4",
    "mxfp4": "MXFP4",
    "awq": "AWQ",
    "gptq": "GPTQ",
    "w4a16": "compressed-tensors W4A16",
    "nf4": "bitsandbytes NF4",
    "moe-large": "NVFP4 in 128 experts a layer",
}
# The inputs that take turns with each other, and with llama.cpp on a file of this type.
SCANNED = {
    "BF16": ("bf16", "static-fp8"),
    "Q4_0": ("nvfp4", "mxfp4", "awq", "gptq", "w4a16"),
    None: ("block-fp8", "nf4", "moe-large"),
}
# The run has 78 tokens with this tokenizer and its chat template.
PROMPT_TOKENS = 80

WORDS = ["the", "a", "river", "model", "opens", "slowly", "and", "why", "seven", "letters", "of", "bread", "is"]
WITH_OWN_TABLE = ("scan", "kernels", "quantizing", "growth")


class Timing(NamedTuple):
    seconds: float
    megabytes: float


def run_once(command):
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL if command[0] == "cat" else output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read()
    # A probe that could not run the model would look fast.
    if status or ("--probe" in command and "overflow  open" in text):
        sys.exit(f"{command} failed:\n{text[-2000:]}")
    # llama-bench gives its own time, which leaves out its loading and a first run.
    if own_time := re.search(r'"avg_ns": (\d+)', text):
        seconds = int(own_time[1]) / 1e9
    return Timing(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def measure(commands, rounds, afterwards=lambda: None):
    """Each command's shortest time and highest memory. They take turns, so that other load affects all alike."""
    runs = [[] for _ in commands]
    for _ in range(rounds):
        for command, own in zip(commands, runs, strict=True):
            own.append(run_once(command))
            afterwards()
    return [Timing(min(run.seconds for run in own), max(run.megabytes for run in own)) for own in runs]


def dtype_lint(folder, *options):
    return [BIN / "dtype-lint", "check", folder, "--target", "fp16", "--isolated", *options]


def alternative(name, folder):
    return [sys.executable, "-m", "benchmarks.alternatives", name, folder]


def cat(folder):
    return ["cat", *sorted(folder.glob("*.safetensors"))]


def gigabytes(folder):
    return sum(path.stat().st_size for path in folder.glob("*.safetensors")) / 1e9


def cells(*texts):
    print(f"| {' | '.join(texts)} |", flush=True)


def heading(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def seconds(timing):
    return f"{timing.seconds:.2f} s" if timing.seconds < 20 else f"{timing.seconds:.0f} s"


def memory(*timings):
    return f"{max(timing.megabytes for timing in timings):.0f} MB"


def against_cat(timing, reading, startup):
    whole, beyond = timing.seconds / reading.seconds, (timing.seconds - startup.seconds) / reading.seconds
    return f"{seconds(timing)}, {whole:.1f}x ({beyond:.1f}x)"


def row(work, command, timing):
    cells(work, command, seconds(timing), memory(timing))


def downloaded(repo):
    code = "import sys, huggingface_hub as hub; print(hub.snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:]))"
    command = [sys.executable, "-c", code, repo, "*config.json", "tokenizer.json", "model.safetensors"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def short_prompts(count):
    """Each has 3 to 25 common words, so that their lengths are mixed."""
    rng = random.Random(0)
    return "\n".join(" ".join(rng.choices(WORDS, k=rng.randint(3, 25))) for _ in range(count))


class Suite:
    def __init__(self, root, keep, llama_benches):
        self._root = root
        self._keep = keep
        self._llama_benches = llama_benches
        self._ratios = []

    def ratio(self, work, ours, *others):
        self._ratios.append((work, "; ".join(f"{ours.seconds / other.seconds:.2f}x" for other in others)))

    def print_ratios(self):
        if self._ratios:
            heading("Work", "Ratio of times")
        for ratio in self._ratios:
            cells(*ratio)

    @contextmanager
    def data(self, *names):
        folders = [self._root / name for name in names]
        for folder in folders:
            if not (folder / "config.json").exists():
                subprocess.run([sys.executable, "-m", "benchmarks.generate", folder.name, folder], check=True)
        os.sync()
        for folder in folders:
            run_once(cat(folder))  # warms the page cache
        yield folders
        for folder in () if self._keep else folders:
            shutil.rmtree(folder)

    def scan(self):
        heading("Input", "`cat`", "With `--no-run`", "With the run", "Peak memory")
        for twin, names in SCANNED.items():
            with self.data(*names) as folders, self._llama(twin, folders[0]) as llama_commands:
                timings = measure([*map(dtype_lint, folders), *llama_commands], rounds=5)
                runs, llama = dict(zip(names, timings, strict=False)), timings[len(names) :]
                for folder in folders:
                    self._scan_row(folder, runs[folder.name])
            if llama:
                cells(f"llama.cpp on {twin}", "", "", "; ".join(map(seconds, llama)), "")
            for name, timing in runs.items():
                if name == "static-fp8":
                    self.ratio("Default check of static FP8, over that of bf16", timing, runs["bf16"])
                elif llama:
                    self.ratio(f"Default check of {NAMES[name]}, over llama.cpp on {twin}", timing, *llama)

    def _scan_row(self, folder, run):
        checks = [dtype_lint(source, "--no-run") for source in (TINY, folder)]
        reading, startup, scanned = measure([cat(folder), *checks], rounds=5)
        work, timings = f"{gigabytes(folder):.1f} GB of {NAMES[folder.name]}", (scanned, run)
        cells(work, seconds(reading), *(against_cat(each, reading, startup) for each in timings), memory(*timings))
        if folder.name == "bf16":
            self.ratio(f"`--no-run` on {work}, with start-up, over `cat`", scanned, reading)

    @contextmanager
    def _llama(self, kind, folder):
        """For each llama-bench, the command that reads a prompt with a model of the same shapes."""
        if not (kind and self._llama_benches):
            yield []
            return
        path = self._root / "twin.gguf"
        subprocess.run([sys.executable, "-m", "benchmarks.gguf_twin", kind, folder, path], check=True)
        os.sync()
        options = ["-p", str(PROMPT_TOKENS), "-n", "0", "-t", str(os.cpu_count()), "-r", "1", "-o", "json"]
        yield [[program, "-m", path, *options] for program in self._llama_benches]
        path.unlink()

    def kernels(self):
        def with_form(form, command):
            return ["env", f"DTYPE_LINT_KERNELS={form}", *command]

        def can_run(form):
            return b"set by" in subprocess.check_output(with_form(form, [BIN / "dtype-lint", "--version"]))

        forms = [*filter(can_run, ("avx512", "avx2", "portable")), "numpy"]
        heading("Input", *(f"`{form}`" for form in forms))
        for name in ("bf16", "block-fp8", "nvfp4", "awq"):
            with self.data(name) as [folder]:
                for options, label in (((), ""), (("--no-run",), ", with `--no-run`")):
                    commands = [with_form(form, dtype_lint(folder, *options)) for form in forms]
                    timings = [*measure(commands[:-1], rounds=2), run_once(commands[-1])]
                    cells(NAMES[name] + label, *map(seconds, timings))

    def quantizing(self):
        targets = ("fp8", "nvfp4", "mxfp4")
        heading("Input", "`cat`", *(f"`--target {target}`" for target in targets), "`card`", "Peak memory")
        for name, kind in {"bf16": "bf16", "bf16-dead-rows": "bf16, with a dead row in each matrix"}.items():
            with self.data(name) as [folder]:
                check = [BIN / "dtype-lint", "check", folder, "--no-run", "--isolated", "--target"]
                # Given the index and not the folder, it only prints the card.
                card = [BIN / "dtype-lint", "card", folder / "model.safetensors.index.json"]
                commands = [cat(folder), dtype_lint(TINY, "--no-run"), *([*check, target] for target in targets), card]
                reading, startup, *timings = measure(commands, rounds=3)
                times = (against_cat(timing, reading, startup) for timing in timings)
                cells(f"{gigabytes(folder):.1f} GB of {kind}", seconds(reading), *times, memory(*timings))

    def growth(self):
        heading("What grows", "Before", "With ten times as many", "Time", "Memory")

        def grown(what, commands, rounds):
            small, large = measure(commands, rounds)
            ratios = f"{large.seconds / small.seconds:.1f}x", f"{large.megabytes / small.megabytes:.1f}x"
            cells(what, *(f"{seconds(timing)}, {memory(timing)}" for timing in (small, large)), *ratios)

        with self.data("moe-tenth", "moe") as folders:
            grown("Tensors, from 37,000", [dtype_lint(folder) for folder in folders], rounds=1)
            grown("The same, with `--no-run`", [dtype_lint(folder, "--no-run") for folder in folders], rounds=2)
        with self.data("shards-tenth", "shards") as folders:
            grown("Shards, from 100", [dtype_lint(folder) for folder in folders], rounds=2)
        model, files = downloaded("HuggingFaceTB/SmolLM2-135M-Instruct"), []
        for count in (50, 500):
            files.append(self._root / f"prompts-{count}.txt")
            files[-1].write_text(short_prompts(count))
        grown("Prompts, from 50", [dtype_lint(model, "--prompts", file) for file in files], rounds=1)

    def alternatives(self):
        with self.data("bf16") as [folder]:
            work = f"{gigabytes(folder):.1f} GB of bf16"
            row(work, "A torch loop", run_once(alternative("torch-loop", folder)))
            row(work, "weightlens", run_once([BIN / "lens", "analyze", folder / "model.safetensors.index.json"]))

    def reference(self):
        with self.data("block-fp8", "bf16") as [export, original]:
            compare = dtype_lint(export, "--reference", original)
            timings = measure([dtype_lint(export), dtype_lint(original), compare], rounds=3)
            work = f"{gigabytes(export):.1f} GB of block FP8, and its source of {gigabytes(original):.1f} GB"
        separately = Timing(timings[0].seconds + timings[1].seconds, max(timings[0].megabytes, timings[1].megabytes))
        row(work, "dtype-lint on each", separately)
        row(work, "dtype-lint with `--reference`", timings[2])
        self.ratio("`--reference`, over checking the two separately", timings[2], separately)

    def deep(self):
        with self.data("bf16") as [folder]:
            row(
                f"{gigabytes(folder):.1f} GB of bf16",
                "dtype-lint with `--deep`",
                run_once(dtype_lint(folder, "--deep")),
            )
        repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
        row(repo, "dtype-lint with `--deep`", run_once(dtype_lint(downloaded(repo), "--deep")))

    def fix(self):
        with self.data("bf16-overflow") as [folder], tempfile.TemporaryDirectory(dir=self._root) as scratch:
            work, output = f"{gigabytes(folder):.1f} GB of bf16 that overflows fp16", Path(scratch) / "output"
            # Like `fix`, the copy waits until its data is on the disk.
            copy = ["sh", "-c", 'cp -R "$0" "$1" && sync', folder, output]
            fix = [BIN / "dtype-lint", "fix", folder, "--output-dir", output, "--target", "fp16", "--isolated"]

            def remove_output():
                # This fails if `fix` found nothing to repair.
                shutil.rmtree(output)
                os.sync()

            copied, fixed = measure([copy, fix], rounds=3, afterwards=remove_output)
        row(work, "`cp` and `sync`", copied)
        row(work, "`dtype-lint fix`", fixed)
        self.ratio("`fix`, over `cp` and `sync`", fixed, copied)

    def tower(self):
        with self.data("bf16", "bf16-tower") as [text, both]:
            alone, together = measure([dtype_lint(text), dtype_lint(both)], rounds=3)
            row(f"{gigabytes(text):.1f} GB of bf16", "dtype-lint", alone)
            row(f"The same with a vision tower of {gigabytes(both) - gigabytes(text):.1f} GB", "dtype-lint", together)

    def tensor(self):
        with self.data("one-tensor") as [folder]:
            row(f"One {gigabytes(folder):.1f} GB tensor", "dtype-lint", run_once(dtype_lint(folder)))

    def vae(self):
        with self.data("vae") as [folder]:
            row("A VAE with SDXL's shapes", "dtype-lint", run_once(dtype_lint(folder)))

    def cluster(self):
        with self.data("bf16-two-layers") as [folder]:
            subprocess.run([sys.executable, "-m", "benchmarks.cluster", folder], check=True)

    def startup(self):
        imports = [sys.executable, "-c", "import numpy, typer, rich, yaml"]
        check, importing = measure([dtype_lint(TINY), imports], rounds=15)
        row("A tiny checkpoint", "dtype-lint", check)
        row("None", "Importing numpy, typer, rich and yaml", importing)
        self.ratio("Start-up, over importing numpy, typer, rich and yaml", check, importing)

    def probe(self):
        with self.data("probe-8gb") as [folder]:
            row(
                f"An {gigabytes(folder):.1f} GB model",
                "dtype-lint with `--probe`",
                run_once(dtype_lint(folder, "--probe")),
            )
        with self.data("probe-2gb", "probe-small") as folders:
            for folder in folders:
                probed, plain = measure(
                    [dtype_lint(folder, "--probe"), alternative("float32-forward", folder)], rounds=3
                )
                work = f"A {gigabytes(folder):.1f} GB model"
                row(work, "dtype-lint with `--probe`", probed)
                row(work, "Loading and running it in float32", plain)

    def prompts(self):
        prompts = self._root / "prompts.txt"
        prompts.write_text(short_prompts(500))
        for repo in ("google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"):
            command = dtype_lint(downloaded(repo), "--probe")
            row(repo, "dtype-lint with `--probe`", run_once(command))
            row(repo, "The same with 500 short prompts", run_once([*command, "--prompts", prompts]))

    def long(self):
        repo, prompt = "HuggingFaceTB/SmolLM2-135M-Instruct", self._root / "long.txt"
        # More words than fit, so that it is cut to the longest prompt that is run.
        prompt.write_text(" ".join(random.Random(0).choices(WORDS, k=5000)))
        timing = run_once(dtype_lint(downloaded(repo), "--prompts", prompt))
        row(repo, "dtype-lint with one prompt of 4,096 tokens", timing)


def main():
    groups = [
        "scan",
        "kernels",
        "quantizing",
        "growth",
        "alternatives",
        "reference",
        "deep",
        "fix",
        "tower",
        "tensor",
        "vae",
        "cluster",
        "startup",
        "probe",
        "prompts",
        "long",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(groups)}; default: all")
    parser.add_argument("--data", type=Path, help="keep the generated checkpoints here, for the next run")
    parser.add_argument(
        "--llama-bench", action="append", metavar="PROGRAM", help="each build to compare with; default: that on PATH"
    )
    options = parser.parse_args()
    llama_benches = options.llama_bench or list(filter(None, [shutil.which("llama-bench")]))
    if unknown := set(options.groups) - set(groups):
        parser.error(f"unknown group {unknown.pop()}")
    # pip compiles a package as it installs it. An editable checkout may have no bytecode yet.
    compileall.compile_dir(ROOT / "dtype_lint", quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        suite = Suite(options.data or Path(scratch), bool(options.data), llama_benches)
        chosen = [group for group in groups if group in (options.groups or groups)]
        others = [group for group in chosen if group not in WITH_OWN_TABLE]
        for group in chosen:
            if [group] == others[:1]:
                heading("Input", "Command", "Time", "Peak memory")
            getattr(suite, group)()
        suite.print_ratios()


if __name__ == "__main__":
    main()
