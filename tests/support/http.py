"""A client for a test's own server."""

import http.client
import json
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

PATIENCE = 30
"""Seconds before a test that hangs fails. No test waits this long to pass."""


class Reply(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage

    @property
    def json(self):
        assert self.status == 200, self.text
        return json.loads(self.text)

    @property
    def index(self):
        return int(self.headers["X-Nomad-Index"])


class Client:
    def __init__(self, url, cluster=None, context=None):
        self.address, self._cluster, self._context = urlsplit(url), cluster, context
        self._links = []

    def close(self):
        for link in self._links:
            link.close()

    def begin(self, method, path, body=None, headers=None, **query):
        """Send a request, and leave its reply to `finish`."""
        where = self.address.hostname, self.address.port
        if self._context:
            link = http.client.HTTPSConnection(*where, timeout=PATIENCE, context=self._context)
        else:
            link = http.client.HTTPConnection(*where, timeout=PATIENCE)
        self._links.append(link)
        content = json.dumps(body).encode() if isinstance(body, dict | list) else body
        target = quote(path if path.startswith("/") else f"/v1/{path}")
        link.request(method, f"{target}?{urlencode(query, doseq=True)}", content, headers or {})
        return link

    def finish(self, link):
        with link.getresponse() as response:
            reply = Reply(response.status, response.read().decode(), response.headers)
        link.close()
        return reply

    def send(self, *arguments, **query):
        return self.finish(self.begin(*arguments, **query))

    def get(self, path, **query):
        return self.send("GET", path, **query).json

    def put(self, path, body=None, method="PUT", **query):
        """Write, and let all that follows from it happen."""
        result = self.send(method, path, body, **query).json
        if self._cluster:
            self._cluster.settle()
        return result

    def delete(self, path, **query):
        return self.put(path, method="DELETE", **query)

    def refused(self, *arguments, status=400, **query):
        """The text of a refusal that leaves the store alone."""
        before = self._cluster.index
        reply = self.send(*arguments, **query)
        assert (reply.status, self._cluster.index) == (status, before), reply.text
        assert reply.headers["Content-Type"].startswith("text/plain")
        return reply.text

    def metric(self, name):
        lines = self.send("GET", "/metrics").text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))

    def until_waiting(self, count):
        """Return once the server holds so many blocking queries and streams."""
        assert any(self.metric("steppe_http_waiting") == count for _ in range(5000))

    def nodes(self, *names, **fields):
        size = {"cpu": 4000, "memory": 8192, "disk": 100_000}
        entries = [{"name": name} | size | fields for name in names]
        return {each["Name"]: each["ID"] for each in self.put("nodes", {"Nodes": entries})["Nodes"]}

    def run(self, *arguments, **fields):
        return self.put("jobs", {"Job": job(*arguments, **fields)})

    def live(self, job_id, **query):
        allocs = self.get(f"job/{job_id}/allocations", **query)
        going = ("pending", "running")
        return [a for a in allocs if a["DesiredStatus"] == "run" and a["ClientStatus"] in going]

    def report(self, allocs, status="running", healthy=True):
        reports = [{"ID": a["ID"], "ClientStatus": status, "Healthy": healthy} for a in allocs]
        return self.put("allocations/status", {"Allocs": reports})


def job(name, count=1, *, image="app:1", cpu=100, group=None, **fields):
    task = {"Name": "t", "Driver": "docker", "Config": {"image": image}, "Resources": {"CPU": cpu}}
    groups = [{"Name": "g", "Count": count, "Tasks": [task]} | (group or {})]
    return {"ID": name, "TaskGroups": groups} | fields


def column(records, name="ID"):
    return [each[name] for each in records]
