"""The version of the Sprocket's driver, or None where it is not loaded."""

from envdoctor import Examination


def describe(examination: Examination) -> dict[str, str | None]:
    host = examination.host
    version = host.read_text(host.system_path("/sys/module/sprocket/version"))
    return {"driver": version.strip() if version else None}
