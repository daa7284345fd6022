"""An MkDocs hook that generates the gin and command-line references from the code.

It replaces each comment `<!-- generate KIND [ARGUMENT] -->` in a page with Markdown.
"""

# ruff: noqa: E402  (The runtime must be configured before anything imports TensorFlow.)

import inspect
import re
from collections.abc import Iterable, Sequence

import offline_rep

offline_rep.configure_runtime()

import gin
import griffe
from absl import flags

import offline_rep.grids.config  # Registers `grid` and `slurm` with gin.
from offline_rep.agent.agent import RUN_ARGUMENTS
from offline_rep.augmentations import AUGMENTATIONS
from offline_rep.cli.main import find_commands, make_flag_values
from offline_rep.encoders import ENCODERS
from offline_rep.runs.gin_config import ONLINE_DEFAULTS_DIRECTORY, PRESET_DIRECTORY

_REGISTRIES = {
    registry.kind: registry
    for registry in (offline_rep.LEARNERS, offline_rep.OBJECTIVES, ENCODERS, AUGMENTATIONS)
}
_GIN_DIRECTORIES = {"online": ONLINE_DEFAULTS_DIRECTORY, "presets": PRESET_DIRECTORY}


def on_page_markdown(markdown: str, **_: object) -> str:
    generators = {
        "bindings": format_bindings,
        "commands": format_commands,
        "gin_files": format_gin_files,
        "registry": format_registry,
    }

    def expand_comment(match: re.Match[str]) -> str:
        kind, *arguments = match[1].split()
        return generators[kind](*arguments)

    return re.sub(r"^<!-- generate (.+) -->$", expand_comment, markdown, flags=re.MULTILINE)


def format_bindings(name: str) -> str:
    """Returns a table of the parameters that gin can bind in the configurable `name`."""
    configurable = gin.get_configurable(name)
    descriptions = _parse_parameter_descriptions(configurable)
    excluded_names = RUN_ARGUMENTS if name == "Agent" else ()
    prefix = name.rpartition(".")[2]
    rows = [
        (f"`{prefix}.{key}`", f"`{parameter.default!r}`", descriptions.get(key, ""))
        for key, parameter in inspect.signature(configurable).parameters.items()
        if parameter.default is not parameter.empty and key not in excluded_names
    ]
    return _format_table(("Binding", "Default", "Description"), rows)


def format_registry(kind: str) -> str:
    """Returns a section for each registered learner, objective, encoder or augmentation."""
    registry = _REGISTRIES[kind]
    sections = []
    for name in registry.list_names():
        summary = inspect.getdoc(registry[name]).partition("\n\n")[0]
        sections.append(f"### {name}\n\n{summary}\n\n{format_bindings(f'{kind}.{name}')}")
    return "\n\n".join(sections)


def format_gin_files(directory_name: str) -> str:
    """Returns a section that quotes each gin file of a shipped directory."""
    paths = sorted(_GIN_DIRECTORIES[directory_name].glob("*.gin"))
    return "\n\n".join(
        f"### {path.name}\n\n```python\n{path.read_text('utf-8')}```" for path in paths
    )


def format_commands() -> str:
    """Returns a section for each command, with its usage, description and flags."""
    sections = []
    for name, command in find_commands().items():
        values = make_flag_values(command)
        usage = " ".join(["offline-rep", name, *getattr(command, "ARGUMENTS", ()), "[flags]"])
        rows = [_describe_flag(values[flag_name]) for flag_name in values]
        table = _format_table(("Flag", "Default", "Description"), rows)
        sections.append(f"## {name}\n\n`{usage}`\n\n{command.__doc__}\n\n{table}")
    return "\n\n".join(sections)


def _describe_flag(flag: flags.Flag) -> tuple[str, str, str]:
    default = "" if flag.default in (None, "", []) else f"`{flag.default}`"
    # absl appends a note after ";\n" to the help of a flag that can be repeated.
    return f"`--{'[no]' if flag.boolean else ''}{flag.name}`", default, flag.help.split(";\n")[0]


def _parse_parameter_descriptions(configurable: object) -> dict[str, str]:
    """Reads the Args and Attributes sections of a docstring, and those of any base classes."""
    documented = reversed(getattr(configurable, "__mro__", [configurable]))
    return {
        entry.name: entry.description
        for item in documented
        for section in griffe.Docstring(item.__doc__ or "").parse("google", warnings=False)
        if section.kind in ("parameters", "attributes")
        for entry in section.value
    }


def _format_table(header: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    if not rows:
        return ""
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", "&#124;") for cell in row) + " |"
        for row in [header, ["---"] * len(header), *rows]
    )
