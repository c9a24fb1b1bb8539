"""Recommendations across the matrix, judged by the checks that `check` runs."""

from itertools import cycle

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from envdoctor.compatibility.builds import ask_vendors
from envdoctor.compatibility.machine import machine_of
from envdoctor.fixes.projection import project
from envdoctor.fixes.recommending import Destination, recommend
from envdoctor.model.fix import Install, SetVariable, Uninstall
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.nvidia import Libcuda, Nvidia
from envdoctor.model.python import Interpreter, Packages
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from envdoctor.model.versions import release, satisfies
from support.snapshots import doctor

MATRIX = doctor().matrix
# The vendors whose builds list their architectures.
MODELS = [model for model in MATRIX.gpus() if model.vendor in ("nvidia", "amd")]
GPUS = list({model.arch: Gpu(model.name, model.vendor, model.arch) for model in MODELS}.values())
DRIVERS = [str(row.branch) for row in MATRIX.driver_branches()]
PYTHONS = [f"3.{minor}" for minor in range(8, 16)]
PACKAGES = ["torchvision", "torchaudio", "torchcodec", "xformers", "vllm", "triton", "torch-tensorrt", "torch-xla"]
TARGET_SYSTEMS = [
    *(System("linux", cpu, glibc=glibc) for cpu in ("x86_64", "aarch64") for glibc in ("2.36", "2.28", "2.17")),
    System("windows", "x86_64"),
]

machines = st.builds(
    lambda *parts: machine(*parts),
    st.sampled_from(GPUS),
    st.sampled_from(DRIVERS),
    st.sampled_from(PYTHONS),
    st.sampled_from(TARGET_SYSTEMS),
)


def machine(gpu, driver, python, system=TARGET_SYSTEMS[0]):
    return Snapshot(
        target=Target((gpu,), driver if gpu.vendor == "nvidia" else None),
        python=Interpreter(f"{python}.2"),
        system=system,
        packages=Packages(),
        torch=None,
    )


def faults(snapshot, build, pins=()):
    """The ids of the errors, and of the warnings about Triton and about rocBLAS."""
    install = Install((f"torch=={build.version}+{build.variant}", *pins))
    # Code that only PTX provides is never recommended, so the checks are told that PTX is of no use.
    variables = [SetVariable("CUDA_DISABLE_PTX_JIT", "1"), *ask_vendors(machine_of(snapshot), "settings", MATRIX)]
    report = doctor().judge(project(snapshot, [install, *variables], MATRIX, build))
    assert not report.crashes
    relevant = [f for f in report.findings if f.severity == "error" or f.id.startswith(("triton-", "rocm-gfx-un"))]
    return {finding.id for finding in relevant if finding.severity != "info"} - {"triton-gpu-too-old"}


def installable(snapshot):
    """The wheels that pip would accept, where it is known what code they have. Whether they run, the checks say."""
    system, python = snapshot.system, snapshot.python.tag
    backend = "cuda" if snapshot.target.gpus[0].vendor == "nvidia" else "rocm"
    return [
        build
        for build in MATRIX.torch_builds()
        if build.verified
        and build.backend == backend
        and build.archs
        and build.platform == system.platform
        and python in build.pythons
        and release(build.glibc) <= release(system.glibc)
    ]


def assert_passes(snapshot, result):
    versions = {each.name: each.version for each in result.packages}
    [build] = [b for b in installable(snapshot) if (b.version, b.variant) == (versions["torch"], result.variant)]
    found = faults(snapshot, build, [each.requirement for each in result.packages[1:]])
    warned = any("torch.compile will fail" in note for note in result.notes)
    assert found == ({"triton-ptxas-arch"} if warned else set()), result
    return build, found


def assert_newest(snapshot):
    result = recommend([], snapshot, Destination(), MATRIX)
    rivals = installable(snapshot)
    if not result.collision:
        build, found = assert_passes(snapshot, result)
        rivals = [rival for rival in rivals if found or release(rival.version) > release(build.version)]
    assert [rival for rival in rivals if not faults(snapshot, rival)] == []


@settings(max_examples=80)
@given(machines)
def test_torch_passes_the_checks_and_no_newer_one_does(snapshot):
    assert_newest(snapshot)


@pytest.mark.heavy
@pytest.mark.parametrize("gpu", GPUS, ids=lambda gpu: gpu.arch)
def test_every_gpu_with_every_driver(gpu):
    drivers = DRIVERS if gpu.vendor == "nvidia" else [None] * len(PYTHONS)
    for driver, python in zip(drivers, cycle(PYTHONS)):
        assert_newest(machine(gpu, driver, python))


@settings(max_examples=300)
@given(machines, st.lists(st.sampled_from(PACKAGES), min_size=1, max_size=3, unique=True))
def test_a_set_passes_the_checks_and_meets_its_own_pins(snapshot, names):
    result = recommend(names, snapshot, Destination(), MATRIX)
    assert bool(result.collision) != bool(result.packages)
    if result.packages:
        assert_passes(snapshot, result)
    versions = {each.name: each.version for each in result.packages}
    for name in names if versions else ():
        row = MATRIX.package_release(name, versions[name])
        pins = {**row.pins, "torch": row.torch or ""}
        assert all(satisfies(versions[other], pin) for other, pin in pins.items() if other in versions)


