"""What names a machine or an account (host names, addresses, UUIDs, cloud ids), and which sites are everyone's."""

import contextlib
import ipaddress
import re
from collections.abc import Callable, Iterator

from envdoctor import catalogue
from envdoctor.redaction import Hit
from envdoctor.redaction.secrets import NOT_A_HOST
from envdoctor.redaction.vocabulary import is_public_name, is_public_package, names_a_machine

# A company's other hosts may be its own network's.
_PUBLIC_SITE = re.compile(
    r"""
      (?:[\w-]+\.){0,3} (?:pytorch|pypi|python|pythonhosted|numpy|scipy|tensorflow|triton-lang|llvm|gnu|kernel)\.org
    | (?:(?: www | docs | dgpu-docs | download | developer | forums | learn | support | visualstudio
           | pypi | repo | rocm | nightlies | stable )\.){0,3}
      (?:nvidia|amd|radeon|intel|microsoft|apple|docker|ubuntu)\.com
    | (?:docs|wheels)\.vllm\.ai | docs\.astral\.sh | pip\.pypa\.io | aka\.ms | man7\.org | conda-forge\.org
    | google\.com | aws\.amazon\.com
    | localhost | 127\.0\.0\.1
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Anyone can have a page on these, so the path decides.
_SHARED_SITE = re.compile(
    r"(?i)(?:www\.)?(?:(?:github|gitlab|(?:raw\.)?githubusercontent|storage\.googleapis)\.com|huggingface\.co"
    r"|(?:conda\.)?anaconda\.org|nvcr\.io)"
)
_PUBLIC_OWNER = re.compile(
    r"(?i)pytorch|nvidia|rocm|intel|triton-lang|huggingface|numpy|python|pypa|astral-sh|conda-forge|docs"
)

_ACCOUNT = re.compile(rf"(?<![\w.+%-])[\w.+%'-]{{1,200}}(?<=\w)(?:@|%40){NOT_A_HOST}(\w[\w-]*(?:\.[\w-]+)*)")
_DOTTED = re.compile(r"(?<![\w-])(?<![\w-]\.)[\w-]+(?:\.[\w-]+)+")
_DOMAIN = re.compile(
    r"com|org|edu|gov|mil|biz|xyz|corp|lan|intra|intranet|localdomain|svc|arpa|example|invalid|consul"
    r"|au|br|ca|ch|cn|cz|de|dk|es|eu|fi|fr|gr|hk|hu|ie|il|jp|kr|mx|nl|nz|ro|ru|se|sg|tr|tw|ua|uk|vn|za"
)
# These end dotted names in Python too: `torchvision.io`, `self.net`, `threading.local`.
_DOUBTFUL_DOMAIN = re.compile(r"net|io|ai|co|local|internal")
# These do so often that two labels are not enough: `absl.app`, `args.dev`.
_UNLIKELY_DOMAIN = re.compile(r"us|me|it|be|at|no|cloud|dev|app|tech|site|online|home|private|cluster|hpc|test")
_CODE_BEFORE = re.compile(r"(?:\bimport |(?:module|named|from) '|\bself\.)$")
_CODE_AFTER = re.compile(r"[(\[]| import\b| = ")
_FILE = re.compile(
    r".*\.(?:py[cdiwx]?|ipynb|c|cc|cpp|cxx|cuh?|hip|h|hpp|inl|so|a|o|dll|lib|dylib|exe|sh|bat|rs|go|js|txt|md|log|cmake"
    r"|json|toml|ya?ml|cfg|conf|ini|lock|whl|gz|bz2|xz|zip|deb|rpm|run|bin|pth?|ckpt|safetensors|onnx|ptx|service)"
)

_HOST_KEY = r"(?:host(?:_?name)?|server|fqdn|node_?(?:name|list)|master_addr|endpoint|proxy|data[ ]source)"
_NAME = r"[^\W\d][\w-]{0,62}(?:\.[\w-]{1,62}){0,8}"
_INTRODUCED = re.compile(
    rf"""
    # host='a', MASTER_ADDR=a
      (?<![a-z]) (?:pg)?{_HOST_KEY} \\?["']? [ ]{{0,12}} [=:] [ ]{{0,3}} \\?["']? (?P<host>{_NAME})
    # Uid=a, for user 'a'
    | (?<![a-z]) (?:user(?:_?name|[ ]id)?|uid) \\?["']? (?:[ ]?=[ ]?["']? | :?[ ]?\\?["']) (?P<user>{_NAME})
    # --host a, could not resolve 'a'
    | (?: --{_HOST_KEY}[ ] | \bresolve[ ](?:host(?:name)?[ ]|["']) | \bhost(?:[ ]?name)?[ ]["'] | '@'
        | \b(?:hostname[ ](?=\w{{1,40}}-)|(?:hostname|master_addr)[ ]is[ ])
        | \bLinux[ ](?=\S{{1,200}}[ ]\d\S{{1,80}}[ ]\#\d)
        | \b(?:unknown[ ]host|no[ ]such[ ]host|service[ ]not[ ]known|UnknownHostException):[ ]
        | \b(?:unknown[ ]host|getaddrinfo[ ](?:failed[ ]for|ENOTFOUND)|lookup(?=[ ]\S{{1,200}}[ ]on[ ]\S))[ ]
      ) (?P<resolved>{_NAME})
    # connection to a timed out
    | \b connect(?:ing|ed|ion)?[ ]to[ ] (?P<reached>{_NAME})
      (?= \.?$ | \.?\n | :\d | [ ](?:timed[ ]out|failed|refused|closed|on[ ]port) )
    # connect to a1
    | \b (?:host(?:name)?|node|server|machine|peer|reach|ssh|connect(?:ing|ed|ion)?[ ](?:to|with)) [ ] ["'\[(]?
      (?=[a-z-]{{1,40}}\d) (?P<numbered>{_NAME})
    # a-node-1, login02
    | (?<![\w./\\-]) (?=[a-z\d-]{{0,30}}(?:node|host|server|worker|login|gpu)(?:-[a-z-]{{0,30}}|\d)\d{{1,6}}(?!\.?\d|_))
      (?P<typical>{_NAME})
    # [a]:29500, and Open MPI's [a:1234]
    | \[ (?P<bracketed>{_NAME}) (?=\]:\d{{4,5}}\b|:\d{{4,7}}\])
    # (a, 29500)
    | \( ["']? (?P<paired>{_NAME}) (?=["'],[ ]\d{{4,5}}\)|,[ ]\d{{5}}\))
    # a:29500, a port 22, NCCL's a:12:34 [0], and a1:/export
    | (?<![\w./\\-]) (?P<ported>{_NAME}|[0-9a-f]{{12}})
      (?= :\d{{4,5}}(?!\w|[.:]\d) | [ ]port[ ]\d | :\d{{1,7}}:\d{{1,7}}[ ]\[\d | (?<=[a-z\d]\d):/\w )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIST = re.compile(r"""(?i)(?<![a-z])(?:host(?:_?name)?s|node_?list|no_proxy)["']? ?[=:] ?(\[[^\[\]\n]{1,2000}|\S+)""")
IDENTIFIER = re.compile(
    r"""
      (?P<uuid> [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12} | (?<=GPU-|MIG-)[0-9a-f]{4}[0-9a-f-]* )
    | (?P<instance> \b(?:i|ami|vol|vpc|subnet|eni)-[0-9a-f]{8,17}\b | \bip(?:-\d{1,3}){4}\b(?!\.\w)
                  | (?<=:)\d{12}(?=:[a-z]) )
    | (?P<address> (?<![0-9a-z]) (?:[0-9a-f]{2}[:-]){5,19}[0-9a-f]{2}\b
                 | (?<![\w.]) (?=[\d.]{0,13}[a-f]) [0-9a-f]{4}(?:\.[0-9a-f]{4}){2} (?!\.?\w)
                 | \b[0-9a-f]{4}(?::[0-9a-f]{4}){3}\b )
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Those in use begin with four digits, which `c10::add` and a time of day do not.
_IPV6 = re.compile(
    r"(?i)(?:(?<![0-9a-z])[23f][0-9a-f]{3}|::ffff|\b64:ff9b)(?::[0-9a-f]{0,4}){1,7}(?:(?:\.\d{1,3}){3})?(?!\w)"
)
_IPV4 = re.compile(r"(?<![\dv])(?<!\d\.)(?<!\.so\.)\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d|[a-z]{1,2}\d)")
_NEAR = 100
_TERM = re.compile(r"[=<>~!]=|[^\W\d][\w-]*")
# What a version of four parts follows: an operator, the word itself, or a library that has such versions.
_VERSIONED = re.compile(
    r"""
    [=<>~!]= | .*version_* | release | driver | kernel | linux- | .*cu1\d\b.*
    | .*(?:cudnn|opencv).*
    | (?:nvidia[_-]|lib)?(?:cu(?:blas|fft|rand|solver|sparse|file|tensor|pti|dart)|nv(?:jitlink|jpeg|rtc)|npp).*
    """,
    re.VERBOSE,
)
_LINKING_WORD = re.compile(
    r"a|an|the|is|was|has|have|and|or|but|not|than|with|against|got|found|needs?|requires?|required|expected|installed"
    r"|built|compiled|linked|loaded|newer|older|you|library|runtime"
)
_NETWORK_WORD = re.compile(
    r"at|on|to|from|via|for|ip\w*|inet|dns|url|https?|tcp|ping|ssh|.*(?:addr|address|host|server|peer|node|proxy|gateway)s?"
    r"|reach\w*|connect\w*|resolv\w*|bind|client|master|worker|endpoint"
)


def is_public_site(host: str) -> bool:
    is_listed = _PUBLIC_SITE.fullmatch(host) or _SHARED_SITE.fullmatch(host)
    return bool(is_listed) or catalogue.matches("public_hosts", host.lower())


def is_public_page(host: str, path: str) -> bool:
    if not _SHARED_SITE.fullmatch(host):
        return is_public_site(host)
    owner, _, rest = path.lstrip("/").partition("/")
    project = rest.partition("/")[0].removesuffix(".git")
    # A project's own account bears its name, as `vllm-project/vllm` does. A fork's does not.
    is_listed = _PUBLIC_OWNER.fullmatch(owner) or catalogue.matches("public_owners", owner.lower())
    return bool(is_listed) or (is_public_package(project) and owner.startswith(project))


def is_host_key(key: str) -> bool:
    return re.search(rf"(?i)(?<![a-z]){_HOST_KEY}$", key) is not None


def accounts(text: str) -> Iterator[Hit]:
    """An e-mail address, or `user@host`."""
    for found in _ACCOUNT.finditer(text):
        is_version = re.fullmatch(r"v?\d+(?:\.\d+){0,2}", found[1])
        is_repository = found[0] in ("git@github.com", "git@gitlab.com") or ".git@" in found[0]
        if not is_version and not is_repository:
            yield Hit(*found.span(), "email")


def domain_names(text: str, is_module: Callable[[str], bool]) -> Iterator[Hit]:
    for found in _DOTTED.finditer(text):
        start, end = found.span()
        before, after = text[max(0, start - 10) : start], text[end : end + 8]
        if is_public_site(found[0]):
            yield Hit(start, end, None)
        elif is_module(found[0]) and (found[0].endswith(".io") or _stands_in_code(before, after)):
            continue
        elif _is_domain(found[0].lower(), before, after):
            yield Hit(start, end, "host")


def _stands_in_code(before: str, after: str) -> bool:
    return bool(_CODE_BEFORE.search(before) or _CODE_AFTER.match(after))


def _is_domain(name: str, before: str, after: str) -> bool:
    first, *others = name.split(".")
    if _DOMAIN.fullmatch(others[-1]):
        return True
    if _DOUBTFUL_DOMAIN.fullmatch(others[-1]) or (len(others) > 1 and _UNLIKELY_DOMAIN.fullmatch(others[-1])):
        is_code = first == "self" or _stands_in_code(before, after) or is_public_name(name)
        is_module = is_public_package(first) and (len(others) == 1 or others[-1] == "io")
        return not (is_code or is_module)
    # No module has a hyphen.
    could_be_a_host = "-" in name and len(others) > 1 and all(label[0].isalpha() for label in others)
    return could_be_a_host and "_" not in name and not _FILE.fullmatch(name) and not is_public_name(name)


def listed_hosts(text: str) -> Iterator[Hit]:
    """`NO_PROXY=a,b`, `hosts=['a', 'b']`"""
    for listed in _LIST.finditer(text):
        for found in re.finditer(rf"(?<![\w-]){_NAME}", listed[1]):
            if names_a_machine(found[0]) or not (is_public_name(found[0]) or is_public_site(found[0])):
                yield Hit(listed.start(1) + found.start(), listed.start(1) + found.end(), "host")


def introduced_names(text: str) -> Iterator[Hit]:
    """A name of any shape, where the words around it say that it is a host's or a user's."""
    for found in _INTRODUCED.finditer(text):
        group = found.lastgroup or ""
        name = found[group]
        is_code = _FILE.fullmatch(name) or name.startswith("self.") or (group in ("paired", "ported") and "_" in name)
        # As in `server: Connection refused`.
        is_prose = found[0].endswith(f": {name}") and name.isalpha() and name.istitle()
        if not is_code and not is_prose and (names_a_machine(name) or not is_public_name(name)):
            yield Hit(*found.span(group), "user" if group == "user" else "host")


def ipv6(text: str) -> Iterator[Hit]:
    for found in _IPV6.finditer(text):
        # A colon after it may be the sentence's.
        for candidate in (found[0], found[0].removesuffix(":")):
            with contextlib.suppress(ValueError):
                ipaddress.ip_address(candidate)
                yield Hit(found.start(), found.start() + len(candidate), "address")
                break


def ipv4(text: str, versions: frozenset[str]) -> Iterator[Hit]:
    for found in _IPV4.finditer(text):
        numbers = [int(part) for part in found[0].split(".")]
        is_an_address = max(numbers) <= 255 and numbers[0] not in (0, 127)
        before, after = text[max(0, found.start() - _NEAR) : found.start()], text[found.end() : found.end() + 10]
        has_port = re.match(r"[:<]\d", after) is not None
        if is_an_address and (has_port or not (found[0] in versions or _is_version(numbers, before, after))):
            yield Hit(*found.span(), "address")


def _is_version(numbers: list[int], before: str, after: str) -> bool:
    """`10.3.0.26` is a library's version and a private address alike, so the words before it decide."""
    if numbers[0] >= 100:
        return False
    if re.match(r"\.dist-info|-(?:py\d|cp\d|microsoft)", after):
        return True
    terms = [term for term in _TERM.findall(before.lower()) if not _LINKING_WORD.fullmatch(term)]
    previous = terms[-1] if terms else ""
    if _NETWORK_WORD.fullmatch(previous):
        return previous in ("to", "from", "for") and _is_like_nvidias(numbers) and not _speaks_of_a_network(terms[:-1])
    is_versioned = _VERSIONED.fullmatch(previous) or catalogue.matches("long_versions", previous)
    if is_versioned or (is_public_package(previous) and numbers[0] != 10):
        return not _speaks_of_a_network(terms[-2:-1])
    return _is_like_nvidias(numbers)


def _is_like_nvidias(numbers: list[int]) -> bool:
    """One address in three thousand is, and no private one."""
    return numbers[0] in (8, 9, 11, 12, 13) and numbers[1] < 30 and numbers[2] < 30 and len(set(numbers)) > 2


def _speaks_of_a_network(terms: list[str]) -> bool:
    return any(_NETWORK_WORD.fullmatch(term) and term not in ("at", "on", "to", "from", "for") for term in terms)
