import pytest

from vggs.arguments.resolve import read_config
from vggs.utils.errors import VggsError


def test_numbers_are_read_as_typed(tmp_path):
    (tmp_path / "a.yaml").write_bytes(b"\xef\xbb\xbfseed: 010\r\nimages: 1.10\r\nsubject_depth: 2e0\r\n")
    assert read_config(tmp_path / "a.yaml")[0] == {"seed": 10, "images": "1.10", "subject_depth": 2.0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: 1\nseed: 2", "line 2 sets seed a second time"),
        ("subject_depth: 2,6", "not '2,6'"),
        ("{subject_depth: 2,6}", "unknown setting '6'"),
        ("seed: 3.000", "may mean thousands"),
        ("seed: 1:30", "not '1:30'"),
    ],
)
def test_ambiguous_files_are_refused(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(VggsError, match=cause):
        read_config(tmp_path / "a.yaml")
