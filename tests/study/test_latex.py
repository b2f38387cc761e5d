import sys

import pytest

from rainbow.study.report.latex import latex_text


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("β 0.4→1", r"$\beta$ 0.4$\rightarrow$1"),
        ("DrQ(ε) ± −2×", r"DrQ($\epsilon$) $\pm$ $-$2$\times$"),
        ("Müller, cafe\u0301, Łø", r"M\"{u}ller, caf\'{e}, \L{}\o{}"),
        ("L² β₁ \N{MICRO SIGN}", r"L\textsuperscript{2} $\beta$\textsubscript{1} $\mu$"),
        ("a\u200b\n b --x", "a b -{}-x"),
        ("虹", r'\ifdefined\Umathcode\symbol{"8679}\else(U+8679)\fi{}'),
        ("＄＿\\", r"\$\_\textbackslash{}"),
    ],
)
def test_text_becomes_commands(text, latex):
    assert latex_text(text) == latex


def test_no_character_goes_in_raw():
    latex = latex_text("".join(map(chr, [*range(0x3400), *range(0x3400, sys.maxunicode, 97)])))
    assert latex.isascii() and latex.isprintable()
