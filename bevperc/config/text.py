"""The two kinds of config text, read as plain data. Neither is ever executed."""

import ast
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from bevperc.errors import ConfigError

MAX_BYTES = 2**20  # A training config has 30 kB.
MAX_VALUES = 10**5  # YAML's aliases let a few lines stand for billions.
MAX_RANGE = 1024  # A `range` lists GPUs, columns or layers.
USE_THE_DUMP = "Give the flat config that training wrote to its run folder."


class _Loader(yaml.SafeLoader):
    """PyYAML would silently keep the last of two lines that set the same thing."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# PyYAML follows YAML 1.1, in which 1e-3 is a string.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_small(file: Path) -> bytes:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ConfigError("It is over 1 MB, so it cannot be the right file.")
        return file.read_bytes()
    except OSError as error:
        raise ConfigError(f"It cannot be read: {error.strerror}.") from error


def parse_yaml(content: bytes) -> dict[str, Any]:
    try:
        settings = yaml.load(content, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"It is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise ConfigError("It must hold `setting: value` lines.")
    values: list[Any] = [settings]
    for value in values:
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        if len(values) > MAX_VALUES:
            raise ConfigError(f"It has over {MAX_VALUES} values.")
    return settings


def parse_python(content: bytes | str) -> dict[str, Any]:
    """The assignments that mmcv and mmengine dump."""
    try:
        statements = ast.parse(content).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ConfigError(f"It is not valid Python in UTF-8: {error}") from error
    settings = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id="_base_")]):
                raise ConfigError(f"It inherits from other files through `_base_`. {USE_THE_DUMP}")
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                settings[name] = _value(value)
            case ast.Expr(value=ast.Constant()):  # A docstring.
                pass
            case _:
                raise _not_flat(statement)
    return settings


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand) if isinstance(number := _value(operand), int | float):
            return -number
        case ast.Name(id="inf" | "nan" as name):
            return float(name)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_value(item) for item in items]
        case ast.Call(func=ast.Name(id="set"), args=[], keywords=[]):
            return []
        case ast.Call(func=ast.Name(id="list" | "tuple"), args=[ast.Call(func=ast.Name(id="range")) as inner]):
            return _value(inner)
        case ast.Call(func=ast.Name(id="range"), args=[_, *_] as ends, keywords=[]):
            with suppress(TypeError, ValueError, OverflowError):
                if len(numbers := range(*map(_value, ends))) <= MAX_RANGE:
                    return list(numbers)
        case ast.Dict(keys=keys, values=values) if all(keys):
            return {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id="dict"), args=[ast.Dict() as literal], keywords=[]):
            return _value(literal)
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords) if all(k.arg for k in keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords}
    assert node
    raise _not_flat(node)


def _not_flat(node: ast.expr | ast.stmt) -> ConfigError:
    return ConfigError(f"Line {node.lineno} holds code, which is never run: {ast.unparse(node)[:60]!r}. {USE_THE_DUMP}")
