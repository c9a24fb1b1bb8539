import importlib.metadata
import mmap
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.engine.discovery import discover
from envdoctor.model.capability import CAPABILITIES
from envdoctor.model.versions import release
from envdoctor.signatures import KEYWORDS, SIGNATURES, scan

PTX = "ptxas /tmp/tmpab12.ptx, line 5; fatal   : Unsupported .version 8.6; current version is '8.5'"
SYMBOL = "ImportError: /v/lib/python3.12/site-packages/fast_ops/_C.so: undefined symbol: _ZN3c104cuda9SetDeviceEi"


def signatures(text):
    return [symptom.signature for symptom in scan(text)]


def test_every_row_is_well_formed_and_names_known_causes():
    ids = set(discover().ids)
    assert len({row.id for row in SIGNATURES}) == len(SIGNATURES)
    for row in SIGNATURES:
        assert row.source, row.id
        assert not row.source.startswith("unconfirmed") or row.weight not in ("failure", "follow-on"), row.id
        assert row.breaks in CAPABILITIES, row.id
        assert set(row.causes) <= ids, row.id
        assert bool(row.causes) == (row.weight in ("failure", "follow-on", "risk")), row.id
        for pattern in (row.pattern, row.needs, row.unless, *row.near):
            re.compile(pattern)


def test_a_row_without_conditions_matches_each_of_its_phrases():
    for row in SIGNATURES:
        if not (row.pattern or row.needs):
            for phrase in row.find:
                assert row.id in signatures(f"Error: {phrase.upper()}"), phrase


def test_a_row_that_cites_a_file_of_torch_has_a_phrase_that_the_installed_torch_holds_there():
    torch = importlib.metadata.distribution("torch")
    # torch puts these together as it runs.
    formatted = {"no-numpy", "no-cl", "torch-sees-none"}
    holds = {}
    for row in SIGNATURES:
        cited = re.match(r"torch ([\d.]+): (torch/[\w/.+]+)", row.source)
        # Older releases had words that are gone, and the CPU build lacks CUDA's libraries.
        if cited and release(cited[1]) >= release(torch.version) and not cited[2].endswith("_cuda.so"):
            path = torch.locate_file(cited[2])
            if row.id not in formatted and path.is_file():
                with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    holds[row.id] = any(data.find(phrase.encode()) >= 0 for phrase in row.find)
    assert len(holds) >= 25
    assert [id for id, is_there in holds.items() if not is_there] == []


@pytest.mark.parametrize("width", [20, 33, 47, 80])
def test_a_message_wrapped_at_spaces_keeps_its_values(width):
    (symptom,) = scan(textwrap.fill(PTX, width, subsequent_indent="    "))
    assert symptom.values == {"asked": "8.6", "limit": "8.5"}


@pytest.mark.parametrize("before", [(1 << 20) - 1600, (1 << 20) - 1530, (1 << 20) - 40, 1 << 20])
def test_a_message_is_found_wherever_a_block_ends(before):
    text = ("step done\n" * (before // 10)) + PTX + "\n" + "step done\n" * 2000
    assert [symptom.values for symptom in scan(text)] == [{"asked": "8.6", "limit": "8.5"}]


def test_repeats_are_kept_once_and_a_flood_is_bounded_without_hiding_what_follows():
    flood = "".join(f"{SYMBOL}{number}\n{SYMBOL}\n" for number in range(20_000))
    assert signatures(flood + PTX) == ["undefined-symbol"] * 6 + ["ptx-version"]


def test_links_and_shell_syntax_are_not_captured():
    text = "ImportError: https://example.com/$(id)/x.so: undefined symbol: _ZN2at3fooEv;`id`"
    (symptom,) = scan(text)
    assert symptom.values["symbol"] == "_ZN2at3fooEv"
    assert not re.search(r"https|[$`;]", symptom.text + "".join(symptom.values.values()))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(KEYWORDS) | st.text(max_size=30), max_size=30))
def test_any_mixture_of_phrases_and_noise_gives_short_printable_text(parts):
    for symptom in scan(" ".join(parts)):
        assert symptom.text.isprintable()
        assert len(symptom.text) < 250
