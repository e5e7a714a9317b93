"""Where MLflow is. Imports nothing slow, so that a bad address is refused at once."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from pipeline.formatting import SECRET_KEY, without_passwords
from pipeline.store.runs import Run, sqlite_uri
from trainables.core.errors import InputError
from trainables.core.files import user_path

HOME = "home"
SERVER_OR_DATABASE = re.compile(r"(https?|postgresql(\+\w+)?)://")


@dataclass(frozen=True)
class Tracker:
    uri: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        if text == HOME:
            return cls(text)
        if text.startswith("sqlite:///"):
            return cls(sqlite_uri(user_path(unquote(text.removeprefix("sqlite:///")))))
        try:
            parts = urlsplit(text)
            # Any other @ may end a password that was taken for the host or the path.
            has_stray_at = text.count("@") > ("@" in parts.netloc)
            is_sound = SERVER_OR_DATABASE.match(text) and parts.port != 0 and not has_stray_at
        except ValueError:
            is_sound = False
        if not is_sound:
            raise InputError(
                f"--tracking-uri (or MLFLOW_TRACKING_URI) {without_passwords(text)}: write http://HOST:PORT, "
                f"postgresql://USER@HOST/DATABASE, sqlite:///FILE or {HOME}. Percent-encode a password's @ / ? and #."
            )
        return cls(text.rstrip("/"))

    @classmethod
    def of(cls, run: Run, given: "Tracker | None" = None) -> Self:
        """The one that was asked for, or else the one that the run last used."""
        uri = given.uri if given else run.record.tracking_uri or HOME
        return cls(run.home.tracking_uri if uri == HOME else uri)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith("http")

    @property
    def has_secret(self) -> bool:
        return without_passwords(self.uri) != self.uri

    @property
    def stored(self) -> str:
        """Without its password, which MLflow and PostgreSQL also take from the environment."""
        parts = urlsplit(self.uri)
        query = [(key, value) for key, value in parse_qsl(parts.query) if not SECRET_KEY.fullmatch(key)]
        user = "" if self.is_server or not parts.username else f"{parts.username}@"
        place = f"{parts.scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"
        return f"{place}?{urlencode(query)}" if query else place

    def hidden_in(self, text: str) -> str:
        password = urlsplit(self.uri).password
        for form in (password, unquote(password)) if password else ():
            text = text.replace(form, "***")
        return without_passwords(text)

    def __str__(self) -> str:
        return self.stored
