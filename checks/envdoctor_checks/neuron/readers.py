"""neuron-ls, Neuron's own collect_env, and its system packages as apt, dpkg, yum and rpm list them."""

import re

from envdoctor.sdk.facts import Gpu
from envdoctor.sdk.text import VERSION, Authority, Notes

_NAME = r"(aws-neuronx-(?:dkms|runtime-lib|collectives))"
_NUMBERS = r"(\d{1,3}(?:\.\d{1,5}){3})"
# apt and yum also list what could be installed.
_INSTALLED = (
    rf"{_NAME}/\S{{1,40}} {_NUMBERS}\S{{0,40}} \w{{1,9}} \[installed",
    rf"\b[ih]i {{1,9}}{_NAME} {{1,60}}{_NUMBERS}",
    rf"{_NAME}\.\w{{1,9}} {{1,60}}{_NUMBERS}\S{{0,40}} {{1,60}}@",
    rf"^{_NAME}-{_NUMBERS}\S{{1,40}}\.(?:x86_64|noarch)$",
    rf"^{_NAME} {{1,20}}: {_NUMBERS}",
)
_REPORT_ROW = rf"^(torch-neuronx|torch|neuronx-cc) {{2,30}}: ({VERSION})"
_DRIVER_ROW = rf"^Neuron driver {{1,30}}: {_NUMBERS}"
_INSTANCE = re.compile(r"instance[-_]type\"?:\s\"?(?:ml\.)?((?:inf|trn)\d)")
_INSTANCE_NAME = re.compile(r"\b((?:inf|trn)\d)n?[.-]\d{0,2}xlarge\b")
_NEURON_TABLE = re.compile(r"\|\s{1,9}NEURON\s{1,9}\|\s{1,9}NEURON\s{1,9}\|")
_NEURON_ROW = re.compile(r"\|\s{1,9}(\d\d?)\s{1,9}\|\s{1,9}\d\s{1,9}\|(?:[\s\d,-]{1,30}\|)?\s{1,9}(\d{1,3})\sGB")
_NEURON_JSON = re.compile(r'"neuron_device":\s?(\d\d?)\b')
_CHIPS = {"inf1": "Inferentia", "inf2": "Inferentia2", "trn1": "Trainium", "trn2": "Trainium2", "trn3": "Trainium3"}


def read(text: str, notes: Notes) -> None:
    if "aws-neuronx-" in text:
        rows = [row for pattern in (*_INSTALLED, _REPORT_ROW) for row in re.findall(pattern, text, re.MULTILINE)]
        rows += [("aws-neuronx-dkms", version) for version in re.findall(_DRIVER_ROW, text, re.MULTILINE)]
        notes.packages(rows, "a list of Neuron's packages", Authority.LISTING)
    instance = _INSTANCE.search(text)
    named = set(_INSTANCE_NAME.findall(text))
    family = instance[1] if instance else named.pop() if len(named) == 1 else None
    name = f"AWS {_CHIPS.get(family or '', 'Neuron device')}"
    rows = _NEURON_ROW.findall(text) if _NEURON_TABLE.search(text) else []
    memory = dict.fromkeys(_NEURON_JSON.findall(text)) | {index: int(size) << 30 for index, size in rows}
    gpus = [Gpu(name, "aws", family, int(index), size) for index, size in memory.items()]
    if gpus:
        notes.gpus(gpus, "neuron-ls", Authority.REPORT)
    elif family:
        notes.gpus([Gpu(name, "aws", family)], "an instance type", Authority.MENTION)
