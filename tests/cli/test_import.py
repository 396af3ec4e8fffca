import json
import shutil

import pytest
import yaml

from tests.script import claim_object, pod_object
from tests.tools import CAPTURES, answer, dra_store

STEP = CAPTURES / "v1.34/03-two-drivers"


def names(view, data):
    return sorted(each["name"] for each in answer(view, "--data", data)["items"])


@pytest.mark.parametrize("file", ["dra_manager_state", "allocated_pods_state", "objects.json"])
def test_one_damaged_file_is_named_and_nothing_is_imported(file, tmp_path):
    data, folder = tmp_path / "data", shutil.copytree(STEP, tmp_path / "step")
    before = answer("import", "--data", data, CAPTURES / "v1.34/01-one-pod-one-claim")["sequence"]
    (folder / file).write_bytes((folder / file).read_bytes()[:200])

    result = dra_store("import", "--data", data, folder)

    assert (result.exit_code, file in result.stderr) == (2, True)
    assert answer("status", "--data", data)["sequence"] == before


def test_a_folder_ends_what_it_lacks_and_a_manifest_alone_does_not(tmp_path):
    data, folder = tmp_path / "data", tmp_path / "folder"
    folder.mkdir()
    (tmp_path / "first.json").write_text(json.dumps(pod_object("first")))
    (folder / "second.json").write_text(json.dumps(pod_object("second")))
    answer("import", "--data", data, tmp_path / "first.json", STEP / "dra_manager_state")

    answer("import", "--data", data, folder / "second.json")
    assert names("pods", data) == ["first", "second"]
    answer("import", "--data", data, folder)
    assert names("pods", data) == ["second"]
    assert names("claims", data) == ["mixed", "shared", "single"], "an absent file ends nothing"


def test_manifests_are_read_as_people_have_them(tmp_path):
    documents = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml"}}, pod_object("p", ["c"])]
    documents.append({"apiVersion": "v1", "kind": "List", "items": [claim_object("c", ["p"])]})
    clean, messy = tmp_path / "clean.json", tmp_path / "from windows.YAML"
    clean.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": documents}))
    messy.write_bytes(yaml.safe_dump_all(documents).replace("\n", "\r\n").encode("utf-8-sig"))

    assert answer("import", "--data", tmp_path / "data", clean)["events_logged"] > 0
    assert answer("import", "--data", tmp_path / "data", messy)["events_logged"] == 0


def test_history_grows_forward_and_is_of_one_node(tmp_path):
    answer("import", "--data", tmp_path, "--time", "2026-03-01T02:00:00Z", STEP)

    assert (
        "only grows forward" in dra_store("import", "--data", tmp_path, "--time", "2026-02-01T00:00:00Z", STEP).stderr
    )
    assert "is of node lab-node" in dra_store("import", "--data", tmp_path, "--node", "other", STEP).stderr
    assert "no time zone" in dra_store("import", "--data", tmp_path, "--time", "2026-03-01T03:00:00", STEP).stderr
    assert "earliest moment" in dra_store("claims", "--data", tmp_path, "--at", "2026-02-01T00:00:00Z").stderr
