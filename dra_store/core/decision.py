"""What deciding a command takes and gives."""

import hashlib
import hmac
from collections.abc import Sequence
from datetime import datetime

import msgspec

from dra_store.core.commands import PrivateData
from dra_store.core.events import Event, PrivateDigest
from dra_store.core.state import State
from dra_store.errors import LimitExceededError, RevisionMismatchError, StoreError
from dra_store.model.claim_info import Ref

SALT_BYTES = 16


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    reservations_per_claim: int = 256  # Kubernetes' own limit; 32 up to 1.32.0.
    live_claims: int = 20_000
    live_pods: int = 20_000


class Context(msgspec.Struct, kw_only=True):
    """Everything a decision depends on besides the command, so that it needs no clock and no I/O."""

    state: State
    now: datetime
    limits: Limits = Limits()
    salt_key: bytes = b""
    room_for_private: bool = True
    # Private data that the decided events refer to, as it is to be stored, by digest.
    sealed: dict[str, bytes] = {}

    def seal(self, claim: Ref, private: PrivateData | None) -> PrivateDigest | None:
        """The salt keeps a shared copy from confirming guesses. It is derived, so a resend compares equal."""
        if private is None:
            return None
        if not self.room_for_private:
            raise LimitExceededError("live claims' private data fills the log's size limit. Raise --retention-size.")
        salt = hmac.digest(self.salt_key, claim.uid.encode() + b"\0" + private.data, "sha256")[:SALT_BYTES]
        stored = salt + private.data
        digest = hashlib.sha256(stored).hexdigest()
        self.sealed[digest] = stored
        return PrivateDigest(private.schema, digest)

    def require_room_for_claims(self, claims: Sequence[Ref]) -> None:
        if len(self.state.claims) + len(claims) <= self.limits.live_claims:
            return
        new = sum(claim.uid not in self.state.claims for claim in claims)
        if new and len(self.state.claims) + new > self.limits.live_claims:
            raise LimitExceededError(
                f"the store holds its limit of {self.limits.live_claims} claims. Unprepare some first.",
                limit=self.limits.live_claims,
            )


class RefusedWithEvidenceError(Exception):
    """A refusal that is worth a record: the writer logs `evidence`, and answers with `error`."""

    def __init__(self, error: StoreError, evidence: Event) -> None:
        super().__init__(error)
        self.error, self.evidence = error, evidence


def require_revision(subject: Ref, revision: int, expected: int | None) -> None:
    if expected is not None and expected != revision:
        raise RevisionMismatchError(
            f"{subject} is at revision {revision}, not {expected}. Read it again and retry.",
            uid=subject.uid,
            revision=revision,
        )
