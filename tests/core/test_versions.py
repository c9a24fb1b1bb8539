"""The quick paths must agree with packaging, which they stand in for."""

from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.markers import Marker, default_environment
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envdoctor.model.versions import release, satisfies
from envdoctor.probes.packages import holds


def joined(*parts):
    return st.tuples(*(st.sampled_from(part) if isinstance(part, list) else part for part in parts)).map("".join)


NUMBERS = st.lists(st.sampled_from("012"), min_size=1, max_size=4).map(".".join)
VERSIONS = joined(NUMBERS, ["", "", "", "+cu124", "a0", ".post1", ".dev3+cpu"])
CLAUSES = joined(["==", "!=", "<=", ">=", "~=", "<", ">"], NUMBERS, ["", "", "", ".*", "rc1"])
COMPARISONS = st.one_of(
    joined(["python_version"], [" < ", ">=", " == ", " != "], ['"3.9"', "'3.11'", '"3.13"', '"3"']),
    joined(["sys_platform", "platform_machine", "extra"], [" == ", "!="], ['"linux"', "'x86_64'", '"CUBLAS"']),
)


@settings(max_examples=600)
@given(VERSIONS, st.lists(CLAUSES, min_size=1, max_size=2).map(",".join))
def test_specifiers(version, specifier):
    try:
        expected = SpecifierSet(specifier).contains(version, prereleases=True)
    except InvalidSpecifier:
        expected = None
    assert satisfies(version, specifier) == expected


@given(joined(COMPARISONS, [" and ", " and ", " or "], COMPARISONS), st.sampled_from(["", "cublas"]))
def test_markers(marker, extra):
    values = {**default_environment(), "extra": extra}
    assert holds(marker, values) == Marker(marker).evaluate(values)


def test_an_ngc_version_is_its_release():
    assert release("2.6.0a0+df5bbc0.nv24.11") == (2, 6, 0)
    assert (release("unknown"), satisfies("unknown", ">=1")) == ((), None)
