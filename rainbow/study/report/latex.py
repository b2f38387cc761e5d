"""Text as ASCII that LaTeX sets with no package."""

import re
import unicodedata


def _commands(table: str, form: str) -> dict[str, str]:
    """Each word of `table` is a character, and then the name of its command."""
    return {word[0]: form % word[1:] for word in table.split()}


_MATHS = """
    αalpha βbeta γgamma δdelta εepsilon ϵepsilon ζzeta ηeta θtheta ϑvartheta ιiota κkappa λlambda μmu νnu ξxi πpi ρrho
    σsigma ςvarsigma τtau υupsilon φphi ϕphi χchi ψpsi ωomega
    ΓGamma ΔDelta ∆Delta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega
    →rightarrow ←leftarrow ↔leftrightarrow ↑uparrow ↓downarrow ⇒Rightarrow ±pm ∓mp ×times ÷div ·cdot •bullet ∗ast
    ≤leq ≥geq ≠neq ≈approx ∼sim ≡equiv ∝propto ∞infty √surd ∇nabla ∂partial ∈in ∅emptyset ¬neg ∑Sigma ℓell ⋆star
"""
_TEXT = r"""
    \textbackslash ~textasciitilde ^textasciicircum <textless >textgreater |textbar `textasciigrave
    ßss æae ÆAE œoe ŒOE øo ØO łl ŁL ıi †dag ‡ddag §S °textdegree £pounds €texteuro ©copyright …ldots
    –textendash —textemdash ‘textquoteleft ’textquoteright “textquotedblleft ”textquotedblright
"""
_ESCAPES = (
    {character: "\\" + character for character in "&%$#_{}"}
    | {"[": "{[}", "*": "{*}"}  # after a row's end, these two would be read as its options
    | {"−": "$-$", "⁄": "/", "‐": "-"}
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))  # Greek letters that have no command
    | _commands(_MATHS, r"$\%s$")
    | _commands(_TEXT, r"\%s{}")
)
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327", "`'^~=u.\"rHvdc", strict=True)
)
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}


def latex_text(text: str) -> str:
    escaped = "".join(map(_escape, unicodedata.normalize("NFC", " ".join(text.split()))))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would make a dash


def _escape(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if " " <= character <= "~":
        return character
    if unicodedata.category(character) in ("Cc", "Cf"):  # these show nothing
        return ""
    parts = unicodedata.normalize("NFKD", character)
    letter, marks = parts[0], parts[1:]
    if marks and letter.isascii() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
        return letter
    if parts != character and all(part.isascii() or part in _ESCAPES for part in parts):  # such as ², ½ or µ
        plain = "".join(map(_escape, parts))
        script = _SCRIPTS.get(unicodedata.decomposition(character).split()[0])
        return f"{script}{{{plain}}}" if script else plain
    # XeLaTeX and LuaLaTeX take it from the document's font. pdfLaTeX cannot, and shows its number.
    return rf'\ifdefined\Umathcode\symbol{{"{ord(character):04X}}}\else(U+{ord(character):04X})\fi{{}}'
