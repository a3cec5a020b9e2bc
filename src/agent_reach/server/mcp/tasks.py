"""MCP's tasks extension. A task is a job, under its call's id."""

from collections.abc import Awaitable, Callable

from ...adapters.mcp.protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MISSING_CAPABILITY,
    NEEDS_TASKS,
    TASKS,
    RpcError,
    part,
)
from ...core.jsontext import as_text
from ...core.peer import Json
from ...core.response import CallError, CallRecord, InvocationResponse
from ...gateway import Gateway
from ...jobs.peer import QUESTIONS
from .requests import Request, check_input_responses

# Gives the result of `tools/call` for an answer.
Present = Callable[[Request, InvocationResponse], Json]


class Tasks:
    def __init__(self, gateway: Gateway, present: Present) -> None:
        self._gateway, self._present = gateway, present
        self.methods = {"tasks/get": self._get, "tasks/update": self._update, "tasks/cancel": self._cancel}

    async def for_job(self, request: Request, call: Awaitable[Json]) -> Json:
        """The call's result, or a task if it goes on as a job."""
        result = await call
        error = part(result, "_meta").get("error")
        if not isinstance(error, CallError) or error.code != "job_pending":
            return result
        record = await self._gateway.calls.own(result["_meta"]["call_id"], request.caller, request.user)
        if not isinstance(record, CallRecord):
            return result
        return self._task(record) | {"resultType": "task", "status": "working"}

    async def _own(self, request: Request) -> tuple[CallRecord, str | None]:
        if not request.takes_tasks:
            raise RpcError(MISSING_CAPABILITY, f"{request.method} needs the extension {TASKS}.", NEEDS_TASKS)
        id, user = request.text("taskId"), request.user
        if user is None and not request.caller.from_token:
            # An SDK polls without the call's `_meta`, and a key's holder may name any user.
            user = getattr(await self._gateway.calls.show(id), "user", None) or None
        record = await self._gateway.calls.own(id, request.caller, user)
        if not isinstance(record, CallRecord):
            raise _as_error(record)
        return record, user

    def _task(self, record: CallRecord) -> Json:
        return {
            "taskId": record.call_id,
            "createdAt": record.timeline[0].at,
            "lastUpdatedAt": record.timeline[-1].at,
            "ttlMs": self._gateway.config.settings.ledger.retention_ms,
            "pollIntervalMs": 1000,
        }

    async def _get(self, request: Request) -> Json:
        record, user = await self._own(request)
        task, error = self._task(record), record.error
        if error and record.status == "pending":
            progress = error.details.get("progress")
            task["statusMessage"] = error.message if progress is None else as_text(progress)
            if questions := error.details.get(QUESTIONS):
                return task | {"status": "input_required", "inputRequests": questions}
            return task | {"status": "working"}
        if error and error.code == "cancelled":
            return task | {"status": "cancelled", "statusMessage": error.message}
        if error and (
            code := error.details.get("rpc_code", error.code == "internal_error" and INTERNAL_ERROR)
        ):
            data = {"call_id": record.call_id, "side_effect": record.side_effect}
            return task | {
                "status": "failed",
                "error": {"code": code, "message": error.message, "data": data},
            }
        answer = await self._gateway.jobs.for_model(record, request.caller, user)
        if answer.call_id != record.call_id:
            raise _as_error(answer)
        return task | {
            "status": "completed",
            "result": self._present(request, answer) | {"resultType": "complete"},
        }

    async def _update(self, request: Request) -> Json:
        record, _ = await self._own(request)
        given = check_input_responses(request.params.get("inputResponses"))
        if refusal := await self._gateway.jobs.give_input(record.call_id, given):
            raise _as_error(refusal)
        return {}

    async def _cancel(self, request: Request) -> Json:
        """The task's next status tells whether it was in time."""
        record, user = await self._own(request)
        after = await self._gateway.jobs.cancel(record.call_id, request.caller, user)
        if not isinstance(after, CallRecord):
            raise _as_error(after)
        return {}


def _as_error(refusal: InvocationResponse) -> RpcError:
    assert refusal.error is not None
    code = INVALID_PARAMS if refusal.error.code == "not_found" else INTERNAL_ERROR
    return RpcError(code, f"{refusal.error.code}: {refusal.error.message}")
