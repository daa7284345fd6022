"""Gin configuration as a typed value, which is read and compared without importing methods."""

import dataclasses
import importlib.resources
import itertools
import os
import re
import tokenize
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from gin import config_parser

from offline_rep.utils.errors import InputError
from offline_rep.utils.files import PathLike

PRESET_DIRECTORY = Path(str(importlib.resources.files("offline_rep.configs")))
GRID_DIRECTORY = PRESET_DIRECTORY / "grids"
ONLINE_DEFAULTS_DIRECTORY = PRESET_DIRECTORY / "online"


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@name()`, or `@name` if not `is_called`."""

    name: str
    is_called: bool

    def __repr__(self) -> str:
        return f"@{self.name}()" if self.is_called else f"@{self.name}"


@dataclasses.dataclass(frozen=True)
class Macro:
    """`%name`."""

    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


class _ParserDelegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name, evaluate)

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


@dataclasses.dataclass(frozen=True)
class GinConfig:
    """The content of a gin file, with its includes resolved.

    Attributes:
        bindings: Values by 'configurable.parameter' or macro name, in the order that they apply.
        imports: Import statements.
    """

    bindings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    imports: tuple[str, ...] = ()

    @classmethod
    def from_file(cls, path: Path, include_directory: Path | None = None) -> Self:
        """Parses a UTF-8 gin file.

        At any depth, `include` searches `include_directory`, which defaults to the directory of
        `path`, then the working directory, then the presets.
        """
        text = path.read_text("utf-8-sig", errors="replace")
        if "\N{REPLACEMENT CHARACTER}" in re.sub("#.*", "", text):  # It is harmless in a comment.
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        try:
            return cls.from_text(text, path, include_directory or path.parent)
        except RecursionError:
            raise InputError(f"In {path}: A file includes itself.") from None

    @classmethod
    def from_text(cls, text: str, origin: object, include_directory: Path = Path()) -> Self:
        """Parses `text`, and names `origin` in any error."""
        config = cls()
        for statement in _parse_statements(text, origin):
            match statement:
                case config_parser.BindingStatement(scope, selector, parameter, value):
                    name = "/".join(filter(None, [scope, selector]))
                    config |= cls({f"{name}.{parameter}" if parameter else name: value})
                case config_parser.ImportStatement():
                    config |= cls(imports=(statement.format(),))
                case config_parser.IncludeStatement(filename):
                    path = _find_include(filename, include_directory, origin)
                    config |= cls.from_file(path, include_directory)
        return config

    def to_text(self) -> str:
        """Returns a gin file, with a paragraph for each configurable."""
        groups = itertools.groupby(self.bindings, lambda name: name.rpartition(".")[0])
        paragraphs = [
            "".join(f"{statement}\n" for statement in self.imports),
            *(
                "".join(f"{name} = {self.bindings[name]!r}\n" for name in names)
                for _, names in groups
            ),
        ]
        return "\n".join(filter(None, paragraphs))

    def __or__(self, other: Self) -> Self:
        # An overriding binding moves to the end, since gin accepts several spellings of a name.
        bindings = {
            name: value for name, value in self.bindings.items() if name not in other.bindings
        }
        imports = tuple(dict.fromkeys(self.imports + other.imports))
        return type(self)(bindings | dict(other.bindings), imports)

    def get_parameters(self, configurable: str) -> dict[str, Any]:
        """Returns the values that are bound to `configurable`, by parameter name."""
        return {
            name.rpartition(".")[2]: value
            for name, value in self.bindings.items()
            if _get_configurable_name(name) == configurable
        }

    def drop_parameters(self, *configurables: str) -> Self:
        """Returns a copy that has no binding of these configurables."""
        bindings = {
            name: value
            for name, value in self.bindings.items()
            if _get_configurable_name(name) not in configurables
        }
        return dataclasses.replace(self, bindings=bindings)

    def expand_macros(self, value: Any) -> Any:
        """Returns `value` with each macro replaced by this config's definition of it."""
        match value:
            case Macro(name) if name not in self.bindings:
                raise InputError(f"The gin macro {value} is not defined.")
            case Macro(name):
                return self.expand_macros(self.bindings[name])
            case dict():
                return {key: self.expand_macros(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(map(self.expand_macros, value))
        return value

    def drop_unused_macros(self) -> Self:
        """Returns a copy that defines only the macros that some binding refers to."""
        used = {macro.name for macro in _find_macros(list(self.bindings.values()))}
        names = [name for name in self.bindings if "." in name or name in used]
        return dataclasses.replace(self, bindings={name: self.bindings[name] for name in names})


def _get_configurable_name(binding: str) -> str:
    """Returns 'mlp' for 'encoder.mlp.hidden', and '' for a macro."""
    return binding.rpartition(".")[0].rpartition(".")[2]


def _find_macros(value: Any) -> Iterator[Macro]:
    if isinstance(value, Macro):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_macros(item)


def _parse_statements(text: str, origin: object) -> list[Any]:
    try:
        return list(config_parser.ConfigParser(text, _ParserDelegate()))
    except (SyntaxError, tokenize.TokenError, ValueError) as error:
        raise InputError(f"In {origin}: {' '.join(str(error).split())}") from None


def _find_include(filename: str, include_directory: Path, origin: object) -> Path:
    for directory in (include_directory, Path(), PRESET_DIRECTORY):
        if (directory / filename).is_file():
            return directory / filename
    raise InputError(f"In {origin}: Cannot find the included file {filename}.")


def list_presets(directory: Path = PRESET_DIRECTORY) -> list[str]:
    """Returns the names of the gin files in `directory`, without their suffix."""
    return sorted(path.stem for path in directory.glob("*.gin"))


def find_gin_file(name: PathLike, directory: Path = PRESET_DIRECTORY) -> Path:
    """Returns the path of a gin file, given that path or the name of a file in `directory`."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    stem, presets = os.fspath(name).removesuffix(".gin"), list_presets(directory)
    if stem not in presets:
        raise InputError(f"No gin file {name}. The presets are: {', '.join(presets)}.")
    return directory / f"{stem}.gin"


def shorten_binding_name(name: str) -> str:
    """Removes the prefix of a run's settings, so that 'train.seed' becomes 'seed'."""
    return name.removeprefix("train.").removeprefix("train_online.")
