"""The options of `import_dataset` and `dataset_from_arrays`."""

import dataclasses

from offline_rep.data.options import ACTION_OPTION_NAMES, RldsFields
from offline_rep.envs.options import ENVIRONMENT_OPTION_NAMES
from offline_rep.utils.checks import check_integer
from offline_rep.utils.options import declare_option


@dataclasses.dataclass(frozen=True)
class ImportOptions(RldsFields):
    """What a layout does not record. The environment and action options apply to every layout."""

    time_limit: int | None = declare_option(
        "For flat arrays without timeouts: the episode length limit, in steps; 0 for no limit."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time_limit is not None:
            check_integer("`time_limit`", self.time_limit, 0)

    def reject_unused_options(self, layout_name: str, *layout_option_names: str) -> None:
        """Rejects any option that is set, and is neither common to all layouts nor listed."""
        used = {*ENVIRONMENT_OPTION_NAMES, *ACTION_OPTION_NAMES, *layout_option_names}
        unused = [field.name for field in dataclasses.fields(self) if field.name not in used]
        self.reject_options(unused, f"The source is {layout_name}")
