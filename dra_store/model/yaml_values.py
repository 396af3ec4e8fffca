"""YAML as kubectl reads it: plain JSON values, within limits. Importing this imports PyYAML."""

from dataclasses import dataclass
from typing import Any

import yaml

from dra_store.model.documents import MAX_DEPTH, TOO_DEEP

# YAML costs far more time and memory to read than JSON.
MAX_YAML_BYTES = 16 * 2**20
# How much aliases may add to a file, counting each value as its text and a few bytes more.
MAX_ALIASED_BYTES = 4 * 2**20
_BYTES_PER_VALUE = 8
_HINTS = {
    "\t": "Indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "Replace the no-break space with a plain one",
    "```": "Remove the Markdown fence",
}


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """JSON's keys are text, whatever they look like."""
        if not isinstance(node, yaml.MappingNode):
            raise ValueError("a !!map or !!set tag is on something else")
        self.flatten_mapping(node)
        return {self.construct_scalar(key): self.construct_object(value, deep) for key, value in node.value}


def _construct_text(loader: _Loader, node: yaml.ScalarNode) -> str:
    return str(loader.construct_scalar(node))


def _construct_number(loader: _Loader, node: yaml.ScalarNode) -> object:
    # To PyYAML `12:30:45` is a number in base 60. To kubectl it is text, as a bus or MAC address should be.
    if ":" in node.value:
        return _construct_text(loader, node)
    return loader.construct_yaml_int(node) if node.tag.endswith("int") else loader.construct_yaml_float(node)


for _tag in ("timestamp", "value", "merge"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _construct_text)
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _construct_number)


def parse_yaml(content: bytes) -> list[Any]:
    """One value for each document, None for an empty one. Raises ValueError, with the line if known."""
    if len(content) > MAX_YAML_BYTES:
        raise ValueError(f"not JSON, and YAML is read up to {MAX_YAML_BYTES // 2**20} MiB: use kubectl -o json")
    try:
        _check_structure(content)
        return list(yaml.load_all(content, _Loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        if "nesting depth" in str(error.problem):  # Looking ahead, libyaml can meet its own limit first.
            raise ValueError(where + TOO_DEEP) from None
        problem = f"{error.problem} {error.context or ''}".strip()
        raise ValueError(f"{where}not valid YAML: {problem}{_hint(content, mark.line if mark else 0)}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"byte {error.position}: {error.reason}: save the file as UTF-8 text") from None
    except LookupError:
        raise ValueError("not valid YAML: a value does not fit its tag") from None


def _hint(content: bytes, line_index: int) -> str:
    """The parser's message does not name what usually comes from pasting, on that line or the one before."""
    lines = b"".join(content.split(b"\n", line_index + 1)[max(line_index - 1, 0) : line_index + 1])
    return next((f". {hint}" for text, hint in _HINTS.items() if text.encode() in lines), "")


@dataclass(slots=True)
class _Extent:
    """A value as it will be once aliases are expanded. `keys` is None unless it is a mapping."""

    anchor: str | None = None
    size_bytes: int = _BYTES_PER_VALUE
    depth: int = 0
    children: int = 0
    keys: set[str] | None = None


def _check_structure(content: bytes) -> None:
    """Works on the parser's events, since building a deeply nested value overflows the C stack."""
    parents = [_Extent()]
    anchors: dict[str, _Extent] = {}
    aliased_bytes = 0
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            parents.append(_Extent(event.anchor, depth=1, keys=set() if is_mapping else None))
            _check_depth(len(parents) - 1, event)
            continue
        if isinstance(event, yaml.ScalarEvent):
            _check_key(parents[-1], event)
            value = _Extent(event.anchor, _BYTES_PER_VALUE + len(event.value))
        elif isinstance(event, yaml.CollectionEndEvent):
            value = parents.pop()
        elif isinstance(event, yaml.AliasEvent):
            value = _resolve(event, anchors, MAX_ALIASED_BYTES - aliased_bytes)
            aliased_bytes += value.size_bytes
            _check_depth(len(parents) - 1 + value.depth, event)
        else:
            anchors.clear()  # A document begins or ends.
            continue
        if value.anchor:
            anchors[value.anchor] = value
        parent = parents[-1]
        parent.children += 1
        parent.size_bytes += value.size_bytes
        parent.depth = max(parent.depth, value.depth + 1)


def _resolve(alias: yaml.AliasEvent, anchors: dict[str, _Extent], allowed_bytes: int) -> _Extent:
    if alias.anchor is None or alias.anchor not in anchors:
        raise _refusal(alias, f"alias *{alias.anchor} names no anchor that ends before it")
    if anchors[alias.anchor].size_bytes > allowed_bytes:
        raise _refusal(alias, f"aliases expand to more than {MAX_ALIASED_BYTES // 2**20} MiB")
    return anchors[alias.anchor]


def _check_depth(depth: int, event: yaml.Event) -> None:
    if depth > MAX_DEPTH:
        raise _refusal(event, TOO_DEEP)


def _check_key(parent: _Extent, scalar: yaml.ScalarEvent) -> None:
    """The last of two equal keys would win, and so the second of two objects would erase the first."""
    if parent.keys is None or parent.children % 2 or scalar.value == "<<":
        return
    if scalar.value in parent.keys:
        raise _refusal(scalar, f"{scalar.value!r:.80} appears twice: remove one, or put `---` between objects")
    parent.keys.add(scalar.value)


def _refusal(event: yaml.Event, problem: str) -> ValueError:
    return ValueError(f"line {event.start_mark.line + 1}: {problem}" if event.start_mark else problem)
