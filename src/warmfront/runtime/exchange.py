"""The two loops that take a call to its answer: hold it, send it, and send it again if it asks."""

from functools import partial

from warmfront.runtime.attempt import AsyncSender, HostAnswer, Sender
from warmfront.runtime.call import OpenCall


def exchange(call: OpenCall, send: Sender) -> HostAnswer:
    """Where the answer has no body yet, the caller shows the rest of the reply to the call."""
    try:
        call.hold()
        while call.settle(answer := send(call.attempt())):
            _discard(answer)
    except BaseException as error:
        call.broke_off(error)
        raise
    return answer


async def exchange_async(call: OpenCall, send: AsyncSender) -> HostAnswer:
    answer = None
    try:
        await call.hold_async()
        while True:
            answer = await send(call.attempt())
            if not await settle_async(call, answer):
                return answer
            _discard(answer)
    except GeneratorExit:  # the task was dropped, so this runs in a finalizer
        call.abandon()
        raise
    except BaseException as error:
        _discard(answer)
        await call.run(partial(call.broke_off, error))
        raise


async def settle_async(call: OpenCall, answer: HostAnswer) -> bool:
    if answer.succeeded and answer.body is None and not call.refusal_inside(answer):
        return call.settle(answer)  # quick, and with no `await` a cancellation cannot lose the open reply
    return await call.run(partial(call.settle, answer))


def _discard(answer: HostAnswer | None) -> None:
    if answer and answer.discard:
        answer.discard()
