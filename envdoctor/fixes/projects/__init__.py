"""Changes of packages in the terms of uv, Poetry or pixi, whose next sync would undo what an installer did."""

from collections.abc import Iterator

from envdoctor.fixes.projects import pixi, poetry, uv
from envdoctor.fixes.projects.change import Action, ProjectChange

_ACTIONS = {"uv": uv.actions, "poetry": poetry.actions, "pixi": pixi.actions}


def manager_actions(change: ProjectChange) -> Iterator[Action]:
    return _ACTIONS[change.project.manager](change)
