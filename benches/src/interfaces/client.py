"""The calls from Python. The protocol is described in pipes.rs."""

import functools
import json
import sys
import time

from sandfork import Sandbox

given = json.loads(sys.argv[1])
# What a call makes is released off the clock.
made = []


def answer(sandbox, command=("/bin/true",)):
    sandbox.exec(command, check=True)
    return 1


def keep(thing):
    made.append(thing)
    return thing


def create(kind=Sandbox):
    return kind.create(
        given["template"], backend=given["backend"], cpus=given["cpus"], memory_mb=given["memory"]
    )


@functools.cache
def on_a_loop():
    """Set up by the first sample, which is thrown away, so that no other row holds asyncio."""
    import asyncio

    from sandfork import AsyncSandbox

    async def open_one():
        return await create(AsyncSandbox)

    async def execs(count):
        calls = (awaited.exec(["/bin/true"], check=True) for _ in range(count))
        return len(await asyncio.gather(*calls))

    loop = asyncio.new_event_loop()
    awaited = loop.run_until_complete(open_one())
    return lambda count: loop.run_until_complete(execs(count))


def write(data):
    sandbox.files.write(given["file"], data)
    return len(data)


def snapshot(_):
    keep(sandbox.snapshot())
    return answer(sandbox)


def rollback(_):
    sandbox.rollback(start)
    return answer(sandbox)


CALLS = {
    "shell": lambda script: answer(sandbox, script),
    "create": lambda _: answer(keep(create())),
    "exec": lambda _: answer(sandbox),
    "execs": lambda count: on_a_loop()(count),
    "write": write,
    "read": lambda _: len(sandbox.files.read(given["file"])),
    "list": lambda _: len(sandbox.files.list(given["tree"])),
    "grep": lambda _: len(sandbox.files.grep(given["pattern"], path=given["tree"]).items),
    "snapshot": snapshot,
    "rollback": rollback,
    "fork": lambda _: answer(keep(sandbox.fork()), given["has_file"]),
    "diff": lambda _: len(sandbox.diff()),
}

with create() as sandbox:
    answer(sandbox)
    start = sandbox.snapshot()
    for line in sys.stdin:
        name, argument = json.loads(line)
        if name == "write":
            argument = b"x" * argument
        before = time.perf_counter_ns()
        count = CALLS[name](argument)
        elapsed = time.perf_counter_ns() - before
        made.clear()
        print(json.dumps([elapsed, count]), flush=True)
