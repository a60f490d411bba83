"""The site's own limits. No plan and no coordinator can change them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from fairness.settings import PositiveInt, Settings
from fairness.site_data import SiteData
from federation.documents import validate
from federation.errors import RunError
from federation.plan import parse_toml
from federation.proposal import FEWEST_SITES, Proposal


class Policy(Settings):
    format: Literal[1] = 1
    min_sites: Annotated[int, Field(ge=FEWEST_SITES)] = FEWEST_SITES
    min_rows: PositiveInt = 20

    def as_toml(self) -> str:
        return (
            "# This site's limits. They are checked at `approve` and again at `run`.\n"
            f"format = {self.format}\n"
            f"min_sites = {self.min_sites}  # the fewest sites in a study\n"
            f"min_rows = {self.min_rows}  # the fewest training rows at this site\n"
        )


def enforce_policy(path: Path, proposal: Proposal, data: SiteData) -> None:
    policy = validate(Policy, parse_toml(path, "policy"), f"the policy {path}")
    for key, least, actual, what in (
        ("min_sites", policy.min_sites, len(proposal.sites), "sites in this study"),
        ("min_rows", policy.min_rows, len(data.train), "training rows at this site"),
    ):
        if actual < least:
            raise RunError(
                f"This site's policy refuses the study: there are {actual} {what}, and "
                f"{key} is {least} in {path}."
            )
