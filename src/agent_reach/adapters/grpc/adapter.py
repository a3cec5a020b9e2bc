"""Calls a method of a gRPC backend. Instances, credentials and headers are as for HTTP."""

from collections.abc import AsyncIterator
from functools import partial
from time import monotonic
from urllib.parse import urlsplit

from grpc import StatusCode
from grpc.aio import AioRpcError, Channel
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from msgspec.structs import replace

from ...config.load import Config
from ...config.source import Source, SpecError
from ...config.tool import ToolSpec
from ...core import jsontext, trace, verdicts
from ...core.handler import Effect
from ...core.nearest import did_you_mean
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse
from ...net.addresses import origin_of
from ...net.message import HttpRequest, TransportFailure
from ...resilience.instances import Instance
from ..base import Binding, Sender
from ..examining import WAIT_S, Check, look_up
from ..fleet import HealthCheck, Registration
from ..http.adapter import HttpAdapter
from ..http.judge import judge_failure
from ..http.settings import InstanceSettings
from ..http.wire import Unsendable, hops_header
from . import payloads
from .catalog import Method
from .discovery import Discovery
from .judge import judge_status, status_of
from .link import Link
from .metadata import Metadata, as_metadata, check_name
from .pool import Links
from .reading import Reader, Unreadable
from .settings import GrpcSettings, RequestSettings, ServiceCheck
from .writing import Unwritable


