"""Keeps the passwords in addresses out of all that is shown, logged or stored."""

import re

IN_ADDRESS = re.compile(r"(?<=://)([^/:\s<>\"]*):[^\s<>\"]*@")
SECRET_KEY = re.compile(r"\w{0,20}(?:password|passwd|pwd|token)", re.IGNORECASE)
IN_QUERY = re.compile(rf"([?&;]{SECRET_KEY.pattern}=)[^&\s<>\"]+", re.IGNORECASE)


def without_passwords(text: str) -> str:
    return IN_QUERY.sub(r"\1***", IN_ADDRESS.sub(r"\1:***@", text))
