"""What the texts of a finding must look like, since a report shows only their beginnings."""

import re
from itertools import pairwise

LONGEST_FIRST_SENTENCE = 24
BROKEN_GRAMMAR = re.compile(
    r"\ba (?!and )[aeio]\w"
    r"|\ban? (inverted )?(scales|zeros|biases)\b(?! tensor)"
    r"|(?<![\w.])(scales|qzeros|biases) (is|does|exceeds|becomes)\b"
    r"|(?<![\w.,/^-])1 (layers|rows|values|tensors|experts|channels|weights|tokens|outputs|blocks|groups)\b"
    r"|\b(\w{2,}) \6\b|\w\.\.(\s|$)|\w [.,](\s|$)|\S  \S"
)


def faults_of_grammar(*texts):
    lines = [line for text in texts for line in text.splitlines() if not line.startswith("  ")]
    return [line for line in lines if BROKEN_GRAMMAR.search(line)]


def faults_of_form(how, effect, fix):
    faults = []
    for text in filter(None, (how, effect)):
        if "\n" in text or not text.endswith((".", "}")):
            faults.append(f"not sentences on one line: {text}")
        if len(re.split(r"\. ", text)[0].split()) > LONGEST_FIRST_SENTENCE:
            faults.append(f"a long first sentence: {text}")
    for line, following in pairwise([*fix.splitlines(), ""]):
        ending = ":" if following.startswith("  ") else "."
        if not line.startswith("  ") and not (line[0].isupper() and line.endswith(ending)):
            faults.append(f"not one whole remedy: {line}")
    if re.match(r"(Or|The|This(?! writes)|It|An?) ", fix):
        faults.append(f"no instruction at its start: {fix}")
    return faults


def commands_in(text):
    return [line.strip() for line in text.splitlines() if line.startswith("  dtype-lint ")]
