"""Thin drivers that carry out the loop's effects, one for sync callers and one for async."""

import asyncio
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from concurrent import futures
from contextlib import aclosing, closing
from typing import Any

from toolshift.conversation.loop.effects import Await, Post, Save, Send, Start, Wait
from toolshift.conversation.loop.jobs import Job
from toolshift.conversation.loop.run import Run
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift_adapters import bridge


def drive(run: Run, *, streamed: bool) -> Generator[StreamEvent]:
    jobs: dict[futures.Future[None], Job] = {}
    try:
        run.begin()
        for effect in run:
            try:
                match effect:
                    case Send() if streamed and not effect.quiet:
                        with closing(effect.route.connection.stream(effect.request)) as events:
                            for event in events:
                                yield from effect.add(event)
                        run.result = effect.response()
                    case Send() | Post():
                        run.result = effect.route.connection.send(effect.request)
                    case Start():
                        jobs[_start(effect)] = effect.job
                    case Wait():
                        done, _ = futures.wait(jobs, _patience(jobs.values()), futures.FIRST_COMPLETED)
                        run.result = _next_finished(jobs, done)
                    case Await():
                        bridge.wait_for(effect.awaitable)
                    case Save():
                        run.session.writer.save()
                    case StreamEvent():
                        yield effect
            except Exception as error:
                run.error = error
    finally:
        for future in jobs:
            future.cancel()
        run.finish()
    yield StreamEvent("done", reply=run.value)


async def adrive(run: Run, *, streamed: bool) -> AsyncGenerator[StreamEvent]:
    jobs: dict[asyncio.Future[None], Job] = {}
    run.warmer.loop = weakref.ref(asyncio.get_running_loop())
    try:
        await _storing(run, run.begin)
        for effect in run:
            try:
                match effect:
                    case Send() if streamed and not effect.quiet:
                        async with aclosing(effect.route.connection.astream(effect.request)) as events:
                            async for event in events:
                                for piece in effect.add(event):
                                    yield piece
                        run.result = effect.response()
                    case Send() | Post():
                        run.result = await effect.route.connection.asend(effect.request)
                    case Start(job):
                        job.start_clock()
                        work = job.arun() if job.is_async else asyncio.wrap_future(bridge.in_thread(job.run))
                        jobs[asyncio.ensure_future(work)] = job
                    case Wait():
                        patience = _patience(jobs.values())
                        done, _ = await asyncio.wait(jobs, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
                        run.result = _next_finished(jobs, done)
                    case Await():
                        await effect.awaitable
                    case Save():
                        await _storing(run, run.session.writer.save)
                    case StreamEvent():
                        yield effect
            except Exception as error:
                run.error = error
    finally:
        for future in jobs:
            future.cancel()
        try:
            await _storing(run, run.finish)
        except asyncio.CancelledError:
            await _storing(run, run.lose_reply)
            raise
    yield StreamEvent("done", reply=run.value)


async def _storing(run: Run, work: Callable[[], None]) -> None:
    """Storage blocks, so it gets a thread. A cancellation does not stop it halfway."""
    if run.session.writer.journal is None:
        work()
    else:
        await asyncio.shield(asyncio.to_thread(work))


def _start(effect: Start) -> futures.Future[None]:
    job = effect.job
    job.start_clock()
    if job.is_async:
        return bridge.in_background(job.arun())
    if not effect.alone or job.timeout is not None:
        return bridge.in_thread(job.run)
    # A lone call stays on the caller's thread, where its debugger and database connection are.
    job.run()
    finished: futures.Future[None] = futures.Future()
    finished.set_result(None)
    return finished


def _patience(jobs: Iterable[Job]) -> float | None:
    deadline = min(job.deadline for job in jobs)
    return None if deadline == float("inf") else max(0, deadline - time.monotonic())


def _next_finished(jobs: dict[Any, Job], done: set[Any]) -> Job:
    """The first job that is done or, if none is, the one whose time has run out."""
    future = next((future for future in jobs if future in done), None) or min(jobs, key=lambda it: jobs[it].deadline)
    job = jobs.pop(future)
    if not future.done():
        job.time_out()
        future.cancel()
    elif future.cancelled():
        job.cancelled()
    else:
        future.result()
    return job
