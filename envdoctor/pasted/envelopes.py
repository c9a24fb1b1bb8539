"""The text inside a notebook, a saved e-mail, or strings of JSON or of Python's repr."""

import json
import re
from collections.abc import Iterator
from itertools import chain

from envdoctor.model.fact import Json
from envdoctor.pasted.prefixes import LEVEL, STAMP, without_prefix

_LARGEST_ENVELOPE = 32 << 20
_MAIL_HEADER = re.compile(r"From |[A-Z][\w-]{1,40}: ")
_ENCODED_MAIL = re.compile(r"^Content-Transfer-Encoding: (?:quoted-printable|base64)", re.MULTILINE | re.IGNORECASE)
_JSON_STRING = re.compile(r'"([^"\\\n]*(?:\\.[^"\\\n]*)*)("?)')
_JSON_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|[nrt"\'\\/])')
_LOOKS_LIKE_JSON = re.compile(r'\s*(?:\{\s*"|\[\s*[{"]|")')
# One line of a text that was stored as a list of lines, as in Ansible's `stdout_lines`.
_LISTED_LINE = re.compile(r'\s+"([^"\\]*)",?\s*')
_MESSAGE_KEY = re.compile(r'"(?:log|msg|message|MESSAGE|text\w{0,20})" ?: ?(?=")')
ESCAPED_REPORT = re.compile(r'_version\\+(?:"|u0022)|\\n\{"schema_version|\\n {1,9}"envdoctor_version')


def opened(blocks: Iterator[str]) -> Iterator[str]:
    """What a notebook or an e-mail holds. Any other text passes as it is."""
    first = next(filter(None, blocks), "")
    if first.lstrip().startswith("{") and '"cells"' in first:
        contents_of = _notebook_text
    elif _MAIL_HEADER.match(first) and "MIME-Version:" in first and _ENCODED_MAIL.search(first):
        contents_of = _mail_text
    else:
        return chain([first], blocks)
    held, size = [first], len(first)
    for block in blocks:
        held.append(block)
        size += len(block)
        if size > _LARGEST_ENVELOPE:
            return chain(held, blocks)
    contents = contents_of("".join(held))
    return iter(held if contents is None else [contents])


def _notebook_text(text: str) -> str | None:
    """What the cells printed, and a report in one. Other source may name errors and versions that never occurred."""
    try:
        return "\n".join(part for cell in json.loads(text, strict=False)["cells"] for part in _cell_text(cell))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _cell_text(cell: Json) -> Iterator[str]:
    source = "".join(cell.get("source", ""))
    if cell.get("cell_type") != "code" and "envdoctor_version" in source:
        yield source
    outputs = cell.get("outputs", ())
    # A stream is cut into outputs wherever it was flushed.
    for name in dict.fromkeys(output.get("name") for output in outputs if "text" in output):
        yield "".join("".join(output.get("text", "")) for output in outputs if output.get("name") == name)
    for output in outputs:
        data = output.get("data", {})
        if "application/json" in data:
            yield json.dumps(data["application/json"])
        yield "".join(data.get("text/markdown") or data.get("text/plain", ""))
        if "ename" in output:
            yield from output.get("traceback") or [f"{output['ename']}: {output.get('evalue')}"]


def _mail_text(text: str) -> str | None:
    """Its body and its attachments, as far as they are text."""
    import email

    try:
        parts = email.message_from_bytes(text.encode("utf-8", "replace")).walk()
        wanted = [part for part in parts if part.get_content_subtype() in ("plain", "markdown", "json", "x-log")]
        bodies = [part.get_payload(decode=True) for part in wanted]
    except RecursionError:
        return None
    return "\n".join(body.decode("utf-8", "replace") for body in bodies if isinstance(body, bytes)) or None


def unquoted(text: str) -> str:
    """The text inside logs that were written as JSON or as Python's repr."""
    if "\\" not in text and '{"' not in text:
        return text
    return "\n".join(map(_unquoted_line, text.split("\n")))


def _unquoted_line(line: str) -> str:
    if '"' not in line and "\\" not in line:
        return line
    if listed := _LISTED_LINE.fullmatch(line):
        return listed[1]
    record = line if _LOOKS_LIKE_JSON.match(line) else without_prefix(line)
    if _LOOKS_LIKE_JSON.match(record) and ("\\" in record or _MESSAGE_KEY.search(record)):
        return "\n".join(_unescape(text).removesuffix("\n") for text in _contents(record))
    if ESCAPED_REPORT.search(line):
        return _unescape(line)
    # A Windows path has `\n` too, as in `\numpy`, but there the backslashes stand before other letters as well.
    breaks = line.count("\\n")
    return _unescape(line) if breaks >= 2 and "\\" not in _JSON_ESCAPE.sub("", line).replace("\\x1b", "") else line


def _contents(record: str) -> Iterator[str]:
    """The strings that are not keys. Beside a logger's message, a single word is a label of that message."""
    messages = {key.end() for key in _MESSAGE_KEY.finditer(record)}
    for found in _JSON_STRING.finditer(record):
        text = found[1]
        if record.startswith((":", " :"), found.end()) or re.fullmatch(rf"{STAMP}|(?i:{LEVEL})|stdout|stderr", text):
            continue
        if not messages or found.start() in messages or " " in text:
            yield text


def _unescape(text: str) -> str:
    return _JSON_ESCAPE.sub(lambda found: "'" if found[0] == "\\'" else json.loads(f'"{found[0]}"'), text)
