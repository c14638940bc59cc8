"""What the user has said about a table's columns."""

from collections.abc import Collection, Iterable, Sequence

from shards.errors import InputError, unknown_name
from shards.tables import name_key

SIZE_ROLES = ("x", "y", "w", "h")
CORNER_ROLES = ("x1", "y1", "x2", "y2")
LABEL_ROLES = ("label", "number", "signed")
BUILD_ROLES = ("file", "split", "identity", *LABEL_ROLES, "ignore", "box", "corners", *SIZE_ROLES, *CORNER_ROLES)


class ColumnChoices:
    """The roles that `--columns ROLE=COLUMN` gives, and the labels that other flags name."""

    def __init__(
        self, pairs: Sequence[str] = (), wanted_labels: Iterable[str] = (), roles: Collection[str] = BUILD_ROLES
    ) -> None:
        self.wanted_labels = set(map(name_key, wanted_labels))
        self.role_of: dict[str, str] = {}
        for pair in pairs:
            role, _, columns = (part.strip() for part in pair.partition("="))
            if not columns:
                raise InputError(f"--columns takes ROLE=COLUMN, such as file=image_id, and not {pair!r}.")
            if role.lower() not in roles:
                raise unknown_name("role for --columns called", role, roles)
            for column in map(name_key, columns.split(",")):
                if self.role_of.setdefault(column, role.lower()) != role.lower():
                    raise InputError(f"--columns gives {column} two roles.")

    def columns(self, role: str, among: Collection[str]) -> list[str]:
        """Return those of the columns `among` that were given `role`, in the user's order."""
        return [column for column, given in self.role_of.items() if given == role and column in among]

    def column(self, role: str, among: Collection[str]) -> str | None:
        """Return the one of the columns `among` that was given `role`, if there is one."""
        columns = self.columns(role, among)
        if len(columns) > 1:
            raise InputError(f"--columns makes both {columns[0]} and {columns[1]} the {role}.")
        return columns[0] if columns else None

    def take(self, role: str) -> str | None:
        """Return the column that was given `role`, and forget that choice."""
        column = self.column(role, self.role_of)
        self.role_of.pop(column or "", None)
        return column

    def is_label(self, column: str) -> bool:
        """Tell whether the user has asked for a column as a label."""
        return self.role_of.get(column) in LABEL_ROLES or column in self.wanted_labels

    def require_among(self, columns: Collection[str]) -> None:
        """Refuse a choice of a column that no table has."""
        for column in self.role_of:
            if column not in columns:
                raise unknown_name("column", column, columns)