@settings(max_examples=60)
@given(machines, st.sampled_from(["vllm", "torch-tensorrt"]))
def test_asking_for_a_newer_application_gives_nothing_that_compiles(snapshot, name):
    for chosen in recommend([name], snapshot, Destination(), MATRIX).packages[1:2]:
        newer = recommend([f"{name}>{chosen.version}"], snapshot, Destination(), MATRIX)
        assert newer.collision or any("torch.compile will fail" in note for note in newer.notes)


SYSTEMS = [
    System("linux", "x86_64", glibc="2.35"),
    System("linux", "x86_64", glibc="2.17"),
    System("linux", "x86_64", glibc="2.35", wsl=True),
    System("linux", "x86_64", musl=True),
    System("linux", "aarch64", glibc="2.35"),
    System("linux", "aarch64", glibc="2.35", jetson="R36.4"),
    System("windows", "x86_64"),
    System("macos", "arm64", name="macOS 13.6"),
    System("macos", "arm64", name="macOS 15.1"),
    System("macos", "x86_64", name="macOS 13.6"),
]
# Between Linux's and Windows' floors for a CUDA major, and on either side.
REAL_DRIVERS = ["451.48", "470.256.02", "526.98", "527.56", "535.104.05", "570.86.16", "580.65.06", "595.45.04"]
NVIDIA = [gpu for gpu in GPUS if gpu.vendor == "nvidia"]
NEWEST_NUMPY = "2.4.6"


@st.composite
def hosts(draw):
    """A real machine of any system, with a torch of any kind and what was installed beside it."""
    system, python = draw(st.sampled_from(SYSTEMS)), draw(st.sampled_from(PYTHONS[1:6]))
    nvidia = Nvidia()
    if system.jetson:
        libcuda = Libcuda("/usr/lib/libcuda.so.1", cuda="12.6")
        nvidia = Nvidia(gpus=(Gpu("Orin", arch="sm_87"),), gpus_source="device-tree", libcuda=libcuda)
    elif system.os != "macos" and (gpu := draw(st.sampled_from([None, *NVIDIA]))):
        nvidia = Nvidia(draw(st.sampled_from(REAL_DRIVERS)), (gpu,), gpus_source="nvml", driver_source="nvml")
    base = Snapshot(python=Interpreter(f"{python}.2"), system=system, nvidia=nvidia, other_gpus=(), packages=Packages())
    builds = [b for b in MATRIX.torch_builds() if b.platform == system.platform and python in b.pythons and b.verified]
    assume(builds)
    build = draw(st.sampled_from(builds))
    names = draw(st.lists(st.sampled_from(["torchvision", "torchaudio"]), unique=True))
    pins = [f"{name}=={draw(st.sampled_from(MATRIX.package_releases(name))).version}" for name in names]
    pins += [f"torch=={build.version}+{build.variant}", f"numpy=={NEWEST_NUMPY}"]
    return project(base, [Install(tuple(pins))], MATRIX, build)


def errors(snapshot):
    report = doctor().judge(snapshot)
    assert not report.crashes
    return {finding.id for finding in report.findings if finding.severity == "error"}


def after_running(commands, snapshot):
    """Read from the printed commands, as an installer would, and not from the plan's steps."""
    steps, build = [], None
    for words in map(str.split, commands):
        words = [word.strip("'") for word in words]
        pins = tuple(word for word in words if "==" in word)
        if "uninstall" in words:
            steps.append(Uninstall(tuple(words[words.index("-y") + 1 :])))
        steps.append(Install(pins))
        if version := Install(pins).versions.get("torch"):
            index = words[words.index("--index-url") + 1] if "--index-url" in words else None
            listed = MATRIX.torch_builds(version)
            [build] = [b for b in listed if b.platform == snapshot.system.platform and b.index_url == index]
    return project(snapshot, steps, MATRIX, build)


def keeps_its_gpu_build(before, after):
    return before.torch.backend == "cpu" or after.torch.backend != "cpu"


@settings(max_examples=250)
@given(hosts(), st.sampled_from(["torch", "torch<2.3", "torch<2.4.1", "torch<2.8", "torchvision"]))
def test_what_recommend_prints_passes_check_on_every_system(snapshot, wish):
    result = recommend([wish], snapshot, Destination(), MATRIX)
    if not result.collision:
        after = after_running(result.commands, snapshot)
        warned = any("torch.compile will fail" in note for note in result.notes)
        assert errors(after) <= ({"triton-ptxas-arch"} if warned else set()), result
        assert keeps_its_gpu_build(snapshot, after)


@settings(max_examples=150)
@given(hosts())
@pytest.mark.slow
def test_what_fix_prints_leaves_only_the_errors_that_it_names(snapshot):
    for plan in doctor().advisor(doctor().judge(snapshot)).plans():
        after = after_running(plan.commands, snapshot)
        assert errors(after) <= {finding.id for finding in plan.left}, plan
        assert keeps_its_gpu_build(snapshot, after)


@pytest.mark.parametrize(("driver", "cuda"), [("526.98", "cu11"), ("527.56", "cu12")])
def test_wsl_is_held_to_the_numbers_of_windows(driver, cuda):
    nvidia = Nvidia(driver, (Gpu("RTX 3090", arch="sm_86"),), gpus_source="nvml")
    snapshot = Snapshot(python=Interpreter("3.11.2"), system=SYSTEMS[2], nvidia=nvidia, torch=None)
    result = recommend([], snapshot, Destination(), MATRIX)
    assert result.variant.startswith(cuda)
    assert (result.minimum_driver == "527.41") == (cuda == "cu12")
