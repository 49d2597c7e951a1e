"""What went wrong at the Hub, in words that say what to do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub import constants, errors

from abtest.errors import AbtestError, InputError


@contextmanager
def explained(repo: str, revision: str) -> Iterator[None]:
    try:
        yield
    except errors.HFValidationError:
        raise InputError(f'"{repo}" is neither a folder nor a Hub repo such as owner/name') from None
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, httpx2.HTTPError) as error:
        raise _explain(error, repo, revision) from None
    except RuntimeError as error:  # hf_xet has no exception of its own
        reason = re.sub(r"\?\S+", "", str(error).partition("\n")[0])[:300]  # a URL's query may be a signature
        raise AbtestError(f"cannot download {repo}: {reason}\n  Run the same command to go on.") from None


def _explain(error: BaseException, repo: str, revision: str) -> AbtestError:
    # A failed download says "check your connection" whatever happened; the truth is in its cause.
    while isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if constants.HF_HUB_OFFLINE:
        return InputError(f"{repo}@{revision} is not in the local cache, and HF_HUB_OFFLINE is set")
    if isinstance(error, errors.GatedRepoError):
        return InputError(f"{repo} is gated\n  Accept its terms on the Hub, and set HF_TOKEN to that account's token.")
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f'{repo} has no revision "{revision}"')
    if isinstance(error, errors.DisabledRepoError):
        return InputError(f"{repo} has been disabled on the Hub")
    if not isinstance(error, errors.HfHubHTTPError):
        return AbtestError(f"cannot reach the Hub for {repo}: {type(error).__name__}\n  Check the network.")
    status = error.response.status_code
    if status == 429:
        return AbtestError(
            f"the Hub is rate-limiting requests for {repo}\n  Try later, or set HF_TOKEN for a higher limit."
        )
    if status in (401, 403, 404):
        return InputError(
            f"{repo}@{revision} was not found on the Hub (HTTP {status}), and is no folder either\n"
            "  Check the spelling. For a private repo, set HF_TOKEN."
        )
    return AbtestError(f"the Hub answered HTTP {status} for {repo}")
