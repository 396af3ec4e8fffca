import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import yaml

from dra_store.errors import InvalidInputError
from dra_store.manifests import MAX_FILE_BYTES, read_documents, read_manifest

POD_YAML = """\
apiVersion: v1
kind: Pod
metadata:
  name: web
  creationTimestamp: 2026-01-02T03:04:05Z
spec:
  containers:
  - name: main
    resources: {requests: {cpu: 0.1}}
"""
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "web", "creationTimestamp": "2026-01-02T03:04:05Z"},
    "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "100m"}}}]},
}
POD_LIST = {"apiVersion": "v1", "items": [POD], "kind": "List"}
NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}}
BARE_POD = {"metadata": POD["metadata"], "spec": POD["spec"]}


@pytest.fixture
def save(tmp_path):
    def save(content, name="objects.yaml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", POD_YAML),
        ("a.yaml", f"---\n# Nothing here.\n---\n{yaml.dump(NAMESPACE)}---\n{POD_YAML}---\n"),
        ("a.yaml", yaml.dump(POD_LIST)),
        ("a", json.dumps(POD, indent="\t")),
        ("a.json", json.dumps({"apiVersion": "v1", "kind": "PodList", "items": [BARE_POD]})),
        ("a.json", json.dumps({**POD_LIST, "items": [NAMESPACE, POD_LIST]})),
        ("a.json", f"{json.dumps(NAMESPACE)}\n{json.dumps(POD)}\n"),
        ("a.json", json.dumps([POD])),
    ],
    ids=["yaml", "documents", "list", "tabs", "typed-list", "nested-list", "json-stream", "array"],
)
def test_a_pod_reads_the_same_however_it_was_saved(save, name, text, encoding):
    manifest = read_manifest(save(text.replace("\n", "\r\n").encode(encoding), name))
    [pod] = manifest.objects
    assert manifest.is_kubernetes
    assert pod.metadata.creation_timestamp == datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert pod.desired.containers["main"].requests["cpu"].nanos == 100_000_000


@pytest.mark.parametrize(
    ("content", "is_kubernetes"),
    [
        ({**POD_LIST, "items": []}, True),
        ({"apiVersion": "v1", "kind": "PodList", "items": None}, True),
        (NAMESPACE, True),
        ({"podResources": [{"name": "web"}]}, False),
        ({"apiVersion": "v2", "name": "a-helm-chart"}, False),
        ({}, False),
        ([1, 2], False),
    ],
)
def test_a_list_of_nothing_is_told_from_an_unrelated_file(save, content, is_kubernetes):
    manifest = read_manifest(save(json.dumps(content), "a.json"))
    assert (manifest.objects, manifest.is_kubernetes) == ([], is_kubernetes)


def test_documents_come_with_their_positions(save):
    path = save(yaml.dump_all([NAMESPACE, None, POD_LIST]))
    assert [(each.file, each.position, each.content) for each in read_documents(path)] == [
        (str(path), "document 1", NAMESPACE),
        (str(path), "document 3, items[0]", POD),
    ]


def test_yaml_gives_the_values_that_kubectl_would_send(save):
    text = "base: &base {a: 1, b: 2}\nmerged: {<<: *base, b: 3}\n1: 2026-01-02\nbus: 12:30:45\nsign: =\n"
    [document] = read_documents(save(text))
    assert document.content == {
        "base": {"a": 1, "b": 2},
        "merged": {"a": 1, "b": 3},
        "1": "2026-01-02",
        "bus": "12:30:45",
        "sign": "=",
    }


def test_half_a_surrogate_pair_becomes_the_replacement_character(save):
    path = save(json.dumps({**POD, "metadata": {"name": "a\ud800\U0001f600"}}), "a.json")
    assert read_manifest(path).objects[0].metadata.name == "a\ufffd\U0001f600"


def test_an_error_names_the_file_the_document_and_the_field(save):
    path = save(yaml.dump_all([NAMESPACE, {**POD_LIST, "items": [POD, {**POD, "spec": {"containers": 1}}]}]))
    with pytest.raises(InvalidInputError) as raised:
        read_manifest(path)
    assert str(raised.value).startswith(f"{path}: document 2, items[1]: spec.containers: expected `array`")
    assert (raised.value.facts["file"], raised.value.facts["field"]) == (str(path), "spec.containers")


@pytest.mark.parametrize(("name", "dump"), [("a.json", json.dumps), ("a.yaml", yaml.dump)])
def test_a_list_from_kubectl_that_was_cut_short_anywhere_is_refused(save, name, dump):
    text = dump(POD_LIST).rstrip()
    for length in range(len(text)):
        with pytest.raises(InvalidInputError, match=name):
            read_manifest(save(text[:length], name))


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
ALIAS_TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
BAD_FILES = {
    "empty": ("a.yaml", "# Only a comment.\n---\n", "empty"),
    "prose": ("a.yaml", "No resources found", "expected an object"),
    "syntax": ("a.yaml", "a: 1\n\tb: 2\n", "line 2, column 1: not valid YAML"),
    "tab": ("a.yaml", "a:\n\tb: 2\n", "spaces, not tabs"),
    "no-break-space": ("a.yaml", "a:\u00a01\nb: 2\n", "no-break space"),
    "fence": ("a.yaml", f"```yaml\n{POD_YAML}```\n", "Markdown fence"),
    "latin-1": ("a.yaml", b"a: caf\xe9\n", "save the file as UTF-8"),
    "latin-1-json": ("a.json", b'{"a": "caf\xe9"}', "save the file as UTF-8"),
    "no-separator": ("a.yaml", POD_YAML * 2, "line 10: 'apiVersion' appears twice"),
    "no-kind": ("a.json", json.dumps({**POD_LIST, "items": [BARE_POD]}), r"items\[0\]: expected an object"),
    "deep-yaml": ("a.yaml", "a: " + "[" * 10**6, "100 levels"),
    "deep-blocks": ("a.yaml", "- " * 10**6, "100 levels"),
    "deep-json": ("a.json", "[" * 10**6, "100 levels"),
    "just-too-deep": ("a.json", "[" * 101 + "]" * 101, "100 levels"),
    "deep-aliases": ("a.yaml", ALIAS_TOWER, "100 levels"),
    "many-aliases": ("a.yaml", ALIAS_BOMB, "aliases expand to more than 4 MiB"),
    "long-yaml": ("a.yaml", "a" * (16 * 2**20 + 1), "up to 16 MiB"),
    "circular": ("a.yaml", "a: &a [*a]", r"alias \*a"),
    "python-tag": ("a.yaml", "a: !!python/name:os.getcwd", "not valid YAML"),
    "wrong-tag": ("a.yaml", "a: !!bool perhaps", "does not fit its tag"),
    "list-as-key": ("a.yaml", "name: {{ .Values.name }}", "line 1"),
}


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(save, name, content, cause):
    path = save(content, name)
    with pytest.raises(InvalidInputError, match=cause) as raised:
        read_manifest(path)
    assert raised.value.facts["file"] == str(path)


def test_a_missing_or_oversized_file_is_refused(tmp_path):
    path = tmp_path / "a.json"
    with pytest.raises(InvalidInputError, match="No such file"):
        read_manifest(path)
    with path.open("wb") as stream:
        stream.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InvalidInputError, match="larger than 64 MiB"):
        read_manifest(path)


def test_reading_json_does_not_import_yaml(save):
    script = "import sys, dra_store.manifests as m; m.read_manifest(sys.argv[1]); print('yaml' in sys.modules)"
    path = save(json.dumps(POD), "a.json")
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "False\n"
