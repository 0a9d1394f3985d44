"""`jointgaze episodes`: what a database holds, as JSON lines."""

import json

from jointgaze.config import Location, Model, Moment
from jointgaze.errors import JointgazeError
from jointgaze.outputs.database import Archive


class Search(Model):
    database: Location
    source: str | None = None
    after: Moment | None = None
    before: Moment | None = None


def episodes(search: Search) -> None:
    if not search.database.is_file():
        raise JointgazeError(f"{search.database} does not exist")
    for episode in Archive(search.database).episodes(search.source, search.after, search.before):
        print(json.dumps(episode))
