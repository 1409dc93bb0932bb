"""The method `save`, which every result has."""

from dataclasses import fields
from typing import Any, ClassVar

from hlikmodels.saving.archive import FilePath, Writer
from hlikmodels.saving.values import Tagged, encode

# The results that are saved field by field, by the name that files know them by.
RECORDS: dict[str, type] = {}


class Saveable:
    """A result that can be written to a file.

    A dataclass of plain data names its kind, as in ``class X(Saveable, saved_as="x")``, and is
    saved by its fields. Any other result overrides `_saved`.
    """

    _saved_as: ClassVar[str]

    def __init_subclass__(cls, saved_as: str | None = None) -> None:
        super().__init_subclass__()
        if saved_as is not None:
            cls._saved_as, RECORDS[saved_as] = saved_as, cls

    def save(self, path: FilePath, data: bool = True) -> None:
        """Write the result to a file, which `hm.load` opens in this release and every later one.

        A file that is already there is replaced, but only once the new one is whole.

        Parameters
        ----------
        path : str or path
            The file's name, which by custom ends in ``.hlik``.
        data : bool
            Whether to keep the columns that the model used. Without them the file holds no row of
            the data; a loaded fit then prints, predicts and gives Wald inference, but cannot be
            refitted, as new profiles, residuals and simulation need.
        """
        if not isinstance(data, bool):
            raise ValueError(f"data={data!r:.40} must be True or False.")

        def describe(value: Any) -> Tagged | None:
            return value._saved(data) if isinstance(value, Saveable) else None

        writer = Writer()
        writer.write(path, encode(self, writer, describe))

    def _saved(self, data: bool) -> Tagged:
        return by_fields(self._saved_as, self)


def by_fields(kind: str, record: Any) -> Tagged:
    """Describe a dataclass by the arguments that build it."""
    names = [each.name for each in fields(record) if each.init]
    return Tagged(kind, **{name: getattr(record, name) for name in names})
