"""run.json: what identifies a run, fixed when it starts."""

import dataclasses
from pathlib import Path
from typing import Any, Self

from offline_rep.core.specs import DataSpec
from offline_rep.runs.gin_config import GinConfig
from offline_rep.runs.migration import migrate_bindings, migrate_config
from offline_rep.runs.run_config import RunConfig
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import check_format_version, read_json, write_json

FORMAT_VERSION = 2  # Of run.json and result.json. Version 2 renamed the bindings in migration.py.


@dataclasses.dataclass(frozen=True)
class Lineage:
    """What an agent has learnt from.

    Attributes:
        seen_levels: Every level that the run or its ancestors trained on, or None if unknown.
        training_levels: The levels of the run's data or environment, or None if unknown.
        parent_sha256: The hash of the weights of the run that this one started from, if any.
        ancestry: The bindings of that run, and of each run that it started from in turn.
    """

    seen_levels: list[int] | None
    training_levels: list[int] | None
    parent_sha256: str | None = None
    ancestry: list[dict[str, str]] | None = None


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of run.json.

    Attributes:
        config: The run's configuration.
        spec: The agent's observations and actions.
        environment: The arguments of `make_environment`, if the run has an environment.
        dataset_fingerprint: Identifies an offline run's data, or an online run's demonstrations.
        lineage: The levels and earlier runs that the agent has learnt from.
    """

    config: RunConfig
    spec: DataSpec
    environment: dict[str, Any] | None
    dataset_fingerprint: str | None
    lineage: Lineage

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads run.json of any format version, and returns it with the current names."""
        stored = read_json(path)
        check_format_version(path, stored, FORMAT_VERSION)
        try:
            config = migrate_config(GinConfig.from_text(stored["config"], path))
            ancestry = stored["ancestry"] and list(map(migrate_bindings, stored["ancestry"]))
            return cls(
                RunConfig.from_gin(stored["command"], config),
                DataSpec.from_json(stored["spec"]),
                stored["environment"],
                stored["dataset_fingerprint"],
                Lineage(
                    stored["seen_levels"],
                    stored["training_levels"],
                    stored["inherited_sha256"],
                    ancestry,
                ),
            )
        except KeyError as error:
            raise InputError(f"{path} is damaged: it has no {error}.") from None
        except TypeError as error:
            raise InputError(f"{path} is damaged: {error}.") from None

    def write(self, path: Path) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "command": self.config.settings.COMMAND,
            "config": self.config.to_gin().to_text(),
            "spec": self.spec.to_json(),
            "environment": self.environment,
            "dataset_fingerprint": self.dataset_fingerprint,
            "seen_levels": self.lineage.seen_levels,
            "training_levels": self.lineage.training_levels,
            "inherited_sha256": self.lineage.parent_sha256,
            "ancestry": self.lineage.ancestry,
        }
        write_json(path, stored)

    def find_difference(self, new: Self) -> str | None:
        """Describes the first way in which `new` is a different run, if there is one."""
        if difference := self.config.find_difference(new.config):
            return difference
        has_same_dataset = new.dataset_fingerprint == self.dataset_fingerprint
        if not has_same_dataset or new.environment != self.environment:
            return "it was trained on other data"
        if new.lineage.parent_sha256 != self.lineage.parent_sha256:
            return "it started from another encoder"
        return None
