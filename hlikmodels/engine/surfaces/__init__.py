"""Old names."""

from hlikmodels.engine.old import old_name as __getattr__  # noqa: F401  OLD
