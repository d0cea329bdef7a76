"""Build a command's options from the signature and the docstring of the function behind it.

So each option's type, default and description are written once. The function's file is parsed, and
not imported, because importing the engine would make `--help` take a second.
"""

import argparse
import ast
import functools
import importlib.util
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

BAD_INPUT = 2  # the exit status, which is argparse's own
RULES = "ripple_env.core.rules:Rules"

_ARGS_ENTRY = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)
_KEYWORD = re.compile(r"`(\w+)=([^`]*)`")


class Parameter(NamedTuple):
    """A documented parameter of a function, or a field of a dataclass."""

    annotation: str
    default: Any  # None if it has none, or if that is not a literal
    description: str


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line.

    Args:
        description: What the command does.
        function: Where its options are documented, as "module:name".
    """

    def __init__(self, description: str | None, function: str = "") -> None:
        super().__init__(description=description)
        self._function = function

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"error: {message} (see --help)\n")

    def add_option(self, name: str, group: Any = None, function: str = "", **keywords: Any) -> None:
        """Add the flag for one parameter of the command's function.

        Args:
            name: The parameter. A flag that is not given is None, or for a switch, its default.
            group: An argument group to add it to.
            function: Another function to take it from.
            keywords: Further keywords for `add_argument`, such as `metavar`.
        """
        parameter = read_parameters(function or self._function)[name]
        text, flag = _help_text(parameter), as_flag(name)
        if parameter.annotation != "bool":
            keywords["type"] = _converter(parameter.annotation)
        elif parameter.default:
            flag, text = as_flag(f"no_{name}"), f"do not {text.removeprefix('also ')}"
            keywords["action"] = "store_false"
        else:
            keywords["action"] = "store_true"
        (group or self).add_argument(flag, dest=name, help=text, **keywords)

    def add_positional(self, name: str, **keywords: Any) -> None:
        """Add a positional argument for one parameter of the command's function."""
        self.add_argument(name, help=_help_text(read_parameters(self._function)[name]), **keywords)

    def add_worker_options(self) -> None:
        """Add `--workers` and `--scheduler`, which exclude each other."""
        group = self.add_mutually_exclusive_group()
        self.add_option("workers", group)
        self.add_option("scheduler", group, metavar="ADDRESS")

    def add_rule_options(self, players: bool = True) -> None:
        """Add a flag for each field of `Rules`."""
        group = self.add_argument_group("rules")
        for name in read_parameters(RULES):
            if players or name != "players":
                self.add_option(name, group, RULES)


@functools.cache
def read_parameters(function: str) -> dict[str, Parameter]:
    """Return the parameters that "module:name" lists under `Args:`, without importing it."""
    module, _, name = function.partition(":")
    package, *submodules = module.split(".")
    spec = importlib.util.find_spec(package)
    assert spec is not None and spec.origin is not None
    file = Path(spec.origin).parent.joinpath(*submodules).with_suffix(".py")
    nodes = ast.parse(file.read_bytes()).body
    definitions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    definition = [node for node in definitions if node.name == name][-1]  # after any overloads

    declarations = _declarations(definition)
    parameters = {}
    for key, text in _ARGS_ENTRY.findall(str(ast.get_docstring(definition)).partition("Args:")[2]):
        annotation, default = declarations.get(key, (None, None))
        parameters[key] = Parameter(
            ast.unparse(annotation) if annotation else "",
            default.value if isinstance(default, ast.Constant) else None,
            " ".join(text.split()),
        )
    return parameters


def given_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the options that were given. Each is a keyword of the command's function."""
    return {name: value for name, value in vars(options).items() if value is not None}


def given_rules(options: argparse.Namespace) -> dict[str, Any]:
    """Return the rule options that were given, as keywords of `Rules`."""
    rules = read_parameters(RULES)
    return {name: value for name, value in given_options(options).items() if name in rules}


def path(text: str) -> Path:
    """Convert an argument that names a file or a folder, and expand any leading `~`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  (pathlib raises for an unknown user)


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def keywords_to_flags(message: str) -> str:
    """Reword a message for the command line, so that `changed="keep"` becomes --changed keep."""

    def to_flag(keyword: re.Match[str]) -> str:
        value = "" if keyword[2] == "True" else keyword[2].strip('"')
        return f"{as_flag(keyword[1])} {value}".rstrip()

    return _KEYWORD.sub(to_flag, message)


def _declarations(
    definition: ast.FunctionDef | ast.ClassDef,
) -> dict[str, tuple[ast.expr | None, ast.expr | None]]:
    """Return the annotation and the default of each named parameter, or of each field."""
    if isinstance(definition, ast.ClassDef):
        fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
        return {ast.unparse(field.target): (field.annotation, field.value) for field in fields}
    signature = definition.args
    n_required = len(signature.args) - len(signature.defaults)
    defaults = [*[None] * n_required, *signature.defaults, *signature.kw_defaults]
    return {
        parameter.arg: (parameter.annotation, default)
        for parameter, default in zip(
            [*signature.args, *signature.kwonlyargs], defaults, strict=True
        )
    }


def _converter(annotation: str) -> Callable[[str], Any]:
    """Return the function that converts a flag's text, for a parameter with this annotation."""
    converters: dict[str, Callable[[str], Any]] = {"int": int, "float": float, "PathLike": path}
    return converters.get(annotation.removesuffix(" | None"), str)


def _help_text(parameter: Parameter) -> str:
    """Reword a parameter's description in argparse's style, and add its default."""
    text = parameter.description.removesuffix(".")
    text = re.sub(r"`([a-z_]+)`", lambda name: as_flag(name[1]), text).replace("`", "")
    if parameter.default is not None and parameter.annotation != "bool":
        text += f" ({parameter.default})"
    return (text[0].lower() + text[1:]).replace("%", "%%")
