"""Submits, watches, cancels and exports jobs of the built-in models. It needs neither PyTorch nor
Tandem's own library, so it runs on any system. The messages' schema comes from the coordinator."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory, text_format
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tandem import _environment
from tandem._errors import BadInput, ClusterLost, Error, JobFailed

_BAD_INPUT = {
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "FAILED_PRECONDITION",
    "PERMISSION_DENIED",
    "UNAUTHENTICATED",
}


@dataclass(frozen=True)
class Job:
    """A job's status. `fields` has all of it, as `tandem status --json` prints it."""

    id: str
    name: str
    state: str
    steps: float
    metrics: dict[str, float]
    error: str
    fields: dict[str, Any]

    @property
    def ended(self) -> bool:
        return self.state not in ("QUEUED", "RUNNING")


def _as_python(message: Any) -> Any:
    if not hasattr(message, "DESCRIPTOR"):
        return message
    fields = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            continue
        if field.enum_type is not None:
            known = field.enum_type.values_by_number
            value = known[value].name if value in known else value
        elif isinstance(value, Mapping):
            value = dict(value)
        elif hasattr(value, "extend"):
            value = [_as_python(item) for item in value]
        fields[field.name] = _as_python(value)
    return fields


def _job(message: Any) -> Job:
    fields = _as_python(message)
    return Job(
        message.id,
        message.name,
        fields["state"],
        message.steps,
        fields.get("metrics", {}),
        message.error,
        fields,
    )


def _override(job: Any, path: str, value: Any) -> None:
    *outer, last = path.split(".")
    change = {last: os.fspath(value) if isinstance(value, os.PathLike) else value}
    parent = job
    for name in outer:
        parent = getattr(parent, name)
    parent.ClearField(last)
    json_format.ParseDict(change, parent)


