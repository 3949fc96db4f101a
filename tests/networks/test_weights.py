import socket

import pytest
from huggingface_hub import constants

from vggs.priors.weights import WeightsUnavailable, find_weights
from vggs.utils.errors import VggsError


def find(source):
    return find_weights(str(source), "model.safetensors", "--vggt_weights")


def test_size_and_licence_come_before_the_download_which_happens_once(hub, caplog):
    hub.files["facebook/VGGT-1B/model.safetensors"] = b"x" * 20_000_000
    requests_before_notice = []
    caplog.handler.addFilter(lambda record: requests_before_notice.append(list(hub.requests)) or True)
    path = find("facebook/VGGT-1B")
    assert path.stat().st_size == 20_000_000
    assert "0.02 GB" in caplog.messages[0]
    assert "CC BY-NC 4.0" in caplog.messages[0]
    assert [method for method, _ in requests_before_notice[0]] == ["HEAD"]

    hub.requests.clear()
    assert find("facebook/VGGT-1B") == path
    assert not hub.requests


def test_a_refusal_is_one_request_and_one_line(hub):
    with pytest.raises(WeightsUnavailable, match=r"^[^\n]*someone/gated[^\n]*403[^\n]*--vggt_weights[^\n]*$"):
        find("someone/gated")
    assert len(hub.requests) == 1


def test_a_hub_that_never_answers_is_given_up(hub, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        template = f"http://127.0.0.1:{silent.getsockname()[1]}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
        with pytest.raises(WeightsUnavailable, match="timed out"):
            find("facebook/VGGT-1B")


def test_local_files_and_folders_need_no_hub(hub, tiny_checkpoint):
    assert find(tiny_checkpoint) == find(tiny_checkpoint.parent) == tiny_checkpoint
    assert not hub.requests


@pytest.mark.parametrize("source", ["weights/vggt.safetensors", "./weights/vggt", "vggt", "a/b/c"])
def test_a_mistyped_path_is_an_error_not_a_reason_to_go_without(hub, source):
    with pytest.raises(VggsError, match="cannot find") as raised:
        find(source)
    assert not isinstance(raised.value, WeightsUnavailable)
    assert not hub.requests
