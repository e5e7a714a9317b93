"""Keeps the passwords in addresses out of all that is shown, logged or stored."""

import re

IN_ADDRESS = re.compile(r"(?<=://)([^/:\s<>\"]*):[^\s<>\"]*@")
IN_QUERY = re.compile(r"([?&;](?:password|passwd|pwd|token)=)[^&\s<>\"]+", re.IGNORECASE)


def without_passwords(text: str) -> str:
    return IN_QUERY.sub(r"\1***", IN_ADDRESS.sub(r"\1:***@", text))
