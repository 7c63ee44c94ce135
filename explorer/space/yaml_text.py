"""Parsing YAML. It is imported on first use, since a search space from Python needs no parser."""

import re
from typing import Any, ClassVar

import yaml

from explorer.catalog.values import fold
from explorer.errors import InputError


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, for each option's type to read.

    YAML's own guesses make `1e-3` a string, `010` eight and the label `no` false.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name = fold(str(key.value))
            if name in lines:
                problem = f"The key {key.value!r} is already on line {lines[name]}. Keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[name] = key.start_mark.line + 1
        return node


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"(?i)(~|null|)$"), None)
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"<<$"), ["<"])


def parse_yaml(source: bytes | str, origin: str) -> tuple[yaml.Node | None, Any]:
    """Return the node tree, which knows the lines, and the data."""
    try:
        loader = _TextLoader(source)
        root = loader.get_single_node()
        return root, None if root is None else loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        if error.context is None and str(error.problem).startswith("The key"):
            raise InputError(f"{origin}{line}: {error.problem}.") from None
        begun = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
        context = f" ({error.context}{begun})" if error.context else ""
        raise InputError(
            f"{origin}{line}: This is not valid YAML: {error.problem}{context}. "
            "Indent with spaces, close each bracket, and quote text that holds a colon."
        ) from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{origin}: Position {error.position} is not UTF-8 text. Save the file as UTF-8."
        ) from None
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{origin}: A value does not fit its !!tag ({error}). Remove the tag."
        ) from None
    except RecursionError:
        raise InputError(f"{origin}: The brackets nest too deeply for a search space.") from None


def line_of(node: yaml.Node, place: tuple[str | int, ...]) -> int:
    """The line, from 1, of the value at this place, or of the nearest that encloses it."""
    line = node.start_mark.line
    for part in place:
        if isinstance(node, yaml.MappingNode):
            found = [pair for pair in node.value if fold(str(pair[0].value)) == part]
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            found = [(item, item) for item in node.value[part : part + 1]]
        else:
            break
        if found:
            key, node = found[-1]
            line = key.start_mark.line
    return line + 1