class Client:
    """A call that gets no answer for `timeout` seconds raises ClusterLost. With `use_proxy` it
    obeys `https_proxy` and the like, as a daemon with that setting does."""

    def __init__(
        self,
        coordinator: str | None = None,
        *,
        credentials: str | os.PathLike[str] | None = None,
        timeout: float = 10,
        use_proxy: bool = False,
    ) -> None:
        self._addresses = [
            each.strip()
            for each in (coordinator or _environment.coordinator(credentials)).split(",")
        ]
        self._timeout = timeout
        self._options = [
            ("grpc.enable_http_proxy", int(use_proxy)),
            ("grpc.max_receive_message_length", 1 << 26),
            ("grpc.max_reconnect_backoff_ms", 500),
        ]
        self._tls = None
        if (
            folder := credentials
            or _environment.credentials()
            or _environment.credentials_for(self._addresses)
        ):
            try:
                files = [
                    Path(folder, name).read_bytes()
                    for name in ("ca.pem", "key.pem", "certificate.pem")
                ]
            except OSError as error:
                raise BadInput(f"cannot read the credentials: {error}") from None
            self._tls = grpc.ssl_channel_credentials(*files)
        self._channel = self._dial()
        self._service: Any = None

    def _dial(self) -> Any:
        if self._tls is None:
            return grpc.insecure_channel(self._addresses[0], self._options)
        name = ("grpc.ssl_target_name_override", "server.tandem.invalid")
        return grpc.secure_channel(self._addresses[0], self._tls, [*self._options, name])

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            code = error.code().name
            if code not in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                raise (BadInput if code in _BAD_INPUT else Error)(error.details()) from None
            lost = ClusterLost(
                f"cannot reach a coordinator at {self._addresses[0]}: {error.details()}"
            )
            # The next call tries the next address.
            self._addresses.append(self._addresses.pop(0))
            self._channel.close()
            self._channel = self._dial()
            raise lost from None

    def _find_service(self) -> Any:
        for left in reversed(range(len(self._addresses))):
            try:
                with self._explained():
                    # Reflection has no deadline of its own.
                    self._channel.unary_unary("/grpc.health.v1.Health/Check")(
                        b"", timeout=self._timeout
                    )
                    pool = descriptor_pool.DescriptorPool(
                        ProtoReflectionDescriptorDatabase(self._channel)
                    )
                    return pool.FindServiceByName("tandem.Coordinator")
            except ClusterLost:
                if left == 0:
                    raise

    def _request(self, method: str, **fields: Any) -> Any:
        self._service = self._service or self._find_service()
        return message_factory.GetMessageClass(self._service.methods_by_name[method].input_type)(
            **fields
        )

    def _call(self, method: str, request: Any, longer: float | None = 0) -> Any:
        described = self._service.methods_by_name[method]
        parse = message_factory.GetMessageClass(described.output_type).FromString
        path, data = f"/tandem.Coordinator/{method}", request.SerializeToString()
        with self._explained():
            if described.server_streaming:
                return map(parse, self._channel.unary_stream(path)(data))
            timeout = None if longer is None else self._timeout + longer
            return parse(self._channel.unary_unary(path)(data, timeout=timeout))

    def submit(
        self, job: str | os.PathLike[str] | Mapping[str, Any], set: Mapping[str, Any] | None = None
    ) -> str:
        """Queues a job file, or its fields, and returns its id. `set` replaces fields, as in
        {"stop.steps": 50, "sync": {"bsp": {}}}."""
        request = self._request("Submit")
        try:
            if isinstance(job, Mapping):
                json_format.ParseDict(dict(job), request.job)
            else:
                text_format.Parse(Path(job).read_text(encoding="utf-8-sig"), request.job)
            for path, value in (set or {}).items():
                _override(request.job, path, value)
        except (OSError, ValueError, AttributeError, text_format.Error, json_format.Error) as error:
            raise BadInput(f"{'the job' if isinstance(job, Mapping) else job}: {error}") from None
        return str(self._call("Submit", request).job_id)

    def jobs(self) -> list[Job]:
        """Those that have not ended, and the last 100 that have; oldest first."""
        return [_job(each) for each in self._call("Status", self._request("Status")).jobs]

    def status(self, job_id: str) -> Job:
        if not job_id:
            raise BadInput("the job's id is empty")
        return _job(self._call("Status", self._request("Status", job_id=job_id)).jobs[0])

    def watch(self, job_id: str, *, every: float = 1, patience: float = 600) -> Iterator[Job]:
        """Yields the status until the job has ended. It waits `patience` seconds for a coordinator
        that has gone away."""
        job, heard = self.status(job_id), time.monotonic()
        yield job
        while not job.ended:
            time.sleep(every)
            try:
                job, heard = self.status(job_id), time.monotonic()
            except ClusterLost:
                if time.monotonic() - heard > patience:
                    raise
            else:
                yield job

    def wait(self, job_id: str, *, patience: float = 600) -> Job:
        """Returns the last status, and raises JobFailed unless the job has succeeded."""
        for job in self.watch(job_id, every=0.2, patience=patience):
            if job.state == "SUCCEEDED":
                return job
        raise JobFailed(
            f"job {job_id} failed: {job.error}" if job.error else f"job {job_id} was cancelled"
        )

    def cancel(self, job_id: str, *, save_within: float | None = None) -> Job:
        """Ends the job after a checkpoint, which gets `save_within` seconds if that is given."""
        self.status(job_id)
        request = self._request("Cancel", job_id=job_id, save_seconds=save_within)
        return _job(self._call("Cancel", request, longer=save_within))

    def share(self, job_id: str, *names: str, remove: bool = False) -> Job:
        """Lets those people cancel, resume, export and join the job, or takes that away."""
        self.status(job_id)
        request = self._request("Share", job_id=job_id, **{"remove" if remove else "add": names})
        return _job(self._call("Share", request))

    def export(self, job_id: str, out: str | os.PathLike[str]) -> Path:
        """Downloads the latest model into that folder, and returns the file's path."""
        self.status(job_id)
        path = Path(out, "model.safetensors")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.part")
        try:
            partial.touch(0o600)
            with partial.open("wb") as file, self._explained():
                for piece in self._call("Export", self._request("Export", job_id=job_id)):
                    file.write(piece.data)
            return partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
