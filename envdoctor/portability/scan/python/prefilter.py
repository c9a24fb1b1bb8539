"""Whether a file is worth a walk, which costs three times as much as a check of its syntax."""

import re
from functools import cache

from envdoctor.portability.scan.rules import longest_match, table
from envdoctor.source_files.python import STRING

# By rule, lower-case words without which it cannot apply. Each begins with a literal, for which the search is fast.
_ALWAYS = (
    *(rf"{word}\b(?<!\w{word})" for word in ("cuda", "cudnn", "nccl")),
    *("cu[\"']", "cuda_visible", "assert .{0,200}is_cuda", "flash_attention_[23][\"']", "install_requires"),
    # Imports that do not begin a line.
    *(r"import_(?:module|_)\(", ": *(?:import|from) ", "; *(?:import|from) "),
)
_BY_RULE = {
    "index": (r"\.to\(\s*(?:\d|[\w.]*(?:rank|gpu_id)\b)", r"dev(?:ice)?(?:_id|_index)?\s*[=(]\s*\d"),
    "extension": ("cpp_extension",),
    "data-parallel": ("dataparallel",),
    "scaler": (r"gradscaler\(",),
    "float64": ("float64", "double", "complex128", r"dtype\s*=\s*float\b"),
    "step": (r"\.backward\(",),
}
# Captures the strings that are code. One in triple quotes is prose, unless it is an f-string.
_PROSE = rf"(?<!f)(?<!fr)(?=\"{{3}}|'{{3}}){STRING}"
_COMMENT_OR_STRING = re.compile(rf"#.*|(?=[\"'])(?:{_PROSE}|({STRING}))")


@cache
def _patterns(backend: str) -> list[re.Pattern[str]]:
    rules, target = table().rules, table().backends[backend]
    parts = [pattern for key, patterns in _BY_RULE.items() if rules[key].severity_on(target) for pattern in patterns]
    return [re.compile(pattern) for pattern in (*_ALWAYS, *parts)]


def could_matter(source: str, imports: frozenset[str], backend: str) -> bool:
    if '"cuda"' in source or any(longest_match(table().modules, dotted) for dotted in imports):
        return True
    text = source.lower()
    if found := [pattern for pattern in _patterns(backend) if pattern.search(text)]:
        text = "".join(filter(None, _COMMENT_OR_STRING.split(text)))
    return any(pattern.search(text) for pattern in found)
