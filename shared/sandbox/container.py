"""A running Docker container, and the gauge that measures it.

Its first process is a shell that runs our own small scripts, the errands. They need no call to the engine.
"""

import asyncio
import re
import uuid
from dataclasses import dataclass, field

from shared.errors import InfrastructureError
from shared.sandbox.base import START_TIMEOUT, Sandbox
from shared.sandbox.caps import Gauge
from shared.sandbox.process import Process, call

# It lives while its input is open, so the container goes with us, however we end. $1 says that it is ready.
FIRST_PROCESS = """mkdir -p "${WORKSPACE:-.}" && echo "$1" || exit
exec 2>/dev/null
while IFS= read -r -d '' errand; do eval "$errand" </dev/null; done"""

# Builtins alone, since a container that is at its cap can start no process.
_SUM = """total=0
for file in /proc/[0-9]*/{file}; do
  while read -r name value _; do [ "$name" != {field}: ] || {{ total=$((total + value)); break; }}; done < "$file"
done
echo $total"""


@dataclass
class Container:
    """A running container, to whose first process we are attached."""

    program: str
    name: str
    client: Process  # attached to the first process
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def errand(self, script: str) -> str:
        """What the script prints in the first process. Nothing, if the container has ended."""
        start = uuid.uuid4().hex
        end = uuid.uuid4().hex
        async with self._lock:
            self.client.write(f"echo {start}\n{script}\necho {end}\0".encode())
            await self.client.read_until(start.encode(), START_TIMEOUT, 100)  # past an errand that was given up
            reading = await self.client.read_until(end.encode(), START_TIMEOUT, 1 << 20)
        if reading.end == "timeout":
            raise InfrastructureError(f"The container {self.name} does not answer.")
        return reading.data.decode(errors="replace").strip() if reading.end == "marker" else ""

    async def kill_processes(self) -> None:
        """End every process but the first. The guard makes sure that the container has process ids of its own."""
        await self.errand("[ $$ != 1 ] || kill -9 -1")


class ContainerGauge(Gauge):
    """The gauge of a container, which measures from inside it, by errands."""

    interval = 1.0
    full_disk_message = "The container engine's disk is full. Free some space."

    def __init__(self, container: Container, sandbox: Sandbox | None = None) -> None:
        super().__init__(sandbox)
        self._container = container

    async def threads(self) -> int:
        return await self._sum("status", "Threads")

    async def kibibytes(self, file: str, field: str) -> int:
        return await self._sum(file, field)

    async def _sum(self, file: str, field: str) -> int:
        said = await self._container.errand(_SUM.format(file=file, field=field))
        return int(said) if said.isdecimal() else 0

    async def free(self) -> int | None:
        said = await self._container.errand("stat -f -c '%a %S' /")  # free blocks, and their size
        found = re.fullmatch(r"(\d+) (\d+)", said)
        return int(found[1]) * int(found[2]) if found else None

    async def written(self) -> int:
        container = self._container
        inspect = [container.program, "container", "inspect", "--size", "--format=size {{.SizeRw}}", container.name]
        said = await call(inspect, START_TIMEOUT)
        layer = re.search(r"(?m)^size (\d+)$", said)
        layer_bytes = int(layer[1]) if layer else 0
        open_files = await container.errand("stat -L -c '%h %i %b' /proc/[0-9]*/fd/*")  # links, inode, blocks
        deleted = dict(re.findall(r"(?m)^0 (\d+) (\d+)$", open_files))  # blocks of 512 bytes, by inode
        return layer_bytes + sum(map(int, deleted.values())) * 512

    async def end(self, limit: str) -> None:
        await super().end(limit)  # only the client: what it started goes on in the container
        await self._container.kill_processes()
