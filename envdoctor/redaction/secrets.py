"""Credentials: private keys, logins, the values of keys that name a secret, and tokens."""

import re
from collections.abc import Iterator
from itertools import pairwise

from envdoctor.redaction import Hit
from envdoctor.redaction.vocabulary import is_public_name, is_public_word

KEY_BLOCK = re.compile(
    r"(?s)(?:-{4,5} ?BEGIN [A-Z\d _-]{1,100}-{4}|PuTTY-User-Key-File).*?(?:-{4,5} ?END [A-Z\d _]{1,100}-{4,5}|\Z)"
)
# The `@` of a symbol's version, a pinned commit or an image's digest.
NOT_A_HOST = r"(?![A-Z][A-Z_]{1,30}_(?:\d|PRIVATE)|(?:GLIBC|GLIBCXX|CXXABI|Base|plt)\b|lib\w{1,40}\.so|sha256:|git\+)"
# `user:password` in a URL, before `@host`, or on the command line of curl, mysql or sshpass.
LOGIN = re.compile(
    rf"""
      :// ( [^\s/:]{{0,200}} : (?!\d+/) [^\s"]{{0,500}} | [^\s/]{{1,2000}} ) (?=@)
    | (?<![\w.%+:-]) ( [\w.%+-]{{1,200}} : (?!//|:) \S{{1,500}} @{NOT_A_HOST} [\w\[(] (?:[\w.:()\[\]-]{{0,300}}\w)? )
    | (?<!\S) (?:-[uU]|--(?:proxy-)?user) [ =]{{0,5}} ( (?=[^\s:]{{0,200}}:) (?:"[^"]{{1,500}}"|'[^']{{1,500}}'|\S+) )
    | \b (?: (?:mysql\w{{0,9}}|mariadb)\b [^\n]{{0,200}}? [ ]-p | sshpass[ ]-p[ ]? )
      ( "[^"]{{1,500}}" | '[^']{{1,500}}' | \S+ )
    """,
    re.VERBOSE,
)

# These match a key in lower case, with its words joined by `_`.
_PASSWORD_KEY = re.compile(r"(?:pass_?(?:w(?:or)?d|phrase|code)|pwd|(?:^|_)pw|(?<!ward)(?:_|db)pass)\d*$")
_SECRET_KEY = re.compile(
    r"""
    (?: (?<!tik)token | secrets? | credentials? | creds | authori[sz]ation | cookie | serial(?:_number)?
      | (?:api|access|account|app|auth|client|encryption|licen[cs]e|master|private|secret|shared|signing|ssh)
        _?key(?:_id)?
      | (?:^|_)(?:auth|pat|psk) | sess(?:ion)?_?id
    ) (?:_(?:header|value|string|base|b64|base64|hash))? _?\d* $
    """,
    re.VERBOSE,
)
_LOOKUP_KEY = re.compile(r"(?:dispatch|sort|cache|primary|foreign|dict|self)_key$")
# These have innocent meanings too: a dispatch key, a compiler's pass, a function's signature.
_DOUBTFUL_KEY = re.compile(
    r"pass_?w(?:or)?d|secret|token(?!iz)|credential|keys?$|^p$"
    r"|(?:^|_)(?:key|pass|auth|access|api|bearer|basic|oauth|login|session|sig|signature|salt|otp|pin|client_id)(?:_|$)"
)
_KEY = re.compile(r"(?<![\w.-])(?<!</)[\w.-]+(?: (?i:key|number)\b)?")
_WORD_BREAK = re.compile(r"[_. -]+|(?<=[a-z])(?=[A-Z])")
_LONGEST_KEY = 80
# A longer value is told by its randomness alone.
_LONGEST_DOUBTFUL = 100
_VALUE = re.compile(
    r"""
    # The key's closing quote, then a sign, a few words of a sentence, or the bracket of a call
    \\{0,3}["'`]? [\])]? \s{0,40}
    (?: (?P<sign> ,?\s{0,40}["']?value["']?\ ?[=:] | :\ ?(?:str|bytes)\ ?= | :{1,3}= | [?=]?=>? | -?> | %3[Dd]
                | :(?!:) (?:\ [|>][-+]?(?=\s))? | (?<=["']), )
      | (?P<blank> (?<=\s) (?:(?:is|was|to|of)\ |[a-z]{2,12}:\ )? )
      | (?=\() )
    (?:\s|\\n){0,40}
    # The scheme, in a header
    (?: \\{0,3}["']? (?i:basic|bearer|token|digest|negotiate|ntlm|api-?key|key|bot|oauth|ssws)\ {1,9} )?
    (?: [bru]? (?P<quote>\\{0,3}(?:"{3}|'{3}|["'`])) (?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\\])){0,500})
        (?P=quote) (?!\w)
      | (?P<bracketed> \([^()\n]{1,300}\) | \{[^{}\n]{1,300}\} | \[[^\[\]\n]{1,300}\] ) (?![^\s,;.)}\]"'])
      | (?P<bare> \S{1,500} )
    )
    """,
    re.VERBOSE,
)
# A cookie's, or those of digest authentication.
_FURTHER_PAIRS = re.compile(r"""["']?(?:[;,] [\w-]+=[^\s;,]*)+""")
_NO_VALUE = re.compile(r"(?i)(?:none|null|true|false|bearer|basic|lambda)(?:$|[,;)}\]])|\W*$")
_VERSION = re.compile(r"\d+(?:\.\d+)+\S*")
_CLOSING = ",;.:)]}\"'`\\"

