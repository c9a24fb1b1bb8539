"""Replaces private names with placeholders. One name has one placeholder, so paths still compare as they did."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial

from envdoctor.model.codec import texts_of
from envdoctor.model.fact import TextKind
from envdoctor.model.snapshot import Snapshot
from envdoctor.probes.system import is_allowed
from envdoctor.redaction import code, paths
from envdoctor.redaction.hosts import is_host_key, is_public_page, is_public_site
from envdoctor.redaction.packages import PublicPackages
from envdoctor.redaction.search import PLACEHOLDER, Names, folded, pieces
from envdoctor.redaction.secrets import is_secret_key
from envdoctor.redaction.vocabulary import is_public_name, names_a_machine, names_only_a_package

_PATH_VARIABLE = re.compile(r"[A-Z_-]*(?:PATH|HOME|DIR|DIRECTORY|ROOT|PREFIX|PRELOAD|ENV|BASE|CC|CXX|CCBIN|PLUGIN)")
_ID_KEY = re.compile(r"(?i).*(?:uuid|instance[_-]?id)")
_VERSION_KEY = re.compile(r"(?i).*(?:version|specifier|release|driver|kernel)")
# What one of several targets is called when only its driver tells it apart.
_OUR_NAME = re.compile(r"driver \d{3}(?:\.\d{1,3}){0,2}")
_FOUR_PARTS = re.compile(r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}")
# It would part a key from its value.
_COLOUR = re.compile(r"\x1b\[[\d;]{0,30}m")
# A shorter one would be found by chance.
_SHORTEST = {"name": 5, "secret": 6}
_SHORTEST_OTHER = 3
# A public package may have a file or a class of the same name, and masking it there would give the name away.
_OF_CODE = ("name", "package")


class Redactor:
    """Learns the private names from every text first, so that each is also found where nothing marks it."""

    def __init__(self, environ: Mapping[str, str] | None = None, include: Iterable[str] = ()) -> None:
        """An error message is most likely to quote the credentials and hosts that `environ` has."""
        self.public = PublicPackages(include)
        self._placeholders: dict[str, str] = {}
        self._local_labels: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._names = Names()
        self._versions: frozenset[str] = frozenset()
        for name, value in (environ or {}).items():
            if (label := _label_under(name)) and not value.startswith("/"):
                self._note(label, value)

    def learn(self, snapshot: Snapshot, beside: object) -> None:
        texts = list(dict.fromkeys(texts_of((snapshot, beside))))
        stated = (text.partition("+")[0] for text, _, key in texts if _VERSION_KEY.fullmatch(key))
        self._versions |= {version for text in stated for version in _FOUR_PARTS.findall(text)}
        for text, kind, key in sorted(texts, key=lambda each: each[1] in (None, TextKind.PATH)):
            self._learn(_COLOUR.sub("", text), _kind_under(key, kind))
        for label, name in code.private_names_in(snapshot.known_imports, self.public):
            self._note(label, name, _SHORTEST_OTHER)

    def __call__(self, text: str, kind: TextKind | None, key: str) -> str:
        kind = _kind_under(key, kind)
        if not text or kind is TextKind.ID or is_allowed(text) or _is_commit(text, key) or _OUR_NAME.fullmatch(text):
            return text
        if (kind is TextKind.PACKAGE and self._is_public(text)) or (key == "module" and self._is_module(text)):
            return text
        if kind is TextKind.PATH:
            return self._path(self._without_shapes(text) if "://" in text else text)
        if label := kind.value if kind else _label_under(key):
            return self._hide(label, text)
        is_public_file = partial(paths.is_public_file, public=self.public)
        text = code.without_private_source(_COLOUR.sub("", text), is_public_file, partial(self._hide, "name"))
        text = self._without_names(self._without_shapes(text), ("secret",))
        return self._without_names(paths.LOCATION.sub(self._location, text))

    def advice(self, text: str, kind: TextKind | None, key: str) -> str:
        """For what a check says, which names files and uses words that are on no list of public ones. Those stay."""
        if kind is not None or _is_commit(text, key):
            return text

        def location(found: re.Match[str]) -> str:
            return self._location(found) if found["scheme"] or paths.HOME.search(found[0]) else found[0]

        return self._without_names(paths.LOCATION.sub(location, self._without_shapes(text)), ("secret", "host", "user"))

    def _learn(self, text: str, kind: TextKind | None) -> None:
        if kind in (None, TextKind.PATH):
            for user in paths.HOME.findall(text):
                self._note("user", user)
        if kind is None:
            for marked_as, name in code.private_imports(text, self.public):
                self._note(marked_as, name, _SHORTEST_OTHER)
            for piece, label in self._pieces(text):
                # A plain word may have been taken for a name wrongly, and must not be lost everywhere.
                if label in ("secret", "host", "user") and re.search(r"[\d.!#$%&*@^]", piece):
                    self._note(label, piece)
        elif kind is TextKind.PATH:
            for component, is_public, _ in paths.components(text, self.public):
                # A project's folder is often named after the package that it uses.
                if not is_public and not self.public.is_here(component[0]):
                    self._note("name", component[0])
        elif kind is not TextKind.ID and not (kind is TextKind.PACKAGE and self._is_public(text)):
            self._note(kind.value, text)
            # `ml-utils` is made of public words, and no text has them side by side by chance.
            if kind is TextKind.PACKAGE and text in self.public.installed and "-" in text:
                self._names.add(text, "package")

    def _is_public(self, package: str) -> bool:
        return self.public.has_distribution(package) or (package.isidentifier() and self.public.has_module(package))

    def _is_module(self, text: str) -> bool:
        return all(part.isidentifier() for part in text.split(".")) and self.public.is_here(text)

    def _pieces(self, text: str) -> list[tuple[str, str | None]]:
        return pieces(text, self._versions, self._is_module)

    def _note(self, label: str, name: str, shortest: int | None = None) -> None:
        is_number = not re.search(r"[^\d.]", name)
        is_someones = label in ("user", "host") and (names_a_machine(name) or names_only_a_package(name))
        is_private = is_someones or not is_public_name(name)
        if len(name) >= (shortest or _SHORTEST.get(label, _SHORTEST_OTHER)) and is_private and not is_number:
            self._names.add(name, label)
        first = name.partition(".")[0]
        if label == "host" and first != name:
            self._note(label, first)

    def _without_shapes(self, text: str) -> str:
        return "".join(self._hide(label, piece) if label else piece for piece, label in self._pieces(text))

    def _without_names(self, text: str, only: tuple[str, ...] = ()) -> str:
        written = []
        for part in PLACEHOLDER.split(text):
            position = 0
            hits = [] if PLACEHOLDER.fullmatch(part) else list(self._names.find(part))
            stretches = list(code.public_code(part, self.public)) if hits else []
            starts, inside = {start for start, _ in stretches}, {at for each in stretches for at in range(*each)}
            for start, end, label in hits:
                is_public_code = start in inside if label in _OF_CODE else start in starts and label != "secret"
                if (label in only or not only) and not is_public_code:
                    written += [part[position:start], self._hide("name", part[start:end])]
                    position = end
            written.append(part[position:])
        return "".join(written)

    def _hide(self, label: str, text: str) -> str:
        if PLACEHOLDER.fullmatch(text):
            return text
        name = folded(text)
        if label == "label":
            # A version must stay valid, or no requirement on it could be judged.
            return self._local_labels.setdefault(name, f"private{len(self._local_labels) + 1}")
        if name not in self._placeholders:
            label = self._names.label_of(text) or label
            self._counts[label] += 1
            self._placeholders[name] = f"<{label}-{self._counts[label]}>"
        return self._placeholders[name]

    def _location(self, found: re.Match[str]) -> str:
        if not found["scheme"]:
            path = found[0].rstrip(".")
            return self._path(path) + found[0][len(path) :]
        host, path = found["host"], found["path"].partition("?")[0]
        if not is_public_page(host, path):
            path = self._path(path)
        if host and not is_public_site(host):
            host = self._hide("host", host)
        return found["scheme"] + host + found["port"] + path

    def _path(self, path: str) -> str:
        written, position = [], 0
        for component, is_public, is_in_a_package in paths.components(path, self.public):
            name = component[0]
            is_own = is_in_a_package and (self._names.label_of(name) in _OF_CODE or self.public.is_here(name))
            is_marked = (self._names.label_of(name) and not is_own) or any(label for _, label in self._pieces(name))
            names_a_package = not is_in_a_package and any(hit.label == "package" for hit in self._names.find(name))
            if is_marked or names_a_package or not is_public:
                stem = paths.stem(name)
                label = "user" if paths.is_home(component) else "name"
                written += [path[position : component.start()], self._hide(label, stem)]
                position = component.start() + len(stem)
        return "".join(written) + path[position:]


def _kind_under(key: str, kind: TextKind | None) -> TextKind | None:
    """A variable's name tells that its value is a path, even a relative one."""
    return kind or (TextKind.PATH if _PATH_VARIABLE.fullmatch(key) else None)


def _label_under(key: str) -> str | None:
    """What the name of a variable, or of a plugin's field, says of its value."""
    if is_secret_key(key) or _ID_KEY.fullmatch(key):
        return "secret"
    return "host" if is_host_key(key) else None


def _is_commit(text: str, key: str) -> bool:
    return key == "git" and re.fullmatch(r"[0-9a-f]{7,40}", text) is not None
