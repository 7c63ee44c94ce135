"""Showing a URI without the credentials in it."""

import re
from urllib.parse import unquote

# Any other option of a URI might be a key or a signature.
_HARMLESS = frozenset({"region", "endpoint_override", "scheme", "allow_bucket_creation"})
# Up to the last @, since a pasted secret may hold a slash or an @ of its own.
_LOGIN = re.compile(r"(?<=://)([^/@]*:.*)@")


def without_credentials(uri: str) -> str:
    place, _, query = _LOGIN.sub("", uri).partition("?")
    kept = [option for option in query.split("&") if option.partition("=")[0] in _HARMLESS]
    return f"{place}?{'&'.join(kept)}" if kept else place


def scrubbed(text: str, uri: str) -> str:
    """Return a library's message with no part of this URI's credentials left in it."""
    login = _LOGIN.search(uri)
    options = [option.partition("=") for option in _LOGIN.sub("", uri).partition("?")[2].split("&")]
    secrets = [value for name, _, value in options if name not in _HARMLESS]
    secrets += re.split("[:/@]", login[1]) if login else []
    text = text.replace(uri, without_credentials(uri))
    for secret in sorted({*secrets, *map(unquote, secrets)}, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) > 3 else text
    return text
