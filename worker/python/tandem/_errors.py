"""What Tandem raises."""


class Error(RuntimeError):
    """The base of them all."""


class BadInput(Error, ValueError):
    """A setting, a model or a call is wrong."""


class ClusterLost(Error):
    """The cluster or the other workers stayed away for the timeout."""


class JobFailed(Error):
    """The job failed or was cancelled, or this worker did."""


class JobFinished(Error):
    """The job finished before this worker had a part in it."""
