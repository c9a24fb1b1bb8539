"""What loggers, launchers and mail programs put before each line."""

import re

_TIME = r"\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
STAMP = rf"(?:(?:\d{{4}}[-/])?(?:\d\d|[A-Z][a-z]{{2}})[-/ ] ?\d\d?(?:/\d{{4}})?[T _-])?{_TIME}"
LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL)"
_PREFIXES = (
    r">(?!>> )",  # a quotation
    r"\[(?:rank ?\d{1,6}|default\d{1,3}|\d{1,4},\d{1,4}|pod/[\w./-]{1,200})\](?:<std(?:out|err)>)?:?",
    r"\([\w.:-]{0,60} ?pid=\d{1,9}[^()\n]{0,80}\)",  # Ray, vLLM
    rf"{LEVEL} {STAMP} \[?[\w./]{{1,80}}:\d{{1,6}}\]",  # vLLM
    rf"[IWEF]\d{{4}} {_TIME} +\d{{1,20}} [\w./-]{{1,200}}:\d{{1,6}}\]",  # glog
    rf"[A-Z][a-z]{{2}} [ \d]\d {_TIME} [\w.-]{{1,64}} [\w.-]{{1,64}}\[\d{{1,9}}\]:",  # syslog
    rf"(?:[^\t\n]{{1,80}}\t[^\t\n]{{1,80}}\t)?{STAMP}(?: std(?:out|err) [FP])?(?: -| \|(?= {LEVEL}))?(?= |$)",
    rf"\[{STAMP}(?: [\w ]{{1,30}})?\]:?",
    rf"(?:[\w.]{{1,60}} - )?(?:{LEVEL} +[-|]|\[{LEVEL}\]|INFO:)(?= )",
    r"[a-z][\w.-]{0,60}[-_]\d{1,3} {1,30}\|(?= |$)",  # docker compose
    r"#\d{1,3} \d{1,5}\.\d{1,3}(?= |$)",  # docker build
    r"##\[(?:error|warning|debug)\]",
    r"E(?=   )",  # pytest
    r"\d{1,3}:(?= )",  # srun --label
)
_PREFIX = re.compile(rf"(?:[ \t]{{0,40}}(?:{'|'.join(_PREFIXES)})){{1,8}} ?")


def without_prefix(line: str) -> str:
    prefix = _PREFIX.match(line)
    return line[prefix.end() :] if prefix else line
