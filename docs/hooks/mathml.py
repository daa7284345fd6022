"""An MkDocs hook that typesets LaTeX as MathML, so that the site needs no script or web font.

Pages use GitHub's syntax: `$...$` inline, and a fenced `math` block for a displayed equation.
"""

import html
import re

from latex2mathml.converter import convert

_MATH_BLOCK = re.compile(r"^```math\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_ARITHMATEX_ELEMENT = re.compile(
    r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL
)
# By default, browsers put no space around the first two names, and too much around the others.
_FUNCTION_NAME = re.compile(r"<m[io]>(log|exp|min|max)</m[io]>")


def on_page_markdown(markdown: str, **_: object) -> str:
    return _MATH_BLOCK.sub(r"$$\n\1$$", markdown)


def on_page_content(content: str, **_: object) -> str:
    return _ARITHMATEX_ELEMENT.sub(_typeset_element, content)


def _typeset_element(match: re.Match[str]) -> str:
    is_block = match[1] == "div"
    mathml = convert(html.unescape(match[2]), display="block" if is_block else "inline")
    if "\\" in mathml:  # latex2mathml copies a command that it does not know.
        raise ValueError(f"latex2mathml cannot typeset {match[2]!r}.")
    mathml = _FUNCTION_NAME.sub(r'<mo lspace="0.17em" rspace="0.17em">\1</mo>', mathml)
    return f'<div class="equation">{mathml}</div>' if is_block else mathml
