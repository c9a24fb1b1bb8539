"""Invariants of the built-in tables."""

from collections import Counter

import pytest

from envdoctor import catalogue
from envdoctor.matrix import load_matrix
from envdoctor.matrix.archs import parse_sm
from envdoctor.matrix.schema import Store, read_table, table_specs
from envdoctor.model.versions import base_version, major, minor, release, release_satisfies

MATRIX = load_matrix()
TABLES = {table.name: table for table in MATRIX.tables()}


@pytest.mark.parametrize("name", table_specs())
def test_a_table_is_a_valid_overlay_and_every_row_has_a_source(name):
    assert Store()[name]
    for file in read_table(name):
        file.pop("schema", None)
        Store().add_tables(file, default_source="")
    rows = TABLES[name].rows
    assert rows
    assert all(row["source"] and set(table_specs()[name].required) <= set(row) for row in rows)


@pytest.mark.parametrize("field", ["driver_linux", "driver_windows", "ptx", "max_gcc", "max_clang"])
def test_cuda_limits_only_rise(field):
    values = [release(getattr(cuda, field)) for cuda in MATRIX.cuda_releases()]
    assert values == sorted(values, reverse=True)


def test_driver_branches_only_rise():
    branches = MATRIX.driver_branches()
    for values in ([release(b.cuda) for b in branches], [parse_sm(b.oldest_arch) for b in branches]):
        assert values == sorted(values, reverse=True)


def test_each_toolkit_came_with_the_branch_that_reports_it():
    for cuda in MATRIX.cuda_releases():
        assert MATRIX.driver_branch(cuda.driver_linux).cuda == cuda.version
        assert MATRIX.driver_branch(cuda.driver_windows).cuda == cuda.version
        assert MATRIX.driver_branch(MATRIX.minimum_driver(cuda.version)).cuda == f"{major(cuda.version)}.0"
        assert not cuda.ptxas_wheel or f"=={cuda.version}." in cuda.ptxas_wheel


def test_each_build_has_only_architectures_that_its_cuda_knows():
    for build in MATRIX.torch_builds():
        assert build.pythons
        if build.cuda:
            known = MATRIX.cuda_release(build.cuda).archs
            assert {arch.replace("compute", "sm") for arch in build.archs} <= set(known), build
        else:
            assert all(MATRIX.find_gpus(arch)[0].vendor == "amd" for arch in build.archs), build


def test_pypi_has_one_verified_build_on_each_platform():
    on_pypi = [build for build in MATRIX.torch_builds() if build.on_pypi]
    expected = [(release.version, platform) for release in MATRIX.torch_releases() for platform in release.pythons]
    assert Counter((build.version, build.platform) for build in on_pypi) == Counter(expected)
    assert all(build.verified and build.index_url is None and (build.archs or not build.cuda) for build in on_pypi)


def test_each_variant_belongs_to_a_release():
    assert all(MATRIX.torch_release(row["build"]) for row in TABLES["builds"].rows)


def test_each_torch_has_its_triton_torchvision_and_torchaudio():
    for listed in MATRIX.torch_releases():
        assert MATRIX.companion_for("torchvision", listed.version), listed
        assert MATRIX.companion_for("torchaudio", listed.version), listed
        assert bool(MATRIX.companion_for("triton", listed.version)) == bool(listed.triton), listed


@pytest.mark.parametrize("name", catalogue.released_packages())
def test_companions_need_a_torch_that_exists(name):
    for listed in MATRIX.package_releases(name):
        assert listed.pythons
        assert not listed.torch or any(
            release_satisfies(torch.version, listed.torch) for torch in MATRIX.torch_releases()
        )


def test_hand_kept_rules_are_for_releases_that_exist():
    for row in TABLES["companions"].rows:
        name, version = row["release"].split()
        assert any(version in (base_version(r.version), minor(r.version)) for r in MATRIX.package_releases(name)), row


def test_tritons_bundle_known_toolkits():
    for row in TABLES["triton-targets"].rows:
        assert all(map(MATRIX.cuda_release, MATRIX.triton_release(row["version"]).ptxas))


def test_every_nvidia_gpu_is_known_to_some_toolkit():
    known = {arch for cuda in MATRIX.cuda_releases() for arch in cuda.archs}
    assert {gpu.arch for gpu in MATRIX.gpus() if gpu.vendor == "nvidia"} <= known
    assert {row["arch"] for row in TABLES["architectures"].rows} == {a for a in known if a[-1].isdigit()}
