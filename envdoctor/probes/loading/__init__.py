"""What the dynamic loader will do with torch."""

from envdoctor import catalogue
from envdoctor.model.fact import Unknown
from envdoctor.model.loading import Loading
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.loading.glibc import GlibcLoader
from envdoctor.probes.loading.linking import Loader
from envdoctor.probes.loading.torch_import import probe_process
from envdoctor.probes.packs import is_awake


@probe("loader")
def probe_loader(examination: Examination) -> Loader | Unknown:
    """glibc's, or else the one that `start` gives in a pack's `loading.py`."""
    torch = examination.result(probe_process)
    if not isinstance(torch, Unknown):
        return GlibcLoader(examination, torch)
    packs = (pack for pack in catalogue.packs().values() if pack.has("loading") and is_awake(examination, pack))
    return next((pack.part("loading").start(examination) for pack in packs), None) or torch


@probe("loading")
def probe_loading(examination: Examination) -> Loading:
    return examination.need(probe_loader).loading()
