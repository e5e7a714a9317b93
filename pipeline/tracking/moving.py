"""Points MLflow's database at the artifacts of a home that was moved. MLflow has no call that changes a location."""

from sqlalchemy import column, create_engine, select, table, update
from sqlalchemy.pool import NullPool

LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def move_artifacts(database: str, run_id: str, location: str) -> None:
    """Rewrites each path through `artifacts/RUN_ID` to begin with `location`, in one transaction."""
    folder = f"/artifacts/{run_id}"
    with create_engine(database, poolclass=NullPool).begin() as connection:
        for table_name, column_name in LOCATIONS:
            rows = table(table_name, column(column_name))
            path = rows.c[column_name]
            for old in connection.scalars(select(path).where(path.contains(folder)).distinct()).all():
                new = location + old.rpartition(folder)[2]
                connection.execute(update(rows).where(path == old).values({column_name: new}))
