"""Renders HTML, LaTeX and CSV, escaping users' text so that it is never interpreted as markup."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

# pylatexenc is no substitute: it emits commands, such as \k and \cyrzh, that need font packages.
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[*`"},  # Special after \\, ! or ?.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "²": r"$^2$",
}
# The characters that LaTeX can typeset with no packages.
_LATEX_CHARACTERS = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")
_FORMULA_PREFIXES = tuple("=+-@\t\r")


def render_html(template_name: str, **values: Any) -> str:
    """Renders a template in templates/, escaping every value."""
    return _render_template(template_name, values, autoescape=True)


def render_latex(template_name: str, **values: Any) -> str:
    """Renders a template with `<<value>>` and `<% block %>` delimiters, escaping every value."""
    return _render_template(
        template_name,
        values,
        variable_start_string="<<",
        variable_end_string=">>",
        block_start_string="<%",
        block_end_string="%>",
        finalize=lambda value: _escape_latex(str(value)),
    )


def render_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Renders `rows`, of which the first gives the header."""
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows({name: _escape_formula(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _render_template(name: str, values: Mapping[str, Any], **options: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("offline_rep.reporting"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
    return environment.get_template(name).render(values)


def _escape_latex(text: str) -> str:
    escaped = "".join(map(_escape_latex_character, text))
    with_minus_signs = re.sub(r"(^|(?<=[ }]))-(?=\d)", "$-$", escaped)
    return with_minus_signs.replace("--", "-{}-")  # Otherwise two hyphens become a dash.


def _escape_latex_character(character: str) -> str:
    if character in _LATEX_ESCAPES:
        return _LATEX_ESCAPES[character]
    return character if _LATEX_CHARACTERS.match(character) else f"(U+{ord(character):04X})"


def _escape_formula(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from evaluating the text."""
    is_formula = isinstance(value, str) and value.startswith(_FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value
