"""`python -m tests.api_reference` writes docs/api.md from the docstrings of the exported names."""

import dataclasses
import inspect
import re
import textwrap
from pathlib import Path

import explorer

FILE = Path(__file__).parents[1] / "docs/api.md"
START = """# API reference

These are all the names that `import explorer` offers. This page is generated from their docstrings.
[Your own layer](own-layers.md#recurrences) shows the recurrences of `explorer.ops` in use.
"""


def signature(name, function):
    given = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in given.parameters.values()
        if parameter.name != "self"
    ]
    text = name + str(given.replace(parameters=parameters, return_annotation=given.empty))
    text = re.sub(r"PosixPath\((.*?)\)", r"\1", text)
    return "```text\n" + textwrap.fill(text, 100, subsequent_indent="    ") + "\n```"


def described(value):
    """The docstring, with the entries under Args and Raises as lists."""
    text = re.sub(r"\n {8}(?=\S)", " ", inspect.getdoc(value))
    text = re.sub(r"^    ([\w, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^(Args|Raises):$", r"\1:\n", text, flags=re.MULTILINE).replace(
        "Args:", "Arguments:"
    )


def fields(value):
    """A result's fields, each with the comment that stands above it."""
    pattern = r"((?:^    #.*\n)*)^    ([a-z]\w*): ([^=\n]*[^=\s])"
    found = re.findall(pattern, inspect.getsource(value), re.MULTILINE)
    lines = (
        f"- `{name}: {kind}` {' '.join(note.replace('#', '').split())}"
        for note, name, kind in found
    )
    return "\n".join(line.replace('"', "").rstrip() for line in lines)


def exported(module=explorer, prefix=""):
    """Yield every public name with its value. A module is followed by its own names."""
    for name in module.__all__:
        value = getattr(module, name)
        yield prefix + name, value
        if inspect.ismodule(value):
            yield from exported(value, f"{prefix}{name}.")


def sections():
    values = {name: value for name, value in exported() if name[0] != "_"}
    for name, value in sorted(values.items(), key=lambda entry: inspect.isclass(entry[1])):
        yield f"## `{name}`"
        if inspect.isfunction(value):
            yield signature(name, value)
        yield described(value)
        if dataclasses.is_dataclass(value):
            yield fields(value)
        for own, method in vars(value).items() if inspect.isclass(value) else ():
            if inspect.isfunction(method) and own[0] != "_":
                yield from (signature(f"{name}.{own}", method), described(method))


def page():
    return "\n\n".join([START.rstrip(), *sections()]) + "\n"


if __name__ == "__main__":
    FILE.write_text(page(), "utf-8")