class GrpcAdapter(HttpAdapter):
    settings_type = GrpcSettings
    _settings: GrpcSettings

    def __init__(self, name: str, settings: GrpcSettings, source: Source, config: Config) -> None:
        instances = [replace(instance, url=_as_http(instance.url)) for instance in settings.instances]
        settings = replace(settings, url=settings.url and _as_http(settings.url), instances=instances)
        super().__init__(name, settings, source, config)
        self._check_metadata()
        self._discovery = Discovery(self, settings, config.folder)
        self._unchecked: list[tuple[str, Binding]] = []  # tools that were bound before any method was known

    def _check_metadata(self) -> None:
        settings, forwarded = self._settings, self._settings.forward_headers
        check_name(settings.idempotency_header, "idempotency_header")
        for name, value in settings.headers.items():
            check_name(name, "headers", name)
            if not str(value).isascii():
                raise SpecError("gRPC takes only ASCII in metadata. Encode this value.", "headers", name)
        for name in forwarded.values() if isinstance(forwarded, dict) else forwarded:
            check_name(name, "forward_headers")
        if credential := settings.credential:
            if credential.query or credential.cookie:
                raise SpecError("gRPC has no query or cookies. Name a `header` instead.", "credential")
            check_name(credential.header or "authorization", "credential", "header")

    def _instance(self, id: str, target: InstanceSettings) -> Instance:
        try:
            origin, parts = origin_of(target.url), urlsplit(target.url)
        except ValueError:
            origin = None
        if origin is None or parts.path.strip("/"):
            forms = "grpc://127.0.0.1:50051, or grpcs://api.example.com with TLS"
            raise SpecError(f"This is not the URL of a gRPC server. Write it like {forms}.", "url")
        target.check()
        timeout_s, max_bytes = self._settings.connect_timeout_ms / 1000, self.limits.reply_bytes
        link = partial(Link, origin, target.address, self.guard, timeout_s, max_bytes, self._may_have_changed)
        return Instance(id, target.weight, self._settings, Links(link))

    def _may_have_changed(self) -> None:
        self._discovery.stale.set()

    def open_instance(self, id: str, registration: Registration) -> Instance:
        self._may_have_changed()
        return super().open_instance(id, replace(registration, url=_as_http(registration.url)))

    async def probe(self, instance: Instance, check: HealthCheck) -> bool:
        """It carries no credential. A server that asks for one, or has no health service, has answered."""
        assert isinstance(check, ServiceCheck)
        timeout_s = check.timeout_ms / 1000
        try:
            ask = (await instance.channel.first.channel(timeout_s)).unary_unary(
                check.path, HealthCheckRequest.SerializeToString, HealthCheckResponse.FromString
            )
            reply = await ask(HealthCheckRequest(service=check.service), timeout=timeout_s)
        except TransportFailure:
            return False
        except AioRpcError as error:
            return error.code().name in ("UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED")
        return bool(reply and reply.status == HealthCheckResponse.SERVING)

    async def examine(self, instance: Instance) -> AsyncIterator[Check]:
        yield await look_up(self.guard, origin_of(instance.url), instance.address)
        await instance.channel.first.channel(WAIT_S)
        if await self.probe(instance, self._settings.health_check or ServiceCheck()):
            yield Check("reachability", True, "It answers gRPC.")
        else:
            yield Check("reachability", False, "Its health service says that it is not serving.", "Mend it.")

    async def start(self) -> None:
        await self._discovery.start()
        for name, tool in self._unchecked if self._discovery.catalog else ():
            with tool.source.catching():
                self._method(name, tool)
        self._unchecked.clear()

    def is_outdated(self) -> bool:
        return self._discovery.versions.have_changed()

    def assumed_effect(self, spec: ToolSpec) -> Effect:
        catalog = self._discovery.catalog
        method = catalog.methods.get(str((spec.request or {}).get("method"))) if catalog else None
        return method.effect if method else "write"

    def _method(self, name: str, tool: Binding) -> Method:
        """Raises `SpecError`."""
        if not (catalog := self._discovery.catalog):
            raise SpecError(self.trouble or f"{self._label} has no description.")
        if not (method := catalog.methods.get(name)):
            hint = did_you_mean(name, catalog.methods) or " Write it like package.Service/Method."
            raise SpecError(f"{self._label} has no method {name!r} that a tool can call.{hint}", "request")
        if method.streams and not self.streams(tool.spec):
            raise SpecError(f"{name} answers with a stream. Give the tool `stream: true`.", "request")
        return method

    def bind(self, tool: Binding) -> Sender:
        self.check_forwarding(tool.spec)
        if not tool.spec.request:
            raise SpecError("Name the method that this calls, as in `request: {method: shop.Stock/Count}`.")
        settings = tool.request(RequestSettings)
        name = settings.method.lstrip("/") if settings else ""
        if settings and self._discovery.catalog:
            self._method(name, tool)
        elif settings:
            self._unchecked.append((name, tool))

        async def send(call: InvocationRequest) -> InvocationResponse:
            try:
                method = self._method(name, tool)
            except SpecError as error:
                judged = verdicts.never_sent if self.trouble else verdicts.refused
                return judged("backend_unavailable", str(error))
            try:
                with call.instance.channel.lend() as link:
                    return await self._attempt(call, method, link, keyed=tool.effect == "keyed")
            except Unwritable as error:
                return verdicts.refused("invalid_arguments", f"{error} Nothing was sent.")
            except Unsendable as error:
                return verdicts.refused("invalid_request", str(error))
            except TransportFailure as failure:
                return judge_failure(self.name, failure, call.attempt_timeout_s)
            except (Unreadable, jsontext.TooDeep) as error:
                return verdicts.undecodable(f"{self._label} sent a reply", error)

        return Sender(f"{name} on {self.name}", send)

    async def _attempt(
        self, call: InvocationRequest, method: Method, link: Link, *, keyed: bool
    ) -> InvocationResponse:
        started, owner = monotonic(), (call.caller.name, call.user)
        until, send_by = started + call.attempt_timeout_s, started + call.credential_wait_s
        content = await payloads.request(method, call.arguments)
        head = HttpRequest("POST", method.path, headers=dict(self._headers))
        if call.hops:
            head.headers |= hops_header(call.hops, self.name)
        if call.traceparent:
            head.headers |= trace.outgoing(call)
        if keyed:
            head.headers[self._settings.idempotency_header.lower()] = call.call_id
        if self.sign:
            await self.sign(head, owner, call.credential_wait_s)
        scrubber = self.scrubber(owner)
        if self._forwarding:
            scrubber = self._forwarding.add(call.headers, head, scrubber)
        metadata, nesting = as_metadata(head.headers), self.limits.nesting

        channel: Channel = await link.channel(send_by - monotonic())
        if call.last_check:
            call.last_check()
        if (timeout_s := until - monotonic()) <= call.listen_s:  # its caller has had an answer
            return verdicts.never_sent("timeout", "The deadline passed before the request could be sent.")
        try:
            if method.streams:
                assert call.emitter is not None
                replies = channel.unary_stream(method.path)(content, timeout=timeout_s, metadata=metadata)
                return await payloads.relay(self.name, replies, method, call.emitter, scrubber, nesting)
            reply = await channel.unary_unary(method.path)(content, timeout=timeout_s, metadata=metadata)
        except AioRpcError as error:
            if error.code() in (StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED) and (
                monotonic() >= until - 0.01
            ):
                link.doubt(channel)
                return verdicts.timed_out(self.name, call.attempt_timeout_s)
            if error.code() is StatusCode.UNAUTHENTICATED:
                self.rejected(head, owner)
            status = status_of(error, Reader(method.reader.pool, scrubber.scrub), scrubber)
            not_processed, max_bytes = self._settings.not_processed_statuses, self.limits.reply_bytes
            return judge_status(
                self.name,
                status,
                not_processed,
                max_bytes,
                sent_bytes=len(content),
                first_attempt=call.attempt == 0,
            )
        return await payloads.result(method, reply, scrubber, nesting)

    async def own_metadata(self) -> Metadata:
        head = HttpRequest("POST", "/", headers=dict(self._headers))
        if sign := self.own_sign:
            await sign(head, self.home, None)
        return as_metadata(head.headers)

    async def close(self) -> None:
        await self._discovery.close()
        await super().close()


def _as_http(url: str) -> str:
    return f"http{url[4:]}" if url.startswith(("grpc://", "grpcs://")) else url
