"""The reader of requirements files, held against pip's own."""

import codecs
import os
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.model.versions import canonical_name
from envdoctor.requirements import read_requirements

WHEEL = "torch-2.5.1%2Bcu121-cp311-cp311-linux_x86_64.whl"
REQUIREMENTS = (
    *("torch==2.5.1", "Torch == 2.5.1+cu118", "torch[opt-einsum] (>=2, <3)", "numpy   >=1.2", "2captcha_python==1.2"),
    *("foo", "foo~=1.4.2", "foo===1.0", "foo==2.*", "foo==${VERSION}", "./vendor", "./vendor[dev]", "vendor.zip"),
    *("../foo-1.0-py3-none-any.whl", f"https://example.org/whl/{WHEEL}#sha256=00", "git+https://example.org/a.git@v1"),
    *(
        "git+https://example.org/a.git#egg=Foo_Bar",
        "foo @ git+https://example.org/a@v1",
        "foo@https://example.org/a.zip",
    ),
    *("-e ./vendor", "--editable=git+https://example.org/a#egg=foo", "-e 'foo @ git+https://example.org/a'"),
)
MARKERS = ("", "", " ; sys_platform == 'linux'", '; python_version < "3.12" or os_name=="nt"', " ;")
HASHES = ("", "", " --hash=sha256:00", " --hash sha256:00 --hash=sha256:11", " -C a=b")
OPTIONS = (
    *("-i https://a.example/simple", "--index-url=https://b.example/cu118", "--extra-index https://c.example", "--pre"),
    *("--extra-index-url 'https://d.example/a b'", "--no-index", "-f https://e.example", "--only-binary :all:"),
    *("-r sub/more.txt", "-rsub/more.txt", "--constraint sub/limits.txt", "--trusted-host a.example --prefer-binary"),
)
MISTAKES = (
    *("torch=2.5.1", "torch 2.5.1", "pip install torch", "foo==1#a", "foo==${UNSET}", "foo; linux", "foo[", "a.whl"),
    *("--upgrade", "-i", "--no", "-f 'open", "-r gone.txt", "-r requirements.txt", "<<<<<<< HEAD", "foo==1 \\ "),
)
COMMENTS = ("", "", "  # torch==1.0", "\t#", " # a \\")
ENCODINGS = (
    lambda text: text.encode(),
    lambda text: text.encode("utf-8-sig"),
    lambda text: text.encode("utf-16"),
    lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    lambda text: text.encode("utf-32"),
    # The second byte of this character is a backslash.
    lambda text: f"# -*- coding: shift_jis -*-\nbar # 表\n{text}".encode("shift_jis"),
)


@st.composite
def lines(draw):
    kind = draw(st.integers(0, 19))
    if kind == 0:
        line = draw(st.sampled_from(MISTAKES))
    elif kind < 3:
        line = draw(st.sampled_from(("", "#" * 80, "# not continued \\", "\\")))
    elif kind < 9:
        line = draw(st.sampled_from(OPTIONS))
    else:
        line = draw(st.sampled_from(REQUIREMENTS))
        if not line.startswith("-"):
            line += draw(st.sampled_from(MARKERS)) + draw(st.sampled_from(HASHES))
    if draw(st.booleans()):
        cut = draw(st.integers(0, len(line)))
        line = f"{line[:cut]}\\\n{line[cut:]}"
    return draw(st.sampled_from(("", "", "  "))) + line + draw(st.sampled_from(COMMENTS))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in {
        "vendor/pyproject.toml": "",
        "sub/more.txt": "triton==3.1.0\n-c limits.txt\n--extra-index-url https://f.example\n",
        "sub/limits.txt": "\nnumpy<2\n",
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("VERSION", "1.5")
        yield folder


def as_pip_reads(path):
    """None for a file that pip refuses."""
    pytest.importorskip("pip", minversion="25.3")
    from pip._internal.exceptions import PipError
    from pip._internal.models.format_control import FormatControl
    from pip._internal.models.search_scope import SearchScope
    from pip._internal.req.constructors import install_req_from_parsed_requirement
    from pip._internal.req.req_file import parse_requirements

    class Finder(SimpleNamespace):
        find_links = property(lambda self: self.search_scope.find_links)
        index_urls = property(lambda self: self.search_scope.index_urls)
        set_prefer_binary = set_release_control = set_allow_all_prereleases = lambda *_: None

    finder = Finder(search_scope=SearchScope([], ["PyPI"], False), format_control=FormatControl(), release_control=None)
    try:
        found = [
            (parsed.line_source, install_req_from_parsed_requirement(parsed))
            for parsed in parse_requirements(path, None, finder)
        ]
    except PipError:
        return None
    entries = [
        (
            place,
            each.name and canonical_name(each.name),
            str(each.specifier) if each.req else "",
            each.markers and str(each.markers),
            each.link is not None,
            sorted(each.hash_options.get("sha256", ())),
            each.editable,
            each.constraint,
        )
        for place, each in found
    ]
    return entries, finder.index_urls, finder.find_links


def as_we_read(path):
    with open(path, "rb") as file:
        found = read_requirements(file.read(), path, os.environ)
    if found.problems:
        return None
    entries = [
        (
            f"line {each.place.line} of {each.place.file}",
            each.name,
            each.specifier,
            each.marker and str(each.marker),
            each.location is not None,
            sorted(digest.removeprefix("sha256:") for digest in each.hashes),
            each.editable,
            each.constraint,
        )
        for each in found.entries
    ]
    has_pypi = not any(source.option in ("--index-url", "--no-index") for source in found.sources)
    indexes = [source.url for source in found.sources if source.option.endswith("index-url")]
    links = [source.url for source in found.sources if source.option == "--find-links"]
    return entries, ["PyPI", *indexes] if has_pypi else indexes, links


@settings(max_examples=200)
@given(st.lists(lines(), max_size=6), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(ENCODINGS))
def test_a_file_reads_as_pip_reads_it(project, lines, ending, encode):
    path = project / "requirements.txt"
    path.write_bytes(encode("\n".join(lines).replace("\n", ending)))
    assert as_we_read(str(path)) == as_pip_reads(str(path))


@given(st.lists(st.sampled_from((*REQUIREMENTS, *OPTIONS, *MISTAKES, "\n", ";", "(" * 2000)) | st.text(max_size=4)))
def test_no_text_makes_it_raise(pieces):
    found = read_requirements("".join(pieces).encode("utf-8", "replace"), None, {})
    assert all(each.place.file == "standard input" for each in (*found.entries, *found.problems))


def test_includes_end_and_never_wait(tmp_path):
    os.mkfifo(tmp_path / "pipe.txt")
    for number in range(30):
        (tmp_path / f"{number}.txt").write_text(f"-r {number + 1}.txt\n" * 2)
    text = b"-r pipe.txt\n-r https://user:secret@example.org/r.txt\n-r 0.txt\n"
    problems = read_requirements(text, str(tmp_path / "requirements.txt"), {}).problems
    reasons = [problem.reason.partition(": ")[2] for problem in problems]
    assert reasons[:2] == ["it is not a regular file", "it is a URL, and nothing is fetched"]
    assert reasons[-1] == "more than 200 files are included"
