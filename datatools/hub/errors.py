"""Translate the Hub client's exceptions to messages with a cause and a remedy."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from urllib.parse import urlsplit

from huggingface_hub import constants, errors
from huggingface_hub.utils import disable_progress_bars

from datatools.core.errors import DatatoolsError, UsageError

TIMEOUT_SECONDS = 10
_MAX_TIMEOUT_SECONDS = 86_400  # A timeout of years, meant as "never", overflows in the client.
_LOGIN_HINT = "run `hf auth login`, or set HF_TOKEN"
_XET_ERROR = re.compile(r"CAS (Client|service) error|reconstruction error", re.IGNORECASE)


@contextmanager
def translate_hub_errors(repo_id: str, *, writing: bool = False) -> Iterator[None]:
    """Wrap each client call. Also caps its timeout, and hides progress bars unless on a TTY."""
    original_timeout = constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_ETAG_TIMEOUT = min(original_timeout, _MAX_TIMEOUT_SECONDS)
    try:
        with nullcontext() if sys.stderr and sys.stderr.isatty() else disable_progress_bars():
            yield
    except errors.HFValidationError as error:
        raise UsageError(f"'{repo_id}' is not a repository id, such as owner/name.") from error
    except (errors.HTTPError, errors.LocalEntryNotFoundError, errors.FileMetadataError, ConnectionError) as error:
        root_cause = isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__
        raise DatatoolsError(f"{repo_id}: {_describe_error(root_cause or error, writing)}") from error
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, errors.HTTPError) else None
        reason = (
            _describe_error(cause, writing)
            if cause
            else _describe_xet_error(error) or _describe_invalid_response(error)
        )
        raise DatatoolsError(f"{repo_id}: {reason}") from error
    finally:
        constants.HF_HUB_ETAG_TIMEOUT = original_timeout


def _parse_host(url: str = "") -> str:
    url = url or constants.ENDPOINT
    return urlsplit(url).netloc.rpartition("@")[2] or url


def _describe_xet_error(error: BaseException) -> str | None:
    """Describe an error of Xet, the storage for large files, which reports only text; else None."""
    if not _XET_ERROR.search(text := str(error)):
        return None
    url, status_match = re.search(r"https?://[^\s)]+", text), re.search(r"error \((\d{3}) ", text)
    storage = "the Hub's file storage" + (f" at {_parse_host(url[0])}" if url else "")
    status = int(status_match[1]) if status_match else 0
    if transient := _describe_transient_error(status, storage):
        return transient
    failure = f"rejected a file (HTTP {status})" if status else f"failed ({' '.join(text.split())})"
    return f"{storage} {failure}. Run this again. If a proxy or a mirror blocks that server, set HF_HUB_DISABLE_XET=1."


def _describe_transient_error(status: int, host: str) -> str | None:
    if status == 429:
        return (
            f"{host} is limiting the rate of requests (HTTP 429). Wait five minutes; for a higher limit, {_LOGIN_HINT}."
        )
    return f"{host} had a server error (HTTP {status}). Try again later." if status >= 500 else None


def _get_request_host(error: BaseException) -> str:
    """Return the host of the failed request."""
    with suppress(AttributeError, RuntimeError):  # the error may have no request
        return _parse_host(str(getattr(error, "response", error).request.url))  # type: ignore[union-attr]
    return _parse_host()


def _describe_invalid_response(error: BaseException) -> str:
    return f"{_parse_host()} sent an invalid Hub response ({error}). Check HF_ENDPOINT and any proxy."


def _describe_error(error: BaseException, writing: bool) -> str:
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "the Hub cannot be accessed while HF_HUB_OFFLINE is set. Unset it."
    if isinstance(error, errors.FileMetadataError):
        return _describe_invalid_response(error)
    if xet_message := _describe_xet_error(error):
        return xet_message
    if (request_host := _get_request_host(error)) != _parse_host():
        failure = f"returned HTTP {status}" if status else f"cannot be reached ({error})"
        return (
            f"{_parse_host()} redirected to {request_host}, which {failure}. Try again later,"
            " allow that host in"
            " any proxy, or set HF_ENDPOINT to a mirror that does not redirect."
        )
    if status is None:
        return (
            f"cannot reach {_parse_host()} ({error}). Check the network and any proxy, or"
            " set HF_ENDPOINT"
            " to a mirror, and run this again."
        )
    if transient := _describe_transient_error(status, _parse_host()):
        return transient
    if isinstance(error, errors.GatedRepoError):
        return f"this dataset is gated. Accept its terms on its page, then {_LOGIN_HINT}."
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such revision. --revision must be a branch, a tag or a commit."
    if writing and status in (401, 403, 404):
        return (
            f"you may not write there (HTTP {status}). Check the owner's name and, with a token"
            f" that can write, {_LOGIN_HINT}."
        )
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"{_parse_host()} lists a file that it does not serve. Try later, or another HF_ENDPOINT."
    if status in (401, 403, 404):
        return (
            f"no such repository was found, or you may not read it (HTTP {status}). Check the"
            f" spelling; if it is private, {_LOGIN_HINT}."
        )
    return f"{_parse_host()} rejected the request: {' '.join(str(error).split())}"
