import pytest

from rainbow.errors import BadInput
from rainbow.settings.files import read_text
from tests.study.builders import write_run

TEXTS = ["", "é", "Größe €5 “x”", "fu\xadll", "x\u200b", "模型 β 🙂", "# encoding: cp1252\nñ", "#### ==== é\n" * 3]


@pytest.mark.parametrize("text", TEXTS, ids=ascii)
def test_a_users_file_reads_the_same_in_every_encoding(tmp_path, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        if text.encode(encoding, errors="replace").decode(encoding) == text:
            (tmp_path / "file").write_bytes(text.replace("\n", "\r\n").encode(encoding))
            assert read_text(tmp_path / "file", 1000) == text, encoding


@pytest.mark.parametrize(
    "data",
    [
        "模型、スコア".encode("shift_jis"),
        "база".encode("cp1251"),
        "模型".encode("gbk"),
        "n = 1".encode("utf-16-le"),
        b"\x81\x8d",
    ],
    ids=ascii,
)
def test_other_encodings_are_refused_and_not_guessed(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(BadInput, match="save it as UTF-8"):
        read_text(tmp_path / "file", 1000)


@pytest.mark.parametrize("other", ["cafe\u0301-2", "CAFÉ-2", "café–2", "café\u2011２", "caf\xadé-2\u2060"], ids=ascii)
def test_labels_that_look_the_same_are_one_variant(tmp_path, command, other):
    write_run(tmp_path, "café-2", seed=1)
    write_run(tmp_path, other, seed=2)
    assert "is the only variant" in command("compare", tmp_path, "--against", other)


def test_a_sweep_file_finds_its_variant_however_the_name_is_encoded(tmp_path, command, refusal):
    file, text = tmp_path / "sweep.toml", 'games = "pong"\nvariants = ["cafe\u0301"]\n[overrides."café"]\nn_step = 5\n'
    arguments = ["sweep", file, "--preset", "smoke", "--out", tmp_path / "out", "--dry-run"]
    file.write_text(text, encoding="utf-8")
    assert "1 to start" in command(*arguments)
    file.write_text(text + '[overrides."cafe\u0301"]\nn_step = 6\n', encoding="utf-8")
    assert r"'cafe\u0301' and 'caf\xe9' would count as one" in refusal(*arguments)
