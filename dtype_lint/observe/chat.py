"""A conversation as a checkpoint's chat template writes it."""

import json
import subprocess
import sys
from pathlib import Path

from dtype_lint.checkpoint.vocabulary import Vocabulary

TIME_LIMIT_SECONDS = 10.0
_TOKEN_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token")


class TemplateError(Exception):
    """The message says what went wrong."""


def render_chat(vocabulary: Vocabulary, question: str, answer: str) -> str:
    """The conversation, up to the end of the answer."""
    tokens = {role: text for role in _TOKEN_ROLES if (text := vocabulary.special_token(role)) is not None}
    turns = (("user", question), ("assistant", answer))
    problem = ""
    # The templates of some vision models take only a list of parts, and print nothing of a plain string.
    for as_parts in (False, True):
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if as_parts else text} for role, text in turns
        ]
        reply = _render(
            vocabulary.chat_template or "", {"messages": messages, "add_generation_prompt": False, **tokens}
        )
        before, found, _ = reply.get("text", "").rpartition(answer)
        if found and question in before:
            return before + answer
        problem = problem or reply.get("error", "it leaves the messages out")
    raise TemplateError(problem)


def _render(template: str, values: dict[str, object]) -> dict[str, str]:
    # -P keeps the current folder, which may be the checkpoint's, off the path of imports.
    command = [sys.executable, "-P", str(Path(__file__).with_name("render_template.py"))]
    request = json.dumps({"template": template, "values": values}).encode()
    try:
        done = subprocess.run(command, input=request, capture_output=True, timeout=TIME_LIMIT_SECONDS, check=True)
        reply: dict[str, str] = json.loads(done.stdout)
    except subprocess.TimeoutExpired:
        raise TemplateError(f"it took more than {TIME_LIMIT_SECONDS:g} s") from None
    except (subprocess.CalledProcessError, OSError, ValueError):
        raise TemplateError("the process that renders it failed") from None
    return reply
