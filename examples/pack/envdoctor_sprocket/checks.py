"""Each driver works with one release of sprocket-torch."""

from collections.abc import Iterator

from envdoctor import Context, Finding, Fix, Install, check


@check(
    "sprocket-version-mismatch",
    what="sprocket-torch is not the release that was made for the driver.",
    why="Every operator on the device fails with SPROCKET_ERROR_PROTOCOL.",
    fix="Install the release of sprocket-torch for the driver.",
)
def version_mismatch(context: Context) -> Iterator[Finding]:
    distributions = context.need(context.snapshot.packages).distributions
    installed = next((each.version for each in distributions if each.name == "sprocket-torch"), None)
    if installed is None:
        return
    driver = context.plugin_fact("sprocket")["driver"]
    # A driver that is newer than the table is no error.
    row = context.table("sprocket-drivers").get(driver)
    if row and row["package"] != installed:
        yield Finding(
            id="sprocket-version-mismatch",
            severity="error",
            basis="documented",
            title="torch cannot use the Sprocket: sprocket-torch is made for another driver",
            evidence=(f"driver {driver} needs sprocket-torch {row['package']}, and {installed} is installed",),
            fixes=(Fix("install the release for this driver", (Install((f"sprocket-torch=={row['package']}",)),)),),
            blocks=("device",),
            packages=("sprocket-torch",),
        )


CHECKS = (version_mismatch,)
