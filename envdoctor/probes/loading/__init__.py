"""What the dynamic loader will do with torch."""

from envdoctor import catalogue
from envdoctor.model.fact import Unknown
from envdoctor.model.loading import Loading
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.loading.glibc import probe_process
from envdoctor.probes.loading.linking import Loader
from envdoctor.probes.packs import is_awake


@probe("loader")
def probe_loader(examination: Examination) -> Loader | Unknown:
    """glibc's, or else the one that `start` gives in a pack's `loading.py`."""
    glibc = examination.result(probe_process)
    if not isinstance(glibc, Unknown):
        return glibc
    packs = (pack for pack in catalogue.packs().values() if pack.has("loading") and is_awake(examination, pack))
    return next((pack.part("loading").start(examination) for pack in packs), None) or glibc


@probe("loading")
def probe_loading(examination: Examination) -> Loading:
    return examination.need(probe_loader).loading()
