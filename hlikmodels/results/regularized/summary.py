"""What `RegularizedResults` is to do itself."""

from typing import Any

from hlikmodels.reporting.document import Summary


def summarise(self: Any) -> Summary:
    """Lay out the penalised fit."""
    from hlikmodels.models.descriptions.described import Described

    held = self._held._describer
    return Described.describe_penalised(self, held, self._trace, self._free, self._spread)
