"""Words from a stranger's text, as they may be repeated: one short line, without its links and its advice."""

import re

_LONGEST = 240
_LINK = re.compile(r"(?:\b[a-z+]{2,12}://|\bwww\.)\S*", re.IGNORECASE)
_ADVICE = re.compile(
    r"[.:,;!]?[ `'\"(]{1,3}(?:[Pp]lease|You can|Try|Run|To fix|[Ii]nstall (?:it|with|using)|Get it|Use `"
    r"|(?:with|via|using|run|running):? [`'\"]?(?=pip|conda)|(?:pip3?|conda|uv pip) install|sudo|curl|wget)\b"
)


def quoted(text: str) -> str:
    text = " ".join(text[: 8 * _LONGEST].replace("``", "").split()).lstrip("|-\u2514\u251c ")
    # A message may be nothing but advice.
    advice = next((found for found in _ADVICE.finditer(text) if found.start() > text.find(": ") + 2), None)
    text = "".join(filter(str.isprintable, _LINK.sub("(link)", text[: advice.start()] if advice else text)))
    text = re.sub(r"(?<!\w)@(?=\w)", "(at)", text)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def line_at(text: str, position: int) -> str:
    start = max(0, position - 200)
    return text[start:position].rpartition("\n")[2] + text[position : position + 2000].partition("\n")[0]
