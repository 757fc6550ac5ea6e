import pytest

from opgraph.errors import InputError, resolve_name
from opgraph.files import read_json, write_atomically


def test_a_byte_order_mark_changes_nothing(tmp_path):
    (tmp_path / "a.json").write_bytes(b'\xef\xbb\xbf{"a": 1}\r\n')
    assert read_json(tmp_path / "a.json") == {"a": 1}


def test_a_failed_write_leaves_no_partial_file(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(InputError, match="Cannot write"):
        write_atomically(tmp_path / "taken", "text")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_names_ignore_case_and_suggest_the_nearest():
    assert resolve_name("HEFT", ["heft", "peft"], "strategy") == "heft"
    with pytest.raises(InputError, match="Did you mean 'resnet50'"):
        resolve_name("resnet5", ["vit", "resnet50"], "model")
