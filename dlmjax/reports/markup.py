"""A sheet as Markdown or LaTeX. Its text stays text in both."""

import re

from dlmjax.reports.sheet import Sheet, Table

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "\n": " ",
} | {sign: "\\" + sign for sign in "&%$#_{}"}
_AT_MOST_PAGE_WIDE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


def markdown(sheet: Sheet) -> str:
    title, *heading = map(_in_markdown, sheet.heading)
    remarks = "\n".join(f"- {_in_markdown(remark)}" for remark in sheet.remarks)
    return (
        "\n\n".join([f"# {title}", *heading, *map(_markdown_table, sheet.tables), remarks]) + "\n"
    )


def latex(sheet: Sheet) -> str:
    """Returns a float for `\\input`; it needs booktabs and graphicx."""
    caption = " ".join(f"{_in_latex(line).rstrip('.')}." for line in sheet.heading)
    remarks = " ".join(map(_in_latex, sheet.remarks))
    body = [rf"\caption{{{caption}}}", *map(_latex_table, sheet.tables)]
    body.append(
        rf"\par\smallskip\begin{{minipage}}{{\linewidth}}\scriptsize {remarks}\end{{minipage}}"
    )
    return "\n".join([r"\begin{table*}", r"\centering\footnotesize", *body, r"\end{table*}", ""])


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_<>|&$]|(?<=\])[(\[]", r"\\\g<0>", text.replace("\n", " "))


def _markdown_table(table: Table) -> str:
    rule = ["---"] * table.labels + ["--:"] * (len(table.header) - table.labels)
    header, *rows = ([*map(_in_markdown, row)] for row in (table.header, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _in_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


def _latex_table(table: Table) -> str:
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    parts = (
        "".join(" & ".join(map(_in_latex, row)) + " \\\\\n" for row in section)
        for section in ([table.header], *table.sections)
    )
    rows = "\\midrule\n".join(parts)
    tabular = f"\\begin{{tabular}}{{{columns}}}\n\\toprule\n{rows}\\bottomrule\n\\end{{tabular}}"
    return f"{_AT_MOST_PAGE_WIDE}{{{tabular}}}"
