"""Every error that a caller can act on. The server maps `code` to a gRPC status, the CLI to an exit status."""

from typing import ClassVar


class StoreError(Exception):
    """The message names the object, the cause and the remedy; `facts` holds the same for programs."""

    code: ClassVar[str] = "INTERNAL"
    reason: ClassVar[str] = "INTERNAL"

    def __init__(self, message: str, **facts: object) -> None:
        super().__init__(message)
        self.facts = {name: str(value) for name, value in facts.items()}


class InvalidInputError(StoreError):
    """The request or file is wrong whatever the state. Facts: `field`, or `file`."""

    code, reason = "INVALID_ARGUMENT", "INVALID_INPUT"


class NotFoundError(StoreError):
    code, reason = "NOT_FOUND", "NOT_FOUND"


class LimitExceededError(StoreError):
    """Facts: `limit`."""

    code, reason = "RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED"


class RevisionMismatchError(StoreError):
    """Facts: `uid`, `revision`."""

    code, reason = "ABORTED", "REVISION_MISMATCH"


class DeviceBusyError(StoreError):
    """Facts: `device`, `holder_uid`, `holder_name`, `holder_pods`, `since`."""

    code, reason = "FAILED_PRECONDITION", "DEVICE_BUSY"


class StaleAttemptError(StoreError):
    """The attempt was aborted or overtaken, or its claim released. Facts: `attempt`."""

    code, reason = "FAILED_PRECONDITION", "STALE_ATTEMPT"


class NotAdoptedError(StoreError):
    """The log cannot say what this driver holds. Facts: `driver`."""

    code, reason = "FAILED_PRECONDITION", "NOT_ADOPTED"


class PreconditionError(StoreError):
    code, reason = "FAILED_PRECONDITION", "PRECONDITION"


class ReadOnlyError(StoreError):
    code, reason = "PERMISSION_DENIED", "READ_ONLY"


class BeforeHorizonError(StoreError):
    """Facts: `earliest_sequence`, `earliest_time`."""

    code, reason = "OUT_OF_RANGE", "BEFORE_HORIZON"


class AfterHeadError(StoreError):
    """Facts: `head_sequence`."""

    code, reason = "OUT_OF_RANGE", "AFTER_HEAD"


class LogReplacedError(StoreError):
    """The caller has seen a history that this log does not hold. Facts: `log_id`."""

    code, reason = "FAILED_PRECONDITION", "LOG_REPLACED"


class WatcherTooSlowError(StoreError):
    """Facts: `resume_after`."""

    code, reason = "RESOURCE_EXHAUSTED", "WATCHER_TOO_SLOW"


class DiskFullError(StoreError):
    """Nothing was written."""

    code, reason = "RESOURCE_EXHAUSTED", "DISK_FULL"


class UnavailableError(StoreError):
    """Nothing was written; the same call may work later."""

    code, reason = "UNAVAILABLE", "UNAVAILABLE"


class OutcomeUnknownError(StoreError):
    """The write may or may not be in the log. Send it again with the same request id."""

    code, reason = "UNAVAILABLE", "OUTCOME_UNKNOWN"


class DamagedLogError(StoreError):
    """Facts: `file`, and `sequence` where one record is to blame."""

    code, reason = "DATA_LOSS", "DAMAGED_LOG"


class NewerFormatError(StoreError):
    """Facts: `format_version`."""

    code, reason = "FAILED_PRECONDITION", "NEWER_FORMAT"
