"""Making one call of many fail."""

from dtype_lint.errors import SourceError
from dtype_lint.storage.local import LocalReader

READ = (LocalReader, "_fill")


def count_calls(monkeypatch, owner, method):
    """A list that gets an entry for each call."""
    calls, real = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments, **options: calls.append(None) or real(*arguments, **options))
    return calls


def fail_at(monkeypatch, owner, method, number, error):
    """The call with this number raises the error, and so does every later one."""
    calls, real = [], getattr(owner, method)

    def failing(*arguments, **options):
        calls.append(None)
        if len(calls) > number:
            raise error
        return real(*arguments, **options)

    monkeypatch.setattr(owner, method, failing)


def fail_reading(monkeypatch, number):
    fail_at(monkeypatch, *READ, number, SourceError("model.safetensors: Input/output error"))
