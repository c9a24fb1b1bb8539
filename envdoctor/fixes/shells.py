"""How each shell writes a command and a variable. Every value is quoted, so that it stays a value."""

import ntpath
import os
import re
import shlex
import string
import sys
from collections.abc import Sequence

from envdoctor.model.system import System

_PLAIN_BYTES = (string.ascii_letters + string.digits + "/._:").encode()
_OCTAL = "\\{:03o}"
_FISH_BYTE = "\\X{:02x}"
_CMD_REFUSAL = "echo envdoctor: cmd.exe cannot spell this step, so use PowerShell 1>&2 & cmd /c exit 1"


class Posix:
    def quote(self, word: str) -> str:
        if _survives_as_text(word):
            return shlex.quote(word)
        # A command substitution drops the line breaks at its end.
        start = word.rstrip("\n")
        breaks = word[len(start) :]
        printed = f'''"$(printf '{_escape_bytes(start, _OCTAL)}')"'''
        return printed + shlex.quote(breaks) if breaks else printed

    def command(self, words: Sequence[str]) -> str:
        return " ".join(map(self.quote, words))

    def set(self, name: str, value: str) -> str:
        return f"export {name}={self.quote(value)}"

    def unset(self, name: str) -> str:
        return f"unset {name}"

    def rename(self, path: str, to: str) -> str:
        return self.command(["mv", "-n", path, to])

    def append(self, path: str, lines: Sequence[str]) -> str:
        return self.command(["printf", r"%s\n", *lines]) + f" >> {self.quote(path)}"

    def require_free(self, path: str) -> list[str]:
        """Goes before a script's rename. When the name is taken, many versions of `mv -n` just report success."""
        name = self.quote(path)
        return [f"if [ -e {name} ] || [ -L {name} ]; then echo 'envdoctor: this name is taken:' {name} >&2; false; fi"]


class Fish(Posix):
    def quote(self, word: str) -> str:
        if not _survives_as_text(word):
            return _escape_bytes(word, _FISH_BYTE)
        return word if shlex.quote(word) == word else "'" + re.sub(r"['\\]", r"\\\g<0>", word) + "'"

    def set(self, name: str, value: str) -> str:
        return f"set -gx {name} {self.quote(value)}"

    def unset(self, name: str) -> str:
        return f"set -e {name}"

    def require_free(self, path: str) -> list[str]:
        return [f"not test -e {self.quote(path)} -o -L {self.quote(path)}"]


class PowerShell(Posix):
    def quote(self, word: str) -> str:
        return word if re.fullmatch(r"[\w+=:./\\-]+", word, re.ASCII) else self._literal(word)

    def command(self, words: Sequence[str]) -> str:
        if words[0] == "env":
            name, _, value = words[1].partition("=")
            return f"{self.set(name, value)}; {self.command(words[2:])}"
        line = super().command(words)
        return f"& {line}" if line.startswith(("'", "$")) else line

    def set(self, name: str, value: str) -> str:
        return f"$env:{name} = {self._literal(value)}"

    def unset(self, name: str) -> str:
        return f"$env:{name} = $null"

    def rename(self, path: str, to: str) -> str:
        # Not `mv`: that reads brackets as a pattern on Windows, and overwrites elsewhere.
        return self.command(["Rename-Item", "-LiteralPath", path, "-NewName", to])

    def append(self, path: str, lines: Sequence[str]) -> str:
        return f"Add-Content -LiteralPath {self.quote(path)} -Value {', '.join(map(self._literal, lines))}"

    def require_free(self, path: str) -> list[str]:
        return []

    def _literal(self, word: str) -> str:
        if re.search("[\ud800-\udfff]", word):
            return "$(throw 'envdoctor: PowerShell cannot name a path that is not UTF-8; use --format sh')"
        # PowerShell ends a string at curly quotes too.
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


