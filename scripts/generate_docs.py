"""Write the documents that are made from the code: the list of checks and the report's JSON Schema."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from envdoctor.comparison.drift import Absence, Deviation
from envdoctor.model.capability import CAPABILITIES, Basis, Capability, State
from envdoctor.model.codec import INLINE, default_of, hints_of, is_union
from envdoctor.model.fact import Unknown
from envdoctor.model.finding import Severity
from envdoctor.model.gpu import Target
from envdoctor.model.report import SCHEMA_VERSION, Policy, Status
from envdoctor.model.smoke import SmokeOutcome
from envdoctor.model.snapshot import Crash, Snapshot
from envdoctor.render.catalogue import catalogue_markdown
from envdoctor_checks import PLUGIN

DOCS = Path(__file__).resolve().parent.parent / "docs"
Schema = dict[str, Any]
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


class SchemaWriter:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def of(self, hint: Any) -> Schema:
        origin, arguments = get_origin(hint), get_args(hint)
        if isinstance(hint, dict):
            return hint
        if hint is Any:
            return {}
        if origin is Annotated:
            return self.of(arguments[0])
        if is_union(hint):
            return {"anyOf": [self.of(option) for option in arguments]}
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin is tuple:
            return array(self.of(arguments[0]))
        if origin is Mapping:
            return {"type": "object", "additionalProperties": self.of(arguments[1])}
        return self._reference(hint) if is_dataclass(hint) else {"type": _SCALARS[hint]}

    def record(self, **properties: Any) -> Schema:
        described = {name: self.of(hint) for name, hint in properties.items()}
        return {"type": "object", "properties": described, "required": list(properties)}

    def _reference(self, cls: Any) -> Schema:
        if cls is Unknown:
            self.definitions["Unknown"] = self.record(unknown=str)
        elif cls.__name__ not in self.definitions:
            required = [field.name for field in fields(cls) if default_of(field) is MISSING]
            self.definitions[cls.__name__] = self.record(**_stored_hints(cls)) | {"required": required}
        return {"$ref": f"#/$defs/{cls.__name__}"}


def _stored_hints(cls: Any) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for each in fields(cls):
        hints |= each.metadata[INLINE]() if INLINE in each.metadata else {each.name: hints_of(cls)[each.name]}
    return hints


def array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def report_schema() -> Schema:
    writer = SchemaWriter()
    record, text, texts = writer.record, str | None, tuple[str, ...]
    gpus = {"anyOf": [array(record(name=str, arch=text)), {"type": "null"}]}
    writer.definitions["Verdict"] = record(state=State, basis=Basis | None, detail=str, required=bool)
    writer.definitions["Finding"] = record(
        id=str,
        severity=Severity,
        basis=Basis,
        title=str,
        evidence=texts,
        blocks=tuple[Capability, ...],
        fixes=array(record(summary=str, commands=texts)),
    )
    writer.definitions["Finding"]["properties"] |= {"targets": writer.of(texts), "nodes": writer.of(texts)}
    # Only with --lock.
    writer.definitions["Finding"]["properties"] |= {"file": writer.of(str), "line": writer.of(int)}
    capabilities = record(**{capability: {"$ref": "#/$defs/Verdict"} for capability in CAPABILITIES})
    not_checked = array(record(check=str, reason=str))
    report = record(
        schema_version={"const": SCHEMA_VERSION},
        envdoctor_version=str,
        status=Status,
        summary=record(python=text, torch=text, triton=text, driver=text, nvcc=text, gpus=gpus),
        capabilities=capabilities,
        findings=array({"$ref": "#/$defs/Finding"}),
        ignored=array({"$ref": "#/$defs/Finding"}),
        not_checked=not_checked,
        crashes=tuple[Crash, ...],
        policy=Policy,
        snapshot=Snapshot,
    )
    target = {"allOf": [writer.of(Target), record(status=Status, capabilities=capabilities, not_checked=not_checked)]}
    # Only with a configuration file, and with several of its targets.
    report["properties"] |= {"configuration": writer.of(str), "targets": array(target)}
    # Only from `cluster`, and from `diff` over many reports.
    absences = tuple[Absence, ...]
    report["properties"] |= {
        "nodes": record(expected=int | None, reported=int, missing=absences, unreadable=absences),
        "groups": array(
            record(nodes=texts, summary=report["properties"]["summary"], differences=tuple[Deviation, ...])
        ),
        "all_reduce": {"anyOf": [record(backend=str, outcome=SmokeOutcome, detail=str), {"type": "null"}]},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An envdoctor report",
        "description": "Later releases may add keys. In `snapshot` and `policy`, a key at its default is left out.",
        **report,
        "$defs": writer.definitions,
    }


def documents() -> dict[Path, str]:
    schema = report_schema()
    # A line a definition: short enough to read, and a change to one type is a one-line diff.
    definitions = ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(schema.pop("$defs").items()))
    head = json.dumps(schema, indent=1).removesuffix("\n}")
    return {
        DOCS / "checks.md": catalogue_markdown(PLUGIN.checks),
        DOCS / "report.schema.json": f'{head},\n "$defs": {{\n{definitions}\n }}\n}}\n',
    }


if __name__ == "__main__":
    for path, content in documents().items():
        path.write_text(content, encoding="utf-8")
