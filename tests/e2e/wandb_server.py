"""A stand-in for W&B's server on this machine, with as much as the real SDK needs to log and resume a run."""

import contextlib
import gzip
import http.server
import json
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        if self.path.endswith("/file_stream"):
            lines = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.server.histories[self.path.split("/")[-2]] += lines
            answer = {}
        else:
            answer = {"data": self.answer(request["query"], request.get("variables") or {})}
        text = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def answer(self, query, variables):
        name = variables.get("name")
        if "upsertBucket" in query and name:
            self.server.histories.setdefault(name, [])
            project = {"name": variables["project"], "entity": {"name": "team"}}
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
        if "RunResumeStatus" in query and name in self.server.histories:
            lines = self.server.histories[name]
            counts = {"historyLineCount": len(lines), "eventsLineCount": 0, "logLineCount": 0}
            tails = {"historyTail": json.dumps(lines[-1:]), "eventsTail": "[]", "summaryMetrics": "{}"}
            return {"model": {"bucket": {**counts, **tails, "config": "{}", "wandbConfig": '{"t": 1}'}}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"files": []}}
        return {"viewer": {"entity": "team", "username": "me"}, "serverInfo": {"features": []}}

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(project):
    """Points the project's SDK at the server. Gives a function that returns each run's rows, by its id."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.histories = {}
        address = f"http://127.0.0.1:{server.server_port}"
        project.env.update(WANDB_MODE="online", WANDB_BASE_URL=address, WANDB_API_KEY="0" * 40)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield lambda: {name: list(map(json.loads, lines)) for name, lines in server.histories.items()}
        finally:
            server.shutdown()