class Cmd(Posix):
    """cmd.exe's prompt. A batch file would want each `%` doubled instead."""

    def quote(self, word: str) -> str:
        if re.fullmatch(r"[\w+=:./\\-]+", word, re.ASCII):
            return word
        # Quotes do not keep `%NAME%` from being expanded, and within them a caret escapes nothing.
        parts = (re.sub(r"\\+$", r"\g<0>\g<0>", part) for part in word.split("%"))
        return "^%".join(f'"{part}"' for part in parts)

    def command(self, words: Sequence[str]) -> str:
        if words[0] == "env":
            name, _, value = words[1].partition("=")
            return f"{self.set(name, value)} && {self.command(words[2:])}"
        if any('"' in word or not word.isprintable() for word in words):
            return _CMD_REFUSAL
        # These end the name of a program, though not an argument.
        program = f'"{words[0]}"' if re.fullmatch(r"[\w:.\\-]*[+=/][\w+=:./\\-]*", words[0]) else self.quote(words[0])
        return " ".join((program, *map(self.quote, words[1:])))

    def set(self, name: str, value: str) -> str:
        if not value.isprintable():
            return _CMD_REFUSAL
        return f"set {name}={_with_carets(value)}" if re.search('[%"]', value) else f'set "{name}={value}"'

    def unset(self, name: str) -> str:
        return f'set "{name}="'

    def rename(self, path: str, to: str) -> str:
        # Always in quotes, since `ren` splits at `=` and `+`. It takes the new name without its folder.
        names = (path, ntpath.basename(to))
        if any(re.search('["*?]', name) or not name.isprintable() for name in names):
            return _CMD_REFUSAL
        return "ren " + " ".join(f'"{name}"' if "%" not in name else self.quote(name) for name in names)

    def append(self, path: str, lines: Sequence[str]) -> str:
        return "& ".join(f">>{self.quote(path)} echo.{_with_carets(line)}" for line in lines)

    def require_free(self, path: str) -> list[str]:
        return []


def _with_carets(text: str) -> str:
    return re.sub(r'[\^&|<>()%"]', r"^\g<0>", text)


class Dockerfile(Posix):
    """An instruction ends at a line break whatever the quotes. A step that it cannot express fails the build."""

    def command(self, words: Sequence[str]) -> str:
        return self._run(super().command(words))

    def set(self, name: str, value: str) -> str:
        if not value.isprintable():
            return self._run(_failure(f"ENV cannot hold the value for {name}"))
        return f'ENV {name}="' + re.sub(r'["$\\]', r"\\\g<0>", value) + '"'

    def unset(self, name: str) -> str:
        # A Dockerfile can only empty a variable, and that would hide every device.
        if name.endswith("_VISIBLE_DEVICES"):
            refusal = _failure(f"remove the ENV that sets {name}")
            return self._run(f'if [ -n "${{{name}+set}}" ]; then {refusal}; fi')
        return f'ENV {name}=""'

    def require_free(self, path: str) -> list[str]:
        return [self._run(line) for line in super().require_free(path)]

    def _run(self, line: str) -> str:
        if "\n" in line:
            line = _failure("a path in this step ends in a line break")
        return f"RUN {line}"


def _failure(message: str) -> str:
    return f"echo 'envdoctor: {message}' >&2; false"


def _survives_as_text(word: str) -> bool:
    """Whether the word, printed or saved as UTF-8, gives a shell the bytes that it stands for."""
    return word.isprintable() and (word.isascii() or sys.getfilesystemencoding() == "utf-8")


def _escape_bytes(word: str, escape: str) -> str:
    try:
        data = os.fsencode(word)
    except UnicodeEncodeError:
        # It comes from another machine's report.
        data = word.encode(errors="replace")
    return "".join(chr(byte) if byte in _PLAIN_BYTES else escape.format(byte) for byte in data)


def users_shell(system: System | None) -> Posix:
    if system is None:
        return Posix()
    if system.shell == "cmd":
        return Cmd()
    if system.shell in ("pwsh", "powershell") or (system.os == "windows" and system.shell is None):
        return PowerShell()
    return Fish() if system.shell == "fish" else Posix()
