"""After a read has failed, scanning the files that can still be read."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from dtype_lint.errors import SourceError
from dtype_lint.scan.scanner import Scanner
from dtype_lint.scan.task import ScanResult
from dtype_lint.weights.weight import Weight

# When this many files in a row fail, the whole source is probably out of reach.
_MAX_FAILED_FILES = 3


def scan_readable_files(weights: Sequence[Weight], new_scanner: Callable[[], Scanner], into: ScanResult) -> None:
    by_file = defaultdict(list)
    for weight in weights:
        by_file[weight.tensor.file].append(weight)
    failures = 0
    for file in sorted(by_file):
        with new_scanner() as scanner:
            try:
                scanner.scan(by_file[file])
                failures = 0
            except SourceError:
                failures += 1
        # Only whole weights are taken: the first reading may have left other pieces of the same rows.
        into.merge(ScanResult(scans=scanner.result.scans, measured=scanner.result.measured))
        if failures == _MAX_FAILED_FILES:
            return
