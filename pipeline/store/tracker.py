"""The address of an MLflow tracker. This module imports nothing slow, so that a bad address is refused at once."""

import os
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit, urlunsplit

from pipeline.formatting import SECRET_KEY, without_passwords
from pipeline.store.runs import Run, sqlite_uri
from trainables.core.errors import InputError
from trainables.core.files import user_path

HOME = "home"
SERVERS = ("http", "https")
DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
DATABRICKS = ("databricks", "databricks-uc")
PLUGINS = {"azureml": "azureml-mlflow", "arn": "sagemaker-mlflow"}
"""The package that teaches MLflow each cloud's addresses. Only the machine of the driver needs it."""


@dataclass(frozen=True)
class Tracker:
    """Where MLflow keeps its records: a server, a database or a folder. Printing one leaves out its password."""

    uri: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads an address that the user gave, and raises an `InputError` if MLflow could not take it."""
        if text == HOME or text in DATABRICKS:
            return cls(text)
        if text.startswith("sqlite:///"):
            return cls(sqlite_uri(user_path(unquote(text.removeprefix("sqlite:///")))))
        if _allows_folders() and (text.startswith("file:") or ":" not in text or Path(text).drive):
            return cls(text if text.startswith("file:") else user_path(text).as_uri())
        if not cls(text)._is_valid():
            raise InputError(
                f"--tracking-uri (or MLFLOW_TRACKING_URI) {without_passwords(text)}: write http://HOST:PORT, "
                f"postgresql://USER@HOST/DATABASE, sqlite:///FILE, another address that MLflow's client takes, "
                f"or {HOME}. Percent-encode a password's @ / ? and #."
            )
        return cls(text.rstrip("/"))

    @classmethod
    def of(cls, run: Run, given: "Tracker | None" = None) -> Self:
        """Returns the given tracker, or else the one that the run last used, or else the home's own database."""
        uri = given.uri if given else run.record.tracking_uri or HOME
        return cls(run.home.tracking_uri if uri == HOME else uri)

    @property
    def scheme(self) -> str:
        """The address's scheme without a database's driver, such as `mysql` for `mysql+pymysql`."""
        return self.uri.partition(":")[0].partition("+")[0]

    @property
    def is_server(self) -> bool:
        """Whether it is an MLflow server that is reached over HTTP."""
        return self.scheme in SERVERS

    @property
    def is_local(self) -> bool:
        """Whether it is a database or a folder, which has no UI and no place for artifacts of its own."""
        return self.scheme in (*DATABASES, "file")

    @property
    def has_secret(self) -> bool:
        """Whether the address holds a password or another secret."""
        return without_passwords(self.uri) != self.uri

    @property
    def stored(self) -> str:
        """The address without its password, which MLflow and PostgreSQL can also take from the environment."""
        if self.scheme in ("sqlite", "file") or "://" not in self.uri:
            return self.uri
        parts = urlsplit(self.uri)
        query = [(key, value) for key, value in parse_qsl(parts.query) if not SECRET_KEY.fullmatch(key)]
        user = "" if self.is_server or not parts.username else f"{parts.username}@"
        place = f"{user}{parts.netloc.rpartition('@')[2]}{parts.path}"
        return f"{parts.scheme}://{urlunsplit(('', '', place, urlencode(query), ''))}"

    def redact(self, text: str) -> str:
        """Returns the text with this tracker's password, and any other in an address, replaced by stars."""
        password = urlsplit(self.uri).password
        for form in (password, unquote(password)) if password else ():
            text = text.replace(form, "***")
        return without_passwords(text)

    def __str__(self) -> str:
        return self.stored

    def _is_valid(self) -> bool:
        try:
            parts = urlsplit(self.uri)
            if self.scheme in (*SERVERS, *DATABASES):
                # Any other @ may end a password that was taken for the host or the path.
                has_stray_at = self.uri.count("@") > ("@" in parts.netloc)
                return "://" in self.uri and self.scheme != "sqlite" and parts.port != 0 and not has_stray_at
        except ValueError:
            return False
        return parts.scheme in (*DATABRICKS, *PLUGINS, *entry_points(group="mlflow.tracking_store").names)


def _allows_folders() -> bool:
    """Tells whether the user has switched on MLflow's old store of plain folders, which it otherwise refuses."""
    return os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() in ("true", "1")
