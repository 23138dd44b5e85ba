"""Arrow tables that wait on disk, so that they take no memory."""

import io
from typing import IO, Any, TypeAlias

import pyarrow as pa

Ticket: TypeAlias = tuple[int, int]


class Spool:
    """`put` gives a ticket, and `get` gives the table back for it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, table: Any) -> Ticket:
        start = self._file.seek(0, io.SEEK_END)
        with pa.ipc.new_stream(self._file, table.schema) as stream:
            stream.write(table)
        return start, self._file.tell() - start

    def get(self, ticket: Ticket) -> Any:
        start, size = ticket
        self._file.seek(start)
        return pa.ipc.open_stream(self._file.read(size)).read_all()
