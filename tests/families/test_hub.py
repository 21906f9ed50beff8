"""Fetching from a stand-in for the hub, on loopback."""

from tests.families.hub_server import FIRST, SECOND
from tests.stored import FORMAT_1


def test_only_the_files_that_are_needed_are_fetched_and_a_second_start_works_offline(hub):
    assert hub.open() == ["model", FIRST]
    assert [name for _, name in hub.fetched] == ["config.json", "spiece.model", "model.safetensors"]
    assert hub.open(HF_HUB_OFFLINE="1") == ["model", FIRST]
    hub.shutdown()
    hub.server_close()
    assert hub.open() == ["model", FIRST]


def test_all_files_are_of_one_commit_even_if_the_branch_moves_meanwhile(hub):
    hub.moves_after = {"config.json": {"main": SECOND}}
    assert hub.open() == ["model", FIRST]
    assert (FIRST, "model.safetensors") in hub.fetched
    assert hub.open(HF_HUB_OFFLINE="1") == ["model", FIRST]


def test_a_second_start_asks_the_hub_only_for_the_commit(hub):
    hub.open()
    hub.asked.clear()
    assert hub.open() == ["model", FIRST]
    assert [path for path in hub.asked if "/org/" in path] == [
        "/org/model/resolve/main/config.json"
    ]


def test_a_mirrors_bare_404_means_that_the_model_has_no_such_file(hub):
    hub.is_mirror = True
    assert hub.open() == ["model", FIRST]


def test_a_revision_is_a_branch_or_a_commit(hub):
    assert hub.open("org/model@v2") == ["model", SECOND]
    assert hub.open(f"org/model@{SECOND}", HF_HUB_OFFLINE="1") == ["model", SECOND]
    assert "no such branch, tag or commit" in hub.open("org/model@v3")
    assert "HF_HUB_OFFLINE is set" in hub.open(HF_HUB_OFFLINE="1")


def test_a_failed_download_of_a_new_commit_leaves_the_old_one_in_use(hub):
    hub.open()
    hub.refs["main"], hub.failing = SECOND, {"model.safetensors"}
    assert hub.open() == hub.open(HF_HUB_OFFLINE="1") == ["model", FIRST]
    hub.failing = set()
    assert hub.open() == hub.open(HF_HUB_OFFLINE="1") == ["model", SECOND]


def test_what_cannot_be_served_is_refused_before_its_weights_are_fetched(hub):
    assert "check its spelling, or set HF_TOKEN" in hub.open("org/mdoel")
    hub.commits[FIRST]["config.json"] = b'{"model_type": "whisper"}'
    assert "model_type 'whisper' is not supported" in hub.open()
    assert hub.fetched == [(FIRST, "config.json")]


def test_a_sut_is_fetched_with_its_calibration_or_not_at_all(hub):
    hub.commits[FIRST] = {path.name: path.read_bytes() for path in FORMAT_1.iterdir()}
    hub.failing = {"calibration.json"}
    assert "cannot fetch calibration.json" in hub.open()
    hub.failing = set()
    assert hub.open() == ["model", FIRST]
    assert {name for _, name in hub.fetched} == hub.commits[FIRST].keys() - {
        "pairs.tsv",
        "training-state.pt",
    }
