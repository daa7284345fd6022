"""Finds the command, parses its flags, and prints errors without a traceback."""

import importlib
import logging
import pkgutil
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType

from absl import flags

from offline_rep import __version__
from offline_rep.cli import commands
from offline_rep.utils.checks import check_choice
from offline_rep.utils.errors import USER_ERRORS, InputError, get_error_message
from offline_rep.utils.runtime import configure_runtime


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, by default this process's, and returns its exit status."""
    name, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    modules = find_commands()
    try:
        if name in ("-h", "--help", "help"):
            print(_format_overview(modules))
        elif name == "--version":
            print(__version__)
        else:
            check_choice("command", name, modules)
            _run_command(name, modules[name], command_arguments)
    except (*USER_ERRORS, flags.Error) as error:
        message = _rewrite_parameters_as_flags(get_error_message(error), modules)
        print(f"offline-rep: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interruption:
        print(f"offline-rep: Interrupted. {interruption}".strip(), file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def find_commands() -> dict[str, ModuleType]:
    """Returns modules by command name, such as `train_online.py` for `train-online`."""
    return {
        module.name.rstrip("_").replace("_", "-"): importlib.import_module(
            f"{commands.__name__}.{module.name}"
        )
        for module in pkgutil.iter_modules(commands.__path__)
    }


def make_flag_values(command: ModuleType) -> flags.FlagValues:
    """Returns a command's flags, unparsed."""
    values = flags.FlagValues()
    command.define_flags(values)
    return values


def _run_command(name: str, command: ModuleType, arguments: Sequence[str]) -> None:
    values = make_flag_values(command)
    positional_names: Sequence[str] = getattr(command, "ARGUMENTS", ())
    usage = " ".join(["Usage: offline-rep", name, *positional_names, "[flags]"])
    if {"-h", "--help"} & set(arguments):
        print(usage, "", command.__doc__, "", *_format_flag_help(values), sep="\n")
        return
    positionals = values([name, *arguments])[1:]
    if len(positionals) > len(positional_names):
        raise InputError(f"Unexpected argument {positionals[-1]!r}. {usage}")
    if len(positionals) < len(positional_names):
        raise InputError(f"Missing {positional_names[-1]}. {usage}")
    _configure_process()
    command.run(values, *positionals)


def _configure_process() -> None:
    for library in ("absl", "tensorflow"):  # Their warnings concern only their internals.
        logging.getLogger(library).addFilter(lambda record: record.levelno >= logging.ERROR)
    configure_runtime()
    if "" not in sys.path:
        sys.path.append("")  # A user's module may import its siblings at any time.


def _format_overview(modules: Mapping[str, ModuleType]) -> str:
    rows = [
        f"  {name:<14}{str(module.__doc__).splitlines()[0]}" for name, module in modules.items()
    ]
    return "\n".join(
        ["Usage: offline-rep COMMAND [flags]", "", *rows, "", "COMMAND --help lists its flags."]
    )


def _format_flag_help(values: flags.FlagValues) -> list[str]:
    """Omits absl's unindented headings, which name the modules that define the flags."""
    lines = values.get_help(include_special_flags=False).splitlines()
    return [line for line in lines if line.startswith(" ")]


def _rewrite_parameters_as_flags(message: str, modules: Mapping[str, ModuleType]) -> str:
    """Rewrites each `parameter` or `parameter=value` in `message` that is a flag of any command."""
    flag_names = {name for module in modules.values() for name in make_flag_values(module)}

    def format_flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in flag_names:
            return match[0]
        if value in (None, "True"):
            return f"--{name}"
        return f"--no{name}" if value == "False" else f"--{name}={value.strip("'")}"

    return re.sub(r"`(\w+)(?:=([^`]*))?`", format_flag, message)