# A symbol of C++, in the Itanium ABI's or Microsoft's mangling.
SYMBOL = re.compile(
    r"(?<![\w-])_?_Z(?:[NLZ]|T[VISTh]|GV|S[tasiod]|[nd][wal]|\d{1,3}[A-Za-z_])\w*|(?<![\w?@$])\?[\w?@$]*@@[\w?@$]+"
)
_WORD = re.compile(r"(?<![\w+~-])[\w+~-]{12,}={0,2}")
_REST_OF_A_TOKEN = re.compile(r"(?:[.=]{0,2}[\w+~-]{8,})*={0,2}")
# The tokens that ML work uses most are told by their prefix, however plain the rest.
_PREFIXED = re.compile(
    r"(?:gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|pypi-|nvapi-|AIza|A[KS]IA|eyJ).{12}|hf_[^_]{16}"
)
_NOT_A_TOKEN = re.compile(r"0x[0-9a-fA-F]{1,16}|[\d+-]{1,24}")
_COMMIT = re.compile(r"[0-9a-f]{7,40}")
_BEFORE_A_COMMIT = re.compile(r"(?i)(?:commit|revision|git(?:[ _-](?:hash|sha|version))?)\W{1,4}$")
# For each letter, those that commonly follow it. They make up 95% of the pairs in the identifiers of torch, NumPy and
# the standard library, and 38% of those in random text.
_FOLLOWERS = """
    a:bcdgiklmnprstuvxy b:aeilosu c:acehikloprstu d:acdefilnostu e:acdefgilmnpqrstvwx f:acefilnorstuw g:ehinrsu h:aeiort
    i:abcdefglmnoprstvz k:elw l:adeilopstuy m:abceikmopsuv n:acdefgilnopstuv o:abcdfgilmnoprstuvw p:abehiloprstuy q:u
    r:acdegimnorstuy s:acehiklmoprstuvy t:acefhiloprstuy u:abcdefilmnprst v:aeiox w:adeinr x:pt y:mnpt z:ce
"""
_COMMON_PAIRS = frozenset(row[0] + follower for row in _FOLLOWERS.split() for follower in row[2:])
_TECHNICAL = re.compile(
    r"""
    # Sizes, number formats and platforms, as in a kernel's or a wheel's name: `bf16bf16_128x128x32`.
      (?<![a-z\d]) \d{0,4} (?:(?:[bt]f|fp|sm|cu|cp|gfx|[fisuemnkx])\d{1,4}){1,6} (?![a-z\d]) | (?:\d{1,4}x){2,4}\d{1,4}
    # The hash of a conda build, and the one that a wheel's own copy of a library is given.
    | (?<![a-z\d]) (?:(?:py|cuda|np)\d{2,3}){0,3} h[0-9a-f]{7} (?=_\d) | (?<=[a-z\d])-[0-9a-f]{8}$
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LONG_HEXADECIMAL = re.compile(r"(?i)(?<![0-9a-f])(?=\d*[a-f])[0-9a-f]{20}")
_ENOUGH_SURPRISE = 6


def is_secret_key(key: str) -> bool:
    """Whether every value of this variable or field is a secret."""
    words = _words_of(key)
    is_qualified = " " not in key and words.endswith("_key") and not _LOOKUP_KEY.search(words)
    is_variable = key.isupper() and words.endswith("pass")
    return is_qualified or is_variable or bool(_PASSWORD_KEY.search(words) or _SECRET_KEY.search(words))


def _words_of(key: str) -> str:
    return _WORD_BREAK.sub("_", key[-_LONGEST_KEY:]).strip("_").lower()


def keyed_values(text: str) -> Iterator[Hit]:
    """In the syntax of a shell, Python, JSON, YAML, XML, a header, a query, a connection string or a sentence."""
    end = 0
    for key in _KEY.finditer(text):
        if key.start() < end or not (is_secret_key(key[0]) or _DOUBTFUL_KEY.search(_words_of(key[0]))):
            continue
        if found := _VALUE.match(text, key.end()):
            group = next(name for name in ("quoted", "bracketed", "bare") if found[name] is not None)
            value = found[group]
            if group == "bare":
                value = value.partition("</")[0].rstrip(_CLOSING)
            if _is_secret(key[0], value, found):
                end = found.start(group) + len(value)
                if key[0].lower().endswith(("cookie", "authorization")) and (pairs := _FURTHER_PAIRS.match(text, end)):
                    end = pairs.end()
                yield Hit(found.start(group), end, "secret")


def _is_secret(key: str, value: str, found: re.Match[str]) -> bool:
    """The less the key and the syntax say, the more the value must look the part."""
    is_folder = key in ("PWD", "OLDPWD") and value.startswith("/")
    if is_folder or _NO_VALUE.match(value):
        return False
    is_given = bool(found["sign"]) or key.startswith("--")
    if _PASSWORD_KEY.search(_words_of(key)) and (is_given or found["quoted"]):
        return True
    if _VERSION.fullmatch(value) or value.lower() == key.lower():
        return False
    if is_secret_key(key):
        if found["bracketed"] and not is_given:
            return value[1] in "\"'"
        if is_given or found["quoted"]:
            is_prose = found["sign"] == ":" and not found["quoted"] and is_public_word(value.lower())
            return not is_prose
    elif key.lower() in ("key", "pass", "sig") and found["sign"] == "=":
        # `key="Password"` only names one.
        return not is_public_word(value.lower()) and not is_secret_key(value)
    elif key.lower() == "bearer":
        return len(value) >= 8
    elif found["blank"] is not None and not re.search(r"(?i)(?:key|pass|basic|oauth|login|^-p)$", key):
        return False
    return _looks_like_a_secret(value)


def _looks_like_a_secret(value: str) -> bool:
    """One word with letters and a digit or sign, that is no path, call, or name of ours."""
    if not 6 <= len(value) <= _LONGEST_DOUBTFUL or re.search(r"^[/.~-]|[\s(<\[{]|::|://|\w\.[a-z_]", value):
        return False
    is_mixed = re.search(r"[^\W\d]", value) and re.search(r"[\d!#$%&*@^]", value)
    return bool(is_mixed or _is_random(value)) and not is_public_name(value)


def tokens(text: str) -> Iterator[Hit]:
    end = 0
    for found in _WORD.finditer(text):
        word, start = found[0], found.start()
        if start < end:
            continue
        is_commit = _COMMIT.fullmatch(word) and _BEFORE_A_COMMIT.search(text, max(0, start - 20), start)
        if not is_commit and not _NOT_A_TOKEN.fullmatch(word) and (_PREFIXED.match(word) or _is_random(word)):
            rest = _REST_OF_A_TOKEN.match(text, found.end())
            end = rest.end() if rest else found.end()
            yield Hit(start, end, "secret")


def _is_random(word: str) -> bool:
    """Whether some stretch of it looks generated, so that a readable prefix such as `github_pat_` changes nothing.

    Shannon entropy cannot tell: `cudaGetDriverEntryPointByVersion` has as much as a key of its length. Neighbouring
    characters can, since a name is made of syllables and changes between letters, capitals and digits seldom.
    """
    if _LONG_HEXADECIMAL.search(word):
        return True
    surprise = 0.0
    for first, second in pairwise(_TECHNICAL.sub("", word)):
        surprise = max(0.0, surprise + _surprise(first, second))
        if surprise >= _ENOUGH_SURPRISE:
            return True
    return False


def _surprise(first: str, second: str) -> float:
    if not (first.isalnum() and second.isalnum()):
        return -0.5
    if first.isdigit() and second.isdigit():
        return 0.3
    if first.islower() and second.isupper():
        return 0.7
    return -0.4 if (first + second).lower() in _COMMON_PAIRS else 1
