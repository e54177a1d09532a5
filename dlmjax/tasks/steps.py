"""Cuts a trace into steps: a solution's sentences and list items, or lines of a plan or program."""

import re

from dlmjax.grading.code.programs import program_in

_TAG = re.compile(r"</?(?:reasoning|answer)[>}]?")
_SHORT_SPAN = r"(?:(?!\n\n).){0,1000}?"
# Matched and passed over, so that nothing in them ends a step.
_WHOLE = "|".join(
    [
        rf"\\\[{_SHORT_SPAN}\\\]",
        rf"\\\({_SHORT_SPAN}\\\)",
        rf"\$\${_SHORT_SPAN}\$\$",
        rf"\\begin\{{(?P<environment>[a-z*]+)\}}{_SHORT_SPAN}\\end\{{(?P=environment)\}}",
        r"\$(?![\s\d])[^$\n]{1,300}\$",  # A digit after the sign makes it money.
        r"\b(?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|vs|approx|e\.g|i\.e)\.",
        r"^[ \t]{0,20}(?:Step )?\d{1,3}\.(?=[ \t])",
        r"[\d)]!",
    ]
)
_BREAK = r"(?P<end>[.!?][\"')*]{0,3}[ \t]+(?=[^\sa-z])|\n\s*)"
_SCANNER = re.compile(f"{_WHOLE}|{_BREAK}", re.DOTALL | re.MULTILINE)
_ENDING_LENGTH = 120
_LEADS_IN = re.compile(r":[*\s]*$")
_LIST_ITEM = re.compile(r"\s*(?:\d+[.)]|[-*])\s")


def split_steps(trace: str) -> list[str]:
    """Returns sentences and list items, which join back to the trace exactly.

    A lead-in keeps its formula, and tags and blanks go with a neighbour. No content, no step.
    """
    # The last step is the anchor, so scraps after a closing box must not take its place.
    box = trace.rfind("boxed", max(0, len(trace) - _ENDING_LENGTH))
    ends = [
        match.end()
        for match in _SCANNER.finditer(trace)
        if match["end"] and (box < 0 or match.end() <= box)
    ]
    steps: list[list[str]] = []
    leading: list[str] = []
    is_open = False
    for start, end in zip([0, *ends], [*ends, len(trace)], strict=True):
        piece = trace[start:end]
        if not any(map(str.isalnum, _TAG.sub("", piece))):
            (steps[-1] if steps else leading).append(piece)
            continue
        if not is_open or _LIST_ITEM.match(piece):
            steps.append([] if steps else leading)
        steps[-1].append(piece)
        is_open = bool(_LEADS_IN.search(piece[-80:]))
    return ["".join(pieces) for pieces in steps]


def plain_steps(trace: str) -> list[str]:
    """Returns the steps as a reward model and a solver see them: a line each, without our tags."""
    return [" ".join(_TAG.sub(" ", step).split()) for step in split_steps(trace)]


def plan_lines(trace: str) -> list[str]:
    """Returns the comments, without their sign. A plan in plain lines is taken as it is."""
    lines = [line.strip() for line in trace.split("\n") if any(map(str.isalnum, line))]
    lines = [line for line in lines if not line.startswith(("```", "##"))]
    comments = [line for line in lines if line.startswith("#")]
    return [line.lstrip("# ") for line in (comments if len(comments) > 1 else lines)]


def code_lines(trace: str) -> list[str]:
    return [line.rstrip() for line in program_in(trace).split("\n") if line.strip()]
